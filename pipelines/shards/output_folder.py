"""An output folder's life: lock it, see whose it is, replace its shards, and only then give it a manifest."""

import fcntl
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import msgspec
from msgspec import Struct

from corpusio import storage
from corpusio.errors import InputError, StorageError, UsageError, decoding
from corpusio.folders.manifest import (
    COUNT_SETTINGS,
    FILE_COUNTS,
    HISTORY,
    JOURNAL,
    MANIFEST,
    REPORT,
    TOKEN_COUNTS,
    TOKENIZER_FOLDER,
    Manifest,
    check_paths,
    find_manifest,
    manifest_bytes,
)
from corpusio.folders.strays import find_strays
from corpusio.settings import Reading
from corpusio.sources.dataset_folders import summary
from corpusio.storage import Written
from corpusio.storage.local import PARTIAL_SUFFIX
from pipelines.inputs import Input, files_of
from pipelines.shards.changes import changes

log = logging.getLogger("tokenloom")

_FOREIGN = f"holds a {MANIFEST} that is not Tokenloom's. Choose another --output."
_SHARDS = "holds Tokenloom's shards. Give the tokenizer an --output of its own."
# For each job, whose folder it may not write to, and why. It may share any other, except that export and prepare
# replace one another, under --overwrite. "unfinished" is either of those two, and "foreign" is another program.
_REFUSALS = {
    "export": {"foreign": _FOREIGN},
    "prepare": {
        "foreign": _FOREIGN,
        "count": "holds a saved count, which prepare would damage. Choose another --output.",
    },
    "count": {"prepare": f"is a prepared folder, with its own {TOKEN_COUNTS}. Choose another --output."},
    "train-tokenizer": {"export": _SHARDS, "prepare": _SHARDS, "unfinished": _SHARDS},
}


