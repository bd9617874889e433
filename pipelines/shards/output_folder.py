"""An output folder's life: claim it, replace its shards, and only then give it a manifest."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec import Struct

from corpusio import storage
from corpusio.errors import InputError, StorageError, UsageError
from corpusio.folders.manifest import (
    COUNT_SETTINGS,
    JOURNAL,
    MANIFEST,
    REPORT,
    TOKEN_COUNTS,
    TOKENIZER_FOLDER,
    Manifest,
    check_paths,
    find_manifest,
    to_json,
)
from corpusio.folders.strays import find_strays
from corpusio.settings import Reading, restored, stored
from corpusio.sources.dataset_folders import summary
from corpusio.storage import Written
from corpusio.storage.local import PARTIAL_SUFFIX
from pipelines.inputs import Input, files_of

log = logging.getLogger("tokenloom")


class _Journal(Struct):
    """Stands in for the manifest while shards are written, so that a later run knows which files are Tokenloom's."""

    paths: list[str]
    kept: Manifest | None = None  # a finished split that the run is adding to


@contextmanager
def locked(folder: str) -> Iterator[None]:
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


def _differences(old: Any, new: Any, name: str = "") -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        keys = [key for key in new if key != "only"]
        return [line for key in keys for line in _differences(old.get(key), new[key], f"{name} {key}".strip())]
    if name == "sources" and [source["name"] for source in old] == [source["name"] for source in new]:
        return [line for a, b in zip(old, new, strict=True) for line in _differences(a, b, f"{b['name']}'s")]
    if name == "sources":
        old, new = [source["name"] for source in old], [source["name"] for source in new]
    return [] if old == new else [f"{name} was {old!r} and is now {new!r}"]


class OutputFolder:
    def __init__(self, url: str, kind: str, overwrite: bool) -> None:
        self.url, self._kind, self._overwrite = url, kind, overwrite
        self._journal = self._read_journal()
        try:
            self._manifest = find_manifest(url)
        except InputError:
            if not overwrite:
                raise
            self._manifest = None
        else:
            if self._manifest is None and storage.stat(storage.join(url, MANIFEST)):
                raise UsageError(f"{url} holds a {MANIFEST} that is not Tokenloom's. Choose another --output.")
        if kind == "prepare" and storage.stat(storage.join(url, COUNT_SETTINGS)):
            raise UsageError(f"{url} holds a saved count, which prepare would damage. Choose another --output.")

    def _read_journal(self) -> _Journal:
        if (entry := storage.stat(storage.join(self.url, JOURNAL))) is None:
            return _Journal([])
        try:
            journal = msgspec.json.decode(storage.read(entry), type=_Journal)
        except msgspec.DecodeError as error:
            raise InputError(f"{entry.url} is damaged ({error}). Remove it, and run again.") from error
        check_paths(entry.url, journal.paths)
        return journal

    def earlier(self, settings: Reading, inputs: list[Input], extra: dict[str, Any] | None = None) -> Manifest | None:
        """What a finished run of this same job left. Another job's is refused, unless it is to be overwritten.

        `extra` holds more of the manifest's fields that must be the same.
        """
        manifest = self._manifest or self._journal.kept
        if manifest is None:
            return None
        if manifest.kind != self._kind:
            changes = [f"it was written by {manifest.kind}"]
        else:
            before = stored(restored(manifest.settings, type(settings), self.url))  # with newer settings' defaults
            changes = _differences(before, stored(settings)) or self._changed_inputs(manifest, inputs)
            if not changes:
                fields = {name: getattr(manifest, name) for name in extra or {}}
                changes = _differences(msgspec.to_builtins(fields), msgspec.to_builtins(extra or {}))
        if changes and not self._overwrite:
            raise UsageError(
                f"{self.url} holds a finished job with other settings: {'; '.join(changes[:6])}. "
                "Add --overwrite to replace it, or choose another --output."
            )
        return None if changes else manifest

    @staticmethod
    def _changed_inputs(manifest: Manifest, inputs: list[Input]) -> list[str]:
        before = {record for source in manifest.sources for record in source.inputs}
        now = {record for each in inputs for record in each.records}
        return [f"the input {url} has changed" for url in sorted({record.url for record in before ^ now})]

    def _sizes(self) -> dict[str, int]:
        return {entry.url.removeprefix(storage.join(self.url, "")): entry.size for entry in storage.walk(self.url)}

    def missing(self, files: list[Written]) -> list[str]:
        """By names and sizes. `verify` is the full check."""
        sizes = self._sizes()
        return [file.path for file in files if sizes.get(file.path) != file.size]

    def is_done(self, manifest: Manifest | None) -> bool:
        """Whether an earlier run of this job left nothing to do."""
        if manifest is None or self._overwrite or self._manifest is None or self.missing(manifest.all_files()):
            return False
        storage.delete([storage.join(self.url, JOURNAL)] if self._journal.paths else [])
        return manifest.kind == "export" or storage.stat(storage.join(self.url, TOKEN_COUNTS)) is not None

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

    def finish(self, manifest: Manifest) -> None:
        storage.write(self.url, MANIFEST, to_json(manifest))
        storage.delete([storage.join(self.url, JOURNAL)])
        if strays := find_strays(self.url, manifest):
            log.warning(
                "%s also holds files that this job did not write, and that a reader may take for shards: %s. "
                "They were left alone; verify fails until they are moved.",
                self.url,
                summary(strays),
            )
