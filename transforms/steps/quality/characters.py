"""Many texts as one array of characters, and what the filters need to know of a character."""

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np

from corpusio.batches.batch import lengths, offsets
from transforms.arrays import distinct
from transforms.hashing import hash_spans

SENTENCE_ENDS = "!.?։؝؞؟۔܀܁܂߹।॥၊။።፧፨᙮᜵᜶។៕៖៙៚᠃᠉᥄᥅᭚᭛᭞᭟᰻᰼᱾᱿‼‽⁇⁈⁉⸮⸼。꓿꘎꘏꛳꛷꣎꣏꤯꧈꧉꩝꩞꩟꯫﹒﹖﹗！．？｡"
_PUNCTUATION = SENTENCE_ENDS + "\"#$%&'()*+,-/:;<=>@[\\]^_`{|}~«´»–—’“”„…∶━►、〈〉《》「」【】％（），１：；～"
_MARGIN = " " * 8  # so that a look to either side of a word stays in the array

LETTER, CONTENT, PROSE = 1, 2, 4


def traits(character: str) -> int:
    """CONTENT is what makes a word count for Gopher, and PROSE what can begin a sentence. Both exclude punctuation."""
    if character.isspace():
        return 0
    category = unicodedata.category(character)
    content = category != "Cc" and character not in _PUNCTUATION
    return LETTER * character.isalpha() | CONTENT * content | PROSE * (category[0] != "P")


@cache
def _for_ascii(function: Callable[[str], int]) -> bytes:
    return bytes(function(chr(point)) for point in range(128)) * 2


class Characters:
    """Some texts end to end, with a space after each."""

    def __init__(self, texts: list[str]) -> None:
        joined = f"{_MARGIN}{' '.join(texts)}{_MARGIN}"
        self.bounds = offsets(lengths(texts) + 1) + len(_MARGIN)
        points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
        self._low = points.astype(np.uint8)
        self._wide = (points > 127).nonzero()[0]
        self._distinct, self._which = np.unique(points[self._wide], return_inverse=True)

    def map(self, function: Callable[[str], int]) -> np.ndarray:
        """A byte for each character. The function is asked once about each distinct one."""
        values = np.frombuffer(bytearray(self._low.data).translate(_for_ascii(function)), np.uint8)
        values[self._wide] = np.array([function(chr(each)) for each in self._distinct.tolist()], np.uint8)[self._which]
        return values

    def hashes(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Of stretches that come in order."""
        hashes = hash_spans([self._low], starts, ends - starts)
        if len(self._wide) and len(starts):
            high = np.zeros_like(self._low)
            high[self._wide] = (self._distinct >> 8)[self._which]
            wide = distinct(starts[1:].searchsorted(self._wide, "right"))
            hashes[wide] = hash_spans([self._low, high], starts[wide], ends[wide] - starts[wide])
        return hashes
