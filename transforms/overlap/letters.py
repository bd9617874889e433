"""A text as only its letters and digits, or only its symbols: a cheaper way to compare texts than their words."""

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np
import xxhash

from corpusio.batches.batch import lengths, offsets
from corpusio.text.unicode import points_of
from transforms.arrays import distinct
from transforms.overlap.repertoire import assigned_points

_BLOCK = 1 << 18  # characters
_IN_CACHE = 1 << 16  # bytes
_UNSEEN = 0xFFFF
_PROSE = ".,;:!?'\"-"  # punctuation that copies of a text often differ in
_FIRST_WIDE = 0x2E80  # from here on a character says about as much as two letters do
_SHUFFLED = sorted(range(1, 255), key=lambda byte: xxhash.xxh3_64_intdigest(bytes([byte])))

_assigned = cache(lambda: frozenset(assigned_points()))


class _Filter:
    """Turns each character into up to two bytes. It learns characters as it meets them, which are seldom many."""

    def __init__(self, keeps: Callable[[str, str], bool]) -> None:
        self._keeps, self._table = keeps, np.empty(0, "<u2")
        self._ascii = bytes(map(self._code, range(128))).ljust(256, b"\0")

    def _code(self, point: int) -> int:
        character, category = chr(point), "Lo"
        if point < 128 or point in _assigned():
            parts = unicodedata.normalize("NFKD", character)
            character = parts.casefold()[0] if all(map(unicodedata.combining, parts[1:])) else character
            category = unicodedata.category(character)
        high, low = divmod(ord(character), len(_SHUFFLED))
        second = _SHUFFLED[high % len(_SHUFFLED)] * (ord(character) >= _FIRST_WIDE)
        return (_SHUFFLED[low] | second << 8) * self._keeps(character, category)

    def _codes(self, text: str) -> bytes | bytearray:
        """With zeros for what is left out."""
        if text.isascii():
            return bytearray(text, "ascii").translate(self._ascii)  # twice as fast as that of bytes
        if len(text) > _BLOCK:
            return b"".join(self._codes(text[start : start + _BLOCK]) for start in range(0, len(text), _BLOCK))
        if not len(self._table):
            self._table = np.full(0x110000, _UNSEEN, "<u2")
        codes = self._table.take(points := points_of(text))
        if codes.max() == _UNSEEN:
            new = distinct(points[codes == _UNSEEN])
            self._table[new] = list(map(self._code, new.tolist()))
            codes = self._table.take(points)
        return (codes.astype(np.uint8) if codes.max() < 256 else codes).tobytes()

    def __call__(self, texts: list[str]) -> tuple[bytes, np.ndarray]:
        """What it keeps of the texts, end to end, and each one's bounds. NumPy drops the zeros faster than Python."""
        parts, kept = list(map(self._codes, texts)), []
        codes, edges = np.frombuffer(b"".join(parts), np.uint8), offsets(lengths(parts))
        bounds = np.zeros_like(edges)
        del parts
        for start in range(0, len(codes), _IN_CACHE):
            places = (codes[start : start + _IN_CACHE] != 0).nonzero()[0]
            kept.append(codes[start:].take(places))
            bounds += places.searchsorted(edges - start)
        return b"".join(kept), bounds


letters = _Filter(lambda _, category: category[0] in "LN")  # without case or accents, and with their bytes well mixed
symbols = _Filter(
    lambda character, kind: kind[0] == "S" or (kind[0] == "P" and character.isascii() and character not in _PROSE)
)
