"""The driver's end of the local runner with several workers. See supervisor.py for the other."""

import logging
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe

from corpusio.messages.errors import TokenloomError
from pipelines.engine.scratch import HOME
from pipelines.engine.stage import Stage

# -P keeps the current folder, with a user's own tokenizer.py, off the path.
_START = (
    "import sys; sys.path.append(sys.argv[1]); from pipelines.engine.local.supervisor import main; main(*sys.argv[2:])"
)
# The workers are the parallelism; libraries' own thread pools would only compete with them.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# glibc would hand each batch's buffers back to the kernel, and fault them in again for the next. And stages run in
# different threads, so with a heap for each, and another for Arrow, what one stage freed would be lost to the next.
_KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
# The supervisor holds about 20 files open, and 4 for each worker. The rest is a margin.
_OWN_FILES, _FILES_PER_WORKER = 32, 6


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_files_for(workers: int) -> int:
    return _OWN_FILES + _FILES_PER_WORKER * workers


def allow_open_files(workers: int) -> int:
    """Lift this process's limit for so many workers, as far as it may be, and give the new one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1024 + open_files_for(workers)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


def _allowed(workers: int) -> int:
    """gRPC aborts or hangs when it can open no more files. Only the soft limit can be lifted."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if limit == resource.RLIM_INFINITY or open_files_for(workers) <= limit:
        return workers
    cause = f"A process may open only {limit} files"
    remedy = f"Raise that with `ulimit -n {max(1024, open_files_for(workers))}`"
    if (room := (limit - _OWN_FILES) // _FILES_PER_WORKER) < 2:
        raise TokenloomError(f"{cause}, too few for several workers. {remedy}, or use --workers 1.")
    logging.getLogger("tokenloom").warning(f"{cause}, so {room} workers run and not {workers}. {remedy}.")
    return room


def _wanted_by(stage: Stage) -> int:
    """Workers. Each costs the supervisor 4 ms, in which a light stage does several of its tasks."""
    tasks = len(stage.tasks)
    return min(tasks, 2 + tasks // 16 + (sum(task.size for task in stage.tasks) >> 19)) if stage.light else tasks


def worker_environment() -> dict[str, str]:
    return _KEEP_MEMORY | dict(os.environ) | _ONE_THREAD


class Pool:
    """Starts at once and returns, so that Beam is imported while the driver plans."""

    def __init__(self, workers: int) -> None:
        self._workers = workers = _allowed(workers)
        self._supervisor, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START, str(HOME), str(theirs.fileno()), str(workers)],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__ or self._output,  # only a user's step prints
            stderr=self._output,
            env=worker_environment(),
            start_new_session=True,  # Ctrl-C is the driver's to handle
        )
        self._heard = False
        theirs.close()

    def run(self, stage: Stage, on_advance: Callable[[int], None]) -> list[bytes]:
        """The results of each bundle. Only workers unpickle the stage, and only as many as it has work for."""
        results, finished = list[bytes](), False
        try:
            self._supervisor.send((min(self._workers, _wanted_by(stage)), pickle.dumps(stage)))
            while not finished or len(results) < self._workers:  # these come by different ways
                event, value = self._supervisor.recv()
                self._heard = True
                if event == "advance":
                    on_advance(value)
                elif event == "notice":
                    logging.getLogger("tokenloom").log(*value)
                elif event == "error":
                    raise value
                elif event == "result":
                    results.append(value)
                else:
                    finished = True
            return results
        except (EOFError, OSError):
            self._output.seek(0)
            last_words = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
            raise TokenloomError(
                f"{stage.label}: the process that runs the workers died{''.join(f' ({s})' for s in last_words)}. "
                "Run the same command again to go on."
            ) from None

    def close(self) -> None:
        """The supervisor ends its workers when it finds the connection closed, however that comes about."""
        self._supervisor.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if self._heard else 0)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._output.close()
