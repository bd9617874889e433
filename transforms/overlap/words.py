"""Texts as 64-bit hashes of their words.

A word is a run of letters and digits after folding, or one character of an unspaced script. A combining mark belongs to
the character before it, so a Hindi word stays whole and a Thai consonant keeps its vowel and tone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from corpusio.batches.batch import lengths, offsets
from transforms.arrays import changes, spans
from transforms.hashing import hash_spans
from transforms.overlap.folding import KIND_SHIFT, LETTER, MARK, SEPARATOR, UNSPACED, fold, word_breaks

# Characters worked on at once: few enough for the processor's cache. It is also the longest word.
BLOCK = 1 << 18

_ASCII = bytes(ord(chr(byte).lower()) if byte < 128 and chr(byte).isalnum() else 0 for byte in range(256))
_PADDING = " " * 8  # so that eight characters can be read from the start of any word


class Words(NamedTuple):
    """The words of some whole texts, or of a part of one long text."""

    hashes: np.ndarray
    bounds: np.ndarray  # where each text's hashes start, then where the last one's end
    texts: np.ndarray  # each text's number in the batch, ascending
    part: int | None = None  # counts from 0 within a long text
    skipped: int = 0  # the words of a long text that come before these


def hash_words(texts: list[str], repeat: int = 0) -> Iterator[Words]:
    """Every text's words, in blocks of bounded size. Texts do not come in order, but the parts of a long one do.

    Each part begins with the `repeat` words before it, so that with n - 1 every n-gram is in exactly one. A text
    of no more words than that always comes whole.
    """
    sizes = lengths(texts)
    plain = np.fromiter(map(str.isascii, texts), bool, len(texts))
    # Apart, so that one accent does not send a whole block down the slower path.
    for chosen in (plain, ~plain):
        numbers = (chosen & (sizes <= BLOCK)).nonzero()[0]
        for span in spans(sizes[numbers] + 4, BLOCK):  # with 4 more for each, a block has 2^16 texts at most
            members = numbers[span]
            hashes, starts = _hash(" ".join([texts[number] for number in members.tolist()]), sizes[members] + 1)
            yield Words(hashes, starts, members)
    for number in (sizes > BLOCK).nonzero()[0].tolist():
        yield from _hash_long(texts[number], number, repeat)


def _hash_long(text: str, number: int, repeat: int) -> Iterator[Words]:
    hashes, part, skipped = np.empty(0, np.uint64), 0, 0
    for stretch in _stretches(text):
        hashes = np.concatenate([hashes, _hash(stretch, np.array([len(stretch)]))[0]])
        if (done := len(hashes) - repeat) > 0:
            yield Words(hashes, np.array([0, len(hashes)]), np.array([number]), part, skipped)
            hashes, part, skipped = hashes[done:], part + 1, skipped + done
    if not part:
        yield Words(hashes, np.array([0, len(hashes)]), np.array([number]))


def locate_word(text: str, position: int) -> int:
    """The offset of the character with which a word begins, or the text's length if it has too few words."""
    offset = 0
    for stretch in _stretches(text):
        folded, sizes = fold(f" {stretch} ")
        starts, _ = _edges(folded)
        if position < len(starts):
            return offset + int(np.searchsorted(np.cumsum(sizes), starts[position], "right")) - 1
        position -= len(starts)
        offset += len(stretch)
    return offset


def _stretches(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > BLOCK:
        stop = start + BLOCK
        for first in (stop - BLOCK // 256, start + 1):
            if len(breaks := word_breaks(text[first : stop + 1])):
                stop = first + int(breaks[-1])
                break
        yield text[start:stop]
        start = stop
    yield text[start:]


def _hash(joined: str, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of all words, and their bounds for consecutive stretches of these sizes."""
    joined = f" {joined}{_PADDING}"
    bounds = offsets(sizes)
    if joined.isascii():
        planes = [np.frombuffer(bytearray(joined, "ascii").translate(_ASCII), np.uint8)]
        solid = planes[0] != 0
        edges = (solid[1:] != solid[:-1]).nonzero()[0]
        edges += 1
        starts, ends = edges[::2].copy(), edges[1::2]
        bounds += 1
    else:
        folded, grown = fold(joined)
        starts, ends = _edges(folded)
        planes = [(folded >> shift).astype(np.uint8) for shift in (0, 8, 16)]
        if not planes[-1].any():
            planes.pop()
        bounds = np.cumsum(grown)[bounds]
    return hash_spans(planes, starts, ends - starts), np.searchsorted(starts, bounds)


def _edges(folded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where words start and end, in folded characters that begin and end with a separator."""
    kinds = (folded >> KIND_SHIFT).astype(np.uint8)
    begins = kinds == UNSPACED
    marks = (kinds == MARK).nonzero()[0]
    bases = np.maximum.accumulate(np.where(changes(marks - np.arange(len(marks))), marks - 1, 0))
    kinds[marks] = kinds[bases]
    begins[1:] |= (kinds[1:] == LETTER) & (kinds[:-1] != LETTER)
    last = (kinds[:-1] != SEPARATOR) & (begins[1:] | (kinds[1:] == SEPARATOR))
    return begins.nonzero()[0], last.nonzero()[0] + 1
