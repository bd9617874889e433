"""An index of evaluation items: the n-grams of their texts, and their short questions."""

import io
from dataclasses import dataclass, fields
from functools import cached_property

import msgspec
import numpy as np

from transforms.arrays import changes, distinct, ranges
from transforms.count import lengths
from transforms.hashing import scramble
from transforms.overlap.escapes import unescape
from transforms.overlap.ngrams import hash_ngrams, hash_whole, sliding
from transforms.overlap.questions import SHORTEST, Question, Questions, short_questions
from transforms.overlap.rows import Row, stock_limit, without_stock
from transforms.overlap.words import hash_words

N = 13  # a text of fewer words is one n-gram, if it has SHORTEST
ENOUGH = 200  # shared n-grams that contaminate, however long both texts are

_KIND_BITS = 3


def needed(sizes: np.ndarray) -> np.ndarray:
    """How many n-grams texts with this many distinct ones must share. Of two texts, the lower number counts."""
    return np.clip((sizes.astype(np.int64) + 1) // 2, 1, ENOUGH)


@dataclass(frozen=True, eq=False)
class ItemIndex:
    """Items and their texts are numbered in order, n-grams by their place. A posting is an n-gram in a text."""

    sets: np.ndarray  # by item
    checked: np.ndarray  # by item: whether it has enough words of its own to be found
    items: np.ndarray  # by text
    sizes: np.ndarray  # by text: its distinct n-grams, less the stock ones
    grams: np.ndarray  # the distinct hashes, ascending
    groups: np.ndarray  # by n-gram: a number shared by those that are in just the same texts
    bounds: np.ndarray  # by n-gram: where its postings start, then where the last one's end
    texts: np.ndarray  # by posting; within an n-gram, those that need the fewest come first
    positions: np.ndarray  # by posting: the word of the text at which the n-gram first starts
    openings: np.ndarray  # 29 bits of the hash of an n-gram's first SHORTEST words, then its words beyond those
    packed_questions: np.ndarray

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

    @cached_property
    def questions(self) -> Questions:
        return Questions(msgspec.msgpack.decode(self.packed_questions.data, type=list[Question]))

    def leaked(self, held: np.ndarray) -> np.ndarray:
        """By item, whether half of one text's n-grams are among those `held`, which is a flag for each n-gram."""
        found = np.bincount(self.texts[np.repeat(held, np.diff(self.bounds))], minlength=len(self.sizes))
        return np.bincount(self.items[(found > 0) & (2 * found >= self.sizes)], minlength=len(self.sets)) > 0


def index_items(sets: list[list[Row]]) -> ItemIndex:
    rows = [row for each in sets for row in without_stock([_unescaped(row) for row in each])]
    set_of = np.repeat(np.arange(len(sets)), lengths(sets))
    items = np.repeat(np.arange(len(rows)), [len(row.texts) for row in rows])
    grams, texts, positions, openings = _occurrences([text for row in rows for text in row.texts])
    order = np.argsort(grams, kind="stable")  # a text's occurrences stay together, and in order
    order = order[_is_own(grams[order], texts[order], positions[order], rows, items, set_of)]
    grams, texts, positions, openings = grams[order], texts[order], positions[order], openings[order]
    firsts = changes(grams) | changes(texts)
    grams, texts, positions = grams[firsts], texts[firsts], positions[firsts]
    sizes = np.bincount(texts, minlength=len(items))

    begins = changes(grams)
    starts = begins.nonzero()[0]
    order = np.lexsort((texts, np.cumsum(begins) << 8 | needed(sizes)[texts]))
    texts, positions = texts[order], positions[order]
    _, groups = np.unique(np.add.reduceat(scramble(texts + np.uint64(1)), starts), return_inverse=True)
    questions, checked = short_questions(rows), np.zeros(len(rows), bool)
    checked[items[sizes > 0]] = checked[[each.item for each in questions]] = True
    return ItemIndex(
        sets=set_of.astype("<u4"),
        checked=checked,
        items=items.astype("<u4"),
        sizes=sizes.astype("<u4"),
        grams=grams[starts],
        groups=groups.astype("<u4"),
        bounds=np.append(starts, len(texts)).astype("<u4"),
        texts=texts,
        positions=positions,
        openings=distinct(openings),
        packed_questions=np.frombuffer(msgspec.msgpack.encode(questions), np.uint8),
    )


def _unescaped(row: Row) -> Row:
    texts, choices, hints = (list(map(unescape, part)) for part in (row.texts, row.choices, row.hints))
    return Row(texts, choices, hints, row.is_document)


def _is_own(
    grams: np.ndarray, texts: np.ndarray, positions: np.ndarray, rows: list[Row], items: np.ndarray, sets: np.ndarray
) -> np.ndarray:
    """For occurrences sorted by n-gram, whether few of their set's distinct rows have it.

    A validation document with only one word of its own is a near copy of the others, and keeps all.
    """
    numbers: dict[tuple[int, frozenset[str]], int] = {}
    kinds = [numbers.setdefault((own, frozenset(row.texts)), len(numbers)) for own, row in zip(sets, rows, strict=True)]
    kind_sets = np.array([own for own, _ in numbers], np.int64)
    limits = np.array([stock_limit(count) for count in np.bincount(kind_sets).tolist()], np.int64)
    runs = np.cumsum(changes(grams)) - 1
    shared = (np.bincount(runs) > stock_limit(0))[runs].nonzero()[0]
    runs, kind = runs[shared], np.array(kinds, np.int64)[items[texts[shared]]]
    pairs = distinct(runs << 32 | kind)
    keys, counts = np.unique(pairs >> 32 << 32 | kind_sets[pairs & 0xFFFFFFFF], return_counts=True)
    own = np.ones(len(grams), bool)
    own[shared] = counts[keys.searchsorted(runs << 32 | kind_sets[kind])] <= limits[kind_sets[kind]]

    stock = np.sort(texts[~own].astype(np.int64) << 32 | positions[~own])
    covered = np.bincount(stock >> 32, np.diff(stock, prepend=-N).clip(max=N), len(items))
    words = np.bincount(texts, minlength=len(items)) + N - 1
    return own | ((words - covered <= 1) & np.array([row.is_document for row in rows], bool)[items])[texts]


def _occurrences(texts: list[str]) -> list[np.ndarray]:
    """The hash, text, position and opening of every n-gram."""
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
