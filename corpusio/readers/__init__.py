"""Readers turn bytes into rows. Every row of a file is accounted for, or else the reading fails and says where."""

import importlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from typing import Protocol, cast

from corpusio.batches.batch import Batch
from corpusio.messages.errors import UsageError
from corpusio.readers.rows import Wanted
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Piece, PreparedShard, Slice
from corpusio.sources.opening import Opener

# Each kind of file: its module, and what its lines are called.
KINDS = {
    "jsonl": ("jsonl", "line"),
    "json": ("json_stream", "line"),
    "csv": ("delimited", "line"),
    "tsv": ("delimited", "line"),
    "text": ("text", "line"),
    "warc": ("warc", "record"),
    "html": ("html", "line"),
    "parquet": ("parquet", "row"),
    "arrow": ("arrow", "row"),
    "datasets": ("streamed", "row"),
}


class Reader(Protocol):
    """A module that reads one kind of file."""

    def most_parts(self, source: Source, file: InputFile) -> int:
        """Into how many slices the file can usefully be cut."""

    def read(self, source: Source, part: Slice, opener: Opener, wanted: Wanted) -> Generator[Batch, None, None]:
        """The slice's rows, in order."""


def reader_of(file: InputFile) -> Reader:
    return cast(Reader, importlib.import_module(f"{__name__}.{'whole_tar' if file.whole_tar else KINDS[file.kind][0]}"))


def most_parts(source: Source, file: InputFile) -> int:
    return reader_of(file).most_parts(source, file)


def check_cutting(source: Source, kind: str, place: str) -> None:
    if kind != "text" and (source.separator or source.documents in ("line", "paragraph")):
        flag = "--separator" if source.separator else f"--documents {source.documents}"
        raise UsageError(
            f"{place}: {flag} cuts only plain text, and in {kind} each row is already a document. Drop the option."
        )
    if kind == "html" and source.documents != "file":
        raise UsageError(f"{place}: --documents {source.documents} does not apply to web pages. Drop the option.")


def read_rows(
    source: Source, piece: Piece, wanted: Wanted, read_shard: Callable[[PreparedShard], Generator[Batch, None, None]]
) -> Generator[Batch, None, None]:
    """A piece's rows in order. No batch has rows of two slices. `read_shard` is the reader of prepared folders.

    Lines of text count from the start of their slice, and the cursor's `last_line` ends as the number of lines in it.
    Rows of tables count from the start of their file.
    """
    with Opener() as opener:
        for number, part in enumerate(piece.slices):
            check_cutting(source, "html" if part.file.has_pages else part.file.kind, part.file.label)
            shard = part.file.shard
            rows = read_shard(shard) if shard else reader_of(part.file).read(source, part, opener, wanted)
            with closing(rows) as batches:
                for batch in batches:
                    yield replace(batch, cursor=batch.cursor._replace(slice=number, kind=part.file.kind))
