"""An exchange on one machine. The local runner's GroupByKey holds its data in memory, so blocks go through files.

Each task writes one file, and each bucket reads its runs from all of them. With many buckets those runs would be
tiny and countless, so neighbouring buckets then travel as a group, which its reader sorts out on disk.
"""

import math
import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO, Generic

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.storage import Entry, Written
from corpusio.storage.local import explained
from pipelines.engine.stage import Block, R, Stage
from transforms.shuffle import grouped

_FRAME = struct.Struct("<qq")  # before each block: its bucket and size
_MOST_UNGROUPED = 64


def group_size(buckets: int) -> int:
    return 1 if buckets <= _MOST_UNGROUPED else math.isqrt(buckets)


class Spilled(Struct, Generic[R]):
    value: R
    files: list[Written]
    runs: bytes  # the group and size of each run of blocks in the file


class Gathered(Struct, Generic[R]):
    values: list[R]  # one per bucket
    files: list[Written]


@dataclass(frozen=True)
class Group:
    number: int
    size: int
    runs: np.ndarray  # rows of file, offset and size

    @property
    def key(self) -> str:
        return f"group-{self.number}"


def _write(stream: Any, bucket: int, data: bytes) -> int:
    return stream.write(_FRAME.pack(bucket, len(data))) + stream.write(data)


def _read(stream: BinaryIO, start: int, size: int) -> Iterator[Block]:
    stream.seek(start)
    while size:
        bucket, length = _FRAME.unpack(stream.read(_FRAME.size))
        yield bucket, stream.read(length)
        size -= _FRAME.size + length


def scatter(job: tuple[Stage, str, int], task: Any) -> Spilled:
    stage, folder, per_group = job
    runs: list[list[int]] = []
    with storage.create(folder, f"{task.key}.spill") as sink:
        for item in stage.work(stage.job, task):
            if isinstance(item, tuple):
                if not runs or runs[-1][0] != item[0] // per_group:
                    runs.append([item[0] // per_group, 0])
                runs[-1][1] += _write(sink, *item)
    return Spilled(item, [sink.written], np.array(runs, "<i8").tobytes())


def plan_groups(spills: list[Spilled]) -> list[Group]:
    rows = []
    for number, spill in enumerate(spills):
        group, size = np.frombuffer(spill.runs, "<i8").reshape(-1, 2).T
        rows.append(np.stack([group, np.full_like(size, number), np.cumsum(size) - size, size], axis=1))
    table = np.concatenate(rows)
    return [Group(group, int(table[own, 3].sum()), table[own, 1:]) for group, own in grouped(table[:, 0])]


def _blocks(files: list[Entry], group: Group) -> Iterator[Block]:
    for file, own in grouped(group.runs[:, 0]):
        with storage.open(files[file]) as stream:
            for _, start, size in group.runs[own].tolist():
                yield from _read(stream, start, size)


def _buckets(files: list[Entry], group: Group, per_group: int) -> Iterator[tuple[int, list[bytes]]]:
    if per_group == 1:
        yield group.number, [data for _, data in _blocks(files, group)]
        return
    folder = os.path.dirname(files[0].url) if storage.is_local(files[0].url) else tempfile.gettempdir()
    with explained("write to", folder), ExitStack() as stack:
        sorted_out: dict[int, Any] = {}
        for bucket, data in _blocks(files, group):
            if bucket not in sorted_out:
                sorted_out[bucket] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            _write(sorted_out[bucket], bucket, data)
        for bucket, stream in sorted(sorted_out.items()):
            with stream:
                yield bucket, [data for _, data in _read(stream, 0, stream.tell())]


def gather(job: tuple[Stage, list[Entry], int], group: Group) -> Gathered:
    stage, files, per_group = job
    values = [stage.work(stage.job, bucket, blocks) for bucket, blocks in _buckets(files, group, per_group)]
    return Gathered(values, [file for value in values for file in value.files])
