"""--no-shuffle with --group-by. Parts must still meet, so the shuffle runs, with keys that follow the input."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipelines.ledger.settle import JobLedgers
from transforms.rules.base import Regrouping
from transforms.rules.verdicts import NUMBERS, Marks, Verdicts

_SENT = np.dtype([*NUMBERS.items(), ("key", "<u8")])
_MARK = np.dtype([*NUMBERS.items(), ("first_piece", "<i4"), ("first_document", "<u4")])


def _send(verdicts: Verdicts) -> np.ndarray:
    numbers = verdicts.in_groups.nonzero()[0]
    return verdicts.to_send(numbers, _SENT, key=verdicts.identities[numbers])


def _firsts(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    open_group = np.empty(0, _SENT)  # its first row
    for part in parts:
        rows = np.concatenate([open_group, part])
        firsts = rows[rows["key"].searchsorted(part["key"])]
        open_group = firsts[-1:]
        yield np.rec.fromarrays([each[name] for each in (part, firsts) for name in NUMBERS], _MARK)


@dataclass(frozen=True)
class InputOrder:
    """Source by source, and within each, epoch by epoch. A group stands where its first row does."""

    marks: Marks
    pieces: np.ndarray  # ascending, and for each the documents of its feed that come before it
    before: np.ndarray
    feeds: list[tuple[int, int]]  # the places before each, and its documents
    step: int  # between two keys

    @classmethod
    def of(cls, ledgers: JobLedgers) -> "InputOrder":
        totals, pieces, feeds, places = ledgers.totals(list(range(len(ledgers.feeds)))), {}, [], 0
        for sample, feed, total in zip(ledgers.samples, ledgers.feeds, totals.values(), strict=True):
            before = 0
            for task in sample.pieces:
                pieces[sample.ledger.first_slices[task.number]] = before
                before += sum(each.documents for each in sample.measured[task.number])
            feeds.append((places, total.documents))
            places += total.documents * feed.most_epochs
        own = [number for number, feed in enumerate(ledgers.feeds) if feed.source.group_by]
        marks = ledgers.mark(Regrouping("Ordering groups", own, _send, _SENT, _firsts, _MARK, splits_keys=True))
        return cls(marks, np.array(list(pieces)), np.array(list(pieces.values())), feeds, (2**64 - 1) // (places or 1))

    def places(self, verdicts: Verdicts) -> np.ndarray:
        """Each row's, among its feed's documents."""
        pieces, documents = np.full(len(verdicts.rows), verdicts.piece), verdicts.first + np.arange(len(verdicts.rows))
        marked, marks = self.marks.of(verdicts, _MARK)
        pieces[marked], documents[marked] = marks["first_piece"], marks["first_document"]
        return self.before[self.pieces.searchsorted(pieces)] + documents

    def keys(self, feed: int, places: np.ndarray, epochs: np.ndarray | int) -> np.ndarray:
        first, documents = self.feeds[feed]
        return (first + epochs * documents + places).astype(np.uint64) * np.uint64(self.step)
