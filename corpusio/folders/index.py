"""`.index/`: a Parquet file per shard, with a row per example that says where it came from and what it holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from corpusio.folders.manifest import Shard
from corpusio.formats.base import Content
from corpusio.parquet_files import read_parquet, write_parquet
from corpusio.storage import Written

FOLDER = ".index"
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("file", pa.int32()),  # in the source's `inputs` in the manifest
        ("row", pa.int64()),  # from 1: the line of a text file, or the row of a table
        ("from_byte", pa.int64()),  # where line 1 begins: 0, unless the start of the file was not read
        ("epoch", pa.int32()),
        ("chunk", pa.int32()),  # from 0, within the document
        ("last", pa.bool_()),  # whether the document ends here
        ("truncated", pa.bool_()),  # whether a budget or --drop-remainder took the document's end
        ("hash", pa.binary(16)),  # XXH3-128 of the whole document's UTF-8, before any cut
        ("bytes", pa.int64()),  # under --unit tokens, these three stand with a document's first example
        ("chars", pa.int64()),
        ("words", pa.int64()),
        ("tokens", pa.int64()),  # markers included
    ]
)


def path(shard: Shard) -> str:
    return f"{FOLDER}/{shard.name}-{shard.split}-{shard.number:08d}.index"


def write(folder: str, shard: Shard, content: Content) -> Written:
    batches = content.batches(*SCHEMA.names)
    return write_parquet(folder, path(shard), SCHEMA, batches, compression="zstd", use_dictionary=["source"])


def read(folder: str, shard: Shard, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    return read_parquet(folder, path(shard), columns)


def column(batch: pa.RecordBatch, name: str) -> np.ndarray:
    array = batch[name]
    if name == "hash":
        return np.frombuffer(array.buffers()[1], "S16", len(array), 16 * array.offset)
    return array.to_numpy(zero_copy_only=False)
