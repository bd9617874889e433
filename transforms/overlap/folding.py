"""Characters without their case and compatibility forms, each with its part in a word.

Folding decomposes (NFKD). That makes the same words equal as NFKC does, but a table can do it a character at a time.
"""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from corpusio.text import word_starts
from corpusio.text.unicode import points_of
from transforms.arrays import ranges
from transforms.overlap.repertoire import assigned_points

SEPARATOR, LETTER, UNSPACED, MARK = range(4)

# A folded character is a code point with its kind in the top byte.
KIND_SHIFT = 24
_POINT = (1 << KIND_SHIFT) - 1
_SIZE_SHIFT = 26

# The soft hyphen, joiners and variation selectors change how a word is drawn, not which word it is.
_INVISIBLE = [0xAD, 0x34F, 0x200D, *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)]

# The one mark that folds to a letter, which must wait until the marks are in order.
_IOTA_BELOW, _IOTA = "\u0345", "\u03b9"


class _Foldings(NamedTuple):
    folded: np.ndarray  # by code point: its folded character, or else its size plus one and its place in `expansions`
    expansions: np.ndarray
    combining: np.ndarray  # by code point: its canonical combining class
    breaks: np.ndarray  # by code point: whether no word can continue into it


@cache
def _tables() -> _Foldings:
    kinds = np.full(0x110000, SEPARATOR, np.uint32)
    combining = np.zeros(0x110000, np.uint8)
    points = np.array(assigned_points())
    characters = list(map(chr, points.tolist()))
    categories = np.array(list(map(unicodedata.category, characters)), "U1")
    kinds[points[(categories == "L") | (categories == "N")]] = LETTER
    kinds[word_starts.character_classes() == word_starts.UNSPACED] = UNSPACED
    kinds[points[categories == "M"]] = MARK
    combining[points] = list(map(unicodedata.combining, characters))

    plain = np.arange(0x110000, dtype=np.uint32) | kinds << KIND_SHIFT
    folded, breaks = plain.copy(), (kinds == SEPARATOR) | (kinds == UNSPACED)
    changed = {ord(old): new for old in characters if (new := _fold_character(old)) != old}
    pool: list[int] = []
    for point, new in (changed | dict.fromkeys(_INVISIBLE, "")).items():
        breaks[point] = bool(new) and breaks[ord(new[0])]
        folded[point] = plain[ord(new)] if len(new) == 1 else (len(new) + 1) << _SIZE_SHIFT | len(pool)
        pool += map(ord, new)
    return _Foldings(folded, plain[pool], combining, breaks)


def _fold_character(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character)
    return unicodedata.normalize("NFKD", _IOTA_BELOW.join(map(str.casefold, parts.split(_IOTA_BELOW))))


def word_breaks(text: str) -> np.ndarray:
    """Offsets at which the text can be cut without changing its words."""
    return _tables().breaks.take(points_of(text)).nonzero()[0]


def fold(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The folded characters, and how many of them each of the text's own became."""
    tables = _tables()
    folded = tables.folded.take(points_of(text))
    sizes = np.ones(len(folded), np.int64)
    uneven = (folded >= 1 << _SIZE_SHIFT).nonzero()[0]
    if len(uneven):
        entries = folded[uneven].astype(np.int64)
        sizes[uneven] = counts = (entries >> _SIZE_SHIFT) - 1
        places = uneven + np.cumsum(counts - 1) - (counts - 1)
        folded = np.repeat(folded, sizes)
        folded[ranges(places, counts)] = tables.expansions[ranges(entries & _POINT, counts)]
    _order_marks(folded, tables.combining)
    return folded, sizes


def _order_marks(folded: np.ndarray, combining: np.ndarray) -> None:
    """Unicode's canonical order, so that it does not matter which of two accents was typed first."""
    places = (folded >= MARK << KIND_SHIFT).nonzero()[0]
    marks = folded[places]
    classes = combining.take(marks & _POINT)
    movable = (np.diff(places) == 1) & (classes[1:] > 0) & (classes[:-1] > 0)
    if (movable & (classes[1:] < classes[:-1])).any():
        runs = np.concatenate([[0], np.cumsum(~movable)])
        folded[places] = marks = marks[np.argsort(runs << 8 | classes, kind="stable")]
    folded[places[marks & _POINT == ord(_IOTA_BELOW)]] = LETTER << KIND_SHIFT | ord(_IOTA)
