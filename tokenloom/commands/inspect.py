import logging
from typing import TYPE_CHECKING

import click
from msgspec import UNSET

from corpusio import storage
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import plural, shortened
from corpusio.settings.jobs import FORMAT_NAMES, FormatName, PrepareSettings
from corpusio.settings.options import options_of
from tokenloom.commands.prepare import print_prepared
from tokenloom.help import Command
from tokenloom.printing import print_counts, print_json, print_rows, print_table, say, size
from tokenloom.values import convert

if TYPE_CHECKING:
    from corpusio.folders.prepared import PreparedFolder
    from pipelines.inspect.lookup import DocumentId, Example, InSplit, Tokens, Trace
    from pipelines.inspect.summary import Summary

_SHAPES = {"--example": "SPLIT:N", "--tokens": "SPLIT:START:STOP", "--trace": "SPLIT:OFFSET", "--packed-row": "SPLIT:N"}


@click.command(cls=Command)
@click.argument("dir")
@click.option("--example", multiple=True, metavar=_SHAPES["--example"], help="Decode an example. The first is 0.")
@click.option(
    "--tokens",
    multiple=True,
    metavar=_SHAPES["--tokens"],
    help="Decode the tokens from START up to, not including, STOP, and list their documents on stderr.",
)
@click.option(
    "--trace", multiple=True, metavar=_SHAPES["--trace"], help="Name the source, file and row that a token came from."
)
@click.option(
    "--packed-row",
    multiple=True,
    metavar=_SHAPES["--packed-row"],
    help="Like --tokens, for a row of --pack. The first is 0.",
)
@click.option("--hashes", is_flag=True, help="Print only the documents' hashes, as --exclude reads them.")
@click.option(
    "--format",
    type=click.Choice(list(FORMAT_NAMES)),
    metavar="NAME",
    help="The format whose offsets are meant. Default: the folder's first that holds ids.",
)
@click.option(
    "--context",
    type=click.IntRange(0, 100_000),
    default=32,
    metavar="N",
    help="Tokens that --trace shows on each side. Default: 32.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def inspect(
    dir: str, format: FormatName | None, context: int, hashes: bool, as_json: bool, **lookups: tuple[str, ...]
) -> None:
    """Summarise a folder, decode part of it, or trace a token.

    Offsets start at 0 and run through a split's shards in the order of their sorted names. Repeat a flag to ask
    about several places.

    \b
    Examples:
      tokenloom inspect shards/
      tokenloom inspect shards/ --trace train:1000000
    """
    from pipelines.inspect.summary import summarise

    asked = {f"--{name}".replace("_", "-"): value for name, value in lookups.items() if value}
    if len(asked) > 1:
        raise UsageError(f"{' and '.join(asked)} are separate questions. Give one at a time.")
    if format and not asked:
        raise UsageError("--format says whose offsets are meant. Add --example, --tokens or --trace.")
    if hashes and (as_json or not asked):
        raise UsageError("--hashes prints the documents of --tokens, --example or --trace. Give one, and no --json.")
    places = [_parse(flag, value) for flag, values in asked.items() for value in values]
    summary, folder = summarise(storage.absolute(dir))
    if not places:
        print_json(summary) if as_json else _print_summary(summary, folder)
        return
    (flag,) = asked
    if folder is None:
        raise UsageError(f"{summary.folder} was written by {summary.kind}. {flag} needs a folder that prepare wrote.")

    from pipelines.inspect import lookup
    from pipelines.inspect.view import SplitView

    def answer(split: str, numbers: list[int]) -> "Example | Trace | Tokens":
        view = SplitView(folder, split, format)
        if flag == "--example":
            return lookup.example(view, *numbers)
        if flag == "--trace":
            return lookup.trace(view, numbers[0], context)
        return lookup.tokens(view, *numbers) if flag == "--tokens" else lookup.packed_row(view, *numbers)

    answers = [answer(*place) for place in places]
    if as_json:
        print_json(answers if len(answers) > 1 else answers[0])
    elif hashes:
        documents = (found.documents if isinstance(found, lookup.Tokens) else [found] for found in answers)
        for hash in dict.fromkeys(each.hash for own in documents for each in own):
            say(hash)
    else:
        for found in answers:
            if isinstance(found, lookup.Tokens):
                _print_tokens(found)
            else:
                _print_trace(found) if isinstance(found, lookup.Trace) else _print_example(found)


