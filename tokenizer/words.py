"""Counting the words of texts, exactly as the reference's trainer would find them for our byte-level BPE.

A word here is what the splitter gives, such as " the" or "),". ffbpe counts, and the reference splits the few texts
on which the two would differ.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import cache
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


class _Splitters:
    """The two libraries' Unicode tables differ, so each character is tried on both when it is first met."""

    def __init__(self) -> None:
        from ffbpe import PreTokenizer
        from tokenizers import normalizers, pre_tokenizers

        self.fast = PreTokenizer([_BETWEEN])
        self.normalize = normalizers.NFC().normalize_str
        self._reference = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self._untried = np.arange(0x110000) > 127
        self._disputed = np.zeros(0x110000, dtype=bool)

    def by_reference(self, text: str) -> list[str]:
        return [text[start:end] for _, (start, end) in self._reference.pre_tokenize_str(text)]

    def disputed(self, texts: list[str]) -> set[str]:
        """The texts with a character that the two class differently."""
        codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
        places = np.flatnonzero(codes > 127)
        codes = codes[places]
        for code in np.unique(codes[self._untried[codes]]).tolist():
            probe, counter = "a_a1_1!_!\t_\t".replace("_", chr(code)), self.fast.word_counter()
            counter.add_text(probe)
            self._disputed[code] = counter.words() != Counter(self.by_reference(probe))
            self._untried[code] = False
        ends = np.cumsum([len(text) for text in texts])
        return {texts[number] for number in np.unique(np.searchsorted(ends, places[self._disputed[codes]], "right"))}


_splitters = cache(_Splitters)


class WordCounter:
    """Add texts about a megabyte at a time. Counts have 64 bits."""

    def __init__(self, prefix_space: bool) -> None:
        self._prefix = " " if prefix_space else ""
        self._fast: Any = _splitters().fast.word_counter()
        self._slow: Counter[str] = Counter()

    def __len__(self) -> int:
        """About how many distinct words it holds."""
        return self._fast.len + len(self._slow)

    def add(self, texts: list[str]) -> None:
        splitters = _splitters()
        # Text that is in NFC by Python's tables is so by the reference's, which are older.
        parts = [
            part if unicodedata.is_normalized("NFC", part) else splitters.normalize(part) for part in _all_parts(texts)
        ]
        disputed = splitters.disputed([part for part in parts if not part.isascii()])
        agreed = []
        for part in parts:
            if _BETWEEN in part or (disputed and part in disputed):
                self._slow.update(splitters.by_reference(self._prefix + part))
            else:
                agreed.append(part)
        if agreed:
            self._fast.add_text(self._prefix + (_BETWEEN + self._prefix).join(agreed))

    def take(self) -> dict[str, int]:
        """Each word's count. The counter starts afresh."""
        counts: dict[str, int] = self._fast.words()
        for word, count in self._slow.items():
            counts[word] = counts.get(word, 0) + count
        self._fast.clear()
        self._slow.clear()
        return counts
