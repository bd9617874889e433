"""A shard from which any run of tokens can be read. It is checked whole, but by only one process of a machine.

Bare values on a disk are read where they lie. Anything else is first downloaded or decoded into the cache.
"""

import os
import threading
import weakref
from collections.abc import Iterator
from io import FileIO
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import xxhash

from corpusio import storage
from corpusio.batches.batch import INPUT_IDS
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format
from corpusio.loading import shared
from corpusio.loading.bounds import Bounds, has_index, read_bounds
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import DamagedFile
from corpusio.storage import checked, local

_MISCOUNTED = "its tokens are not as the manifest counts them"


class Request(NamedTuple):
    """What is wanted of a shard."""

    folder: PreparedFolder
    format: Format
    shard: Shard
    columns: tuple[str, ...]  # token columns
    bounds: bool

    @property
    def key(self) -> tuple:
        return id(self.shard), self.columns, self.bounds

    def bytes_of(self, column: str) -> int:
        layout = self.folder.layout
        return len(self.format.window(self.shard, layout)) * np.dtype(layout.token_types[column]).itemsize

    @property
    def is_in_place(self) -> bool:
        return self.format.is_bare and storage.is_local(self.folder.url) and self.bytes_of(INPUT_IDS) > 0

    @property
    def size(self) -> int:
        """In the cache."""
        copied = 0 if self.is_in_place else sum(map(self.bytes_of, self.columns))
        return copied + self.bounds * 8 * (self.shard.examples + self.shard.packed_rows + 1)


def _version(file: FileIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class _Values(NamedTuple):
    file: FileIO
    version: tuple[int, ...]  # the one that was checked
    offset: int

    def read(self, dtype: str, start: int, count: int) -> np.ndarray | None:
        """None if the file has changed. A memory map would end the process if it had been cut short."""
        values = np.empty(count, dtype)
        rest, at = values.view("u1"), self.offset + start * values.itemsize
        with local.explained("read", self.file.name):
            while len(rest) and (size := os.preadv(self.file.fileno(), [rest.data], at)):
                rest, at = rest[size:], at + size
            if _version(self.file) != self.version:
                return None
        if len(rest):
            raise DamagedFile(self.file.name, _MISCOUNTED)
        return values


class _Files:
    """They close with it."""

    def __init__(self, request: Request, cache: str) -> None:
        self._request, self._checksums = request, dict[FileIO, str]()
        request.folder.check_shard(request.shard)
        self._copied = () if request.is_in_place else request.columns
        self.values = {column: self._open(column) for column in request.columns if request.is_in_place}
        is_indexed = request.bounds and has_index(request.folder, request.shard)
        key = request.format.name, request[2:], is_indexed, [each.version for each in self.values.values()]
        file = shared.hold(cache, xxhash.xxh3_128_hexdigest(repr(key).encode()), self._fill, self)
        version, offset = _version(file), 0
        for column in self._copied:
            self.values[column], offset = _Values(file, version, offset), offset + request.bytes_of(column)
        file.seek(offset)
        stored, rows = np.frombuffer(file.readall(), np.int64), request.shard.packed_rows
        self.bounds = Bounds(stored[:rows], stored[rows:]) if len(stored) else None

    def _open(self, column: str) -> _Values:
        folder, format, shard, *_ = self._request
        url = storage.join(folder.url, path := format.path_of(shard, folder.layout, column))
        written = next(file for file in shard.files if file.path == path)
        written.expected_at(url, storage.stat(url))
        with local.explained("read", url):
            self._checksums[file := FileIO(url)] = written.xxh3_128
        weakref.finalize(self, file.close)
        return _Values(file, _version(file), format.header_bytes(shard))

    def _blocks(self, column: str) -> Iterator[np.ndarray]:
        folder, format, shard, *_ = self._request
        given, left = (folder.checked(shard.files), shard, folder.layout), self._request.bytes_of(column)
        if left:
            for block in format.read_ids(*given) if column == INPUT_IDS else format.read_tokens(*given, column):
                yield (block := block.astype(folder.layout.token_types[column], copy=False))
                left -= block.nbytes
        if left:
            raise DamagedFile(format.path_of(shard, folder.layout, column), _MISCOUNTED)

    def _fill(self) -> Iterator[np.ndarray]:
        folder, format, shard, _, wants_bounds = self._request
        for file, checksum in self._checksums.items():
            with local.explained("read", file.name):
                file.seek(0)
                if checked.digest(cast(BinaryIO, file)) != checksum:
                    raise DamagedFile(file.name, checked.MISMATCH)
        try:
            for column in self._copied:
                yield from self._blocks(column)
            if wants_bounds:
                yield from read_bounds(folder, format, shard) or ()
        finally:
            checked.forget({storage.join(folder.url, file.path) for file in shard.files})


class OpenShard:
    """Its files are opened when they are first needed, and again if they change. Threads may share it."""

    def __init__(self, request: Request, cache: str) -> None:
        self._request, self._cache, self._lock, self.size = request, cache, threading.Lock(), request.size
        self._types = request.folder.layout.token_types
        self._files: _Files | None = None

    def open(self) -> _Files:
        with self._lock:
            files = self._files = self._files or _Files(self._request, self._cache)
        return files

    def read(self, column: str, start: int, count: int) -> np.ndarray:
        """`start` counts from that of its window."""
        while (values := self.open().values[column].read(self._types[column], start, count)) is None:
            self._files = None
        return values
