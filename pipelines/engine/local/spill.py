"""An exchange on one machine. The local runner's GroupByKey holds its data in memory, so blocks go through files.

Each task writes one file, and each bucket reads its blocks from all of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Generic

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.storage import Entry, Written
from pipelines.engine.stage import R, Records, Stage, Task
from transforms.hashing import grouped

MOST_BUCKETS = 256  # with more, blocks would be tiny and countless


class _Spilled(Struct, Generic[R]):
    value: R
    files: list[Written]
    blocks: bytes  # the bucket, offset and size of each


def _scatter(job: tuple[Stage, str], task: Task) -> _Spilled:
    stage, folder = job
    result, blocks = stage.work(stage.job, task)
    with storage.create(folder, f"{task.key}.spill") as sink:
        places = [(bucket, sink.tell(), sink.write(data)) for bucket, data in blocks]
    return _Spilled(result, [sink.written], np.array(places, "<i8").tobytes())


def _gather(job: tuple[Stage, list[Entry]], task: Task[np.ndarray]) -> Any:
    stage, files = job

    def blocks() -> Iterator[bytes]:
        for file, own in grouped(task.item[:, 0]):
            with storage.open(files[file]) as stream:
                for _, start, size in task.item[own].tolist():
                    stream.seek(start)
                    yield stream.read(size)

    return stage.work(stage.job, task.number, blocks())


def exchange(run: Callable[[Stage], list], scatter: Stage, gather: Stage, folder: str) -> tuple[list, list]:
    spilled: Any = _Spilled[scatter.returns]  # type: ignore[name-defined]
    job, records = (replace(scatter, tasks=()), folder), Records(folder, folder)
    spills = run(replace(scatter, work=_scatter, returns=spilled, job=job, records=records))
    files = [storage.stat(storage.join(folder, each.files[0].path)) for each in spills]
    tables = [np.frombuffer(each.blocks, "<i8").reshape(-1, 3) for each in spills]
    table = np.concatenate([np.insert(each, 1, file, axis=1) for file, each in enumerate(tables)])
    tasks = [Task(0, bucket, int(table[own, 3].sum()), table[own, 1:]) for bucket, own in grouped(table[:, 0])]
    return [each.value for each in spills], run(replace(gather, work=_gather, job=(gather, files), tasks=tasks))
