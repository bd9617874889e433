"""Which run may write to an output folder, where no lock reaches: in a bucket, or on a disk of several machines.

A run that was killed cannot be told from one that pauses, so nobody waits. The journal names one run, and a later run
takes the folder by replacing it. The earlier run must then do no harm, wherever it was paused:

- It looks at the journal just before each file appears, and stops if its name is gone.
- That leaves a change that was already on its way. In a bucket it is conditional on the version that the file had while
  the run held the folder. On a disk it is the renaming of a partial file, and the later run has removed those.
- It looks again afterwards, and takes back what did get through. If that damaged a finished folder, the manifest goes.
"""

import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Self

import msgspec
from msgspec import Struct

from corpusio import storage
from corpusio.folders.opening import find_manifest
from corpusio.manifests.counts import TokenCounts, counts_of
from corpusio.manifests.manifest import DESCRIPTIONS, JOURNAL, MANIFEST, TOKEN_COUNTS, Manifest
from corpusio.manifests.saved_count import read_json
from corpusio.messages.errors import InputError, StorageError, TokenloomError
from corpusio.sharing.files import describe_folder
from corpusio.storage import Entry, Sink, Written
from corpusio.storage.base import ABSENT, Conflict
from corpusio.storage.local import explained
from pipelines.engine.checkpoints import intact

_HEAD = 96  # bytes of a journal, which hold its `run` and `job`


class Journal(Struct, kw_only=True):
    """Stands in for the manifest while shards are written, so that a later run knows which files are Tokenloom's."""

    run: str = ""  # first, so that a worker need not read the rest
    job: str = ""  # a fingerprint of its settings and inputs
    paths: list[str]
    other_split: Manifest | None = msgspec.field(default=None, name="kept")  # finished, and the run is adding to it


def overtaken(folder: str) -> StorageError:
    return StorageError(
        f"{folder}: another run has written to it since this one started, so this one stops. "
        "Let that run finish, or choose another --output."
    )


def paths_of(manifest: Manifest) -> list[str]:
    """All that a finished job wrote before its manifest."""
    return [file.path for file in manifest.all_files()] + [TOKEN_COUNTS] * (manifest.kind == "prepare")


def version_of(entry: Entry | None) -> str:
    return entry.version if entry else ABSENT


@lru_cache(maxsize=4)
def _head(journal: Entry) -> bytes:
    with storage.open(journal) as stream:
        return stream.read(_HEAD)


class Claim(storage.Durable):
    """An output folder's URL, as one run writes to it. It travels to the workers in the URL's place.

    Files that the driver's machine writes only start on their way to the disk: the driver syncs them all at the end.
    """

    run: str
    job = ""  # as in the journal
    driver: str | None  # its host's name

    @classmethod
    def of(cls, folder: str, has_driver: bool = True) -> Self:
        claim = cls(folder)
        claim.run, claim.driver = uuid.uuid4().hex, socket.gethostname() if has_driver else None
        return claim

    def _stat(self, path: str) -> Entry | None:
        return storage.stat(storage.join(self, path))

    def _journal_head(self) -> bytes:
        if storage.is_local(self):  # NFS may answer a stat from its cache, but never an open
            url = storage.join(self, JOURNAL)
            with explained("read", url), suppress(FileNotFoundError), open(url, "rb") as stream:
                return stream.read(_HEAD)
        else:
            for _ in range(3):
                with suppress(InputError):  # it was replaced just now
                    return _head(journal) if (journal := self._stat(JOURNAL)) else b""
        return b""

    def is_held(self) -> bool:
        return self.run.encode() in self._journal_head()

    def check(self) -> None:
        if not self.is_held():
            raise overtaken(self)

    def put_journal(self, journal: Journal, replacing: Entry | None) -> None:
        """Does nothing if the one that is there is no longer `replacing`."""
        with suppress(Conflict), storage.create_plainly(self, JOURNAL, version_of(replacing)) as sink:
            sink.write(msgspec.json.encode(journal))
            sink.to_disk(wait=True)

    def release(self) -> None:
        if (journal := self._stat(JOURNAL)) and self.is_held():
            storage.delete([journal])

    @contextmanager
    def create(self, path: str) -> Iterator[Sink]:
        replacing = None if storage.is_local(self) else version_of(self._stat(path))
        try:
            with storage.create_plainly(self, path, replacing) as sink:
                sink.lasting = True
                yield sink
                sink.to_disk(wait=path == MANIFEST or socket.gethostname() != self.driver)
                self.check()
        except TokenloomError as error:
            self.check()
            # A runner may do a task twice at once, and a request is sent again when its answer is lost.
            if not (isinstance(error, Conflict) and intact(self, [sink.written])):
                raise
        if not self.is_held():
            self._make_amends({path}, sink.written)
            raise overtaken(self)

    def delete(self, files: list[Entry]) -> None:
        """`files` were listed before this call."""
        self.check()
        storage.delete(files)
        if not self.is_held():
            self._make_amends({file.url.removeprefix(storage.join(self, "")) for file in files})
            raise overtaken(self)

    def _make_amends(self, paths: set[str], written: Written | None = None) -> None:
        """For changes that may have got through after the folder was lost. Until it has a manifest, its holder does."""
        if (entry := self._stat(MANIFEST)) is None or (manifest := find_manifest(self)) is None:
            return
        listed = {file.path: file for file in manifest.all_files()}
        if written and written.path == MANIFEST:
            ours = intact(self, [written])
            whole = not ours or (not self._holds_another_job() and intact(self, list(listed.values())))
        else:
            whole = intact(self, [listed[path] for path in paths & listed.keys()])
            if TOKEN_COUNTS in paths and manifest.kind == "prepare":
                whole = whole and self._has_counts_of(manifest)
            elif paths & set(DESCRIPTIONS):
                describe_folder(str(self), manifest)
            elif written and written.path not in listed:
                storage.delete([storage.join(self, written.path)])
        if not whole:
            self.withdraw(manifest, entry)

    def _holds_another_job(self) -> bool:
        """A run of the same job removes no file of this one's, and may have written the very same manifest."""
        head = self._journal_head()
        return bool(head) and not (self.job and self.job.encode() in head)

    def _has_counts_of(self, manifest: Manifest) -> bool:
        found = read_json(self, TOKEN_COUNTS, TokenCounts)
        return found is not None and found == counts_of(manifest, found.shards.reused)

    def withdraw(self, manifest: Manifest, entry: Entry) -> None:
        """Call a folder unfinished again."""
        self.put_journal(Journal(paths=paths_of(manifest)), replacing=None)
        storage.delete([entry])
