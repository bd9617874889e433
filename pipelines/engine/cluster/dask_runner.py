"""Beam's DaskRunner, on a client that outlives the pipeline.

Beam's own `run_pipeline` opens a client that it never closes and cannot give keys to. It also holds every partition's
result until the last is done, so Dask would run again all that a lost worker had ever finished.
"""

import queue
import time
from typing import Any

from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.dask.overrides import dask_overrides
from apache_beam.runners.runner import PipelineResult, PipelineState
from distributed import Client, Future, futures_of


class ClientRunner(DaskRunner):
    def __init__(self, client: Client, partition_size: int) -> None:
        super().__init__()
        self._client, self._partition_size = client, partition_size

    def run_pipeline(self, pipeline: Any, options: Any) -> "_Result":
        visitor = self.to_dask_bag_visitor({"partition_size": self._partition_size})
        pipeline.replace_all(dask_overrides())
        pipeline.visit(visitor)
        *_, last = visitor.bags.values()
        return _Result(self._client, futures_of(self._client.persist(last)))


class _Result(PipelineResult):
    def __init__(self, client: Client, futures: list[Future]) -> None:
        super().__init__(PipelineState.RUNNING)
        self._client, self._left = client, set(futures)
        self._ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(self._ended.put)

    def wait_until_finish(self, duration: float | None = None) -> str:
        """For at most `duration` milliseconds."""
        deadline = None if duration is None else time.monotonic() + duration / 1000
        while self._left:
            try:
                future = self._ended.get(timeout=deadline and max(0, deadline - time.monotonic()))
            except queue.Empty:
                return PipelineState.RUNNING
            if future.status in ("error", "cancelled"):
                future.result()
            self._left.remove(future)
            future.release()
        self._state = PipelineState.DONE
        return self._state

    def cancel(self) -> str:
        self._client.cancel(list(self._left))
        self._state = PipelineState.CANCELLED
        return self._state
