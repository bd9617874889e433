"""Arrow IPC, as a file (Feather) or as a stream (what `datasets` saves), sliced by rows."""

import sys
from collections.abc import Iterator
from typing import Any

from corpusio import storage
from corpusio.readers.opening import Opener, is_plain
from corpusio.readers.raw_rows import RawRows
from corpusio.readers.tables import explained, rows_between, to_raw_rows, wanted_columns
from corpusio.sources.records import InputFile, Slice
from corpusio.sources.source import Source


def most_parts(source: Source, file: InputFile) -> int:
    """No footer counts the rows, so each slice walks all the batches. That is cheap only in a mapped file."""
    return 16 if is_plain(file) and storage.is_local(file.entry.url) else 1


def read(source: Source, part: Slice, opener: Opener, all_columns: bool) -> Iterator[RawRows]:
    import pyarrow as pa

    with opener.seekable(part.file) as stream, explained(part.file, "Arrow", head := stream.read(64)):
        data = pa.memory_map(part.file.entry.url) if part.parts > 1 else stream
        start, stop = 0, sys.maxsize
        if part.parts > 1:
            total = sum(map(len, _batches(data, head)))
            start, stop = total * part.part // part.parts, total * (part.part + 1) // part.parts
        for before, batch in rows_between(_batches(data, head), 0, start, stop):
            columns = wanted_columns(source, part.file, batch.schema.names, all_columns)
            batch = batch if columns is None else batch.select(columns)
            batch.validate(full=True)  # Arrow trusts the offsets in a file, and damaged ones would crash it
            yield from to_raw_rows(batch, before)


def _batches(data: Any, head: bytes) -> Iterator[Any]:
    import pyarrow as pa

    data.seek(0)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if head.startswith(b"ARROW1"):
        file = pa.ipc.open_file(data, options=options)
        batches = map(file.get_batch, range(file.num_record_batches))
    elif head.startswith(b"\xff\xff\xff\xff") or head[3:4] == b"\0":  # older writers begin with a small length
        batches = pa.ipc.open_stream(data, options=options)
    else:
        raise ValueError("it does not begin as Arrow does")
    for batch in batches:
        batch.validate()
        yield batch
