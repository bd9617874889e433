"""`.index/`: a Parquet file per shard, with a row per example that says where it came from and what it holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from corpusio.columns import In, schema, to_numpy
from corpusio.folders.manifest import Shard
from corpusio.formats.base import Content
from corpusio.parquet_files import read_parquet, write_parquet
from corpusio.storage import Written

FOLDER = ".index"
SCHEMA = schema(In.INDEX)


def path(shard: Shard) -> str:
    return f"{FOLDER}/{shard.name}-{shard.split}-{shard.number:08d}.index"


def write(folder: str, shard: Shard, content: Content, more: In) -> Written:
    """`more` says which columns it has besides those of every index."""
    own = pa.schema([*SCHEMA, *schema(more)])
    return write_parquet(
        folder, path(shard), own, content.batches(*own.names), compression="zstd", use_dictionary=["source"]
    )


def read(folder: str, shard: Shard, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Of the `columns`, those that it has."""
    return read_parquet(folder, path(shard), columns, shard.examples)


def column(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return to_numpy(batch[name])
