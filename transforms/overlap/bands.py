"""Among the documents that share a band key, those that are near copies of an earlier one.

Comparing all pairs would take for ever when a million rows share a key. So a row is compared with the key's first row,
with the few just before it, and, for each of 16 stretches of its signature, with the latest row that has that stretch
in the same slot of a table. The last finds a copy among many unrelated rows, until some 50,000 have come between them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from transforms.overlap.arrays import changes
from transforms.overlap.minhash import similar

_NEIGHBOURS = 4
_SLOT_BITS = 16
_ROWS = 1 << 18  # worked on at once
_ROW_BITS = 21  # enough for those and the rows carried over


class BandRows(NamedTuple):
    """Sorted by key, and then by the order of the documents."""

    keys: np.ndarray
    documents: np.ndarray  # of any type: they are only handed back
    signatures: np.ndarray

    def take(self, places: np.ndarray | slice) -> "BandRows":
        return BandRows(self.keys[places], self.documents[places], self.signatures[places])


class NearCopies(NamedTuple):
    rows: np.ndarray  # ascending places of the rows that resemble an earlier one
    originals: np.ndarray  # for each, that earlier row's document
    carried: BandRows | None  # to pass on with the next part


def find_near_copies(rows: BandRows, carried: BandRows | None = None) -> NearCopies:
    """Takes the rows in consecutive parts, and gives the same answer wherever they were cut.

    What is carried is the last key's rows that can still be compared with. A part costs as if it held them too.
    """
    places, originals = [np.empty(0, np.int64)], [rows.documents[:0]]
    for start in range(0, len(rows.keys), _ROWS):
        part, old = rows.take(slice(start, start + _ROWS)), 0
        if carried is not None and carried.keys[0] == part.keys[0]:
            part, old = BandRows(*map(np.concatenate, zip(carried, part, strict=True))), len(carried.keys)
        part = part._replace(signatures=np.ascontiguousarray(part.signatures))
        earlier = _find_earlier(part, old)
        found = (earlier >= 0).nonzero()[0]
        places.append(found - old + start)
        originals.append(part.documents[earlier[found]])
        carried = _still_needed(part)
    return NearCopies(np.concatenate(places), np.concatenate(originals), carried)


def _find_earlier(rows: BandRows, old: int) -> np.ndarray:
    """For each row after the `old` ones, the first of its candidates that is similar, or -1."""
    begins = changes(rows.keys)
    runs = np.cumsum(begins) - 1
    firsts = begins.nonzero()[0][runs]
    earlier = np.full(len(runs), -1)
    waiting = ~begins
    waiting[:old] = False
    for later, candidates in _candidates(rows.signatures, runs, firsts, waiting):
        passed = similar(rows.signatures.take(later, axis=0), rows.signatures.take(candidates, axis=0))
        earlier[later[passed]] = candidates[passed]
        waiting[later[passed]] = False
    return earlier


def _candidates(
    signatures: np.ndarray, runs: np.ndarray, firsts: np.ndarray, waiting: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rounds of rows and an earlier row for each. The caller strikes rows off `waiting` between them."""
    later = waiting.nonzero()[0]
    yield later, firsts[later]
    for distance in range(1, _NEIGHBOURS + 1):
        later = later[waiting[later] & (later - distance > firsts[later])]
        yield later, later - distance

    later = later[waiting[later] & (later - _NEIGHBOURS - 1 > firsts[later])]
    members = np.isin(runs, runs[later], kind="table").nonzero()[0]
    labels = runs[members] << _SLOT_BITS + _ROW_BITS | members
    for stretch in signatures.view("<u4")[members].T if len(members) else ():
        ordered = np.sort(labels | _slots(stretch) << _ROW_BITS)
        following = (~changes(ordered >> _ROW_BITS)).nonzero()[0]
        ordered &= (1 << _ROW_BITS) - 1
        following = following[waiting[ordered[following]]]
        yield ordered[following], ordered[following - 1]


def _slots(stretch: np.ndarray) -> np.ndarray:
    return (stretch * np.uint32(0x9E3779B1) >> 32 - _SLOT_BITS).astype(np.int64)


def _still_needed(rows: BandRows) -> BandRows:
    run = rows.take(slice(int(np.searchsorted(rows.keys, rows.keys[-1])), None))
    numbers = np.arange(len(run.keys))
    needed = (numbers == 0) | (numbers >= len(numbers) - _NEIGHBOURS)
    if not needed.all():
        for stretch in run.signatures.view("<u4").T:
            latest = np.zeros(1 << _SLOT_BITS, np.int64)
            np.maximum.at(latest, _slots(stretch), numbers)
            needed[latest] = True
    return run.take(needed.nonzero()[0])
