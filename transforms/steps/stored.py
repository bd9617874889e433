"""A costly step's output, stored so that a job runs it once for each row.

A file holds what the step changed, in frames that each have a checksum. It only saves time: rows that it lacks, or that
come after damage, go through the step again.
"""

import io
import pickle
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.messages.errors import InputError
from corpusio.storage import Entry
from transforms.steps.base import Step

Changes = list[tuple[str, Batch]]  # to rows that stay, after "", and to those that were dropped, after their reason
Run = Callable[[Batch, np.ndarray], Batch]  # given each row's number. Numbers rise from call to call

_NUMBER = "\0number"
_GONE = ...  # in place of a field that the step removed
_HEAD = struct.Struct("<QQ")  # a frame's size and checksum
_OF_NUMPY = {"dtype", "ndarray", "_frombuffer", "_reconstruct", "scalar"}
_CLASSES = {"Batch", "Cursor", "BadRow", "Page", "Raw", "Digits", "range", "Ellipsis", *_OF_NUMPY}
_MODULES = {"corpusio", "msgspec", "builtins", "numpy"}


class _DataOnly(pickle.Unpickler):
    """A cache may be shared, so nothing in it can name code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in _MODULES or name not in _CLASSES:
            raise pickle.UnpicklingError(name)
        return super().find_class(module, name)


def write_frame(sink: Any, frame: Any) -> None:
    data = pickle.dumps(frame, protocol=5)
    sink.write(_HEAD.pack(len(data), xxhash.xxh3_64_intdigest(data)))
    sink.write(data)


def read_frames(entry: Entry) -> Generator[Any, None, None]:
    with suppress(InputError, pickle.UnpicklingError), storage.open(entry) as stream:
        while len(head := stream.read(_HEAD.size)) == _HEAD.size:
            size, checksum = _HEAD.unpack(head)
            if xxhash.xxh3_64_intdigest(data := stream.read(min(size, entry.size))) != checksum:
                return
            yield _DataOnly(io.BytesIO(data)).load()


def _rows_of(batch: Batch, part: Batch) -> Batch:
    return batch.take(batch[_NUMBER].searchsorted(part[_NUMBER]))


def _is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return np.array_equal(one, other)
    return len(one) == len(other) and all(a is b for a, b in zip(one, other, strict=True))


def _changes(step: Step, batch: Batch) -> Changes:
    """Of `fields`, only those that the step gave: another stage may read more of a table's columns."""
    output, changes = step(batch), []
    for reason, part in (("", output), *output.dropped):
        before, columns = _rows_of(replace(batch, tokens={}), part), {_NUMBER: part[_NUMBER]}
        columns |= {name: own for name, own in part.columns.items() if not _is_same(own, before.columns.get(name, ()))}
        if "fields" in columns:
            pairs = zip(before["fields"], columns["fields"], strict=True)
            columns["fields"] = [
                {k: v for k, v in (dict.fromkeys(old, _GONE) | new).items() if k not in old or old[k] is not v}
                for old, new in pairs
            ]
        changes.append((reason, Batch(columns, part.tokens, part.bounds)))
    return changes


def _updated(fields: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in (fields | changes).items() if value is not _GONE} if changes else fields


def _changed(batch: Batch, part: Batch) -> Batch:
    rows = _rows_of(batch, part)
    columns = rows.columns | part.columns
    if "fields" in part:
        columns["fields"] = list(map(_updated, rows["fields"], part["fields"]))
    return Batch(columns, part.tokens, part.bounds)


def stored_path(key: str, piece: str) -> str:
    return f"output-{key}/{piece}.stored"


def replayed(batches: Iterator[Batch], folder: str, path: str) -> Iterator[Batch]:
    """For a step that leaves far less than it got. Its batches are stored whole, so a later pass reads no input."""
    given = 0
    if entry := storage.stat(storage.join(folder, path)):
        for batch in read_frames(entry):
            if batch is None:
                return
            yield batch
            given += 1
    with storage.create(folder, path) as sink:
        for number, batch in enumerate(batches):
            write_frame(sink, batch)
            if number >= given:
                yield batch
        write_frame(sink, None)


@contextmanager
def stored(step: Step, folder: str, path: str, write: bool | None = None) -> Iterator[Run]:
    """The step, for one pass over a piece. By default the file is written unless it is there."""
    entry, ahead = storage.stat(storage.join(folder, path)), Changes()

    def known(numbers: np.ndarray) -> Changes:
        while not any(part[_NUMBER][-1] >= numbers[-1] for _, part in ahead) and (frame := next(frames, None)):
            ahead.extend(frame)
        found = [(reason, part.take(np.isin(part[_NUMBER], numbers).nonzero()[0])) for reason, part in ahead]
        ahead[:] = [(reason, part) for reason, part in ahead if part[_NUMBER][-1] > numbers[-1]]
        return found

    def run(batch: Batch, numbers: np.ndarray) -> Batch:
        if not len(batch) or not (entry or sink):
            return step(batch)
        rows, changes = replace(batch, dropped=()).add(**{_NUMBER: numbers}), known(numbers)
        met = np.concatenate([numbers[:0], *(part[_NUMBER] for _, part in changes)])
        if len(new := np.isin(numbers, met, invert=True).nonzero()[0]):
            changes += _changes(step, rows.take(new))
        changes = [(reason, part) for reason, part in changes if len(part)]
        if sink:
            write_frame(sink, changes)
        parts = [(reason, _changed(rows, part)) for reason, part in changes]
        staying = [part for reason, part in parts if not reason]
        output = Batch.join(staying or [step(rows.take([]))])
        output = output.take(np.argsort(output[_NUMBER])).only(name for name in output.columns if name != _NUMBER)
        return replace(output, dropped=(*batch.dropped, *(each for each in parts if each[0])), cursor=batch.cursor)

    with ExitStack() as stack:
        sink = stack.enter_context(storage.create(folder, path)) if write or (write is None and not entry) else None
        frames = stack.enter_context(closing(read_frames(entry))) if entry else iter(())
        yield run
