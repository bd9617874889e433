"""--exclude: leave out the documents that a file lists, by id or by hash."""

import logging
import re
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.batches.columns import HASH
from corpusio.manifests.manifest import FileVersion, Manifest
from corpusio.messages.errors import InputError, UsageError
from corpusio.messages.phrases import plural, summary
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage import Entry
from corpusio.storage.row_files import load_shared
from transforms.hashing import HashSet, hash_texts
from transforms.rules.base import Ledgers, Rule
from transforms.rules.verdicts import Verdicts

MAX_BYTES = 100 * 10**6  # every worker holds the list
_IS_HASH = re.compile(r"[0-9a-fA-F]{32}")


def _file(url: str) -> Entry:
    if (entry := storage.stat(url)) is None:
        raise InputError(
            f"{storage.redact(url)}: no such file. Give --exclude a file with an id or a hash on each line."
        )
    if entry.size > MAX_BYTES:
        raise InputError(f"{storage.redact(url)} is over {MAX_BYTES // 10**6} MB, too long for --exclude. Use --where.")
    return entry


def _lines(url: str) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The distinct lines, each as an id's hash, and each as a text's. An id may well look like a hash."""
    try:
        text = storage.read(entry := _file(url)).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{storage.redact(entry.url)} is not UTF-8. Save it as that.") from None
    lines = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[\r\n]", text)))))
    hashes = np.array([bytes.fromhex(line) if _IS_HASH.fullmatch(line) else b"" for line in lines], HASH)
    return lines, hash_texts(lines), hashes


def read_lists(settings: PrepareSettings) -> list[np.ndarray]:
    """The sorted hashes of the ids that the files list, and those of the texts."""
    kinds = zip((np.empty(0, HASH),) * 2, *(_lines(url)[1:] for url in settings.exclude), strict=True)
    return [np.unique(hashes[hashes != b""]) for hashes in map(np.concatenate, kinds)]


def _own_files(ledgers: Ledgers) -> list[str]:
    """An earlier phase's list need not fit this one's sources."""
    inherited = {url for each in ledgers.indexed for url in each.folder.settings.exclude}
    return [url for url in ledgers.settings.exclude if storage.redact(url) not in inherited]


class Exclude(Rule, frozen=True):
    reasons = {"excluded": "Listed by --exclude"}
    flag = "--exclude"
    reviewed = np.dtype(HASH)

    by_id: bool
    ids: str = ""  # where the sorted hashes of each kind are
    hashes: str = ""

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls(any(source.id_field for source in settings.sources)) if settings.exclude else None

    @property
    def columns(self) -> dict[str, Any]:
        return {"id_hash": HASH} if self.by_id else {}

    def consults(self, settings: PrepareSettings) -> list[FileVersion]:
        return [FileVersion(storage.redact(each.url), each.size, each.version) for each in map(_file, settings.exclude)]

    def load(self, ledgers: Ledgers) -> Self:
        for url in () if self.by_id else _own_files(ledgers):
            if others := [line[:80] for line in _lines(url)[0] if not _IS_HASH.fullmatch(line)]:
                raise UsageError(
                    f"{storage.redact(url)} lists ids: {summary(others)}. To exclude by id, set --id-field."
                )
        ids, hashes = map(ledgers.share, read_lists(ledgers.settings))
        return replace(self, ids=ids, hashes=hashes)

    def measuring(self) -> Self:
        return type(self)(self.by_id)

    def measure(self, documents: Batch, found: set[int]) -> dict[str, Any]:
        ids = documents["id"] if "id" in documents else [None] * len(documents)
        return {"id_hash": hash_texts(["" if id is None else str(id).strip() for id in ids])}

    def _listed(self, verdicts: Verdicts) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each column that may be listed, and where it is."""
        columns = [(verdicts.rows["hash"], self.hashes)]
        columns += [(verdicts.originals, self.hashes)] if verdicts.feed.own_validation else []
        columns += [(verdicts.rows["group"], self.hashes)] if verdicts.feed.source.group_by else []
        columns += [(verdicts.rows["id_hash"], self.ids)] if self.by_id else []
        return [(column, load_shared(url, HASH, HashSet).contains(column)) for column, url in columns]

    def judge(self, verdicts: Verdicts) -> None:
        for _, listed in self._listed(verdicts):
            verdicts.give("excluded", listed)

    def to_review(self, verdicts: Verdicts) -> np.ndarray:
        return np.unique(np.concatenate([column[listed] for column, listed in self._listed(verdicts)]))

    def review(self, ledgers: Ledgers, manifest: Manifest, rows: np.ndarray) -> None:
        found = HashSet(np.sort(rows))
        sampled = any(source.pieces_read < source.pieces for source in manifest.sources)
        for url in _own_files(ledgers):
            lines, ids, hashes = _lines(url)
            if unmet := [lines[n][:80] for n in (~found.contains(ids) & ~found.contains(hashes)).nonzero()[0]]:
                logging.getLogger("tokenloom").warning(
                    f"{storage.redact(url)}: {len(unmet):,} of {plural(len(lines), 'lines')} "
                    f"matched no document{' in the pieces that were read' * sampled}: {summary(unmet)}."
                )
