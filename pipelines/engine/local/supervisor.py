"""The process that runs Beam's local runner and its workers.

Importing Beam costs more than many jobs do. So this process imports it once, forks the workers before any thread
or gRPC channel exists, and keeps them, with their connections and warm tokenizers, for all of a job's stages. What
patches Beam or gRPC is here, and so stays out of the user's own process.
"""

import ctypes
import faulthandler
import logging
import mmap
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection, wait
from multiprocessing.sharedctypes import synchronized
from typing import Any, NoReturn, cast

from corpusio.messages.errors import TokenloomError
from pipelines.engine import beam_import
from pipelines.engine.local.pool import allow_open_files
from pipelines.engine.stage import Send

_KEY = "stage"  # there is one at a time


def _listen_on_loopback_only() -> None:
    """Beam's servers take no credentials, and bind every interface."""
    from grpc._server import _Server

    add_port = _Server.add_insecure_port
    _Server.add_insecure_port = lambda server, address: add_port(server, address.replace("[::]:", "localhost:"))


def _sender(connection: Connection) -> Send:
    lock = threading.Lock()

    def send(event: str, value: Any) -> None:
        with lock:
            connection.send((event, value))

    return send


def _in_thread(action: Callable[[], None], send: Send) -> None:
    def guarded() -> None:
        try:
            action()
        except Exception:  # a task's own error has reached the driver before this one
            send("error", TokenloomError(f"The local runner failed. Please report it.\n{traceback.format_exc()}"))

    threading.Thread(target=guarded, daemon=True).start()


def _be_worker(supervisor: Connection, turns: Any) -> NoReturn:
    from apache_beam.runners.worker.sdk_worker import SdkHarness

    from pipelines.engine.graph import LOCAL_STAGES

    def next_turn() -> int:
        with turns.get_lock():
            turns.value += 1
            return turns.value - 1

    def load(data: bytes) -> None:
        LOCAL_STAGES[_KEY] = pickle.loads(data), send, next_turn
        send("loaded", None)

    def serve(address: str, worker_id: str) -> None:
        SdkHarness(address, worker_id=worker_id).run()

    faulthandler.enable(1, all_threads=False)  # the user sees a worker's stdout, and so where their step crashed
    send = _sender(supervisor)
    notices = logging.Handler()
    notices.emit = lambda record: send("notice", (record.levelno, record.getMessage()))  # type: ignore[method-assign]
    logging.getLogger("tokenloom").addHandler(notices)
    logging.getLogger("tokenloom").setLevel(logging.INFO)
    try:
        while True:
            message = supervisor.recv()
            _in_thread(partial(load, message) if isinstance(message, bytes) else partial(serve, *message), send)
    finally:
        os._exit(1)


def _lend_to_beam(workers: list[Connection]) -> None:
    """Beam would connect to its workers anew for each pipeline, which costs this process 20 ms for each of them."""
    from apache_beam.portability import python_urns
    from apache_beam.runners.portability.fn_api_runner import fn_runner
    from apache_beam.runners.portability.fn_api_runner.worker_handlers import GrpcWorkerHandler, WorkerHandler

    idle, managers = iter(workers), list[Any]()

    @WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)
    class ForkedWorker(GrpcWorkerHandler):
        def __init__(self, _command: bytes, *arguments: Any) -> None:
            super().__init__(*arguments)

        def start_worker(self) -> None:
            next(idle).send((self.control_address, self.worker_id))

    class KeptWorkers(fn_runner.WorkerHandlerManager):
        def close_all(self) -> None:
            """They wait for the next stage, whose graph is the same."""

    def manager(*arguments: Any) -> KeptWorkers:
        managers[:] = managers or [KeptWorkers(*arguments)]
        return managers[0]

    fn_runner.WorkerHandlerManager = manager


def _supervise(driver: Connection, workers: dict[Connection, int], turns: Any) -> None:
    """Pass stages down and events up, until the driver hangs up."""
    from pipelines.engine.local.pipeline import LocalPipeline

    def run(count: int) -> None:
        pipeline.run(count)
        send("finished", None)

    _lend_to_beam(list(workers))
    pipeline = LocalPipeline(_KEY, len(workers))
    runner, runner_end = Pipe()
    send, wanted, loaded = _sender(runner_end), 0, 0
    while True:
        for connection in cast(list[Connection], wait([driver, *workers, runner])):
            if connection is driver:
                (wanted, stage), loaded, turns.value = driver.recv(), 0, 0
                for worker in list(workers)[:wanted]:
                    with suppress(OSError):  # its death is found below
                        worker.send(stage)
                continue
            try:
                event, value = connection.recv()
            except (EOFError, OSError):
                event, value = "error", _death(workers.pop(connection))
            if event != "loaded":
                driver.send((event, value))
            elif (loaded := loaded + 1) == wanted:
                _in_thread(partial(run, wanted), send)


def _death(pid: int) -> TokenloomError:
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    remedy = "If memory ran out, use fewer --workers." if code == -signal.SIGKILL else "If a step did that, mend it."
    return TokenloomError(f"A worker (process {pid}) {how}. {remedy} Run the same command again to go on.")


def main(descriptor: str, count: str) -> NoReturn:
    driver = Connection(int(descriptor))
    allow_open_files(int(count))
    logging.root.addHandler(logging.NullHandler())
    beam_import.own_process = True
    beam_import.import_beam_for_local_use()
    import pipelines.engine.local.pipeline  # noqa: F401 - once, for all workers

    _listen_on_loopback_only()
    workers: dict[Connection, int] = {}
    # How many of a stage's tasks have been taken. Where there is no /dev/shm, `Value` would leave a folder behind.
    turns = synchronized(ctypes.c_int64.from_buffer(mmap.mmap(-1, 8)), ctx=get_context("fork"))
    for _ in range(int(count)):
        ours, theirs = Pipe()
        if (pid := os.fork()) == 0:
            for connection in (driver, ours, *workers):  # or their other ends would never find them closed
                connection.close()
            _be_worker(theirs, turns)
        theirs.close()
        workers[ours] = pid
    with suppress(EOFError, OSError):
        _supervise(driver, workers, turns)
    for pid in workers.values():
        os.kill(pid, signal.SIGKILL)
    for pid in workers.values():
        os.waitpid(pid, 0)
    os._exit(0)
