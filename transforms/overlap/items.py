"""An index of the n-grams of evaluation items."""

import io
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from transforms.hashing import scramble
from transforms.overlap.arrays import changes, distinct, ranges
from transforms.overlap.ngrams import hash_ngrams, hash_whole, sliding
from transforms.overlap.words import hash_words

N = 13
SHORTEST = 8  # an item with fewer than N words is one n-gram, and with fewer than this is unchecked
ENOUGH = 200  # shared n-grams that contaminate, however long both texts are

_KIND_BITS = 3


def needed(sizes: np.ndarray) -> np.ndarray:
    """How many n-grams texts with this many distinct ones must share. Of two texts, the lower number counts."""
    return np.clip((sizes.astype(np.int64) + 1) // 2, 1, ENOUGH)


@dataclass(frozen=True, eq=False)
class ItemIndex:
    """Items are numbered as they were given, and n-grams by their place in `grams`. A posting is the two together."""

    sets: np.ndarray  # by item
    sizes: np.ndarray  # by item: its distinct n-grams, or 0 if it is unchecked
    grams: np.ndarray  # the distinct hashes, ascending
    groups: np.ndarray  # by n-gram: a number shared by those that are in just the same items, as a licence's are
    bounds: np.ndarray  # by n-gram: where its postings start, then where the last one's end
    items: np.ndarray  # by posting; within an n-gram, those that need the fewest come first
    positions: np.ndarray  # by posting: the word of the item at which the n-gram first starts
    openings: np.ndarray  # 29 bits of the hash of an n-gram's first SHORTEST words, then its words beyond those

    def __post_init__(self) -> None:
        for field in fields(self):
            getattr(self, field.name).flags.writeable = False

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        for field in fields(self):
            np.save(stream, getattr(self, field.name), allow_pickle=False)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "ItemIndex":
        stream = io.BytesIO(data)
        return cls(*(np.load(stream, allow_pickle=False) for _ in fields(cls)))

    def possible_lengths(self, openings: np.ndarray) -> np.ndarray:
        """For hashes of SHORTEST words: bit k is set if an n-gram of SHORTEST + k words may begin with them."""
        table = self._table
        return table.take((openings >> np.uint64(65 - len(table).bit_length())).view(np.int64))

    @cached_property
    def _table(self) -> np.ndarray:
        bits = min(max(len(self.openings).bit_length() + 5, 16), 26)
        table = np.zeros(1 << bits, np.uint8)
        extra = self.openings & (1 << _KIND_BITS) - 1
        for bit in range(N - SHORTEST + 1):
            table[self.openings[extra == bit] >> 32 - bits] |= 1 << bit
        return table

    def leaked(self, held: np.ndarray) -> np.ndarray:
        """By item, whether half of its n-grams are among those `held`, which is a flag for each n-gram."""
        found = np.bincount(self.items[np.repeat(held, np.diff(self.bounds))], minlength=len(self.sizes))
        return (found > 0) & (2 * found >= self.sizes)


def index_items(texts: list[str], sets: np.ndarray | list[int]) -> ItemIndex:
    grams, items, positions, openings = _occurrences(texts)
    order = np.argsort(grams, kind="stable")  # an item's occurrences stay together, and in order
    grams, items, positions = grams[order], items[order], positions[order]
    firsts = changes(grams) | changes(items)
    grams, items, positions = grams[firsts], items[firsts], positions[firsts]
    sizes = np.bincount(items, minlength=len(texts))

    begins = changes(grams)
    starts = begins.nonzero()[0]
    order = np.lexsort((items, np.cumsum(begins) << 8 | needed(sizes)[items]))
    items, positions = items[order], positions[order]
    _, groups = np.unique(np.add.reduceat(scramble(items + np.uint64(1)), starts), return_inverse=True)
    return ItemIndex(
        sets=np.array(sets, "<u4"),
        sizes=sizes.astype("<u4"),
        grams=grams[starts],
        groups=groups.astype("<u4"),
        bounds=np.append(starts, len(items)).astype("<u4"),
        items=items,
        positions=positions,
        openings=distinct(openings),
    )


def _occurrences(texts: list[str]) -> list[np.ndarray]:
    """The hash, item, position and opening of every n-gram."""
    columns: list[list[np.ndarray]] = [[np.empty(0, kind)] for kind in ("<u8", "<u4", "<u4", "<u4")]
    for words in hash_words(texts, N - 1):
        openings = sliding(words.hashes, SHORTEST) >> np.uint64(32 + _KIND_BITS) << np.uint64(_KIND_BITS)
        grams, bounds = hash_ngrams(words, N)
        counts = np.diff(bounds)
        found = [(N, grams, np.repeat(np.arange(len(counts)), counts), ranges(np.zeros_like(counts), counts))]
        for n in range(SHORTEST, N):
            owners, grams = hash_whole(words, n)
            found.append((n, grams, owners, np.zeros_like(owners)))
        for n, grams, owners, positions in found:
            opening = openings[words.bounds[owners] + positions] | np.uint64(n - SHORTEST)
            for column, values in zip(
                columns, (grams, words.texts[owners], positions + words.skipped, opening), strict=True
            ):
                column.append(values.astype(column[0].dtype))
    return [np.concatenate(column) for column in columns]
