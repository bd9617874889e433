"""What tells apart two texts that are mostly the same, such as two short rows under one long preamble."""

from itertools import pairwise

import numpy as np
import xxhash

from transforms.overlap.letters import symbols
from transforms.overlap.words import Words, hash_words

_EDGES = 8 << np.arange(8)  # words
DETAILS = np.dtype(
    [
        ("tally", "<u8", (2,)),  # in base 4. Each word adds one to a digit of its choice in every 16 bits
        ("edges", np.uint8, (2, len(_EDGES))),  # hashes of so many words from the start, and from the end
        ("symbols", "<u4"),  # their hash
        ("words", "<u2"),
        ("symbolic", "<u2"),  # whether the symbols are much of what it says
    ]
)
ONE_WORD = 2  # a `distance`: one word is lost and another gained
FURTHEST = 4
A_DATE = 6  # three words are changed. Unrelated texts seldom seem so close

_ONES = np.uint64(0x5555555555555555)
_LONGEST = 1 << 15  # characters of a text whose symbols are looked at
_FEW_WORDS = 100


def details_of(texts: list[str]) -> np.ndarray:
    """Each character beyond ASCII is taken for a word, since folding those takes half a second to set up."""
    details = np.zeros(len(texts), DETAILS)
    for words in hash_words([text.encode("ascii", "xmlcharrefreplace").decode() for text in texts]):
        note_details(details, words, texts)
    return details


def note_details(details: np.ndarray, words: Words, texts: list[str]) -> None:
    """A text so long that it comes in parts has none."""
    if words.part is not None:
        return
    rows, starts, counts = np.zeros(len(words.texts), DETAILS), words.bounds[:-1], np.diff(words.bounds)
    ones = np.zeros((len(words.hashes) + 1, 2), np.uint64)
    np.left_shift(np.uint16(1), words.hashes.view(np.uint8) & 14, out=ones[:-1].view(np.uint16).ravel())
    for half in range(2):
        rows["tally"][:, half] = np.add.reduceat(ones[:, half], starts) * (counts > 0)
    sums = np.zeros(len(ones), np.uint8)
    np.cumsum(words.hashes.view(np.uint8)[7::8], out=sums[1:], dtype=np.uint8)
    reach, starts, ends = np.minimum(_EDGES, counts[:, None]), starts[:, None], words.bounds[1:, None]
    rows["edges"][:, 0], rows["edges"][:, 1] = sums[starts + reach] - sums[starts], sums[ends] - sums[ends - reach]
    signs, bounds = symbols([texts[n] if len(texts[n]) <= _LONGEST else "" for n in words.texts.tolist()])
    rows["symbols"] = [xxhash.xxh32_intdigest(signs[start:stop]) for start, stop in pairwise(bounds.tolist())]
    rows["symbolic"] = np.diff(bounds) > np.where(counts <= _FEW_WORDS, counts // 10, 2 * counts)
    rows["words"] = counts.clip(max=0xFFFF)
    details[words.texts] = rows


def distance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """How many words only one of two texts has, in any order. It is about right up to FURTHEST."""
    digits = (left["tally"] - right["tally"] + _ONES ^ _ONES).view(np.uint16)  # now 0, 1, 3, 2 mean 0, -1, 1, 2
    ones = np.uint16(0x5555)
    return (np.bitwise_count((digits | digits >> 1) & ones) + np.bitwise_count(digits >> 1 & ~digits & ones)).max(
        axis=1
    )


def edge_words(same: np.ndarray) -> np.ndarray:
    """At least how many words agree at each end, given which `edges` do."""
    return np.append(0, _EDGES)[np.logical_and.accumulate(same, axis=2).sum(axis=2)]


def twins(left: np.ndarray, right: np.ndarray, most: np.ndarray | int = ONE_WORD) -> np.ndarray:
    return (distance(left, right) <= most) & (left["symbols"] == right["symbols"])


def differ_in_symbols(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """As two bracket sequences do under one instruction."""
    symbolic = (left["symbolic"] | right["symbolic"]) > 0
    return symbolic & (left["symbols"] != right["symbols"]) & (distance(left, right) <= ONE_WORD)
