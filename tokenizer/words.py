"""Counting the words of texts, exactly as the reference's trainer would find them for our byte-level BPE.

A word here is what the splitter gives, such as " the" or "),". ffbpe's splitter has the reference's Unicode tables,
which gigatoken's has not. A slow test compares the two: run it when the pinned version of either library changes.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

_PART = 1 << 14  # characters handed to a trainer at once
_LONGEST_WORD = 256  # trainers take time quadratic in a word's length
_LONG_RUN = re.compile(rf"(?<![^ ])[^ ]{{{_LONGEST_WORD},}}| (?<!  ) {{{_LONGEST_WORD},}}")
_BETWEEN = "\0"  # texts. One call for many is twice as fast


def parts_of(text: str) -> Iterator[str]:
    """The text in parts of bounded size, with no word much longer than `_LONGEST_WORD`."""
    start = 0
    for run in _LONG_RUN.finditer(text):
        for cut in range(run.start() + _LONGEST_WORD, run.end(), _LONGEST_WORD):
            yield from _at_spaces(text[start:cut])
            start = cut
    yield from _at_spaces(text[start:])


def _at_spaces(text: str) -> Iterator[str]:
    start = 0
    while (cut := text.find(" ", start + _PART)) >= 0:
        yield text[start:cut]
        start = cut
    if text:
        yield text[start:]


def _all_parts(texts: list[str]) -> list[str]:
    """`parts_of` each text, in any order. Its search is slower than counting, so only likely texts get it."""
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    characters = np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8)
    spaces = np.packbits(characters[: len(characters) // 64 * 64] == ord(" ")).view(np.int64)
    even = (spaces == 0) | (spaces == -1)  # 64 characters with no space, or nothing else. A long run covers three
    likely = lengths > _PART
    likely[np.searchsorted(lengths.cumsum(), 64 * np.flatnonzero(even[:-2] & even[1:-1] & even[2:]), "right")] = True
    parts = [text for text, cut in zip(texts, likely.tolist(), strict=True) if text and not cut]
    return parts + [part for number in np.flatnonzero(likely) for part in parts_of(texts[number])]


def has_ffbpe() -> bool:
    """It has no wheel for ARM Linux or Intel Macs. There the reference does its work, as slowly as it trains."""
    return find_spec("ffbpe") is not None


class _ReferenceCounter:
    """What we use of ffbpe's counter."""

    def __init__(self, separators: list[str]) -> None:
        from tokenizers.pre_tokenizers import ByteLevel

        self._separators, self._split = separators, ByteLevel(add_prefix_space=False).pre_tokenize_str
        self._counts = Counter[str]()

    @property
    def len(self) -> int:
        return len(self._counts)

    def add_text(self, texts: str) -> None:
        for text in texts.split(self._separators[0]) if self._separators else [texts]:
            self._counts.update(text[start:stop] for _, (start, stop) in self._split(text))

    def words(self) -> dict[str, int]:
        return dict(self._counts)

    def clear(self) -> None:
        self._counts.clear()


def _counter(separators: list[str]) -> Any:
    return (
        import_module("ffbpe").PreTokenizer(separators).word_counter() if has_ffbpe() else _ReferenceCounter(separators)
    )


class WordCounter:
    """Add texts about a megabyte at a time. Counts have 64 bits."""

    def __init__(self, prefix_space: bool) -> None:
        from tokenizers import normalizers

        self._prefix = " " if prefix_space else ""
        self._normalize = normalizers.NFC().normalize_str
        self._joined = _counter([_BETWEEN])
        self._apart = _counter([])  # for the texts that hold the separator themselves

    def __len__(self) -> int:
        """About how many distinct words it holds."""
        return self._joined.len + self._apart.len

    def add(self, texts: list[str]) -> None:
        parts = []
        for part in _all_parts(texts):
            # Text that is in NFC by Python's tables is so by the reference's, which are older.
            if not unicodedata.is_normalized("NFC", part):
                part = self._normalize(part)
            if _BETWEEN in part:
                self._apart.add_text(self._prefix + part)
            else:
                parts.append(part)
        if parts:
            self._joined.add_text(self._prefix + (_BETWEEN + self._prefix).join(parts))

    def take(self) -> dict[str, int]:
        """Each word's count. The counter starts afresh."""
        counts = self._joined.words()
        for word, count in self._apart.words().items():
            counts[word] = counts.get(word, 0) + count
        self._joined.clear()
        self._apart.clear()
        return counts
