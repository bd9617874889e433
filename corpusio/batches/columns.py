"""The types of the columns that ledgers, spools and indexes hold, and a batch as Arrow."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from corpusio.batches.batch import Batch, lengths, offsets

_LONG = 1 << 22  # characters
HASH = np.dtype("S16")  # as one opaque value, a hash sorts and compares like its bytes

COLUMNS: dict[str, pa.DataType] = {
    "identity": pa.uint64(),
    "stream": pa.int32(),
    "key": pa.uint64(),  # its place in the shuffle
    "slice": pa.int32(),  # among the job's; in a ledger's file, among the piece's
    "line": pa.int64(),  # as its slice's reader counts
    "source": pa.string(),
    "language": pa.string(),
    "file": pa.int32(),  # in the source's `inputs` in the manifest
    "row": pa.int64(),  # from 1: the line of a text file, or the row of a table
    "from_byte": pa.int64(),  # where line 1 begins: 0, unless the file's start was not read
    "epoch": pa.int32(),
    "chunk": pa.int32(),  # from 0, within the document
    "last": pa.bool_(),  # whether the document ends here
    "truncated": pa.bool_(),  # whether it is only a part of the document that `hash` names
    "exact": pa.bool_(),  # whether `text` is more than a decoding of cut ids
    "hash": pa.binary(16),  # XXH3-128 of the whole document's UTF-8, before any cut
    # Under --unit tokens, these three stand with a document's first example.
    "bytes": pa.int64(),
    "chars": pa.int64(),
    "words": pa.int64(),
    "tokens": pa.int64(),  # markers included
    "trained_tokens": pa.int64(),  # those with loss, in a job that has a mask
    "units": pa.int64(),
    "text": pa.large_string(),
    "id": pa.large_binary(),  # as JSON, since it may be a number
    "fields": pa.large_binary(),  # a JSON object of the kept fields that the document has
    # Under --group-by.
    "group": pa.string(),  # its value. `hash` is then that of the value
    "parts": pa.large_binary(),  # JSON, as in corpusio.folders.parts. Null in a source that is not grouped
    "number": pa.int64(),  # of its document in its piece
    # Under --pack.
    "position": pa.int64(),  # the offset of its first token in the stream, padding included
    "document": pa.int64(),  # what the chunks of one use of a document share, within a stream
}


def schema(names: Iterable[str], token_columns: Iterable[str] = ()) -> pa.Schema:
    """A row's tokens are bytes, which Arrow reorders many times faster than lists."""
    return pa.schema(
        [*((name, COLUMNS[name]) for name in names), *((name, pa.large_binary()) for name in token_columns)]
    )


def row_type(*names: str, **others: Any) -> np.dtype:
    """NumPy's type for rows of some of these columns, and of others."""
    kinds = {name: HASH if name == "hash" else str(COLUMNS[name]) for name in names}
    return np.dtype(list((kinds | others).items()))


def to_arrow(batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
    def array(name: str, kind: pa.DataType) -> pa.Array:
        if (values := batch.tokens.get(name)) is not None:
            buffers = [None, pa.py_buffer(batch.bounds * values.itemsize), pa.py_buffer(np.ascontiguousarray(values))]
            return pa.Array.from_buffers(kind, len(batch), buffers)
        if pa.types.is_fixed_size_binary(kind):  # Arrow would end each value at its first zero byte
            return pa.Array.from_buffers(kind, len(batch), [None, pa.py_buffer(batch[name].tobytes())])
        if name == "text" and sum(map(len, batch[name])) > _LONG:  # Arrow's own way takes three times the room
            encoded = list(map(str.encode, batch[name]))
            buffers = [None, pa.py_buffer(offsets(lengths(encoded))), pa.py_buffer(b"".join(encoded))]
            return pa.Array.from_buffers(kind, len(batch), buffers)
        return pa.array(batch[name], kind)

    return pa.record_batch([array(field.name, field.type) for field in schema], schema=schema)


def from_arrow(rows: pa.RecordBatch, token_columns: dict[str, str]) -> Batch:
    """`token_columns` has the NumPy type of each. Numbers and tokens are not copied."""
    columns, tokens, bounds = {}, {}, np.zeros(1, np.int64)
    for name, array in zip(rows.schema.names, rows.columns, strict=True):
        if name not in token_columns:
            columns[name] = to_numpy(array)
            continue
        (_, starts, data), width = array.buffers(), np.dtype(token_columns[name]).itemsize
        ends = np.frombuffer(starts, np.int64, len(array) + 1, 8 * array.offset) // width
        tokens[name], bounds = (
            np.frombuffer(data, token_columns[name], ends[-1] - ends[0], ends[0] * width),
            ends - ends[0],
        )
    return Batch(columns, tokens, bounds)


def to_numpy(array: pa.Array, dtype: np.dtype = HASH) -> np.ndarray:
    """`dtype` is what values of a fixed size hold."""
    if pa.types.is_fixed_size_binary(array.type):
        return np.frombuffer(array.buffers()[1], dtype, len(array), dtype.itemsize * array.offset)
    return array.to_numpy(zero_copy_only=False)
