"""--decontaminate: leave out documents that hold items of evaluation sets."""

from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import FileVersion, Manifest, SetAccount
from corpusio.settings.jobs import PrepareSettings
from corpusio.sources.listing import list_source
from corpusio.storage.row_files import load_shared
from transforms.arrays import changes
from transforms.overlap.evaluation import read_items
from transforms.overlap.hits import find_hits
from transforms.overlap.items import ItemIndex, index_items
from transforms.overlap.matches import match_items
from transforms.rules.base import Ledgers, Match, Rule
from transforms.rules.verdicts import Verdicts

_REASON = "contaminated"
_BYTE = np.dtype(np.uint8)


def _index(data: np.ndarray) -> ItemIndex:
    return ItemIndex.from_bytes(data.tobytes())


def _items(data: np.ndarray) -> list[Match]:
    return msgspec.msgpack.decode(data.data, type=list[Match])


class Decontaminate(Rule, frozen=True):
    reasons = {_REASON: "Holds an item of an evaluation set"}
    flag = "--decontaminate"
    has_matches = True
    reviewed = np.dtype(np.int64)

    sets: tuple[str, ...] = ()
    index: str = ""  # where the items' n-grams are
    items: str = ""  # and each one's Match

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls() if settings.decontaminate else None

    @property
    def columns(self) -> dict[str, Any]:
        """The item that shares the most with the document, and a bit for each set that has any match."""
        return {_REASON: [("item", "<u4"), ("shared", "<u4"), ("sets", _BYTE, (len(self.sets) // 8 + 1,))]}

    def consults(self, settings: PrepareSettings) -> list[FileVersion]:
        files = (file for source in settings.decontaminate for file in list_source(source).files)
        return [file.pinned for file in files]

    def load(self, ledgers: Ledgers) -> Self:
        sets = list(map(read_items, ledgers.settings.decontaminate))
        items = [Match(set=each.name, item=place) for each in sets for place in each.places]
        index = index_items([each.rows for each in sets]).to_bytes()
        urls = (ledgers.share(np.frombuffer(data, _BYTE)) for data in (index, msgspec.msgpack.encode(items)))
        return replace(self, sets=tuple(each.name for each in sets), index=next(urls), items=next(urls))

    def measuring(self) -> Self:
        return replace(self, items="")

    def measure(self, documents: Batch, found: set[int]) -> dict[str, Any]:
        index, rows = load_shared(self.index, _BYTE, _index), np.zeros(len(documents), self.columns[_REASON])
        numbers, items, shared = match_items(index, find_hits(index, documents["text"]))
        found.update(np.unique(items).tolist())
        sets = index.sets[items]
        np.bitwise_or.at(rows["sets"], (numbers, sets // 8), (1 << sets % 8).astype(_BYTE))
        order = np.lexsort((-shared, numbers))
        best = order[changes(numbers[order])]
        rows["item"][numbers[best]], rows["shared"][numbers[best]] = items[best], shared[best]
        return {_REASON: rows}

    def settle(self, ledgers: Ledgers) -> Self:
        """`review` needs the ledgers, so what was left to be measured while it is encoded would be searched twice."""
        ledgers.totals(list(range(len(ledgers.feeds))))
        return self

    def judge(self, verdicts: Verdicts) -> None:
        verdicts.give(_REASON, verdicts.rows[_REASON]["shared"] > 0)

    def matches(self, verdicts: Verdicts, numbers: np.ndarray) -> list[Match]:
        items, rows = load_shared(self.items, _BYTE, _items), verdicts.rows[_REASON][numbers]
        return [replace(items[n], shared_ngrams=shared) for n, shared in rows[["item", "shared"]].tolist()]

    def to_review(self, verdicts: Verdicts) -> np.ndarray:
        """How many documents each set left out."""
        bits = verdicts.rows[_REASON]["sets"][verdicts.having(_REASON)]
        return np.unpackbits(bits, axis=1, count=len(self.sets), bitorder="little").sum(axis=0, dtype=np.int64)

    def review(self, ledgers: Ledgers, manifest: Manifest, rows: np.ndarray) -> None:
        feeds, removed = list(range(len(ledgers.feeds))), rows.reshape(-1, len(self.sets)).sum(axis=0)
        index = load_shared(self.index, _BYTE, _index)
        chosen = (index.sets, index.sets[~index.checked], index.sets[list(ledgers.found(self, feeds))])
        columns = [np.bincount(sets, minlength=len(self.sets)) for sets in chosen]
        for name, counts in zip(self.sets, np.stack([*columns, removed], axis=1).tolist(), strict=True):
            manifest.decontamination[name] = SetAccount(*counts)
