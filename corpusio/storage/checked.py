"""Reading a file that a manifest lists. None of it is served until all of it has matched the manifest's checksum."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import BinaryIO

import xxhash
from msgspec.structs import replace

from corpusio import tuning
from corpusio.messages.errors import DamagedFile
from corpusio.storage import local
from corpusio.storage.base import Adapter, Entry

MISMATCH = "its checksum does not match the manifest"
_MOST_COPIES = 16  # kept between reads, besides the last one

_sound: set[tuple[Entry, int]] = set()  # on a disk, with the time at which the inode changed
_copies: dict[tuple[Entry, int], BinaryIO] = {}  # by process too, as forks share a file's offset. The oldest is first


def digest(stream: BinaryIO) -> str:
    return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]


def _unchecked(entry: Entry, store: Adapter) -> AbstractContextManager[BinaryIO]:
    return store.open(replace(entry, xxh3_128=""))  # a store compares it with the entry that it finds


def _check(entry: Entry, stream: BinaryIO) -> None:
    if digest(stream) != entry.xxh3_128:
        raise DamagedFile(entry.url, MISMATCH)


@contextmanager
def on_disk(entry: Entry) -> Iterator[BinaryIO]:
    with _unchecked(entry, local) as stream:
        if (key := (entry, os.fstat(stream.fileno()).st_ctime_ns)) not in _sound:  # `cp -p` can keep a version
            _check(entry, stream)
            _sound.add(key)
            stream.seek(0)
        yield stream


@contextmanager
def remote(entry: Entry, store: Adapter) -> Iterator[BinaryIO]:
    """The download that checks it is kept in a temporary file, and read from there."""
    copy = _copies.pop(key := (entry, os.getpid()), None)
    if (copy is None or copy.closed) and (entry, 0) in _sound:  # closed by a reader, or collected along with one
        with _unchecked(entry, store) as stream:
            yield stream
        return
    copy = copy or _download(entry, store)
    try:
        copy.seek(0)
        yield copy
    finally:
        _keep(key, copy)


def _download(entry: Entry, store: Adapter) -> BinaryIO:
    with (
        ExitStack() as unless_sound,
        _unchecked(entry, store) as stream,
        local.explained("write", tempfile.gettempdir()),
    ):
        shutil.copyfileobj(stream, copy := unless_sound.enter_context(tempfile.TemporaryFile()), 1 << 20)
        copy.seek(0)
        _check(entry, copy)
        unless_sound.pop_all()
    _sound.add((entry, 0))
    return copy


def forget(urls: set[str]) -> None:
    """For a reader that has done with some files. Their copies go, and they are checked again if they are opened."""
    _sound.difference_update([key for key in list(_sound) if key[0].url in urls])
    for key in list(_copies):
        if key[0].url in urls and (copy := _copies.pop(key, None)):
            copy.close()


def _keep(key: tuple[Entry, int], copy: BinaryIO) -> None:
    if _copies.setdefault(key, copy) is not copy:
        copy.close()
    room = tuning.MOST_COPIED_BYTES
    for age, older in enumerate(list(_copies)[-2::-1]):
        room -= older[0].size
        if (room < 0 or age >= _MOST_COPIES) and (dropped := _copies.pop(older, None)):
            dropped.close()
