"""The choice of runner, behind one interface: map a stage, fold it, or exchange between two."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec

from corpusio import storage
from pipelines.engine.beam_options import is_local_runner, local_workers
from pipelines.engine.local import inline, spill
from pipelines.engine.local.pool import Pool
from pipelines.engine.progress import progress
from pipelines.engine.stage import Done, R, Records, Stage, intact, load_record
from pipelines.execution import Execution

if TYPE_CHECKING:
    from pipelines.engine.cluster.launch import Cluster

G = TypeVar("G")

_REPAYS_WORKERS = 4_000_000  # bytes of input


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """Runs a job's stages. `size` is about how many bytes they read, and `urls` the places that they touch."""

    def __init__(self, execution: Execution, size: int, urls: list[str], scratch: str | None = None) -> None:
        self._pool: Pool | None = None
        self._cluster: Cluster | None = None
        self.reused = 0  # tasks of the last stage that an earlier run had done
        if not is_local_runner(execution):
            from pipelines.engine.cluster import launch

            self._cluster = launch.Cluster(execution, urls, scratch)
        elif (workers := local_workers(execution) or (cores() if size >= _REPAYS_WORKERS else 1)) > 1:
            self._pool = Pool(workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for backend in (self._pool, self._cluster):
            if backend:
                backend.close()

    def map(self, stage: Stage[R], *, light: bool = False) -> list[R]:
        """Each task's result, in order. A `light` stage reads too little to be worth a cluster's start-up."""
        if not stage.tasks:
            self.reused = 0
            return []
        if self._cluster and not light:
            with progress(stage.label, None):
                return self._decode(stage, self._cluster.run([stage])[0])
        with progress(stage.label, sum(task.size for task in stage.tasks)) as advance:
            return self._decode(stage, (self._pool or inline).run(stage, advance))

    def exchange(self, scatter: Stage[R], gather: Stage[G], buckets: int, folder: str) -> tuple[list[R], list[G]]:
        """Regroup data into so many buckets, resumably, with scratch in `folder`.

        `scatter.work(job, task)` yields blocks, then its result. `gather.work(job, bucket, blocks)` gets a bucket's
        blocks in the order of their tasks, and returns a result whose `files` are in `folder`. The results come in
        the order of the tasks, and of the buckets that got any block.
        """
        kind: Any = tuple[list[scatter.returns], list[gather.returns]]  # type: ignore[name-defined]
        results = load_record(folder, "exchange.record", kind)
        if not scatter.tasks or (results and all(intact(folder, each.files) for each in results[1])):
            return results or ([], [])
        if self._cluster:
            with progress(scatter.label, None):
                scattered, gathered = self._cluster.run([scatter, replace(gather, records=Records(folder, folder))])
            results = self._decode(scatter, scattered), self._decode(gather, gathered)
        else:
            results = self._spill(scatter, gather, spill.group_size(buckets), folder)
        storage.write(folder, "exchange.record", msgspec.msgpack.encode(results))
        storage.delete(entry.url for entry in storage.walk(folder) if entry.url.endswith(".spill"))
        return results

    def _spill(self, scatter: Stage[R], gather: Stage[G], per_group: int, folder: str) -> tuple[list[R], list[G]]:
        spilled: Any = spill.Spilled[scatter.returns]  # type: ignore[name-defined]
        gathered: Any = spill.Gathered[gather.returns]  # type: ignore[name-defined]
        job, records = (replace(scatter, tasks=()), folder, per_group), Records(folder, folder)
        spills = self.map(Stage(scatter.label, spill.scatter, spilled, job, scatter.tasks, records=records))
        files = [storage.stat(storage.join(folder, each.files[0].path)) for each in spills]
        groups = spill.plan_groups(spills)
        done = self.map(
            Stage(gather.label, spill.gather, gathered, (gather, files, per_group), groups, records=records)
        )
        return [each.value for each in spills], [value for each in done for value in each.values]

    def _decode(self, stage: Stage[R], data: bytes | None) -> list[R]:
        kind: Any = list[Done[stage.returns]]  # type: ignore[name-defined]
        results = msgspec.msgpack.decode(data, type=kind) if data else []
        self.reused = sum(done.reused for done in results)
        return [done.value for done in results]
