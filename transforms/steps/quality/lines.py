"""A text's lines, some at a time, since millions of small strings take many times the memory of their text."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from transforms.hashing import contains, hash_numbers, hash_texts

STRETCH = 600_000  # characters: about the 100,000 words that Gopher allows a document
NEWLINE = re.compile("\n")
_ANY_BREAK = re.compile("\r\n?|[\n\v\f\x1c-\x1e\x85\u2028\u2029]")  # as for str.splitlines


def stretches(text: str, separator: re.Pattern[str]) -> Iterator[str]:
    """The text, cut at the first separator after every STRETCH characters. That separator is left out."""
    start = 0
    while found := separator.search(text, start + STRETCH):
        yield text[start : found.start()]
        start = found.end()
    yield text[start:]


def lines_of(text: str) -> Iterator[list[str]]:
    """As str.splitlines."""
    start = 0
    while found := _ANY_BREAK.search(text, start + STRETCH):
        yield text[start : found.end()].splitlines()
        start = found.end()
    yield text[start:].splitlines()


class Seen:
    """The lines of a text so far. Only those of the last stretch are held as strings."""

    def __init__(self) -> None:
        self._hashes: np.ndarray | None = None
        self._last: set[str] = set()

    def new(self, lines: Iterable[str]) -> set[str]:
        """Those that no earlier call had."""
        own = set(lines)
        if self._last:
            last = _hashes(self._last)
            self._hashes = np.sort(last if self._hashes is None else np.concatenate([self._hashes, last]))
        if self._hashes is not None:
            own = {line for line, old in zip(own, contains(self._hashes, _hashes(own)), strict=True) if not old}
        self._last = own
        return own


def _hashes(lines: set[str]) -> np.ndarray:
    return hash_numbers(hash_texts(list(lines)))


def count_copies(parts: Iterable[list[str]]) -> tuple[int, int, int]:
    """The lines, those of them that repeat an earlier one, and the characters of those."""
    seen, total, copies, characters = Seen(), 0, 0, 0
    for lines in parts:
        total += len(lines)
        if len(new := seen.new(lines)) < len(lines):
            copies += len(lines) - len(new)
            characters += sum(map(len, lines)) - sum(map(len, new))
    return total, copies, characters
