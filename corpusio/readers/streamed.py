"""A shard of a dataset that only the `datasets` library can load."""

from collections.abc import Iterator

from corpusio.readers.opening import Opener
from corpusio.readers.raw_rows import Extra, RawRows
from corpusio.readers.tables import to_raw_rows, wanted_columns
from corpusio.sources.records import InputFile, Slice
from corpusio.sources.source import Source


def most_parts(source: Source, file: InputFile) -> int:
    return 1


def read(source: Source, part: Slice, opener: Opener, extra: Extra) -> Iterator[RawRows]:
    from corpusio.sources.hub import stream_rows

    before = 0
    for table in filter(len, stream_rows(source, part.file)):
        columns = wanted_columns(source, part.file, table.schema.names, extra)
        yield from to_raw_rows(table if columns is None else table.select(columns), before)
        before += len(table)
