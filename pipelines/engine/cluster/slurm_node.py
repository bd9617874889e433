"""The process that srun starts on each node. It imports Beam and Dask once, forks the workers, and replaces lost ones.

Dask's own nanny would be a second process for every core, each importing everything again from the shared disk.
"""

import asyncio
import logging
import os
import signal
import sys
import tempfile
from multiprocessing import get_context
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import msgspec

from pipelines.engine import beam_import
from pipelines.engine.cluster.dask import quiet_dask
from pipelines.engine.cluster.slurm import Orders

_CANNOT_JOIN = 75  # a worker's exit code when another would fare no better


def _be_worker(orders: Orders, folder: str) -> NoReturn:
    from pipelines.engine.cluster.dask_servers import security, work

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    node, driver = os.environ["SLURMD_NODENAME"], os.environ["SLURM_LAUNCH_NODE_IPADDR"]
    try:
        keys = security(orders.certificate, orders.key)
        asyncio.run(work(driver, orders.port, keys, f"{node}-{os.getpid()}", folder))
    except Exception as error:
        print(f"{node} cannot join the driver at {driver}: {error.__cause__ or error}", file=sys.stderr, flush=True)
        os._exit(_CANNOT_JOIN)
    os._exit(0)  # a task's thread may still run


def _supervise(orders: Orders, folder: str) -> None:
    """Until the driver hangs up, or no worker can reach it."""
    driver = sys.stdin.fileno()
    workers: dict[Any, BaseProcess] = {}  # by sentinel

    def start() -> None:
        (worker := get_context("fork").Process(target=_be_worker, args=(orders, folder))).start()
        workers[worker.sentinel] = worker

    try:
        for _ in range(orders.workers[int(os.environ["SLURM_NODEID"])]):
            start()
        while workers and driver not in (ended := wait([driver, *workers])):
            for sentinel in ended:
                (worker := workers.pop(sentinel)).join()
                if worker.exitcode != _CANNOT_JOIN:
                    start()
    finally:
        for worker in workers.values():
            worker.kill()
        for worker in workers.values():
            worker.join()


def main() -> None:
    orders = msgspec.json.decode(sys.stdin.readline(), type=Orders)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # at the time limit, leave nothing on the node's disk
    logging.root.addHandler(logging.NullHandler())
    logging.getLogger("tokenloom").setLevel(logging.INFO)
    beam_import.own_process = True
    beam_import.import_beam_for_local_use()
    with quiet_dask(), tempfile.TemporaryDirectory(prefix="tokenloom-") as folder:
        from pipelines.engine.cluster import dask_runner, dask_servers  # noqa: F401 - once, for all workers

        _supervise(orders, folder)
