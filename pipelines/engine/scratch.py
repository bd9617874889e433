"""A job's scratch folder: kept after a failure so that a rerun can resume, and removed after success.

Each checkpoint has its files in a subfolder named by its key, so a run finds only the work that fits it.
"""

import logging
import os
import shutil
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import msgspec
import xxhash

from corpusio import storage
from corpusio.messages.errors import StorageError
from corpusio.settings.source import Code
from pipelines.engine.beam_options import is_local_runner
from pipelines.execution import Execution

WORK = ".tokenloom-work"
HOME = Path(__file__).parents[2]
_PACKAGES = ("tokenloom", "pipelines", "transforms", "tokenizer", "corpusio")
_DECIDE_TEXT = ("resiliparse", "w3lib", "py3langid")
DECIDE_BYTES = ("tokenloom", "tokenizers", "gigatoken", "tokie", "icu4py", "isal", "pyarrow", *_DECIDE_TEXT)
_LIBRARIES = (*DECIDE_BYTES, "apache-beam", "numpy", "datasets")


@cache
def libraries() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def fingerprint(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(parts, order="sorted"))


def source_files() -> list[Path]:
    """The Tokenloom that is running."""
    patterns = [f"{package}/{files}" for package in _PACKAGES for files in ("**/*.py", "templates/*")]
    return sorted(path for pattern in patterns for path in HOME.glob(pattern) if path.is_file())


@cache
def code_hash() -> str:
    return fingerprint([xxhash.xxh3_64_hexdigest(path.read_bytes()) for path in source_files()])


def checkpoint_key(name: str, *settings: object) -> str:
    """`settings` are all that decides the result, the keys of what it is made from included."""
    deciding = msgspec.json.encode([libraries(), code_hash(), settings], enc_hook=_spelled)
    return f"{name}-{xxhash.xxh3_128_hexdigest(deciding)}"


def _spelled(value: Any) -> object:
    if isinstance(value, Code):
        return value.version
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, type) or (isinstance(value, FunctionType) and not value.__closure__):
        return value.__module__, value.__qualname__
    return value.descr  # a NumPy type


def scratch_root(execution: Execution, output: str) -> str:
    """A folder that only Tokenloom writes to, and the same one whenever this output is."""
    parent = execution.work_dir
    if parent is None and is_local_runner(execution) and not storage.is_local(output):
        parent = storage.absolute(os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "tokenloom"))
    if parent is None:
        return storage.join(output, WORK)
    return storage.join(parent, f"{WORK}-{fingerprint(output)[:16]}")


def cache_folder(execution: Execution) -> str | None:
    """Where ledgers and verdicts go, in place of scratch, to outlast the job."""
    return execution.cache and storage.join(execution.cache, "tokenloom-cache")


def mention_earlier_work(root: str) -> None:
    if storage.is_folder(root):
        logging.getLogger("tokenloom").info("Resuming from %s, as far as its work fits this job.", root)


def remove_scratch(root: str) -> None:
    if storage.is_local(root):
        if not os.path.islink(root):  # freeing a file's pages takes long, and cores can share that
            paths = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
            with suppress(StorageError):
                storage.delete(paths)
        shutil.rmtree(root, ignore_errors=True)
    else:
        storage.delete(entry.url for entry in storage.walk(root))


def discard(checkpoint: str) -> None:
    """Remove one checkpoint's folder, and scratch itself if that leaves it empty."""
    remove_scratch(checkpoint)
    with suppress(OSError):
        os.rmdir(os.path.dirname(checkpoint))


def check_space(root: str, scratch: int, output: str, written: int) -> None:
    """Refuse a job whose scratch and shards clearly do not fit. What a run before left counts as room."""
    disks: dict[int, tuple[str, int]] = {}
    for folder, size in ((root, scratch), (output, written)):
        if storage.is_local(folder):
            size = max(0, size - sum(entry.size for entry in storage.walk(folder)))
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            with suppress(OSError):
                existing, before = disks.get(device := os.stat(folder).st_dev, (folder, 0))
                disks[device] = existing, before + size
    for existing, needed in disks.values():
        if needed > (free := shutil.disk_usage(existing).free):
            raise StorageError(
                f"{existing}: the job needs about {needed / 1e6:,.0f} MB of disk, and {free / 1e6:,.0f} MB are free. "
                "Free some, or put --work-dir or --output on a larger disk."
            )