class _Journal(Struct):
    """Stands in for the manifest while shards are written, so that a later run knows which files are Tokenloom's."""

    paths: list[str]
    kept: Manifest | None = None  # a finished split that the run is adding to


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Keep a second run out of a local folder. One that was made here and stays empty is removed again."""
    if not storage.is_local(folder):
        yield
        return
    new = not os.path.exists(folder)
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise StorageError(
            f"{folder}: cannot use it as a folder ({error.strerror}). Choose another --output."
        ) from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"{folder}: another run is writing to it. Wait for that, or stop it.") from None
        except OSError:
            log.debug("%s is on a file system without locks.", folder)
        yield
    finally:
        os.close(descriptor)
        if new:
            with suppress(OSError):
                os.rmdir(folder)


def check_apart(output: str, inputs: list[Input], tokenizer: str | None = None) -> None:
    """What is in the output folder may be replaced, so no input can be."""
    if tokenizer and "/" in tokenizer and storage.is_within(tokenizer, storage.join(output, TOKENIZER_FOLDER)):
        raise UsageError(f"prepare keeps its own copy of the tokenizer in {tokenizer}. Move yours out of {output}.")
    for url in dict.fromkeys(file.entry.url for file in files_of(inputs)):
        if storage.is_local(url) == storage.is_local(output) and storage.is_within(url, output):
            raise UsageError(f"The input {storage.redact(url)} is inside {output}. Give --output a folder of its own.")


class OutputFolder:
    """Entering it locks the folder for a job, and refuses one that the job may not write to."""

    def __init__(self, url: str, job: str, overwrite: bool = False) -> None:
        self.url, self._job, self._overwrite = url, job, overwrite
        self._journal = _Journal([])
        self._manifest: Manifest | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(_locked(self.url))
            owners = self._read_owners()
            for owner, problem in _REFUSALS[self._job].items():
                if owner in owners:
                    raise UsageError(f"{self.url} {problem}")
            if self._job == "count" and "count" not in owners:
                self.refuse(list(filter(self._has, (HISTORY, TOKEN_COUNTS, FILE_COUNTS))))
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def _has(self, path: str) -> bool:
        return storage.stat(storage.join(self.url, path)) is not None

    def _read_owners(self) -> set[str]:
        """Who has written here, as `_REFUSALS` names them. This also loads the manifest and the journal."""
        owners = {owner for owner, mark in (("unfinished", JOURNAL), ("count", COUNT_SETTINGS)) if self._has(mark)}
        writes_shards = self._job in ("export", "prepare")
        if writes_shards and "unfinished" in owners:
            with decoding(url := storage.join(self.url, JOURNAL), "Remove it, and run again."):
                self._journal = msgspec.json.decode(storage.read(url), type=_Journal)
            check_paths(url, self._journal.paths)
        try:
            self._manifest = find_manifest(self.url, unedited=writes_shards)
        except InputError:
            if writes_shards and self._overwrite:
                return owners
            raise
        if self._has(MANIFEST):
            owners.add(self._manifest.kind if self._manifest else "foreign")
        return owners

    def earlier(self, settings: Reading, inputs: list[Input], extra: dict[str, Any] | None = None) -> Manifest | None:
        """What a finished run of this same job left. Another job's is refused, unless it is to be overwritten.

        `extra` holds more of the manifest's fields that must be the same.
        """
        manifest = self._manifest or self._journal.kept
        if manifest is None:
            return None
        found = [f"it was written by {manifest.kind}"]
        if manifest.kind == self._job:
            found = changes(storage.join(self.url, MANIFEST), manifest, settings, inputs, extra or {})
        if found and not self._overwrite:
            raise UsageError(
                f"{self.url} holds a finished job with other settings: {'; '.join(found[:6])}. "
                "Add --overwrite to replace it, or choose another --output."
            )
        return None if found else manifest

    def _sizes(self) -> dict[str, int]:
        return {entry.url.removeprefix(storage.join(self.url, "")): entry.size for entry in storage.walk(self.url)}

    def missing(self, files: list[Written]) -> list[str]:
        """By names and sizes. `verify` is the full check."""
        sizes = self._sizes()
        return [file.path for file in files if sizes.get(file.path) != file.size]

    def is_done(self, manifest: Manifest | None, then: Callable[[], object] = lambda: None) -> bool:
        """Whether an earlier run of this job left nothing to do. If it stopped inside `finish`, that is completed."""
        if manifest is None or self._overwrite or self._manifest is None or self.missing(manifest.all_files()):
            return False
        if manifest.kind == "prepare" and not self._has(TOKEN_COUNTS):
            return False
        if self._has(JOURNAL):
            then()
            storage.delete([storage.join(self.url, JOURNAL)])
        return True

    def _own(self) -> set[str]:
        own = {*self._journal.paths, *(file.path for file in (self._manifest.all_files() if self._manifest else ()))}
        if self._manifest and self._manifest.kind == "prepare":
            own.add(TOKEN_COUNTS)
            if (page := storage.stat(storage.join(self.url, REPORT))) and b"Tokenloom</title>" in storage.read(page):
                own.add(REPORT)
        return own

    def unlisted(self, paths: list[str]) -> list[str]:
        """Those of some paths where a file stands that no manifest or journal says is Tokenloom's."""
        return sorted(self._sizes().keys() & set(paths) - self._own())

    def refuse(self, paths: list[str]) -> None:
        if paths:
            raise UsageError(
                f"{self.url} holds {summary(paths)}, which this job would replace, and which Tokenloom did not "
                "write. Move that away, or choose another --output."
            )

    def begin(self, paths: list[str], kept: Manifest | None = None) -> None:
        """Withdraw the manifest, and remove every file of Tokenloom's but those about to be written, and `kept`."""
        own = self._own()
        wanted = {*paths, *(file.path for file in (kept.all_files() if kept else ()))}
        storage.write(self.url, JOURNAL, msgspec.json.encode(_Journal(sorted(own | wanted), kept)))
        storage.delete([storage.join(self.url, MANIFEST)])
        storage.delete(storage.join(self.url, path) for path in own - wanted)
        if storage.is_local(self.url):
            storage.delete(entry.url for entry in storage.walk(self.url) if entry.url.endswith(PARTIAL_SUFFIX))
            for folder in {os.path.dirname(path) for path in own - wanted} - {""}:
                with suppress(OSError):
                    os.removedirs(storage.join(self.url, folder))  # as far as they are empty

    def finish(self, manifest: Manifest, then: Callable[[], object] = lambda: None) -> None:
        """`then` cleans up. The journal outlasts it, so that a rerun can tell that it may have been cut short."""
        storage.write(self.url, MANIFEST, manifest_bytes(manifest))
        then()
        storage.delete([storage.join(self.url, JOURNAL)])
        if strays := find_strays(self.url, manifest):
            log.warning(
                "%s also holds files that this job did not write, and that a reader may take for shards: %s. "
                "They were left alone; verify fails until they are moved.",
                self.url,
                summary(strays),
            )
