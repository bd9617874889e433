"""Validation's fingerprints, and for each document of a batch the validation document that it shares the most of."""

from functools import cached_property

import numpy as np

from transforms.arrays import changes, distinct, ranges
from transforms.count import offsets
from transforms.hashing import scramble
from transforms.overlap.details import A_DATE, DETAILS, details_of, differ_in_symbols, distance, edge_words, twins
from transforms.overlap.fingerprints import fingerprints
from transforms.overlap.rows import MANY

ENOUGH = 60  # shared fingerprints, or some 200 words, that are too many however long both texts are
PARTS = 64  # of an item: its lowest fingerprints
POSTING = np.dtype([("print", "<u8"), ("item", "<u4"), ("part", np.uint8)])
ITEM = np.dtype([("size", "<u4"), ("kept", "<u4"), ("details", DETAILS)])  # in distinct fingerprints
OVERLAP = np.dtype(
    [
        ("item", "<u4"),
        ("shared", "<u4"),  # fingerprints, or 0 if it is too little to matter
        ("size", "<u4"),  # of the item
        ("kept", "<u4"),
        ("own_size", "<u4"),
        ("parts", "<u8"),  # a bit for each that it holds
        ("enough", bool),  # to count, whatever other documents hold
        ("twin", bool),
        ("apart", "<u4"),  # fingerprints of its own in a row; 0 if it holds the whole item, or only a date differs
        ("ends", bool, (2,)),  # whether the two begin alike for a long way, and whether they end so
        ("keys", "<u8", (3,)),  # a hash of all that is shared, and the lowest and the highest of it
    ]
)
_FEWEST_KEPT = 4
_LEAST_SHARE = 0.2  # of an item, that may add up with what other documents hold
_SEAM = 4  # fingerprints that an edit inside a text may change, however small it is
_CANDIDATES = 4  # items that a document is compared with
_COARSER = 4  # bits
_LOW = 0xFFFFFFFF


