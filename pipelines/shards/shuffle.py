"""The shuffle: examples are sorted by a seeded key, stream by stream, into spools."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.engine.exchange import Exchange
from pipelines.engine.runner import Runner
from pipelines.engine.stage import R, Stage, Task
from pipelines.shards.spools import Spool, Spooled, StreamRows, write_spools
from transforms.hashing import grouped

_ORDER = ("stream", "key", "slice", "epoch", "chunk")  # should two documents' keys be equal, their chunks stay apart


def _send(stage: Stage, task: Task) -> tuple[Any, Iterator[pa.RecordBatch]]:
    result, rows = stage.work(stage.job, task)
    return result, (b.append_column("stream", pa.array(np.full(len(b), stream, np.int32))) for stream, _, b in rows)


def _place(bounds: np.ndarray, batch: pa.RecordBatch) -> np.ndarray:
    """Streams lie side by side, each as wide as it is large, so that many small ones share a bucket."""
    streams = batch["stream"].to_numpy()
    low, high = bounds[streams], bounds[streams + 1]
    return np.minimum(low + batch["key"].to_numpy() / 2**64 * (high - low), high)


def _receive(folder: str, name: str, parts: Iterator[pa.RecordBatch]) -> Spooled[None]:
    rows = (
        StreamRows(stream, 0, part.slice(members[0], len(members)).drop_columns("stream"))
        for part in parts
        for stream, members in grouped(part["stream"].to_numpy())
    )
    return write_spools(folder, name, None, rows)


def spool_shuffled(
    runner: Runner, stage: Stage[R], folder: str, sizes: np.ndarray, schema: pa.Schema
) -> tuple[list[R], list[Spool]]:
    """Like `spool_in_order`. `sizes` guesses each stream's bytes; a wrong guess costs only time."""
    bounds = np.cumsum(np.concatenate([[0], sizes + 1]))
    send = replace(stage, work=_send, job=replace(stage, tasks=()))
    receive, place = Stage("Shuffling", _receive, Spooled[None], folder), partial(_place, bounds / bounds[-1])
    sent = schema.append(pa.field("stream", pa.int32()))
    results, buckets = runner.exchange(Exchange(send, receive, sent, _ORDER, place, float(bounds[-1])), folder)
    return results, [spool for each in buckets for spool in each.spools]
