"""Which of a text's ids lie in some spans of it. A token does if any part of it does, as in `transformers`.

The fast engines give no offsets. But where the tokens' bytes, end to end, are the text's, their sizes are enough. Any
other text, such as one that a normalizer changed, is encoded again by the reference.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tokenizer.encode import Encoder
from tokenizer.reference import Reference
from tokenizer.shape import BYTE_OF, MARK

_BYTE = re.compile("<0x[0-9A-F]{2}>")


class _Spellings:
    """Each id's bytes, as far as they can be guessed. They are looked up as they are met."""

    def __init__(self, reference: Reference) -> None:
        self._vocabulary, self._added = reference.vocabulary, {each["id"]: each["content"] for each in reference.added}
        self._bytes, self._sizes = np.empty(reference.max_id + 1, object), np.full(reference.max_id + 1, -1)
        splitter = self._vocabulary.pre_tokenizer
        self._byte_level = splitter is not None and b'"ByteLevel"' in splitter.__getstate__()

    def _spelled(self, id: int) -> bytes:
        if id in self._added:
            return self._added[id].encode()
        token = self._vocabulary.id_to_token(id) or ""
        if self._byte_level:
            return bytes(BYTE_OF.get(char, 0) for char in token)
        return bytes.fromhex(token[3:5]) if _BYTE.fullmatch(token) else token.replace(MARK, " ").encode()

    def ends(self, data: bytes, ids: np.ndarray) -> np.ndarray | None:
        """Of the tokens, in bytes. None unless they spell the text, but for a space first and after an added token."""
        for id in set(ids[self._sizes.take(ids) < 0].tolist()):
            self._bytes[id] = own = self._spelled(id)
            self._sizes[id] = len(own)
        parts, sizes = self._bytes.take(ids).tolist(), self._sizes.take(ids)
        if b"".join(parts) != data:
            starts, at = [0, *(number for number, id in enumerate(ids.tolist(), 1) if id in self._added)], 0
            for start, stop in pairwise([*starts, len(ids)]):
                if not data.startswith(run := b"".join(parts[start:stop]), at) and run.startswith(b" "):
                    parts[start], run = parts[start][1:], run[1:]
                    sizes[start] -= 1
                at += len(run)
            if b"".join(parts) != data:
                return None
        return sizes.cumsum()


_spellings = lru_cache(maxsize=8)(_Spellings)


def mask_of(encoder: Encoder, text: str, ids: np.ndarray, spans: Sequence[tuple[int, int]]) -> np.ndarray:
    """1 for each of the text's `ids` that overlaps one of the spans, which count characters."""
    reference, mask = encoder.reference, np.zeros(len(ids), "u1")
    if (ends := _spellings(reference).ends(data := text.encode(), ids)) is None:
        encoding = reference.tokenizer.encode(text, add_special_tokens=False)
        sizes = [len(reference.control.respelt(np.array([id], np.uint32))) for id in encoding.ids]
        starts, ends = np.repeat(np.array(encoding.offsets, np.int64).reshape(-1, 2), sizes, axis=0).T
        for start, stop in spans:
            mask |= (starts < stop) & (ends > start)
        return mask
    for start, stop in spans if len(data) == len(text) else _in_bytes(text, spans):
        first, last = ends.searchsorted((start, stop)).tolist()
        mask[first + (start > 0 and ends[first] == start) : last + 1] = 1  # an added space goes with what follows it
    return mask


def _in_bytes(text: str, spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    sizes, before = {0: 0}, 0
    for end in sorted({end for span in spans for end in span}):
        sizes[end], before = sizes[before] + len(text[before:end].encode()), end
    return [(sizes[start], sizes[stop]) for start, stop in spans]
