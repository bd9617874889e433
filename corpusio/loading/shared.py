"""Files that one process of a machine fills, and that the others share for as long as any of them holds it.

A holder has a shared lock on the file, and the one that fills it an exclusive lock. A file that nobody holds is never
trusted, so nothing outlives a crash or a restart. Losing a race, or a file's name, only costs filling it again.
"""

import fcntl
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import FileIO

import numpy as np

from corpusio.messages.errors import StorageError

_FULL = 2 * 10**9  # the modification time of a file that is whole. Any write ends that

Fill = Callable[[], Iterable[np.ndarray]]


def own_folder(parent: str) -> str:
    return os.path.join(parent, f"tokenloom-loader-{os.getuid()}")


def _is_private(folder: str) -> bool:
    return (status := os.lstat(folder)).st_uid == os.getuid() and not status.st_mode & 0o022


def _try_alone(file: FileIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _is_named(file: FileIO) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.stat(file.name), os.fstat(file.fileno()))
    return False


def _discard(file: FileIO) -> None:
    """The name goes before the lock, so that nobody begins to fill a file that others cannot find."""
    with file:
        with suppress(OSError):
            if _is_named(file):
                os.remove(file.name)
        fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if the process has forked since it was opened


def sweep(folder: str) -> None:
    """Remove the files that nobody holds."""
    with suppress(OSError):
        for name in os.listdir(folder) if _is_private(folder) else ():
            with suppress(OSError), FileIO(os.path.join(folder, name), "r+") as file:
                if _try_alone(file):
                    os.utime(file.fileno())  # for whoever is waiting to share it
                    _discard(file)


def _release(file: FileIO, folder: str) -> None:
    file.close()
    sweep(folder)


def _write(file: FileIO, fill: Fill) -> None:
    file.truncate(0)
    for block in fill():
        rest = np.ascontiguousarray(block).view("u1")
        while len(rest):
            rest = rest[file.write(rest.data) :]  # unbuffered, or a fork could write some of it again
    os.utime(file.fileno(), ns=(_FULL, _FULL))


def hold(folder: str, name: str, fill: Fill, holder: object) -> FileIO:
    """The whole file, which is held for as long as `holder` lives."""
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        if not _is_private(folder):
            raise StorageError(f"Others can write to {folder}. Remove it, or give the loader another `cache`.")
        sweep(folder)
        while True:
            file = FileIO(os.path.join(folder, name), "a+")
            try:
                if _try_alone(file) and _is_named(file):  # another's sweep may have come between
                    _write(file, fill)
                fcntl.flock(file, fcntl.LOCK_SH)
                if os.fstat(file.fileno()).st_mtime_ns == _FULL:
                    weakref.finalize(holder, _release, file, folder)
                    return file
            except BaseException:
                _discard(file)
                raise
            _discard(file)
    except OSError as error:
        raise StorageError(
            f"{folder}: the loader cannot keep its cache there ({error.strerror or error}). "
            "Give it a `cache` on a local disk that has room."
        ) from error
