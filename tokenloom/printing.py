"""Results as text, on stdout."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import TextIO

import click

from corpusio.manifests.counts import SplitCounts
from corpusio.manifests.funnel import Passed
from corpusio.manifests.manifest import Counts, RejectedRow, Rows, SourceAccount, to_json
from corpusio.messages.phrases import plural
from tokenloom.funnel import Line, lines_of
from tokenloom.terminal import printable, printable_json

UNITS = Counts.__struct_fields__
ITEMS_MATCHED = "An item is a benchmark's row or a validation document. It is matched if a removed document holds it."
_REJECTED_SHOWN = 10
_RESULTS = ContextVar[TextIO | None]("results", default=None)


@contextmanager
def results_only() -> Iterator[None]:
    """Whatever else is printed goes to stderr. For a C library that lasts until the exit, when it may flush."""
    results = sys.stdout
    if (own := sys.__stdout__) and results is own:
        results = open(os.dup(1), "w", encoding=own.encoding, errors=own.errors)  # noqa: SIM115
        os.dup2(2, 1)
    token = _RESULTS.set(results)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _RESULTS.reset(token)


def say(text: str = "", err: bool = False) -> None:
    click.echo(printable(text), None if err else _RESULTS.get(), err=err)


def print_json(result: object) -> None:
    click.echo(printable_json(to_json(result)), _RESULTS.get(), nl=False)


def _cell(value: object) -> str:
    return printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], err: bool = False) -> None:
    """Never wrapped or cut to fit the terminal, since a number with digits missing is worse than a long line."""
    from rich.cells import cell_len

    cells = [[f"{value:,}" if isinstance(value, int) else _cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        say(
            "  ".join([row[0] + pads[0], *(pad + cell for pad, cell in zip(pads[1:], row[1:], strict=True))]).rstrip(),
            err,
        )


def print_counts(title: str, rows: Sequence[tuple[str, Counts]], signed: bool = False) -> None:
    units = [unit for unit in UNITS if any(getattr(counts, unit) is not None for _, counts in rows)]
    spelling = "+," if signed else ","
    print_table([title, *units], [[name, *(format(getattr(c, u) or 0, spelling) for u in units)] for name, c in rows])


def size(count: float) -> str:
    from rich.filesize import decimal

    return decimal(int(count))


def duration(seconds: float) -> str:
    """In the largest unit of which there are two, as an estimate deserves no more digits."""
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    name = next((name for name, length in units.items() if seconds >= 2 * length), "seconds")
    return plural(max(1, round(seconds / units.get(name, 1))), name)


def describe_rows(rows: Rows) -> str:
    filtered = "" if rows.filtered is None else f", {rows.filtered:,} filtered"
    left_out = f"{rows.empty:,} empty, {rows.rejected:,} rejected{filtered}"
    return f"{plural(rows.read, 'rows')} read: {plural(rows.documents, 'documents')}, {left_out}."


def print_funnel(source: str, lines: list[Line]) -> None:
    changes = any(line.changed for line in lines)
    header = [source, "left out", *["changed"] * changes, "documents left", "text left"]
    rows = [
        [
            "  " * line.is_reason + line.label,
            line.left_out or "",
            *[line.changed or ""] * changes,
            "" if line.documents is None else line.documents,
            "" if line.bytes is None else size(line.bytes),
        ]
        for line in lines
    ]
    print_table(header, rows)
    say()


def print_rows(rows: Rows, funnels: dict[str, list[Passed]]) -> None:
    for source, funnel in funnels.items():
        print_funnel(source, lines_of(funnel))
    say(describe_rows(rows))


def describe_packing(counts: SplitCounts, size: int) -> str:
    rows, padding = counts.packed_rows or 0, counts.padding_tokens or 0
    documents = plural(counts.totals.documents, "documents")
    return (
        f"{plural(rows, 'rows')} of {plural(size, 'tokens')}, with {plural(padding, 'tokens')} of padding "
        f"({padding / (rows * size):.2%}); {counts.cut_documents:,} of {documents} cut"
    )


def describe_epochs(source: SourceAccount) -> str:
    """Of training, over the whole source. ~ marks an estimate."""
    train = source.splits["train"]
    return f"{'~' * bool(train.epochs_estimated)}{train.epochs:g}"


def warn_of_rejected(rows: Rows, rejected: list[RejectedRow]) -> None:
    if rows.rejected:
        lines = [
            f"  {row.file}, line {row.line}{f' after byte {row.from_byte}' if row.from_byte else ''}: {row.reason}"
            for row in rejected[:_REJECTED_SHOWN]
        ]
        more = ["  ... --json lists more."] if rows.rejected > _REJECTED_SHOWN else []
        logging.getLogger("tokenloom").warning("\n".join([f"Rejected rows: {rows.rejected:,}.", *lines, *more]))
