"""`.index/`: a Parquet file per shard, with a row per example that says where it came from and what it holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from corpusio.batches.columns import schema, to_arrow, to_numpy
from corpusio.formats.base import ShardBatches
from corpusio.manifests.manifest import INDEX_FOLDER, Shard
from corpusio.messages.errors import MISSING, DamagedFile
from corpusio.storage import Written
from corpusio.storage.parquet_files import read_parquet, write_parquet

LEFT_BEHIND = f"{MISSING}. This command needs the folder's {INDEX_FOLDER}/, which is hidden, so a copy may lack it"

# Stored format. An index has `id` only where a source has an id field, `trained_tokens` only where one is masked,
# `group` and `parts` only under --group-by, and the last two only under --pack.
COLUMNS = (
    *("source", "file", "row", "from_byte", "epoch", "chunk", "last", "truncated", "hash"),
    *("bytes", "chars", "words", "tokens", "trained_tokens", "id", "group", "parts", "position", "document"),
)


def write(folder: str, shard: Shard, content: ShardBatches) -> Written:
    own = schema(name for name in COLUMNS if name in content.columns)
    batches = (to_arrow(batch, own) for batch in content.batches(*own.names))
    return write_parquet(folder, shard.index_path, own, batches, compression="zstd", use_dictionary=["source"])


def read(folder: str, shard: Shard, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Of the `columns`, those that it has."""
    try:
        yield from read_parquet(folder, shard.index_path, columns, shard.examples)
    except DamagedFile as error:
        raise (DamagedFile(error.path, LEFT_BEHIND) if error.problem == MISSING else error) from None


def column(batch: pa.RecordBatch, name: str) -> np.ndarray:
    return to_numpy(batch[name])
