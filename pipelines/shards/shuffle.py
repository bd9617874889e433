"""The shuffle: examples are sorted by a seeded key, stream by stream, into spools."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from pipelines.engine.exchange import Exchange
from pipelines.engine.runner import Runner
from pipelines.engine.stage import R, Stage
from pipelines.shards.joining import Joining, joined
from pipelines.shards.spools import Spool, Spooled, write_spools

# Should two documents' keys be equal, as those of a group's parts are, their chunks stay apart.
_ORDER = ("stream", "key", "slice", "number", "epoch", "chunk")


def _fraction(bounds: np.ndarray, batch: pa.RecordBatch) -> np.ndarray:
    """Streams lie side by side, each as wide as it is large, so that many small ones share a bucket."""
    streams = batch["stream"].to_numpy()
    low, high = bounds[streams], bounds[streams + 1]
    return np.minimum(low + batch["key"].to_numpy() / 2**64 * (high - low), high)


def _tie(batch: pa.RecordBatch) -> np.ndarray:
    """A group's parts share their key, and may be too many to sort at once."""
    return batch["slice"].to_numpy() * 2.0**32 + batch["number"].to_numpy()


def _receive(job: tuple[str, Joining | None], name: str, parts: Iterator[pa.RecordBatch]) -> Spooled[None]:
    folder, joining = job
    return write_spools(folder, name, None, joined(joining, parts) if joining else parts)


def spool_shuffled(
    runner: Runner, stage: Stage[R], folder: str, sizes: np.ndarray, schema: pa.Schema, joining: Joining | None = None
) -> tuple[list[R], list[Spool]]:
    """Like `spool_in_order`. `sizes` guesses each stream's bytes; a wrong guess costs only time."""
    bounds = np.cumsum(np.concatenate([[0], sizes + 1]))
    receive, fraction = (
        Stage("Shuffling", _receive, Spooled[None], (folder, joining)),
        partial(_fraction, bounds / bounds[-1]),
    )
    order, tie = tuple(name for name in _ORDER if name in schema.names), _tie if joining else None
    results, buckets = runner.exchange(
        Exchange(stage, receive, schema, order, fraction, float(bounds[-1]), tie), folder
    )
    return results, [spool for each in buckets for spool in each.spools]
