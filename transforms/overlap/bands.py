"""Among the documents that share a band key, those that are near copies of an earlier one.

Comparing all pairs would take for ever when a million rows share a key. So a row is compared with the key's first row,
with the few just before it, and, for each stretch of its signature, with the latest row that has that stretch in the
same slot of a table. The last finds a copy among many unrelated rows, until some 50,000 have come between them.

Where a key's first MANY rows begin or end alike, that is a template. A row that is mostly the template is judged by the
rest. Variants of one page, with edits all over it, have no such part in common. A few rows show a template too, if each
has more of its own than a page's date or footer would be.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from transforms.arrays import changes
from transforms.overlap.details import A_DATE, FURTHEST, ONE_WORD, differ_in_symbols, distance, edge_words, twins
from transforms.overlap.minhash import MINIMA_BYTES, VALUES, details_in, different, similar
from transforms.overlap.rows import MANY

# A document has a finding for each of its keys, and the lowest stands: so one key that shows a template is enough.
COPY, TEMPLATED, SIMILAR = range(3)  # a COPY is a twin, or a variant

_NEIGHBOURS = 4
_SLOT_BITS = 16
_ROWS = 1 << 18  # worked on at once
_ROW_BITS = 21  # enough for those and the rows carried over
_STRETCHES = [*range(MINIMA_BYTES // 4 + 1), MINIMA_BYTES // 4 + 8]  # the minima, some of the tally, and the symbols
_OUTLIERS = 1  # of the first rows, that may lack the template
_MOST_APART = 36  # minima, from the template, of a row that is mostly that
_FEWEST_KINDS = 8  # of texts among them: copies make no template
_FEW = 6  # rows
_LEAST_APART = 6  # minima, of so few from their template: a twentieth of the words
_FEWEST_OWN = 8  # five-word sequences of theirs, or twice that inside the template, where a word is in five


class BandRows(NamedTuple):
    """Sorted by key, and then by the order of the documents."""

    keys: np.ndarray
    documents: np.ndarray  # of any type: they are only handed back
    signatures: np.ndarray

    def take(self, places: np.ndarray | slice) -> "BandRows":
        return BandRows(self.keys[places], self.documents[places], self.signatures[places])


class Findings(NamedTuple):
    keys: np.ndarray
    documents: np.ndarray
    kinds: np.ndarray  # a TEMPLATED document is no copy
    originals: np.ndarray  # the earlier document that each of the others resembles


def find_near_copies(parts: Iterator[BandRows]) -> Iterator[Findings]:
    """The lowest finding for a document is the same wherever the parts were cut. One may be given twice.

    A key's rows that can still be compared with are carried into the next part, which costs as if it held them too.
    """
    carried = None
    for part in (rows.take(slice(at, at + _ROWS)) for rows in parts for at in range(0, len(rows.keys), _ROWS)):
        old = 0
        if carried is not None and carried.keys[0] == part.keys[0]:
            old = len(carried.keys) * (len(carried.keys) >= MANY)  # fewer were judged with no template known
            part = BandRows(*map(np.concatenate, zip(carried, part, strict=True)))
        part = part._replace(signatures=np.ascontiguousarray(part.signatures))
        earlier, kinds = _find_earlier(part, old)
        found = (earlier[old:] >= 0).nonzero()[0] + old
        yield Findings(part.keys[found], part.documents[found], kinds[found], part.documents[earlier[found]])
        carried = _still_needed(part)


def _find_earlier(rows: BandRows, old: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row after the `old` ones, the first of its candidates that it copies, and how."""
    begins = changes(rows.keys)
    runs = np.cumsum(begins) - 1
    firsts = begins.nonzero()[0]
    few, many = (_in_crowds(rows.signatures, runs, firsts, size) for size in (_FEW, MANY))
    templated, variant, slack = map(np.maximum, few, many)
    earlier, kinds = np.where(templated, np.arange(len(runs)), -1), np.full(len(runs), TEMPLATED, np.uint8)
    waiting = ~begins
    waiting[:old] = False
    for later, candidates in _candidates(rows.signatures, runs, firsts[runs], waiting):
        left, right = rows.signatures.take(later, axis=0), rows.signatures.take(candidates, axis=0)
        close = twins(details_in(left), details_in(right), slack[later])
        loose = ~templated[later] & ~differ_in_symbols(details_in(left), details_in(right))
        passed = similar(left, right) & (close | loose)
        earlier[later[passed]], kinds[later[passed]] = (
            candidates[passed],
            np.where(close | variant[later], COPY, SIMILAR)[passed],
        )
        waiting[later[passed]] = False
    return earlier, kinds


