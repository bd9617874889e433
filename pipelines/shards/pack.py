"""Packing: deciding which examples share a packed row. The examples stay in their spools.

The result is spools too, with a row per packed row that points at its examples. So they are cut like any stream.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa

from corpusio import storage, tuning
from corpusio.batches.batch import offsets
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Checkpoint, Stage, Task
from pipelines.shards.cut import Stream, streams_of
from pipelines.shards.spools import Part, Spool, Spooled, read_part, write_spools
from transforms.identity import packed_row_keys
from transforms.packing import best_fit, packing_windows

Located = list[tuple[int, Part]]  # whole spools, each after the number of its first example in the stream


@dataclass(frozen=True)
class _Packing:
    folder: str
    key: str  # its own subfolder of that
    size: int
    seed: int | None  # None: no shuffle


@dataclass(frozen=True)
class _Share:
    """A task packs the documents that begin among these examples of a stream. Its spools reach to their end."""

    start: int
    stop: int
    spools: Located


def _shares(stream: Stream) -> Iterator[_Share]:
    count = -(-stream.end.rows // tuning.MOST_PACKED_EXAMPLES)
    for start, stop in pairwise(stream.end.rows * n // count for n in range(count + 1)):
        numbers = stream.spools_with(start, stop)
        while numbers.stop < len(stream.spools) and stream.spools[numbers.stop].continues:
            numbers = range(numbers.start, numbers.stop + 1)
        whole = stream.parts(stream.rows[numbers.start], stream.rows[numbers.stop])
        yield _Share(start, stop, list(zip(stream.rows[numbers.start : numbers.stop], whole, strict=True)))


def _packed_rows(job: _Packing, stream: int, lengths: np.ndarray, first: int) -> pa.RecordBatch:
    """Of a window that begins with the stream's example `first`. Within a row, examples keep the stream's order."""
    rows = best_fit(lengths, job.size)
    count = int(rows.max()) + 1
    keys = np.unique(rows, return_index=True)[1] if job.seed is None else packed_row_keys(count, job.seed, first)
    places = np.empty(count, np.int32)
    places[np.argsort(keys)] = np.arange(count)
    rows = places[rows]
    order, bounds = np.argsort(rows, kind="stable"), offsets(np.bincount(rows))
    tokens = np.add.reduceat(lengths[order], bounds[:-1], dtype=np.int64)
    columns = {
        "stream": np.full(count, stream, np.int32),
        "examples": pa.LargeListArray.from_arrays(bounds, order + first),  # by their numbers in the stream
        "lengths": pa.LargeListArray.from_arrays(bounds, lengths[order]),
        "units": tokens,
        "tokens": tokens,
        "before": np.arange(count, dtype=np.int32),  # the window's rows on either side of this one
        "after": np.arange(count - 1, -1, -1, dtype=np.int32),
    }
    return pa.record_batch(columns)


def _pack(job: _Packing, task: Task[_Share]) -> Spooled[None]:
    share, first, found = task.item, task.item.spools[0][0], []
    for _, part in share.spools:
        table = read_part(job.folder, part, ["tokens", "chunk"])
        found.append((table["tokens"].to_numpy().astype(np.int32), table["chunk"].to_numpy() == 0))
    lengths, begins = map(np.concatenate, zip(*found, strict=True))
    starts = np.append(begins, True).nonzero()[0]
    low, high = starts.searchsorted([share.start - first, share.stop - first])
    lengths, first = lengths[starts[low] : starts[high]], first + int(starts[low])
    windows = packing_windows(lengths, starts[low:high] - starts[low], job.size) if low < high else []
    located = {"spools": msgspec.json.encode(share.spools)}
    batches = (_packed_rows(job, task.group, lengths[each.start : each.stop], first + each.start) for each in windows)
    rows = (batch.replace_schema_metadata(located) for batch in batches)
    return write_spools(job.folder, f"{job.key}/{task.key}", None, rows)


def spools_behind(packed: pa.Table) -> Located:
    """Those that hold the examples of some packed rows."""
    return msgspec.json.decode(packed.schema.metadata[b"spools"], type=Located)


def pack(runner: Runner, folder: str, spools: list[Spool], size: int, seed: int | None) -> list[Spool]:
    """Spools of packed rows, in the folder of the examples' spools."""
    job = _Packing(folder, checkpoint_key("packed", size, seed, spools), size, seed)
    tasks = [
        Task(group, number, 12 * (share.stop - share.start), share)
        for group, stream in streams_of(spools).items()
        for number, share in enumerate(_shares(stream))
    ]
    checkpoint = Checkpoint(storage.join(folder, job.key), folder)
    results = runner.map(Stage("Packing", _pack, Spooled[None], job, tasks, checkpoint=checkpoint, light=True))
    return [spool for each in results for spool in each.spools]
