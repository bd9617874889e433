"""A stage: one function over many small descriptions of work. This is all that a job asks of a runner."""

import errno
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from corpusio.messages.errors import TokenloomError
from corpusio.storage.downloads import Downloads, using
from pipelines.engine.checkpoints import intact, load_result, save_result

R = TypeVar("R")
T = TypeVar("T")
Send = Callable[[str, Any], None]  # tells the driver of "advance", "notice", "error" or "result"
_PAUSE = 0.1  # seconds between reports of progress


class Task(NamedTuple, Generic[T]):
    """One call of a stage's function."""

    group: int  # the input or stream that it belongs to
    number: int  # within that group
    size: int  # about how many bytes it reads
    item: T  # what it works on: a piece, a shard, a file
    section: int | None = None  # where several tasks share that number

    @property
    def name(self) -> str:
        """In its group."""
        return str(self.number) if self.section is None else f"{self.number}.{self.section}"

    @property
    def key(self) -> str:
        return f"{self.group}-{self.name}"


@dataclass(frozen=True)
class Checkpoint:
    """Makes a stage resumable. Its results must list any `files` that they wrote."""

    folder: str  # for the results. Its name is the checkpoint's key, unless there are `keys`
    files: str  # the folder that those files are in
    keys: Sequence[str] = ()  # by group, where each is a checkpoint of its own

    def name(self, task: Task) -> str:
        return f"{self.keys[task.group]}/{task.name}" if self.keys else task.key


@dataclass(frozen=True)
class Stage(Generic[R]):
    """`work(job, task)` must write the same bytes whenever it runs: runners retry, and may run it twice at once."""

    label: str
    work: Callable[..., Any]
    returns: type[R]
    job: Any  # what all tasks share
    tasks: Sequence[Task] = ()
    fold: Callable[[Any, R, R], R] | None = None  # merges results, in any order, where one is wanted for all
    checkpoint: Checkpoint | None = None
    light: bool = False  # whether it only reads scratch, so that a small one is not worth a cluster's start-up
    downloads: Downloads | None = None  # the runner sets this
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


class Done(Struct, Generic[R]):
    number: int  # among the stage's tasks
    value: R
    reused: bool = False


class _Running(threading.local):
    send: Send | None = None
    left = 0  # bytes that the driver has not been told of
    done = 0  # of those
    told = 0.0  # when


_running = _Running()


def advance(size: int) -> None:
    """Report that the running task is `size` bytes further. Each report wakes two processes, so they are few."""
    _running.done = min(_running.done + size, _running.left)
    if _running.send is not None and (_running.done == _running.left > 0 or time.monotonic() > _running.told + _PAUSE):
        step, _running.done, _running.told = _running.done, 0, time.monotonic()
        _running.left -= step
        _running.send("advance", step)


@contextmanager
def running(stage: Stage, size: int, send: Send) -> Iterator[None]:
    """Around a task: its progress and any error go to the driver."""
    _running.send, _running.left, _running.done = send, size, 0
    try:
        with using(stage.downloads):
            yield
        advance(size)
    except Exception as error:
        if isinstance(error, MemoryError):
            remedy = "Give each more, on a larger machine or with fewer --workers, and run again."
            error = TokenloomError(f"{stage.label}: a worker ran out of memory. {remedy}")
        elif isinstance(error, OSError) and error.errno == errno.EMFILE:
            error = TokenloomError(
                f"{stage.label}: too many open files. Raise the limit with `ulimit -n`, and run again."
            )
        elif not isinstance(error, TokenloomError):
            error = TokenloomError(f"{stage.label}: a fault in Tokenloom. Please report it.\n{traceback.format_exc()}")
        send("error", error)
        raise error from None
    finally:
        _running.send = None


def run_task(stage: Stage, task: Task) -> tuple[Any, bool]:
    """A task's result, and whether that comes from an earlier run's checkpoint which still holds."""
    if stage.checkpoint is None:
        return stage.work(stage.job, task), False
    folder, name = stage.checkpoint.folder, stage.checkpoint.name(task)
    value = load_result(folder, name, stage.returns)
    if value is not None and intact(stage.checkpoint.files, getattr(value, "files", ())):
        return value, True
    save_result(folder, name, value := stage.work(stage.job, task))
    return value, False


def collected(stage: Stage, more: Iterable[Done], results: list[Done]) -> list[Done]:
    """Add to `results`, folding them into one if the stage says how."""
    for done in more:
        if stage.fold and results:
            done = Done(0, stage.fold(stage.job, results.pop().value, done.value))
        results.append(done)
    return results


def decoded(stage: Stage, bundles: Iterable[bytes]) -> list[Done]:
    """From each bundle's results to the stage's, in order."""
    kind: Any = list[Done[stage.returns]]  # type: ignore[name-defined]
    results = collected(stage, (done for data in bundles for done in msgspec.msgpack.decode(data, type=kind)), [])
    return sorted(results, key=lambda done: done.number)
