"""An output folder's life: lock it, see whose it is, replace its shards, and only then give it a manifest."""

import fcntl
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self

import msgspec

from corpusio import storage
from corpusio.folders.opening import find_manifest
from corpusio.folders.strays import find_unlisted
from corpusio.manifests.manifest import (
    CARD,
    COUNT_SETTINGS,
    FILE_COUNTS,
    HISTORY,
    JOURNAL,
    MANIFEST,
    RECIPE,
    REPORT,
    TOKEN_COUNTS,
    TOKENIZER_FOLDER,
    Manifest,
    check_paths,
    to_json,
)
from corpusio.manifests.seal import sealed
from corpusio.messages.errors import InputError, StorageError, TokenloomError, UsageError, decoding
from corpusio.messages.phrases import summary
from corpusio.settings.jobs import Reading
from corpusio.settings.storing import stored
from corpusio.sharing.files import describe_folder
from corpusio.storage import Entry, Written
from corpusio.storage.local import PARTIAL_SUFFIX
from pipelines.engine.checkpoints import intact
from pipelines.engine.scratch import fingerprint, libraries
from pipelines.inputs import Input, files_of
from pipelines.shards.changes import changes
from pipelines.shards.claim import Claim, Journal, overtaken, paths_of

log = logging.getLogger("tokenloom")

_WRITE_SHARDS = ("export", "prepare")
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


@contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Keep a second run on this machine out of a local folder. A new one that stays empty is removed again."""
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


def _missing(files: list[Written], found: dict[str, Entry]) -> list[str]:
    return [file.path for file in files if file.path not in found or found[file.path].size != file.size]


class OutputFolder:
    """Entering it locks the folder for a job, and refuses one that the job may not write to.

    From `begin` on, every file is written to `claim`, in place of `url`.
    """

    def __init__(self, url: str, job: str, overwrite: bool = False, claim: Claim | None = None) -> None:
        self.url, self._job, self._overwrite = url, job, overwrite
        self.claim = claim or Claim.of(url)
        self._journal = Journal(paths=[])
        self._manifest: Manifest | None = None
        self._found: dict[str, Entry | None] = {}  # the journal and the manifest, as they were on entering
        self._is_repeat = self._has_begun = False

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

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """A run that finishes removes the scratch that it shares with this one, which then fails on a missing file."""
        with self._lock:
            if isinstance(error, TokenloomError) and not isinstance(error, UsageError) and self._is_overtaken():
                raise overtaken(self.url) from error

    def _is_overtaken(self) -> bool:
        with suppress(TokenloomError):
            if self._has_begun:
                return not self.claim.is_held()
            return self._job in _WRITE_SHARDS and not all(map(self._is_unchanged, self._found))
        return False

    def _stat(self, path: str) -> Entry | None:
        return storage.stat(storage.join(self.url, path))

    def _has(self, path: str) -> bool:
        return self._stat(path) is not None

    def _is_unchanged(self, path: str) -> bool:
        return self._stat(path) == self._found[path]

    def _read_owners(self) -> set[str]:
        """Who has written here, as `_REFUSALS` names them. This also loads the manifest and the journal."""
        self._found = {path: self._stat(path) for path in (JOURNAL, MANIFEST)}
        journal, writes_shards = self._found[JOURNAL], self._job in _WRITE_SHARDS
        owners = {owner for owner, mark in (("unfinished", journal), ("count", self._has(COUNT_SETTINGS))) if mark}
        if writes_shards and journal:
            with decoding(journal.url, "Remove it, and run again."):
                self._journal = msgspec.json.decode(storage.read(journal), type=Journal)
            check_paths(journal.url, self._journal.paths)
        try:
            self._manifest = find_manifest(self.url, unedited=writes_shards)
        except InputError:
            if writes_shards and self._overwrite:
                return owners
            raise
        if self._manifest or self._found[MANIFEST]:
            owners.add(self._manifest.kind if self._manifest else "foreign")
        return owners

    def earlier(self, settings: Reading, inputs: list[Input], extra: dict[str, Any] | None = None) -> Manifest | None:
        """What a finished run of this same job left. Another job's is refused, unless it is to be overwritten.

        `extra` holds more of the manifest's fields that must be the same.
        """
        self.claim.job = fingerprint(
            self._job, stored(settings), [each.contents for each in inputs], extra, libraries()
        )
        manifest = self._manifest or self._journal.other_split
        if manifest is None:
            return None
        found = [f"it was written by {manifest.kind}"]
        if manifest.kind == self._job:
            found = changes(storage.join(self.url, MANIFEST), manifest, settings, inputs, extra or {})
        if found and not self._overwrite:
            raise UsageError(
                f"{self.url} holds a finished job with other settings or inputs: {'; '.join(found[:6])}. "
                "Add --overwrite to replace it, or choose another --output."
            )
        self._is_repeat = not found
        return None if found else manifest

    def _files(self) -> dict[str, Entry]:
        return {entry.url.removeprefix(storage.join(self.url, "")): entry for entry in storage.walk(self.url)}

    def missing(self, files: list[Written]) -> list[str]:
        """By names and sizes. `verify` is the full check."""
        return _missing(files, self._files())

    def is_done(self, manifest: Manifest | None, then: Callable[[], object]) -> bool:
        """Whether an earlier run of this job left nothing to do. If it stopped inside `finish`, that is completed."""
        if manifest is None or self._overwrite or self._manifest is None or self.missing(manifest.all_files()):
            return False
        if manifest.kind == "prepare" and not self._has(TOKEN_COUNTS):
            return False
        if (journal := self._found[JOURNAL]) and self._journal.job in ("", self.claim.job):
            then()
            storage.delete([journal])
        if manifest.shape and not (self._has(CARD) and self._has(RECIPE)):
            describe_folder(self.url, manifest)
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
        return sorted(self._files().keys() & set(paths) - self._own())

    def refuse(self, paths: list[str]) -> None:
        if paths:
            raise UsageError(
                f"{self.url} holds {summary(paths)}, which this job would replace, and which Tokenloom did not "
                "write. Move that away, or choose another --output."
            )

    def _take(self, journal: Journal) -> None:
        """Only from the state in which this run found the folder, since all its checks were of that."""
        if not all(map(self._is_unchanged, self._found)):
            raise overtaken(self.url)
        self.claim.put_journal(journal, self._found[JOURNAL])
        self._has_begun = True
        self.claim.check()
        if not self._is_unchanged(MANIFEST):  # a whole run may fit between two requests
            if not self._found[JOURNAL] and self._has(MANIFEST):  # otherwise only ours still lists some files
                self.claim.release()
            raise overtaken(self.url)

    def begin(self, paths: list[str], other_split: Manifest | None = None) -> None:
        """Take the folder, withdraw its manifest, and remove the files of Tokenloom's that this job has no use for."""
        own, staying = self._own(), {file.path for file in (other_split.all_files() if other_split else ())}
        if strays := find_unlisted(self.url, self._job, {*own, *paths, *staying})[0]:
            raise UsageError(
                f"{self.url} holds {summary(strays)}, which this job does not write, and which a reader may take for "
                "one of its files. Move that away, or choose another --output."
            )
        self._take(
            Journal(
                run=self.claim.run, job=self.claim.job, paths=sorted({*own, *paths, *staying}), other_split=other_split
            )
        )
        # Another job's files go even where they will be replaced. A write on its way from that job, conditional on
        # the version there, could otherwise land on a later run's file: on S3, equal bytes have equal versions.
        if not self.claim.job or (self._journal.job == self.claim.job if self._found[JOURNAL] else self._is_repeat):
            staying |= set(paths)
        if storage.is_local(self.url):
            partial = [entry.url for entry in storage.walk(self.url) if entry.url.endswith(PARTIAL_SUFFIX)]
            self.claim.check()
            storage.delete(partial)
        if manifest := self._stat(MANIFEST):
            self.claim.delete([manifest])
        storage.sync(self.url)  # or a power cut could bring the manifest back
        if going := own - staying:
            self.claim.delete([entry for path, entry in self._files().items() if path in going])
        if storage.is_local(self.url):
            for folder in {os.path.dirname(path) for path in going} - {""}:
                with suppress(OSError):
                    os.removedirs(storage.join(self.url, folder))  # as far as they are empty

    def finish(self, manifest: Manifest, then: Callable[[], object] = lambda: None) -> None:
        """`then` cleans up. The journal outlasts it, so that a rerun can tell that it may have been cut short."""
        paths = paths_of(manifest)
        described = describe_folder(self.claim, manifest, self.claim.delete)
        storage.sync(self.url, [*paths, *(file.path for file in described)])
        written = storage.write(self.claim, MANIFEST, to_json(sealed(manifest)))
        storage.sync(self.url)
        then()
        files = self._files()
        if not intact(self.url, [written]):
            raise overtaken(self.url)
        # What an earlier run had on its way may have arrived since `begin`.
        if _missing(manifest.all_files(), files) or not files.keys() >= set(paths) or not intact(self.url, described):
            self.claim.withdraw(manifest, files[MANIFEST])
            raise overtaken(self.url)
        if late := files.keys() & set(self._journal.paths) - set(paths):
            self.claim.delete([files[path] for path in late])
        self.claim.release()
        self._has_begun, self._found = False, {}
        if storage.is_local(self.url):  # a cluster's job outlives a worker that is killed while it writes
            storage.delete(entry.url for entry in storage.walk(self.url) if entry.url.endswith(PARTIAL_SUFFIX))
