"""The scheduler and workers of a cluster of our own, among strangers: each has one port, which requires TLS."""

import asyncio
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import dask
import distributed
from distributed import Security
from distributed.comm import unparse_host_port
from distributed.utils import get_ip

_SETTINGS = {
    "distributed.scheduler.worker-saturation": 1.0,  # a task waits for the first idle worker, not behind a busy one
    "distributed.comm.timeouts.connect": "300s",  # thousands of workers call at once
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


def new_keys() -> tuple[str, str]:
    """A certificate and its private key. Whoever has both is a member of the cluster."""
    made = Security.temporary()
    return made.tls_ca_file, made.tls_worker_key


def security(certificate: str, key: str) -> Security:
    roles = ("client", "scheduler", "worker")
    pems = {f"tls_{role}_{part}": pem for role in roles for part, pem in (("cert", certificate), ("key", key))}
    return Security(require_encryption=True, tls_ca_file=certificate, **pems)


class _NoHttp:
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Even with no dashboard, Dask serves its logs and a proxy to anyone, and has no setting against that."""


class _Scheduler(_NoHttp, distributed.Scheduler):
    async def listen(self, *arguments: Any, **options: Any) -> None:
        """Without a host to call its own, Dask would look for a route to a public address to learn one."""
        await super().listen(*arguments, default_host="localhost", **options)


class _Worker(_NoHttp, distributed.Worker):
    pass


@contextmanager
def scheduler(keys: Security) -> Iterator[int]:
    """Yields its port, on every interface as srun's are. It is a thread, so that it cannot outlive the driver."""
    started: Future[int] = Future()
    stop: Future[None] = Future()

    async def serve(folder: str) -> None:
        try:
            async with _Scheduler(
                protocol="tls", port=0, security=keys, dashboard=False, local_directory=folder
            ) as server:
                started.set_result(server.port)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if not started.done():
                started.set_exception(error)

    with dask.config.set(_SETTINGS), tempfile.TemporaryDirectory() as folder:
        thread = threading.Thread(target=lambda: asyncio.run(serve(folder)), daemon=True)
        thread.start()
        try:
            yield started.result()
        finally:
            stop.set_result(None)
            thread.join(10)


async def work(host: str, port: int, keys: Security, name: str, folder: str) -> None:
    """Be a worker for as long as the scheduler at this address keeps it."""
    dask.config.set(_SETTINGS)
    async with _Worker(
        f"tls://{unparse_host_port(host, port)}",
        security=keys,
        host=unparse_host_port(get_ip(host)),  # of the interface that leads to the scheduler
        name=name,
        nthreads=1,
        memory_limit=0,  # Dask holds no data of ours to spill, and would only pause the worker for good
        local_directory=folder,
    ) as worker:
        await worker.finished()
