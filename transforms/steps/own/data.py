"""The files that a plugin reads as it loads, such as a list of words. They decide what it does, as its code does."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from transforms.steps.own.modules import Modules, is_users

_NO_DATA = re.compile(r"^/(proc|sys|dev|etc)/|/\.(cache|config|env|netrc)\b|\.pyc?$")
_MOST_HASHED = 1 << 26  # bytes. A larger file is known by its size and time
_WATCHED = ContextVar[tuple[Modules, set[str]] | None]("watched", default=None)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    """Not what a library reads as it is imported, which it does only once in a process."""
    if event != "open" or not (watched := _WATCHED.get()) or isinstance(arguments[0], int):
        return
    frame, path = sys._getframe(), os.path.abspath(os.fsdecode(arguments[0]))
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_read = arguments[2] & os.O_ACCMODE == os.O_RDONLY
    if is_read and frame.f_code.co_filename in watched[0].sources and is_users("", path) and not _NO_DATA.search(path):
        watched[1].add(path)


@cache
def _listen() -> None:
    """A hook cannot be removed."""
    sys.addaudithook(_note)


@contextmanager
def files_read(modules: Modules) -> Iterator[set[str]]:
    _listen()
    token = _WATCHED.set((modules, paths := set[str]()))
    try:
        yield paths
    finally:
        _WATCHED.reset(token)


def version_of_files(paths: set[str]) -> str:
    def version(path: Path) -> str:
        size, time = path.stat().st_size, path.stat().st_mtime_ns
        return xxhash.xxh3_64_hexdigest(path.read_bytes()) if size <= _MOST_HASHED else f"{size} {time}"

    return "".join(version(Path(path)) for path in sorted(paths) if os.path.isfile(path))
