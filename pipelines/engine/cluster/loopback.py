"""LOOPBACK workers: threads of the driver. Beam's own server for them binds every interface, and they are noisy."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker import sdk_worker
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

_THREADS = ("run_worker", "read_grpc_client_inputs", "read_state")  # how Beam's names for a worker's threads begin


@contextmanager
def quiet_threads(*names: str) -> Iterator[None]:
    """No traceback is printed for a thread whose name starts with one of these."""
    report = threading.excepthook
    threading.excepthook = lambda e: None if e.thread and e.thread.name.startswith(names) else report(e)
    try:
        yield
    finally:
        deadline = time.monotonic() + 1
        for thread in threading.enumerate():
            if thread.name.startswith(names):
                thread.join(max(0, deadline - time.monotonic()))
        threading.excepthook = report


@contextmanager
def _quiet_workers() -> Iterator[None]:
    """Past all logging, they print a failed task's traceback, and more when their job server goes away."""
    sdk_worker.print = lambda *_, **__: None
    try:
        with quiet_threads(*_THREADS):
            yield
    finally:
        vars(sdk_worker).pop("print", None)


@contextmanager
def serve_workers() -> Iterator[str]:
    """Yields the address at which a job server can ask for workers."""
    server = grpc.server(ThreadPoolExecutor())
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(BeamFnExternalWorkerPoolServicer(), server)
    port = server.add_insecure_port("localhost:0")
    with _quiet_workers():
        server.start()
        try:
            yield f"localhost:{port}"
        finally:
            server.stop(0)
