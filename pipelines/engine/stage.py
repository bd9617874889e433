"""A stage: one function over many small descriptions of work. This is all that a job asks of a runner."""

import logging
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from corpusio import storage
from corpusio.errors import TokenloomError
from corpusio.storage import Written

R = TypeVar("R")
T = TypeVar("T")
Block = tuple[int, bytes]  # a bucket's number, and some of its data
Send = Callable[[str, Any], None]  # tells the driver of "advance", "notice", "error" or "result"


class Task(NamedTuple, Generic[T]):
    """One call of a stage's function."""

    group: int  # the input or stream that it belongs to
    number: int  # its place in that group
    size: int  # about how many bytes it reads
    item: T  # what it works on: a piece, a shard, a file

    @property
    def key(self) -> str:
        return f"{self.group}-{self.number}"


@dataclass(frozen=True)
class Records:
    """Makes a stage resumable. Its tasks need a `key`, and its results the `files` that they wrote."""

    folder: str  # for the records, under a name that fingerprints the job's inputs and settings
    files: str  # the folder that those files are in


@dataclass(frozen=True)
class Stage(Generic[R]):
    """`work(job, task)` must write the same bytes whenever it runs: runners retry, and may run it twice at once."""

    label: str
    work: Callable[..., Any]
    returns: type[R]
    job: Any  # what all tasks share
    tasks: Sequence[Any] = ()  # each with a `size`, in bytes
    fold: Callable[[Any, R, R], R] | None = None  # merges results, in any order, where one is wanted for all
    records: Records | None = None
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


class Done(Struct, Generic[R]):
    number: int
    value: R
    reused: bool = False


class _Running(threading.local):
    send: Send | None = None
    left = 0


_running = _Running()


def advance(size: int) -> None:
    """Report that the running task is `size` bytes further."""
    if _running.send is not None:
        step = min(size, _running.left)
        _running.left -= step
        _running.send("advance", step)


@contextmanager
def running(stage: Stage, size: int, send: Send) -> Iterator[None]:
    """Around a task: its progress and any error go to the driver."""
    _running.send, _running.left = send, size
    try:
        yield
        advance(size)
    except Exception as error:
        if isinstance(error, MemoryError):
            error = TokenloomError(f"{stage.label}: a worker ran out of memory. Use fewer --workers, and run again.")
        elif not isinstance(error, TokenloomError):
            error = TokenloomError(f"{stage.label}: a fault in Tokenloom. Please report it.\n{traceback.format_exc()}")
        send("error", error)
        raise error from None
    finally:
        _running.send = None


def intact(folder: str, files: Sequence[Written]) -> bool:
    def same(file: Written) -> bool:
        entry = storage.stat(storage.join(folder, file.path))
        return entry is not None and entry.size == file.size and storage.checksum(entry) == file.xxh3_128

    return all(map(same, files))


def load_record(folder: str, name: str, kind: type[R]) -> R | None:
    if (entry := storage.stat(storage.join(folder, name))) is None:
        return None
    try:
        return msgspec.msgpack.decode(storage.read(entry), type=kind)
    except msgspec.DecodeError:  # a power cut can leave a renamed file empty
        logging.getLogger("tokenloom").debug("Doing again what %s recorded.", entry.url)
        return None


def run_task(stage: Stage, number: int, key: str, *arguments: Any) -> Done:
    """Do a task, unless an earlier run's record of it still holds."""
    if stage.records is None:
        return Done(number, stage.work(stage.job, *arguments))
    folder, name = stage.records.folder, f"{key}.record"
    value = load_record(folder, name, stage.returns)
    if value is not None and intact(stage.records.files, value.files):
        return Done(number, value, reused=True)
    value = stage.work(stage.job, *arguments)
    storage.write(folder, name, msgspec.msgpack.encode(value))
    return Done(number, value)
