from corpusio.settings.jobs import AuditSettings
from pipelines.execution import Execution
from pipelines.results import Audit
from tokenloom.api import AUDIT
from tokenloom.flags import input_command
from tokenloom.printing import print_json, print_table, say, warn_of_rejected

_EXAMPLES_SHOWN = 2  # for each set
_LEGEND = """\
items: the rows of a benchmark, or the documents of validation.
leaked: items with at least half of their 13-word runs somewhere in the training text.
contaminated documents: training documents that hold much of one item, or that are largely part of one."""


@input_command(AUDIT)
def audit(settings: AuditSettings, execution: Execution, as_json: bool) -> None:
    """Find benchmarks or validation in the training text.

    INPUT is a prepared folder, whose own validation is looked for too, or any other data.

    \b
    Example:
      tokenloom audit shards/ --against gsm8k.jsonl
    """
    from pipelines.audit.job import audit

    result = audit(settings, execution)
    warn_of_rejected(result.rows, result.rejected_rows)
    if as_json:
        print_json(result)
        return
    rows = [[name, s.items, s.unchecked, s.leaked, s.contaminated_documents] for name, s in result.sets.items()]
    print_table(["set", "items", "too short to check", "leaked", "contaminated documents"], rows)
    say(f"\n{_LEGEND}\n")
    if any(result.examples.values()):
        say("For example (--json lists more):")
        for example in (each for own in result.examples.values() for each in own[:_EXAMPLES_SHOWN]):
            say(f"  {example.item}\n    overlaps {example.document}")
        say()
    say(f"Training documents searched: {result.documents:,}.")
    for line in _conclusions(result, {each.name for each in settings.against}):
        say(line)


def _conclusions(result: Audit, against: set[str]) -> list[str]:
    found = {name for name, each in result.sets.items() if each.leaked or each.contaminated_documents}
    lines = [
        f"Every item of {name} is too short, so this audit says nothing about it."
        for name, each in result.sets.items()
        if each.unchecked == each.items
    ]
    lines += [f"Documents of {name} that were not looked for: {n:,}." for name, n in result.omitted_items.items()]
    if not found and any(each.unchecked < each.items for each in result.sets.values()):
        lines.append("No checked item has leaked, and no document is contaminated.")
    removable = {name for name in found if result.sets[name].contaminated_documents}
    lines += [
        f"No one document holds enough of an item of {name} to be left out. Do not score the items that leaked."
        for name in sorted(found - removable)
    ]
    if removable & against:
        lines.append("To leave out the documents that hold an evaluation set: tokenloom prepare --decontaminate PATH")
    if removable - against:
        lines.append("tokenloom prepare --decontaminate-validation, the default, leaves out all but boilerplate.")
    return lines
