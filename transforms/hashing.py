"""Hashes, and seeded orders that need no coordination: a thing's place follows from hashing who it is."""

from collections.abc import Iterator
from functools import reduce

import msgspec
import numpy as np
import xxhash

from corpusio.batches.batch import offsets
from corpusio.batches.columns import HASH
from transforms.arrays import ranges

_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ODD = np.uint64(0x9E3779B97F4A7C15)


def salt(*parts: object) -> int:
    """64 bits from a seed, a purpose and names. Different purposes give independent orders."""
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(parts))


def scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, which maps 64-bit values one to one. Zero stays zero."""
    bits = values ^ (values >> np.uint64(30))
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def mixed(numbers: np.ndarray, salted: int) -> np.ndarray:
    """A pseudo-random 64-bit key for each number, by SplitMix64. Different numbers never tie."""
    return scramble(numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(salted))


def buckets(keys: np.ndarray, count: int) -> np.ndarray:
    """Cut the keys into `count` even ranges, in order, so that sorting each range sorts them all."""
    return (((keys >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)).astype(np.int64)


def hash_texts(texts: list[str]) -> np.ndarray:
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, map(str.encode, texts))), HASH)


def hash_spans(planes: list[np.ndarray], starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each eight characters are mixed with their offset in the word before they are summed, so no order cancels out."""
    hashes = scramble(_eights(planes, starts, sizes))
    long = (sizes > 8).nonzero()[0]
    if len(long):
        counts = (sizes[long] - 1) >> 3
        steps = ranges(np.ones_like(counts), counts) << 3
        owners = np.repeat(long, counts)
        rest = scramble(
            scramble(_eights(planes, starts[owners] + steps, sizes[owners] - steps)) + steps.view(np.uint64) * _ODD
        )
        hashes[long] += np.add.reduceat(rest, offsets(counts)[:-1])
    return hashes


def _eights(planes: list[np.ndarray], starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Up to eight characters as one number. A plane holds one byte of each code point, the lowest first.

    Higher bytes that are zero add nothing, so a word in ASCII has the same hash on both paths.
    """
    masks = _MASKS.take(sizes, mode="clip")
    eights = [np.ndarray(len(plane) - 7, "<u8", plane, strides=(1,))[starts] & masks for plane in planes]
    return reduce(lambda higher, lower: scramble(higher) + lower, reversed(eights))


def hash_numbers(hashes: np.ndarray) -> np.ndarray:
    """The first 64 bits of each hash."""
    return np.ascontiguousarray(hashes).view(">u8")[::2].astype(np.uint64)


def _search(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """In a large array, sorted values are found several times as fast, since they stay near what is cached."""
    order, places = np.argsort(values), np.empty(len(values), np.int64)
    places[order] = np.searchsorted(ordered, values[order])
    return np.minimum(places, len(ordered) - 1)


def contains(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ordered[_search(ordered, values)] == values if len(ordered) else np.zeros(len(values), bool)


class HashSet:
    """Sorted hashes. They are searched by their first halves, which compare far faster than 16 bytes do."""

    def __init__(self, ordered: np.ndarray) -> None:
        self._hashes, self._halves = ordered, hash_numbers(ordered)

    def contains(self, hashes: np.ndarray) -> np.ndarray:
        if not len(self._hashes):
            return np.zeros(len(hashes), bool)
        places = _search(self._halves, halves := hash_numbers(hashes))
        found = self._hashes[places] == hashes
        doubtful = ~found & (self._halves[places] == halves)
        found[doubtful] = contains(self._hashes, hashes[doubtful])
        return found


def grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, ascending, with the places where it stands, in order."""
    order = np.argsort(keys, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        yield int(keys[members[0]]), members


def first_copies(hashes: np.ndarray) -> np.ndarray:
    """The places, ascending, at which each hash first stands."""
    halves = np.ascontiguousarray(hashes).view("<u8").reshape(-1, 2)
    order = np.argsort(halves[:, 0], kind="stable")
    changes = halves[order[1:]] != halves[order[:-1]]
    if (changes[:, 1] & ~changes[:, 0]).any():  # two hashes share their first half, so their copies may lie apart
        return np.sort(np.unique(hashes, return_index=True)[1])
    return np.sort(np.concatenate([order[:1], order[1:][changes[:, 0]]]))
