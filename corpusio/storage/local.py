"""Local disks."""

import builtins
import errno
import os
import stat as modes
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from corpusio.errors import InputError, StorageError
from corpusio.storage.base import Entry

PARTIAL_SUFFIX = ".tokenloom-partial"

_REMEDIES = {
    errno.ENOSPC: "Free some space, then run the same command again.",
    errno.EDQUOT: "Free some space, then run the same command again.",
    errno.EMFILE: "Raise the limit with `ulimit -n`, then run the same command again.",
    errno.EACCES: "Check its permissions, or choose another place.",
}


@contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Check the path and its disk, then run the same command again.")
        raise StorageError(f"{path}: cannot {action} it ({error.strerror or error}). {remedy}") from error


def _entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, f"{status.st_size}-{status.st_mtime_ns}")


def stat(url: str) -> Entry | None:
    with explained("look at", url):
        try:
            status = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
    if modes.S_ISDIR(status.st_mode):
        return None
    if not modes.S_ISREG(status.st_mode):
        raise InputError(f"{url}: a pipe or device cannot be read in parallel. Save its data to a file first.")
    return _entry(url, status)


def walk(
    folder: str, enter: Callable[[str], bool] | None = None, _above: frozenset[str] = frozenset()
) -> Iterator[Entry]:
    real = os.path.realpath(folder)
    if real in _above or not os.path.isdir(folder):  # a link may lead back to a folder above
        return
    with explained("list", folder):
        children = list(os.scandir(folder))
    for child in children:
        if child.is_dir():
            if enter is None or enter(child.path):
                yield from walk(child.path, enter, _above | {real})
        elif child.is_file() and (entry := stat(child.path)):
            yield entry
        elif child.is_symlink():  # broken: listed, so that if it is data, reading it fails aloud
            yield Entry(child.path, 0, "broken link")


@contextmanager
def open(entry: Entry) -> Iterator[BinaryIO]:
    with explained("read", entry.url), builtins.open(entry.url, "rb") as stream:

        def check() -> None:
            if _entry(entry.url, os.fstat(stream.fileno())) != entry:
                raise InputError(f"{entry.url} changed during the run. Run again once nothing writes to it.")

        check()
        try:
            yield stream
        finally:  # a change also explains any error that the reader met
            if not stream.closed:
                check()


@contextmanager
def create(url: str) -> Iterator[BinaryIO]:
    folder = os.path.dirname(url)
    partial = os.path.join(folder, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with explained("write", url):
            os.makedirs(folder, exist_ok=True)
            with builtins.open(partial, "wb") as stream:
                yield stream
            os.replace(partial, url)
    finally:
        with suppress(OSError):
            os.remove(partial)


def delete(url: str) -> None:
    with explained("remove", url), suppress(FileNotFoundError):
        os.remove(url)
