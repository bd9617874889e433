"""Leave out documents that hold much of a validation document, of this job or of an earlier phase."""

from collections import Counter
from functools import partial
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from corpusio import tuning
from corpusio.batches.batch import Batch
from corpusio.batches.columns import row_type
from corpusio.folders.documents import read_documents
from corpusio.manifests.manifest import Manifest, SetAccount
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage.row_files import load_shared
from tokenizer.load import decoder_of
from transforms.hashing import hash_numbers
from transforms.overlap.boilerplate import CROWD, SHARER, find_crowds, promoted, sharers, too_close
from transforms.overlap.fingerprints import BYTES_EACH
from transforms.overlap.screen import ITEM, OVERLAP, POSTING, ValidationScreen, postings_of, sample_items
from transforms.rules.base import Ledgers, Match, Regrouping, Rule
from transforms.rules.verdicts import NUMBERS, VALIDATION, VALIDATION_COPY, Verdicts

_REASON = "validation_overlap"
# An earlier phase's pieces count down from -1, by `Ledgers.indexed`, and its lines are a source's documents.
_HELD_OUT = row_type("slice", "line", set="<u4", **NUMBERS)
_REMOVED = np.dtype([("item", "<u4"), ("documents", "<u4")])
_PRINT = np.dtype("<u8")


def _held_out(verdicts: Verdicts) -> np.ndarray:
    return verdicts.to_send(verdicts.having(VALIDATION).nonzero()[0], _HELD_OUT, set=verdicts.feed_number)


def _sample(share: float, texts: list[str]) -> list[bytes]:
    return [rows.tobytes() for rows in sample_items(texts, share)]


def _sharers(verdicts: Verdicts) -> np.ndarray:
    rows = verdicts.rows[(verdicts.rows[_REASON]["shared"] > 0) & ~verdicts.having(VALIDATION, VALIDATION_COPY)]
    return sharers(rows[_REASON], hash_numbers(rows["hash"]))


def _trained(ledgers: Ledgers) -> list[int]:
    return [number for number, feed in enumerate(ledgers.feeds) if not feed.own_validation]


class ValidationOverlap(Rule, frozen=True):
    reasons = {_REASON: "Overlaps a validation document"}
    flag = "--decontaminate-validation"
    has_matches = True
    reviewed = _REMOVED

    postings: str = ""  # where validation's fingerprints are
    items: str = ""  # an ITEM for each of its documents
    places: str = ""  # and a place
    sets: dict[int, str] = {}  # their names
    folders: tuple[str, ...] = ()  # by `Ledgers.indexed`
    crowds: str = ""  # what many documents share with it

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls() if settings.protects_validation else None

    @property
    def columns(self) -> dict[str, Any]:
        return {_REASON: OVERLAP}

    def load(self, ledgers: Ledgers) -> Self:
        feeds = [number for number, feed in enumerate(ledgers.feeds) if feed.validation != 0]
        by_feed, totals = ledgers.collect("Finding validation", feeds, _held_out, _HELD_OUT), ledgers.totals(feeds)
        earlier = {n: each for n, each in enumerate(ledgers.indexed) if each.shard.split == VALIDATION}
        size = sum(len(by_feed[n]) * totals[n].bytes / (totals[n].documents or 1) for n in feeds)
        size += sum(counts.bytes for each in earlier.values() for counts in each.shard.counts.values())
        sample = partial(_sample, min(1.0, tuning.MOST_FINGERPRINTS * BYTES_EACH / (size or 1)))

        places = [np.sort(np.concatenate([np.empty(0, _HELD_OUT), *by_feed.values()]), order=list(NUMBERS))]
        samples = ledgers.read("Reading validation", places[0], sample)
        numbers, lines = {ledgers.feeds[n].source.name: n for n in feeds}, Counter[str]()
        for number, (folder, shard, *_) in earlier.items():  # in a chain, a source's validation is in one folder
            documents, source = 0, shard.name
            numbers.setdefault(source, len(ledgers.feeds) + len(numbers))
            for batch in read_documents(folder, shard, decoder_of(folder)):
                samples.append(sample(batch["text"]))
                places.append(rows := np.zeros(len(batch), _HELD_OUT))
                rows["piece"], rows["set"], rows["document"] = -1 - number, numbers[source], np.arange(len(batch))
                rows["line"] = rows["document"] + lines[source] + 1
                rows["document"] += documents
                documents, lines[source] = documents + len(batch), lines[source] + len(batch)
        items, prints = (np.frombuffer(b"".join(each[n] for each in samples), t) for n, t in enumerate([ITEM, _PRINT]))
        return replace(
            self,
            postings=ledgers.share(postings_of(items, prints)),
            items=ledgers.share(items),
            places=ledgers.share(np.concatenate(places)),
            sets={number: f"validation/{source}" for source, number in numbers.items()},
            folders=tuple(each.folder.url for each in ledgers.indexed),
        )

    def measuring(self) -> Self:
        return type(self)(self.postings, self.items)

    def measure(self, documents: Batch, found: set[int]) -> dict[str, Any]:
        screen = load_shared(self.postings, POSTING, ValidationScreen)
        return {_REASON: screen.overlaps(documents["text"], load_shared(self.items, ITEM))}

    def settle(self, ledgers: Ledgers) -> Self:
        how = Regrouping("Finding boilerplate", _trained(ledgers), _sharers, SHARER, find_crowds, CROWD)
        documents = sum(each.documents for each in ledgers.totals(how.feeds).values())
        return replace(self, crowds=ledgers.conclude(how, partial(promoted, documents=documents)))

    def judge(self, verdicts: Verdicts) -> None:
        verdicts.give(_REASON, too_close(verdicts.rows[_REASON], load_shared(self.crowds, CROWD)))

    def matches(self, verdicts: Verdicts, numbers: np.ndarray) -> list[Match]:
        items = verdicts.rows[_REASON]["item"][numbers]
        places = load_shared(self.places, _HELD_OUT)[items][[*NUMBERS, "slice", "line", "set"]].tolist()
        return [
            Match(place[:4])
            if place[0] >= 0
            else Match(None, self.sets[place[4]], f"{self.folders[-1 - place[0]]}, document {place[3]}")
            for place in places
        ]

    def to_review(self, verdicts: Verdicts) -> np.ndarray:
        items = verdicts.rows[_REASON]["item"][verdicts.having(_REASON)]
        return np.column_stack(np.unique(items, return_counts=True)).astype("<u4")

    def review(self, ledgers: Ledgers, manifest: Manifest, rows: np.ndarray) -> None:
        sets, sizes = load_shared(self.places, _HELD_OUT)["set"], load_shared(self.items, ITEM)["size"]
        for number, name in self.sets.items():
            own, theirs = sizes[sets == number], rows[sets[rows["item"]] == number]
            found, documents = len(np.unique(theirs["item"])), int(theirs["documents"].sum())
            manifest.decontamination[name] = SetAccount(len(own), int((own == 0).sum()), found, documents)
