"""A job's scratch folder: kept after a failure so that a rerun can resume, and removed after success."""

import logging
import os
import shutil
from contextlib import suppress
from functools import cache
from importlib.metadata import version

import msgspec
import xxhash

from corpusio import storage
from corpusio.errors import StorageError
from pipelines.engine.beam_options import is_local_runner
from pipelines.execution import Execution

_LIBRARIES = ("tokenloom", "apache-beam", "tokenizers", "gigatoken", "icu4py", "isal", "pyarrow", "numpy", "datasets")


@cache
def libraries() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def fingerprint(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(parts, order="sorted"))


def scratch_root(execution: Execution, output: str) -> str:
    """A folder that only Tokenloom writes to, and the same one whenever this output is."""
    parent = execution.work_dir
    if parent is None and is_local_runner(execution) and not storage.is_local(output):
        parent = storage.absolute(os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "tokenloom"))
    if parent is None:
        return storage.join(output, ".tokenloom-work")
    return storage.join(parent, f".tokenloom-work-{fingerprint(output)[:16]}")


def open_scratch(root: str, *identity: object) -> str:
    """The folder for a job with this identity. What runs with other inputs or settings left is of no use: it goes."""
    folder = storage.join(root, fingerprint(libraries(), *identity))
    urls = [entry.url for entry in storage.walk(root)]
    stale = [url for url in urls if not url.startswith(folder)]
    storage.delete(stale)
    if len(stale) < len(urls):
        logging.getLogger("tokenloom").info("Resuming from %s.", root)
    return folder


def remove_scratch(root: str) -> None:
    if storage.is_local(root):
        shutil.rmtree(root, ignore_errors=True)
    else:
        storage.delete(entry.url for entry in storage.walk(root))


def check_space(root: str, scratch: int, output: str, written: int) -> None:
    """Refuse a job whose scratch and shards clearly do not fit. What a run before left counts as room."""
    disks: dict[int, tuple[str, int]] = {}
    for folder, size in ((root, scratch), (output, written)):
        if storage.is_local(folder):
            size = max(0, size - sum(entry.size for entry in storage.walk(folder)))
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            with suppress(OSError):
                place, before = disks.get(device := os.stat(folder).st_dev, (folder, 0))
                disks[device] = place, before + size
    for place, needed in disks.values():
        if needed > (free := shutil.disk_usage(place).free):
            raise StorageError(
                f"{place}: the job needs about {needed / 1e6:,.0f} MB of disk, and {free / 1e6:,.0f} MB are free. "
                "Free some, or put --work-dir or --output on a larger disk."
            )
