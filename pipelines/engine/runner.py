"""The choice of runner, behind one interface: map a stage, fold it, or run an exchange."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import msgspec

from corpusio import storage
from pipelines.engine.beam_options import is_local_runner, local_workers
from pipelines.engine.local import inline
from pipelines.engine.local.pool import Pool
from pipelines.engine.progress import progress
from pipelines.engine.records import intact, load_record, save_record
from pipelines.engine.scratch import fingerprint, remove_scratch
from pipelines.engine.stage import Done, R, Records, Stage
from pipelines.execution import Execution

if TYPE_CHECKING:
    from pipelines.engine.cluster.launch import Cluster
    from pipelines.engine.exchange import Exchange

LIGHT_BYTES = 1 << 28  # of scratch, which the driver reads sooner than a cluster starts
_REPAYS_WORKERS = 4_000_000  # bytes of input


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runner:
    """Runs a job's stages. `size` is about how many bytes they read, and `urls` the places that they touch."""

    def __init__(self, execution: Execution, size: int, urls: list[str], scratch: str | None = None) -> None:
        self._scratch = scratch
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

    @contextmanager
    def temporary_folder(self) -> Iterator[str]:
        """For the exchanges of a job that has no scratch to resume from."""
        before = self._scratch
        parent = (self._cluster.scratch if self._cluster else before) or tempfile.gettempdir()
        self._scratch = root = storage.join(parent, f".tokenloom-work-{uuid.uuid4().hex}")
        try:
            yield storage.join(root, "step")
        finally:
            self._scratch = before
            remove_scratch(root)

    def _on_cluster(self, stage: Stage) -> "Cluster | None":
        return None if stage.light and sum(task.size for task in stage.tasks) < LIGHT_BYTES else self._cluster

    def map(self, stage: Stage[R]) -> list[R]:
        """Each task's result, in order."""
        if not stage.tasks:
            self.reused = 0
            return []
        if cluster := self._on_cluster(stage):
            with progress(stage.label, None):
                return self._decode(stage, cluster.run([stage])[0])
        with progress(stage.label, sum(task.size for task in stage.tasks)) as advance:
            return self._decode(stage, (self._pool or inline).run(stage, advance))

    def exchange(self, exchange: "Exchange", folder: str) -> tuple[list, list]:
        """The senders' results in the order of their tasks, and those of the buckets that got a row, in order.

        It is resumable. The receivers write to `folder`, whose name is the step's key.
        """
        from pipelines.engine.exchange import Exchange, count_buckets
        from pipelines.engine.local import spill

        send, receive = exchange.send, exchange.receive
        results = load_record(folder, "exchange", tuple[list[send.returns], list[receive.returns]])  # type: ignore[name-defined]
        if not send.tasks or (results and all(intact(folder, each.files) for each in results[1])):
            return results or ([], [])
        assert self._scratch is not None
        cluster, buckets = self._on_cluster(send), count_buckets(exchange.size)
        buckets = buckets if cluster else min(buckets, spill.MOST_BUCKETS)
        name = fingerprint(exchange.size, buckets)[:8]  # what other buckets left is of no use
        work = storage.join(self._scratch, folder.rpartition("/")[2], name)
        disk = work if storage.is_local(work) and not cluster else None
        exchange = replace(exchange, send=replace(send, tasks=()), buckets=buckets, name=name, disk=disk)
        scatter = replace(send, work=Exchange.scatter, job=exchange)
        gather = replace(receive, work=Exchange.gather, job=exchange, light=send.light)
        gather = replace(gather, records=Records(storage.join(work, "buckets"), folder))
        if cluster:
            with progress(send.label, None):
                sent, received = cluster.run([scatter, gather])
            results = self._decode(send, sent), self._decode(receive, received)
        else:
            results = spill.exchange(self.map, scatter, gather, work)
        save_record(folder, "exchange", results)
        remove_scratch(work)
        return results

    def _decode(self, stage: Stage[R], data: bytes | None) -> list[R]:
        kind: Any = list[Done[stage.returns]]  # type: ignore[name-defined]
        results = msgspec.msgpack.decode(data, type=kind) if data else []
        self.reused = sum(done.reused for done in results)
        return [done.value for done in results]
