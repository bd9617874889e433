import os

from corpusio.manifests.counts import TokenCounts
from corpusio.manifests.manifest import Counts
from corpusio.manifests.saved_count import FileCount
from corpusio.settings.jobs import CountSettings
from pipelines.execution import Execution
from tokenloom.api import COUNT, RECOUNT
from tokenloom.flags import folder_command, input_command
from tokenloom.printing import print_counts, print_json, print_rows, print_table, say, warn_of_rejected

_FILES_SHOWN = 20


@input_command(COUNT)
def count(settings: CountSettings, execution: Execution, as_json: bool) -> None:
    """Count documents, bytes, characters, words and tokens.

    INPUT is files, folders, globs or URLs. --dataset or --recipe may stand in its place.

    \b
    Example:
      tokenloom count data/ --tokenizer openai-community/gpt2 --output counts/
    """
    from pipelines.count.job import count

    _print(*count(settings, execution), as_json)
    if not as_json and len(settings.sources) == 1 and (inputs := len(settings.sources[0].path)) > 1:
        say(f"The {inputs:,} inputs are one source, {settings.sources[0].name}. A recipe can list them as several.")


@folder_command(RECOUNT)
def recount(execution: Execution, as_json: bool) -> None:
    """Repeat a saved count, reading only new or changed files.

    DIR is the --output of an earlier count.

    \b
    Example:
      tokenloom recount counts/
    """
    from pipelines.count.job import recount

    _print(*recount(execution), as_json)


def _one_line(name: str) -> str:
    """Quoted, if it would break the table or not be seen."""
    return name if name and name.isprintable() and name == name.strip() else repr(name)


def _print_comparison(counts: TokenCounts) -> None:
    def figures(tokens: int, text: Counts) -> list[object]:
        """The text's own tokens are the first tokenizer's."""
        ratios = [f"{text.bytes / tokens:.3f}" if tokens else "-", f"{tokens / text.words:.3f}" if text.words else "-"]
        return [tokens, *ratios, f"{tokens / text.tokens - 1:+.1%}" if text.tokens else "-"]

    header = ["tokens", "bytes/token", "tokens/word", "vs first"]
    if len(counts.sources) > 1:
        rows = [
            [f"{source} {each.name}", *figures(each.sources[source], text)]
            for source, text in counts.sources.items()
            for each in counts.tokenizers
        ]
        say()
        print_table(["source and tokenizer", *header], rows)
    say()
    rows = [[each.name, each.engine, *figures(each.tokens, counts.totals)] for each in counts.tokenizers]
    print_table(["tokenizer", "engine", *header], rows)


def _print(counts: TokenCounts, files: list[FileCount], as_json: bool) -> None:
    warn_of_rejected(counts.rows, counts.rejected_rows)
    if as_json:
        print_json(counts)
        return
    if 1 < len(files) <= _FILES_SHOWN:
        common = os.path.commonprefix([file.file for file in files]).rfind("/") + 1  # noqa: RUF071 - cut at a slash
        print_counts("file", [(file.file[common:], file.counts) for file in files])
        say()
    total = [("total", counts.totals)] if len(counts.sources) > 1 else []
    print_counts("source", [*counts.sources.items(), *total])
    if counts.groups:
        say()
        print_counts("group", [(_one_line(name), own) for name, own in counts.groups.items()])
    if counts.tokenizers:
        _print_comparison(counts)
    if counts.changes:
        say()
        print_counts("since last time", list(counts.changes.items()), signed=True)
    say()
    print_rows(counts.rows, counts.funnel)
    listed = " With --output, shard-counts.jsonl lists each." if len(files) > _FILES_SHOWN else ""
    say(f"Files: {counts.shards.total - counts.shards.reused:,} read, {counts.shards.reused:,} reused.{listed}")
    if counts.tokenizer:
        say(f"Tokenizer: {counts.tokenizer.name}, on {counts.tokenizer.engine}.")