def needed(sizes: np.ndarray) -> np.ndarray:
    return np.minimum(sizes // 2 + 1, ENOUGH)


def sample_items(texts: list[str], share: float) -> tuple[np.ndarray, np.ndarray]:
    """ITEMs, and in their order the `kept` fingerprints of each: a share of them, the lowest."""
    owners, prints = _distinct(*fingerprints(texts))
    items = np.zeros(len(texts), ITEM)
    items["size"] = sizes = np.bincount(owners, minlength=len(texts))
    items["kept"] = kept = np.minimum(sizes, np.maximum(np.ceil(sizes * share), _FEWEST_KEPT)).astype(np.int64)
    items["details"] = details_of(texts)
    return items, prints[ranges(offsets(sizes)[:-1], kept)]


def postings_of(items: np.ndarray, prints: np.ndarray) -> np.ndarray:
    order, postings = np.argsort(prints, kind="stable"), np.empty(len(prints), POSTING)
    postings["print"] = prints[order]
    postings["item"] = np.repeat(np.arange(len(items), dtype=np.uint32), items["kept"])[order]
    postings["part"] = ranges(np.zeros(len(items), np.int64), items["kept"]).clip(max=PARTS)[order]
    return postings


def _distinct(owners: np.ndarray, prints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(prints)
    order = order[np.argsort(owners[order].astype(np.min_scalar_type(owners.max(initial=0))), kind="stable")]
    order = order[changes(owners[order]) | changes(prints[order])]
    return owners[order], prints[order]


class ValidationScreen:
    def __init__(self, postings: np.ndarray) -> None:
        begins = changes(postings["print"])
        self._prints, self._bounds = postings["print"][begins], np.append(begins.nonzero()[0], len(begins))
        self._pairs = np.cumsum(begins) - 1 << 32 | postings["item"]  # a fingerprint's number, and an item
        self._parts = postings["part"]
        self._shift = np.uint64(64 - min(max(len(self._prints).bit_length() + 4, 16), 25))

    @cached_property
    def _table(self) -> np.ndarray:
        table = np.zeros(1 << 64 - int(self._shift), bool)
        table[self._prints >> self._shift] = True
        return table

    @cached_property
    def _firsts(self) -> np.ndarray:
        """By the top bits of a fingerprint, how many have lower ones."""
        tops = (self._prints >> self._shift + _COARSER).view(np.int64)
        return offsets(np.bincount(tops, minlength=len(self._table) >> _COARSER)).astype(np.int32)

    def _numbers(self, prints: np.ndarray) -> np.ndarray:
        """As searchsorted, but five times as fast: hashes lie evenly, so each is a step or two from its first."""
        numbers = self._firsts.take((prints >> self._shift + _COARSER).view(np.int64)).astype(np.int64)
        behind = np.arange(len(prints))
        while len(behind := behind[numbers[behind] < len(self._prints)]):
            behind = behind[self._prints[numbers[behind]] < prints[behind]]
            numbers[behind] += 1
        return numbers

    def overlaps(self, texts: list[str], items: np.ndarray) -> np.ndarray:
        rows, (owners, prints) = np.zeros(len(texts), OVERLAP), fingerprints(texts)
        sizes = np.bincount(owners, minlength=len(texts))
        possible = self._table.take((prints >> self._shift).view(np.int64)).nonzero()[0]
        numbers = self._numbers(prints[possible])
        known = self._prints.take(numbers, mode="clip") == prints[possible]
        repeats = np.bincount(owners[possible[known]], minlength=len(texts))
        hits = distinct(owners[possible[known]] << 32 | numbers[known])
        in_order = owners, possible[known]
        owners, numbers = hits >> 32, hits & _LOW
        totals = np.bincount(owners, minlength=len(texts))
        sizes -= repeats - totals
        documents, found = self._candidates(owners, numbers, sizes, items)
        if not len(documents):
            return rows

        pairs = np.repeat(np.arange(len(documents)), totals[documents])
        numbers = numbers[ranges(offsets(totals)[documents], totals[documents])]
        postings = self._pairs.searchsorted(wanted := numbers << 32 | found[pairs])
        held = self._pairs.take(postings, mode="clip") == wanted
        counts, prints = np.bincount(pairs[held]), self._prints[numbers[held]]
        starts, theirs = offsets(counts)[:-1], items[found]
        overlaps = np.zeros(len(documents), OVERLAP)
        overlaps["item"], overlaps["size"], overlaps["own_size"] = found, theirs["size"], sizes[documents]
        shared, enough = _weigh(counts, sizes[documents], theirs)
        overlaps["shared"], overlaps["enough"], overlaps["kept"] = shared, enough, theirs["kept"]
        overlaps["parts"] = np.bitwise_or.reduceat(np.uint64(1) << self._parts[postings[held]], starts)
        keys = np.add.reduceat(scramble(prints), starts), prints[starts], prints[starts + counts - 1]
        overlaps["keys"] = scramble(np.column_stack(keys) + np.arange(3, dtype=np.uint64))

        met = (2 * shared > theirs["size"]).nonzero()[0]
        chosen, own = np.unique(documents[met], return_inverse=True)
        compared = details_of([texts[number] for number in chosen.tolist()])[own], theirs["details"][met]
        overlaps["twin"][met] = twins(*compared)
        alike = edge_words(compared[0]["edges"] == compared[1]["edges"])
        overlaps["ends"][met] = 4 * alike > compared[1]["words"][:, None]
        apart = np.minimum(sizes[documents[met]] - shared[met], _longest_own(*in_order, chosen)[own])
        overlaps["apart"][met] = apart.clip(0) * ((distance(*compared) > A_DATE) & (shared < theirs["size"])[met])
        shared[met[differ_in_symbols(*compared)]] = 0
        met = np.lexsort((-shared / theirs["size"], ~enough, ~overlaps["twin"], documents))
        met = met[shared[met] > 0]
        best = met[changes(documents[met])]
        rows[documents[best]] = overlaps[best]
        return rows

    def _candidates(
        self, owners: np.ndarray, numbers: np.ndarray, sizes: np.ndarray, items: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Documents, and items that they may share enough with.

        What MANY items have leads to only a few of them, or a cluster of near copies would take quadratic time.
        """
        starts = self._bounds[numbers]
        counts = self._bounds[numbers + 1] - starts
        common = counts > MANY
        counts[common] = _CANDIDATES
        reached = np.repeat(owners << 32, counts) | self._pairs[ranges(starts, counts)] & _LOW
        reached = np.sort(reached << 1 | np.repeat(~common, counts))
        firsts = changes(reached >> 1).nonzero()[0]
        documents, found, own = reached[firsts] >> 33, reached[firsts] >> 1 & _LOW, np.add.reduceat(reached & 1, firsts)
        most = np.minimum(own + np.bincount(owners[common], minlength=len(sizes))[documents], items["kept"][found])
        met = _weigh(most, sizes[documents], items[found])[0].nonzero()[0]
        kept = items["kept"][found[met]]
        met = met[np.lexsort((-most[met] / kept, -own[met] / kept, documents[met]))]
        met = met[np.arange(len(met)) - documents[met].searchsorted(documents[met]) < _CANDIDATES]
        return documents[met], found[met]


def _longest_own(owners: np.ndarray, known: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each chosen text, the most fingerprints in a row that are not at the `known` places."""
    own, places = np.ones(len(owners), bool), np.isin(owners, chosen, kind="table").nonzero()[0]
    own[known] = False
    own, owners, longest = own[places], owners[places], np.zeros(len(chosen), np.int64)
    starts = (changes(owners) | changes(own)).nonzero()[0]
    firsts = np.append(changes(owners[starts]), True)
    sizes = np.diff(starts, append=len(own)) - _SEAM * ~(firsts[:-1] | firsts[1:])
    np.maximum.at(longest, chosen.searchsorted(owners[starts]), sizes * own[starts])
    return longest


def _weigh(counts: np.ndarray, sizes: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An OVERLAP's `shared` and `enough`, to judge by so many of the kept fingerprints."""
    shared = counts * items["size"] // items["kept"]
    fewest = np.minimum(items["kept"] // 2 + 1, 2 + (items["kept"] < items["size"]))
    enough = (counts >= fewest) & (shared >= needed(np.minimum(sizes, items["size"])))
    return shared * (enough | (counts > 2) & (shared >= _LEAST_SHARE * items["size"])), enough
