"""A rule's exchanges: rows of ledgers meet by a key, and what comes of that may go back to their pieces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio import storage
from corpusio.columns import to_batch, to_numpy
from corpusio.folders import index
from corpusio.row_files import read_blocks
from corpusio.storage import Written
from pipelines.engine.exchange import Exchange
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.ledger.verdicts import Judge
from transforms.hashing import grouped
from transforms.rules.base import Marks, Regrouping


class _Files(Struct):
    files: list[Written]


@dataclass(frozen=True)
class _Job:
    how: Regrouping
    folder: str
    judge: Judge | None = None
    pieces: int = 0  # of the whole job
    marks: str = ""  # their folder


def _schema(dtype: np.dtype) -> pa.Schema:
    return pa.schema({"key": pa.uint64(), "place": pa.int64(), "row": pa.binary(dtype.itemsize)})


def _wrapped(rows: np.ndarray, keys: np.ndarray) -> pa.RecordBatch:
    has_place = "piece" in (rows.dtype.names or ())
    places = rows["piece"].astype(np.int64) << 32 | rows["document"] if has_place else np.zeros(len(rows), np.int64)
    return to_batch(_schema(rows.dtype), {"key": keys, "place": places, "row": rows})


def _place(batch: pa.RecordBatch) -> np.ndarray:
    return batch["key"].to_numpy() / 2**64


def _send(job: _Job, task: Task) -> tuple[None, Iterator[pa.RecordBatch]]:
    """A task's item is nothing for a ledger, and a folder and one of its shards for an index."""
    assert job.judge is not None
    sent: Iterable[np.ndarray] = map(job.how.send, job.judge.verdicts(task))
    if task.item and job.how.send_indexed:
        batches = index.read(task.item[0], task.item[1], ["hash"])
        sent = map(job.how.send_indexed, (index.column(batch, "hash") for batch in batches))
    return None, (_wrapped(rows, rows["key"]) for rows in sent)


def _receive(job: _Job, name: str, parts: Iterator[pa.RecordBatch]) -> _Files:
    with storage.create(job.folder, f"{name}.rows") as sink:
        for part in parts:
            rows = job.how.receive(to_numpy(part["row"], job.how.sent))
            sink.write(rows[list(job.how.received.names or ())].astype(job.how.received).view(np.uint8))
    return _Files([sink.written])


def _send_back(job: _Job, task: Task[str]) -> tuple[None, Iterator[pa.RecordBatch]]:
    blocks, step = read_blocks(storage.join(job.folder, task.item), job.how.received), (2**64 - 1) // job.pieces
    return None, (_wrapped(rows, rows["piece"].astype(np.uint64) * np.uint64(step)) for rows in blocks)


def _write_marks(job: _Job, _: str, parts: Iterator[pa.RecordBatch]) -> _Files:
    files = []
    for rows in (to_numpy(part["row"], job.how.received) for part in parts):
        files += [storage.write(job.marks, f"{n}.marks", rows[own].tobytes()) for n, own in grouped(rows["piece"])]
    return _Files(files)


def _run(runner: Runner, job: _Job, work: Any, tasks: list[Task], dtype: np.dtype, rows: int) -> list[Written]:
    send = Stage(job.how.label, work[0], type(None), job, tasks, light=True)
    receive, size = Stage(job.how.label, work[1], _Files, job), rows * (dtype.itemsize + 16)
    exchange = Exchange(send, receive, _schema(dtype), ("key", "place"), _place, size)
    return [file for each in runner.exchange(exchange, job.marks or job.folder)[1] for file in each.files]


def regroup(runner: Runner, how: Regrouping, judge: Judge, tasks: list[Task], rows: int, folder: str) -> list[Written]:
    """The files of what was received, in the order of their keys. About so many `rows` are sent."""
    return _run(runner, _Job(how, folder, judge), (_send, _receive), tasks, how.sent, rows)


def send_back(runner: Runner, how: Regrouping, folder: str, files: list[Written], pieces: int) -> Marks:
    job = _Job(how, folder, pieces=pieces, marks=f"{folder}-marks")
    tasks = [Task(0, number, file.size, file.path) for number, file in enumerate(files) if file.size]
    rows = sum(file.size for file in files) // how.received.itemsize
    marks = _run(runner, job, (_send_back, _write_marks), tasks, how.received, rows)
    return Marks(job.marks, frozenset(int(file.path.removesuffix(".marks")) for file in marks))
