"""Parquet, sliced by rows."""

import sys
from collections.abc import Iterator

from corpusio.compression import BLOCK
from corpusio.readers.opening import Opener, is_plain
from corpusio.readers.raw_rows import Extra, RawRows
from corpusio.readers.tables import explained, rows_between, to_raw_rows, wanted_columns
from corpusio.sources.records import InputFile, Slice
from corpusio.sources.source import Source

# A dictionary can hide how large the rows are, so few are decoded at once whatever the footer says.
_MOST_ROWS = 2048


def most_parts(source: Source, file: InputFile) -> int:
    return sys.maxsize if is_plain(file) else 1


def read(source: Source, part: Slice, opener: Opener, extra: Extra) -> Iterator[RawRows]:
    import pyarrow.parquet as pq

    with opener.seekable(part.file) as stream, explained(part.file, "Parquet", stream.read(64)):
        file = pq.ParquetFile(stream, buffer_size=BLOCK, pre_buffer=False, page_checksum_verification=True)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        total, first = sum(group.num_rows for group in groups), 0
        if total != file.metadata.num_rows:
            raise ValueError("its footer disagrees with itself about the number of rows")
        columns = wanted_columns(source, part.file, file.schema_arrow.names, extra) if total else None
        for index, group in enumerate(groups):
            if rows := _share(part, range(first, first + group.num_rows), total):
                size = min(max(BLOCK * group.num_rows // max(group.total_byte_size, 1), 1), _MOST_ROWS)
                batches = file.iter_batches(size, [index], columns, use_threads=False)
                missing = len(rows)
                for before, batch in rows_between(batches, first, rows.start, rows.stop):
                    missing -= len(batch)
                    yield from to_raw_rows(batch, before)
                if missing:
                    raise ValueError(f"row group {index} has fewer rows than the footer says")
            first += group.num_rows


def _share(part: Slice, group: range, total: int) -> range:
    """The rows of a row group that fall to a slice.

    A group goes whole to the slice where it begins, unless it spans several. A slice that starts within a group must
    decode all of it up to there, so only a few share one: four, or more if each gets over 128 MB.
    """
    if not group:
        return group
    lowest, beyond = ((2 * row * part.parts + total) // (2 * total) for row in (group.start, group.stop))
    lowest = min(lowest, part.parts - 1)
    useful = min(max(part.file.size * len(group) // total // (128 * BLOCK), 4), 16)
    sharers, place = min(max(beyond - lowest, 1), useful), part.part - lowest
    if not 0 <= place < sharers:
        return range(0)
    return group[len(group) * place // sharers : len(group) * (place + 1) // sharers]
