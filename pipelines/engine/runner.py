"""The choice of runner, behind one interface: map a stage, fold it, or run an exchange."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from corpusio import storage, tuning
from corpusio.messages.errors import TokenloomError
from corpusio.storage import Written
from corpusio.storage.downloads import Downloads, is_nearer
from pipelines.engine.beam_options import is_local_runner, local_workers
from pipelines.engine.checkpoints import intact, load_result, save_result
from pipelines.engine.local import inline
from pipelines.engine.local.head_start import pool_of
from pipelines.engine.local.pool import Pool, cores
from pipelines.engine.progress import progress
from pipelines.engine.scratch import WORK, discard, fingerprint, remove_scratch
from pipelines.engine.stage import Checkpoint, Done, R, Stage, Task, decoded
from pipelines.execution import Execution

if TYPE_CHECKING:
    from pipelines.engine.cluster.launch import Cluster
    from pipelines.engine.exchange import Exchange

_CLUSTER_WORKERS = 256  # a guess, for when --workers does not say


class Exchanged(NamedTuple):
    """An exchange that may still be waiting to run."""

    names: list[str]  # of its buckets
    results: Callable[[], tuple[list, list]]  # the senders' in the order of their tasks, and the buckets' in order


def _is_intact(folder: str, task: Task[list[Written]]) -> bool:
    return intact(folder, task.item)


def _remove(folder: str) -> None:
    """With the scratch that it is in, if that holds nothing else."""
    with suppress(TokenloomError):  # which would hide the job's own
        (discard if os.path.basename(os.path.dirname(folder)).startswith(WORK) else remove_scratch)(folder)


class Runner:
    """Runs a job's stages. `size` is about how many bytes they read, and `urls` what they touch.

    `writes` names the folders beside scratch that its tasks write to.
    """

    def __init__(
        self,
        execution: Execution,
        size: int,
        urls: list[str],
        scratch: str | None = None,
        writes: Iterable[str | None] = (),
    ) -> None:
        self._scratch = scratch
        self._pool: Pool | None = None
        self._cluster: Cluster | None = None
        self._waiting: list[tuple[Stage, Callable[[list[Done]], None]]] = []  # for the cluster's next pipeline
        self._exchanges: dict[str, Exchanged] = {}
        self.reused = 0  # tasks of the last stage that an earlier run had done
        if not is_local_runner(execution):
            from pipelines.engine.cluster import launch

            self._cluster = launch.Cluster(execution, urls, scratch, list(filter(None, writes)))
            self.workers = max(execution.workers or 0, _CLUSTER_WORKERS)
        else:
            self.workers = local_workers(execution) or (cores() if size >= tuning.REPAYS_WORKERS_BYTES else 1)
            self._pool = pool_of(self.workers) if self.workers > 1 else None
        folder, shared = self._own_folder(uuid.uuid4().hex), not self._cluster or self._cluster.scratch
        self._downloads = Downloads.of(folder) if shared and any(is_nearer(folder, url) for url in urls) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for backend in (self._pool, self._cluster):
            if backend:
                backend.close()
        if self._downloads:
            _remove(self._downloads.folder)

    @property
    def on_own_disk(self) -> bool:
        """Whether all tasks run on this machine, and scratch is on its disk."""
        return self._cluster is None and self._scratch is not None and storage.is_local(self._scratch)

    def _own_folder(self, name: str) -> str:
        parent = (self._cluster.scratch if self._cluster else self._scratch) or tempfile.gettempdir()
        return storage.join(parent, f"{WORK}-{name}")

    @contextmanager
    def temporary_folder(self) -> Iterator[str]:
        """For a job that has no scratch to resume from."""
        before, self._scratch = self._scratch, (root := self._own_folder(uuid.uuid4().hex))
        try:
            yield storage.join(root, "own")
        finally:
            self._scratch = before
            _remove(root)

    def later(self, stage: Stage[R], then: Callable[[list[R]], None] = lambda _: None) -> Callable[[], list[R]]:
        """Run a stage before any that follows it. Gives a function that waits for each task's result, in order.

        On a cluster, the stages up to the next such wait are one pipeline.
        """
        results: list[R] = []
        stage = replace(stage, downloads=self._downloads)

        def ended(done: list[Done]) -> None:
            self.reused = sum(each.reused for each in done)
            results.extend(each.value for each in done)
            then(results)

        def wait() -> list[R]:
            if any(each is ended for _, each in self._waiting):
                self._run_waiting()
            return results

        size = sum(task.size for task in stage.tasks)
        if not stage.tasks:
            ended([])
        elif self._cluster and (self._waiting or not stage.light or size >= tuning.LIGHT_BYTES):
            self._waiting.append((stage, ended))
            if not self._cluster.joins_stages:
                self._run_waiting()
        else:
            with progress(stage.label, size) as advance:
                data = (self._pool or inline).run(stage, advance)
            ended(decoded(stage, data))
        return wait

    def _run_waiting(self) -> None:
        assert self._cluster is not None
        waiting, self._waiting = self._waiting, []
        for (_, ended), done in zip(waiting, self._cluster.run([stage for stage, _ in waiting]), strict=True):
            ended(done)

    def map(self, stage: Stage[R]) -> list[R]:
        """Each task's result, in order."""
        return self.later(stage)()

    def begin(self, exchange: "Exchange", folder: str) -> Exchanged:
        """Like `later`, and resumable. The receivers write to `folder`, whose name is the checkpoint's key."""
        if folder not in self._exchanges:
            self._exchanges[folder] = self._finished(exchange, folder) or self._begin(exchange, folder)
        return self._exchanges[folder]

    def exchange(self, exchange: "Exchange", folder: str) -> tuple[list, list]:
        return self.begin(exchange, folder).results()

    def _finished(self, exchange: "Exchange", folder: str) -> Exchanged | None:
        if not exchange.send.tasks:
            return Exchanged([], lambda: ([], []))
        kind: Any = tuple[list[str], list[exchange.send.returns], list[exchange.receive.returns]]  # type: ignore[name-defined]
        if (saved := load_result(folder, "exchange", kind)) is None:
            return None
        names, sent, received = saved
        tasks = [Task(0, n, sum(file.size for file in each.files), each.files) for n, each in enumerate(received)]
        checks = self.map(Stage("Checking earlier work", _is_intact, bool, folder, tasks, light=True))
        return Exchanged(names, lambda: (sent, received)) if all(checks) else None

    def _begin(self, exchange: "Exchange", folder: str) -> Exchanged:
        from pipelines.engine import spill
        from pipelines.engine.exchange import count_buckets

        assert self._scratch is not None
        # On one machine, a relay would gain nothing over buckets that split themselves.
        buckets = min(count_buckets(exchange.size), spill.MOST_BUCKETS if self._cluster else tuning.MOST_ADDRESSES)
        # What other senders or buckets left is of no use.
        name = fingerprint(exchange.size, buckets, [task.key for task in exchange.send.tasks])[:8]
        work = storage.join(self._scratch, folder.rpartition("/")[2], name)
        exchange = replace(exchange, buckets=buckets, name=name, disk=work if storage.is_local(work) else None)
        send, relay, receive = spill.stages_of(exchange, work, folder)
        names, sent = list(map(exchange.name_of, range(buckets))), list[Any]()

        def finish(received: list) -> None:
            save_result(folder, "exchange", (names, sent, received))
            remove_scratch(work)

        self.later(send, lambda spills: sent.extend(each.value for each in spills))
        self.later(relay)
        wait = self.later(receive, finish)
        return Exchanged(names, lambda: (sent, wait()))

    def map_with_checkpoints(self, stage: Stage[R], key: str) -> list[R]:
        """For a job of one stage that writes no scratch. On a cluster, a failed run keeps what its tasks returned."""
        if not (self._cluster and self._cluster.scratch):
            return self.map(stage)
        folder = self._own_folder(key)
        results = self.map(replace(stage, checkpoint=Checkpoint(folder, folder)))
        remove_scratch(folder)
        return results
