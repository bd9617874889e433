"""Files by URL, the same on a disk, in a bucket or on the web. A local URL is an absolute path."""

import importlib
import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby, islice
from typing import Any, BinaryIO, cast

import xxhash
from msgspec import Struct
from msgspec.structs import replace

from corpusio import tuning
from corpusio.messages.errors import MISSING, DamagedFile, InputError, UsageError
from corpusio.messages.phrases import plural
from corpusio.messages.redaction import is_mistyped_url, redact
from corpusio.storage import checked, local
from corpusio.storage.base import Adapter, Entry

_STORES = {"": "local", "gs": "gcs", "s3": "s3", "http": "web", "https": "web", "hf": "hf"}
_DELETING_THREADS = 8


def scheme(url: str) -> str:
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)
    return found[1].lower() if found else ""


def is_local(url: str) -> bool:
    return not scheme(url)


def is_web(url: str) -> bool:
    return scheme(url) in ("http", "https")


def is_read_only(url: str) -> bool:
    return is_web(url) or scheme(url) == "hf"


def has_secret(url: str) -> bool:
    """Whether it has a password, or a query, which may be a signature."""
    return is_web(url) and redact(url) != url


def _store(url: str) -> Adapter:
    if scheme(url) not in _STORES:
        raise UsageError(f"{redact(url)}: unknown kind of URL. Use a path, gs://, s3://, https:// or hf://.")
    return cast(Adapter, importlib.import_module(f"{__name__}.{_STORES[scheme(url)]}"))


def _writable(url: str) -> Adapter:
    if is_read_only(url):
        raise UsageError(f"{redact(url)} can only be read. Write to a folder, gs:// or s3://.")
    return _store(url)


def absolute(location: str, base: str | None = None) -> str:
    """A location that means the same from any folder. A relative one starts at `base`, or the current folder."""
    location = os.path.expanduser(location.removeprefix("file://"))
    if not is_local(location):
        return location if is_web(location) else location.rstrip("/")
    if is_mistyped_url(location) and not os.path.lexists(os.path.join(base or "", location.partition("/")[0])):
        raise UsageError(
            "A path looks like a mistyped URL. It is not repeated here, as it may hold a password. "
            "Start a URL with https://, gs://, s3:// or hf://, and such a path with ./"
        )
    if base and not is_local(base) and not os.path.isabs(location):
        while (parts := location.partition("/"))[0] in (".", "..") and (parts[0] == "." or base.count("/") > 2):
            base, location = base if parts[0] == "." else base.rpartition("/")[0], parts[2]
        return join(base, location).rstrip("/")
    return os.path.abspath(os.path.join(base or "", location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def is_within(url: str, folder: str) -> bool:
    if is_local(url) and is_local(folder):
        url, folder = os.path.realpath(url), os.path.realpath(folder)
    return join(url, "").startswith(join(folder, ""))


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
    if entry.xxh3_128:
        return checked.on_disk(entry) if is_local(entry.url) else checked.remote(entry, _store(entry.url))
    return _store(entry.url).open(entry)


def read(file: Entry | str) -> bytes:
    with open(file) as stream:
        return stream.read()


class Written(Struct, frozen=True, gc=False):
    """A file that Tokenloom wrote, with the means to tell that it is still whole."""

    path: str  # relative to its folder
    size: int
    xxh3_128: str

    def expected_at(self, url: str, found: Entry | None) -> Entry:
        """What was found at a URL, with this file's checksum to meet when it is opened."""
        if found is None:
            raise DamagedFile(url, MISSING)
        if found.size != self.size:
            raise DamagedFile(url, f"it has {plural(found.size, 'bytes')}, not {self.size:,}")
        return replace(found, xxh3_128=self.xxh3_128)


class Checked(str):
    """A folder's URL, with some files of its manifest. `open_in` opens only those, and only if they are sound."""

    files: Sequence[Written]

    @classmethod
    def of(cls, folder: str, files: Sequence[Written]) -> "Checked":
        own = cls(folder)
        own.files = files
        return own


def open_in(folder: str, path: str) -> AbstractContextManager[BinaryIO]:
    url = join(folder, path)
    if not isinstance(folder, Checked):
        return open(url)
    if (file := next((each for each in folder.files if each.path == path), None)) is None:
        raise DamagedFile(url, "it is not in the manifest")
    return open(file.expected_at(url, stat(url)))


class Sink(io.RawIOBase):
    """A stream that keeps the size and checksum of what passes through.

    With `lasting` set, a file goes to the disk as it is written, and the kernel uses the same few pages over again.
    """

    lasting = False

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
            if self.lasting and self._size % tuning.WRITE_BEHIND_BYTES < len(view):
                self.to_disk(wait=False)
        return view.nbytes

    def to_disk(self, wait: bool) -> None:
        """Sync what was written or, without `wait`, only start to. A bucket needs neither."""
        if isinstance(self._stream, io.BufferedWriter):
            local.write_back(self._stream, wait)

    @property
    def written(self) -> Written:
        return Written(self._path, self._size, self._hash.hexdigest())


class Durable(str):
    """A folder's URL. A file that is created in it is on the disk before it has its name, and so is that name."""

    @contextmanager
    def create(self, path: str) -> Iterator[Sink]:
        with create_plainly(self, path) as sink:
            yield sink
            sink.to_disk(wait=True)
        sync(self, [path])


def create(folder: str, path: str) -> AbstractContextManager[Sink]:
    """Write a file that appears whole or not at all."""
    return folder.create(path) if isinstance(folder, Durable) else create_plainly(folder, path)


@contextmanager
def create_plainly(folder: str, path: str, replacing: str | None = None) -> Iterator[Sink]:
    """With `replacing`, a version or ABSENT, it raises Conflict unless that is what the new file takes the place of."""
    with _writable(folder).create(join(folder, path), replacing) as stream:
        yield Sink(stream, path)


def sync(folder: str, paths: Iterable[str] = ()) -> None:
    """Make a folder's list of names, and some files in it, outlast a power cut."""
    if is_local(folder):
        local.sync(folder, [join(folder, path) for path in paths])


def write(folder: str, path: str, data: bytes | memoryview) -> Written:
    with create(folder, path) as sink:
        sink.write(data)
    return sink.written


def checksum(file: Entry | str) -> str:
    with open(file) as stream:
        return checked.digest(stream)


def delete(files: Iterable[Entry | str]) -> None:
    """Remove files that may be gone already. A listed one stays if it has changed since.

    They are taken a few batches at a time, so a listing of any length can be passed in.
    """
    pairs = ((file, None) if isinstance(file, str) else (file.url, file.version) for file in files)
    sent: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_DELETING_THREADS) as threads:
        for root, own in groupby(pairs, lambda pair: "" if is_local(pair[0]) else "/".join(pair[0].split("/")[:3])):
            store = _writable(root)
            while batch := dict(islice(own, store.MOST_DELETED)):
                sent.append(threads.submit(store.delete, batch))
                if len(sent) > _DELETING_THREADS:
                    sent.popleft().result()
        for each in sent:
            each.result()