def _parse(flag: str, value: str) -> tuple[str, list[int]]:
    split, *numbers = value.split(":")
    if len(numbers) != _SHAPES[flag].count(":"):
        sample = "train:0:100" if flag == "--tokens" else "train:0"
        raise UsageError(f"{flag} {value}: write it as {_SHAPES[flag]}, such as {sample}.")
    quantity = options_of(PrepareSettings)["train_units"]  # read like a budget: 1.5B, 1e9, 1_000
    return "validation" if split == "val" else split, [convert(quantity, number, flag) for number in numbers]


def _print_summary(summary: "Summary", folder: "PreparedFolder | None") -> None:
    counts = summary.counts
    if folder and counts:
        layout = folder.layout
        print_prepared(folder, counts)
        if counts.tokenizer:
            markers = ", ".join(map(str, dict.fromkeys(layout.prefix + layout.suffix)))
            width = 8 * int(layout.dtype[-1])
            say(
                f"Ids: {width}-bit, up to {layout.max_id:,}. Markers: {layout.markers}{markers and f' (id {markers})'}."
            )
        for caution in summary.cautions:
            logging.getLogger("tokenloom").warning(caution)
        return
    if summary.shards:
        rows = []
        for name in dict.fromkeys(shard.name for shard in summary.shards):
            own = [shard for shard in summary.shards if shard.name == name]
            rows.append([name, sum(s.examples for s in own), len(own), size(sum(s.bytes for s in own))])
        print_table(["exported", "rows", "shards", "size"], rows)
        say()
    if counts:
        total = [("total", counts.totals)] if len(counts.sources) > 1 else []
        print_counts("counted", [*counts.sources.items(), *total])
        say()
    print_rows(summary.rows, summary.funnel)
    for compared in counts.tokenizers if counts else ():
        say(f"Tokenizer: {compared.name}, {plural(compared.tokens, 'tokens')}.")
    if counts and counts.tokenizer and not counts.tokenizers:
        say(f"Tokenizer: {counts.tokenizer.name}, on {counts.tokenizer.engine}.")


def _describe_id(id: "DocumentId") -> str:
    return "unknown" if id is UNSET else "-" if id is None else str(id)


def _print_tokens(tokens: "Tokens") -> None:
    """Programs read the text from stdout, so the list goes to stderr."""
    say(tokens.text)
    rows = [
        [f"{each.start}:{each.stop}", each.source, each.file, each.place.number, _describe_id(each.id), each.hash]
        for each in tokens.documents
    ]
    print_table(["offsets", "source", "file", "row", "id", "hash"], rows, err=True)
    if tokens.runs is not UNSET:
        say(err=True)
        say("Loss falls on:" if any(tokens.loss_mask or ()) else "Loss falls on none of these tokens.", err=True)
        for run in (run for run in tokens.runs if run.loss):
            say(f"  {tokens.start + run.start}:{tokens.start + run.stop}  {shortened(run.text, 80)!r}", err=True)


def _print_place(found: "InSplit", more: dict[str, str]) -> None:
    gone = ": the file is out of reach or has changed since" if found.from_byte else ""
    fields = {
        "source": found.source,
        "file": found.file,
        "row": found.place.number + gone,
        "id": _describe_id(found.document_id),
        "hash": found.hash,
        "epoch": str(found.epoch),
        "chunk": f"{found.chunk}{', of a document that was cut short' * found.truncated}",
        "example": f"{found.split}:{found.example}",
    }
    fields |= {name: value for name in ("group", "path") if (value := getattr(found, name)) is not UNSET}
    if found.packed_row is not None:
        fields["example"] += f", in packed row {found.packed_row}"
    for label, value in (fields | more).items():
        say(f"{label:8} {value}")
    say()


def _print_example(example: "Example") -> None:
    more = {} if example.ids is None else {"tokens": f"{len(example.ids):,}"}
    if example.offset is not None:
        more["tokens"] += f", from offset {example.offset} in {example.format}"
    if example.runs is UNSET:
        _print_place(example, more)
        say(example.text)
        return
    _print_place(example, more | {"loss": f"on {plural(sum(example.loss_mask or ()), 'tokens')}, between ⟦ and ⟧"})
    say("".join(f"⟦{run.text}⟧" if run.loss else run.text for run in example.runs))


def _print_trace(trace: "Trace") -> None:
    place = "padding after the example" if trace.padding else f"at offset {trace.offset_in_example} of the example"
    more = {
        "token": f"{trace.token!r}, id {trace.id}, {place}",
        "shard": f"{trace.shard}, at offset {trace.offset_in_shard}",
    }
    _print_place(trace, more | ({} if trace.loss is UNSET else {"loss": "yes" if trace.loss else "no"}))
    say(f"{trace.before}>>>{trace.token}<<<{trace.after}")
