"""A rule's exchanges: rows of ledgers meet by a key, and what comes of that may go back to their pieces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.batches.columns import to_arrow, to_numpy
from corpusio.storage import Written
from corpusio.storage.row_files import read_blocks
from pipelines.engine.ahead import fetched
from pipelines.engine.exchange import Exchange
from pipelines.engine.runner import Exchanged, Runner
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Checkpoint, Stage, Task
from pipelines.ledger.verdicts import Judge
from transforms.hashing import grouped
from transforms.rules.base import Regrouping
from transforms.rules.verdicts import Marks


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
    return pa.schema({"key": pa.uint64(), "order": pa.int64(), "row": pa.binary(dtype.itemsize)})


def _wrapped(rows: np.ndarray, keys: np.ndarray) -> pa.RecordBatch:
    names, order = rows.dtype.names or (), np.zeros(len(rows), np.int64)
    if "piece" in names:
        order = rows["piece"].astype(np.int64) << 32 | rows["document"]
    if "precedence" in names:
        order -= rows["precedence"].astype(np.int64) << 60
    return to_arrow(Batch({"key": keys, "order": order, "row": rows}), _schema(rows.dtype))


def _tie(batch: pa.RecordBatch) -> np.ndarray:
    return batch["order"].to_numpy().astype(float)


def _fraction(batch: pa.RecordBatch) -> np.ndarray:
    return batch["key"].to_numpy() / 2**64


def _send(job: _Job, task: Task) -> tuple[None, Iterator[pa.RecordBatch]]:
    """A ledger's task has a number for its item."""
    if isinstance(task.item, int) and job.judge:
        sent: Iterable[np.ndarray] = map(job.how.send, job.judge.verdicts(task))
    else:
        assert job.how.send_indexed is not None
        sent = job.how.send_indexed(task.item)
    return None, (_wrapped(rows, rows["key"]) for rows in sent)


def _receive(job: _Job, name: str, parts: Iterator[pa.RecordBatch]) -> _Files:
    with storage.create(job.folder, f"{name}.rows") as sink:
        for rows in job.how.receive(to_numpy(part["row"], job.how.sent) for part in parts):
            sink.write(rows[list(job.how.received.names or ())].astype(job.how.received).view(np.uint8))
    return _Files([sink.written])


def _send_back(job: _Job, task: Task[str]) -> tuple[None, Iterator[pa.RecordBatch]]:
    blocks = read_blocks(storage.join(job.folder, task.item), job.how.received)
    step = np.uint64((2**64 - 1) // int(Marks.file_of(job.pieces, 0)))
    return None, (_wrapped(rows, Marks.file_of(rows["piece"], rows["document"]) * step) for rows in blocks)


def _write_marks(job: _Job, name: str, parts: Iterator[pa.RecordBatch]) -> _Files:
    files, numbers = [], []
    for rows in (to_numpy(part["row"], job.how.received) for part in parts):
        rows = rows[np.lexsort([rows[name] for name in reversed(rows.dtype.names or ())])]
        rows = rows[np.append(True, (np.diff(rows["piece"]) != 0) | (np.diff(rows["document"]) != 0))]
        for number, own in grouped(Marks.file_of(rows["piece"], rows["document"])):
            files.append(storage.write(job.marks, f"{number}.marks", rows[own].tobytes()))
            numbers.append(number)
    return _Files([*files, storage.write(job.marks, f"{name}.listed", np.array(numbers, "<u8").tobytes())])


def _list_marks(folder: str, task: Task[list[str]]) -> _Files:
    parts = fetched(folder, storage.read, (storage.join(folder, f"{name}.listed") for name in task.item))
    return _Files([storage.write(folder, Marks.LIST, b"".join(parts))])


def _begin(runner: Runner, job: _Job, work: Any, tasks: list[Task], dtype: np.dtype, rows: int) -> Exchanged:
    send = Stage(job.how.label, work[0], type(None), job, tasks, light=True)
    receive, size = Stage(job.how.label, work[1], _Files, job), rows * (dtype.itemsize + 16)
    tie = _tie if job.how.splits_keys and not job.marks else None
    exchange = Exchange(send, receive, _schema(dtype), ("key", "order"), _fraction, size, tie)
    return runner.begin(exchange, job.marks or job.folder)


def regroup(
    runner: Runner, how: Regrouping, judge: Judge | None, tasks: list[Task], rows: int, folder: str
) -> list[Written]:
    """The files of what was received, in the order of their keys. About so many `rows` are sent."""
    _, received = _begin(runner, _Job(how, folder, judge), (_send, _receive), tasks, how.sent, rows).results()
    return [file for each in received for file in each.files]


def _conclude(job: tuple[_Job, Callable, str], task: Task[list[str]]) -> _Files:
    own, finish, key = job
    parts = fetched(own.folder, storage.read, (storage.join(own.folder, f"{name}.rows") for name in task.item))
    rows = finish(np.frombuffer(bytearray().join(parts), own.how.received))
    return _Files([storage.write(own.folder, f"{key}/all.rows", rows.tobytes())])


def conclude(
    runner: Runner, how: Regrouping, judge: Judge, tasks: list[Task], rows: int, folder: str, finish: Callable
) -> str:
    """Regroup, and have one task `finish` what was received. Gives the URL of that, and waits for none of it."""
    names = _begin(runner, _Job(how, folder, judge), (_send, _receive), tasks, how.sent, rows).names
    job = _Job(how, folder), finish, (key := checkpoint_key("conclusion", finish))
    checkpoint = Checkpoint(storage.join(folder, key), folder)
    runner.later(Stage(how.label, _conclude, _Files, job, [Task(0, 0, 0, names)], checkpoint=checkpoint, light=True))
    return storage.join(folder, key, "all.rows")


def mark(
    runner: Runner, how: Regrouping, judge: Judge, tasks: list[Task], rows: int, folder: str, pieces: int
) -> Marks:
    """Regroup, and send what was received back. The driver waits for none of it, so a cluster can join it to more."""
    if not (names := _begin(runner, _Job(how, folder, judge), (_send, _receive), tasks, how.sent, rows).names):
        return Marks()
    job, rows = _Job(how, folder, pieces=pieces, marks=f"{folder}-marks"), rows // how.copies
    size = rows * how.received.itemsize // len(names)
    tasks = [Task(0, number, size, f"{name}.rows") for number, name in enumerate(names)]
    names = _begin(runner, job, (_send_back, _write_marks), tasks, how.received, rows).names
    checkpoint = Checkpoint(job.marks, job.marks)
    runner.later(
        Stage(how.label, _list_marks, _Files, job.marks, [Task(0, 0, 0, names)], checkpoint=checkpoint, light=True)
    )
    return Marks(job.marks)
