"""A file that a step reads, such as a model. Every worker reads it for itself, in the version that the driver found."""

import re
from functools import lru_cache

import xxhash

from corpusio import storage
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import InputError, StorageError
from corpusio.storage import Entry

_ON_HUB = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[^/]+)?(/.+)?", re.ASCII)


def url_of(location: str) -> str:
    """An option's paths are absolute, so what is left is OWNER/NAME or OWNER/NAME/FILE."""
    return f"hf://{location}" if _ON_HUB.fullmatch(location) else location


def _only_file(folder: str, suffixes: tuple[str, ...]) -> Entry | None:
    files = {each.url.rpartition("/")[2]: each for each in storage.walk(folder) if each.url.endswith(suffixes)}
    if len(files) > 1 and (usual := f"model{suffixes[0]}") not in files:
        raise InputError(f"{folder} holds {', '.join(sorted(files)[:20])}. Add /NAME to choose one.")
    return files[usual] if len(files) > 1 else next(iter(files.values()), None)


def find(location: str, suffixes: tuple[str, ...] = ()) -> Entry:
    """With `suffixes`, a folder or a repository stands for its one file that has such an ending."""
    url = url_of(location)
    try:
        entry = storage.stat(url) or (_only_file(url, suffixes) if suffixes and not storage.is_web(url) else None)
    except (InputError, StorageError) as error:
        if url == location:
            raise
        raise type(error)(f"{location} is no file here, so it was sought on the Hub. {error}") from None
    if entry is None:
        raise InputError(
            f"{storage.redact(location)}: no such file. Check the path. On a cluster, every worker must see it too."
        )
    return entry


def described(entry: Entry) -> FileVersion:
    return FileVersion(storage.redact(entry.url), entry.size, entry.version)


def version_of(files: list[FileVersion]) -> str:
    return "+".join(xxhash.xxh3_64_hexdigest(f"{file.size} {file.version}".encode()) for file in files)


@lru_cache(maxsize=64)
def _as_bound(location: str, suffixes: tuple[str, ...], version: str) -> Entry:
    if version_of([described(entry := find(location, suffixes))]) not in version:
        raise InputError(f"{storage.redact(location)} changed after the job began. Run the job again.")
    return entry


def consulted(location: str, version: str, suffixes: tuple[str, ...] = ()) -> Entry:
    """Once a step has its `version`, a process asks the file's store only once."""
    return _as_bound(location, suffixes, version) if version else find(location, suffixes)
