"""Files by URL, the same on a disk, in a bucket or on the web. A local URL is an absolute path."""

import importlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, BinaryIO, cast

import xxhash
from msgspec import Struct

from corpusio.errors import InputError, UsageError
from corpusio.storage import local
from corpusio.storage.base import Entry, Store

_STORES = {"": "local", "gs": "gcs", "s3": "s3", "http": "web", "https": "web", "hf": "hf"}


def scheme(url: str) -> str:
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)
    return found[1].lower() if found else ""


def is_local(url: str) -> bool:
    return not scheme(url)


def is_web(url: str) -> bool:
    return scheme(url) in ("http", "https")


def _store(url: str) -> Store:
    if scheme(url) not in _STORES:
        raise UsageError(f"{redact(url)}: unknown kind of URL. Use a path, gs://, s3://, https:// or hf://.")
    return cast(Store, importlib.import_module(f"{__name__}.{_STORES[scheme(url)]}"))


def absolute(location: str, base: str | None = None) -> str:
    """A location that means the same from any folder. A relative one starts at `base`, or the current folder."""
    location = os.path.expanduser(location.removeprefix("file://"))
    if not is_local(location):
        return location if is_web(location) else location.rstrip("/")
    if base and not is_local(base) and not os.path.isabs(location):
        return join(base, location.removeprefix("./").rstrip("/"))
    return os.path.abspath(os.path.join(base or "", location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def is_within(url: str, folder: str) -> bool:
    if is_local(url) and is_local(folder):
        url, folder = os.path.realpath(url), os.path.realpath(folder)
    return join(url, "").startswith(join(folder, ""))


def redact(url: str) -> str:
    """The URL without the password or query in which web addresses carry credentials."""
    if not is_web(url):
        return url
    return re.sub(r"(?<=://)[^/]*@", "", re.split(r"[?#]", url)[0], count=1)


def stat(url: str) -> Entry | None:
    return _store(url).stat(url)


def walk(folder: str, enter: Callable[[str], bool] | None = None) -> Iterator[Entry]:
    """Every file below a folder. A disk skips the subfolders that `enter` refuses; a bucket has none to skip."""
    return local.walk(folder, enter) if is_local(folder) else _store(folder).walk(folder)


def is_folder(url: str) -> bool:
    return os.path.isdir(url) if is_local(url) else next(walk(url), None) is not None


def open(file: Entry | str) -> AbstractContextManager[BinaryIO]:
    """Read a listed version of a file or, given a URL, its current one."""
    entry = stat(file) if isinstance(file, str) else file
    if entry is None:
        raise InputError(f"{redact(str(file))}: no such file. Check the path.")
    return _store(entry.url).open(entry)


def read(file: Entry | str) -> bytes:
    with open(file) as stream:
        return stream.read()


class Written(Struct, frozen=True):
    """A file that Tokenloom wrote, with the means to tell that it is still whole."""

    path: str  # relative to its folder
    size: int
    xxh3_128: str


class Sink(io.RawIOBase):
    """A stream that keeps the size and checksum of what passes through."""

    def __init__(self, stream: BinaryIO, path: str) -> None:
        self._stream, self._path, self._size, self._hash = stream, path, 0, xxhash.xxh3_128()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if view.nbytes:
            view = view.cast("B")
            self._hash.update(view)
            self._stream.write(view)
            self._size += len(view)
        return view.nbytes

    @property
    def written(self) -> Written:
        return Written(self._path, self._size, self._hash.hexdigest())


@contextmanager
def create(folder: str, path: str) -> Iterator[Sink]:
    """Write a file that appears whole or not at all."""
    with _store(folder).create(join(folder, path)) as stream:
        yield Sink(stream, path)


def write(folder: str, path: str, data: bytes | memoryview) -> Written:
    with create(folder, path) as sink:
        sink.write(data)
    return sink.written


def checksum(file: Entry | str) -> str:
    digest = xxhash.xxh3_128()
    with open(file) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def delete(urls: Iterable[str]) -> None:
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda url: _store(url).delete(url), urls))