def _in_crowds(signatures: np.ndarray, runs: np.ndarray, firsts: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """Whether each row is mostly a template, whether it is one of many variants, and how far off a twin may be."""
    (templated, variant), slack = np.zeros((2, len(runs)), bool), np.full(len(runs), ONE_WORD)
    crowds = (np.bincount(runs) >= size).nonzero()[0]
    panels = signatures[firsts[crowds, None] + np.arange(size)]
    # What most of them have is also their median.
    usual = np.sort(panels & 0xF0, axis=1)[:, size // 2] | np.sort(panels & 0x0F, axis=1)[:, size // 2]
    details, edges = details_in(panels), details_in(usual)["edges"]
    agreed = (details["edges"] == edges[:, None]).sum(axis=1) >= size - _OUTLIERS * (size == MANY)
    has_template = 4 * edge_words(agreed).sum(axis=1) > details["words"].min(axis=1)
    varied = _are_varied(details) if size == MANY else has_template & _have_their_own(panels, usual, agreed)

    members = np.isin(runs, crowds[varied]).nonzero()[0]
    own, crowd = signatures[members], crowds.searchsorted(runs[members])
    held = edge_words((details_in(own)["edges"] == edges[crowd]) & agreed[crowd])
    words, apart = details_in(own)["words"].astype(np.int64), different(own, usual[crowd]).astype(np.int64)
    templated[members] = (4 * held.sum(axis=1) > words) & (apart <= _MOST_APART)
    variant[members] = ~has_template[crowd] & similar(own, usual[crowd])
    slack[members] = (words * apart // VALUES // 10 * templated[members]).clip(ONE_WORD, FURTHEST)
    return templated, variant, slack


def _are_varied(details: np.ndarray) -> np.ndarray:
    texts = np.sort(details["tally"][..., 0] + details["symbols"], axis=1)
    return np.count_nonzero(np.diff(texts), axis=1) >= _FEWEST_KINDS - 1


def _have_their_own(panels: np.ndarray, usual: np.ndarray, agreed: np.ndarray) -> np.ndarray:
    rows, others = (each.reshape(-1, panels.shape[2]) for each in (panels, np.roll(panels, 1, axis=1)))
    apart = np.median(different(rows, usual.repeat(_FEW, axis=0)).reshape(-1, _FEW), axis=1)
    unlike = (distance(details_in(rows), details_in(others)) > A_DATE).reshape(-1, _FEW).sum(axis=1) >= _FEW - 1
    words, held = np.median(details_in(panels)["words"], axis=1), edge_words(agreed)
    own = apart * words / VALUES
    in_one_place = 2 * (held.sum(axis=1) + own) > words  # the edges show at least half of a template
    return unlike & in_one_place & (apart >= _LEAST_APART) & (own >= _FEWEST_OWN * (1 + held.all(axis=1)))


def _candidates(
    signatures: np.ndarray, runs: np.ndarray, firsts: np.ndarray, waiting: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rounds of rows and an earlier row for each. The caller strikes rows off `waiting` between them."""
    later = waiting.nonzero()[0]
    yield later, firsts[later]
    for back in range(1, _NEIGHBOURS + 1):
        later = later[waiting[later] & (later - back > firsts[later])]
        yield later, later - back

    later = later[waiting[later] & (later - _NEIGHBOURS - 1 > firsts[later])]
    members = np.isin(runs, runs[later], kind="table").nonzero()[0]
    labels = runs[members] << _SLOT_BITS + _ROW_BITS | members
    for stretch in signatures.view("<u4")[members].T[_STRETCHES] if len(members) else ():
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
    needed = (numbers < MANY) | (numbers >= len(numbers) - _NEIGHBOURS)
    if not needed.all():
        for stretch in run.signatures.view("<u4").T[_STRETCHES]:
            latest = np.zeros(1 << _SLOT_BITS, np.int64)
            np.maximum.at(latest, _slots(stretch), numbers)
            needed[latest] = True
    return run.take(needed.nonzero()[0])
