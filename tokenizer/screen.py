"""Finds the texts on which an engine and the reference may differ, at a small part of the cost of encoding them."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tokenizer.shape import Config

_BLOCK = 1 << 18  # characters screened at once, which bounds the memory for a huge document


def _finder(spellings: Iterable[str]) -> re.Pattern[str] | None:
    ordered = sorted(set(spellings))
    # Whatever begins with another spelling is found with it, and each one more is tried at many places in a text.
    shortest = ordered[:1]
    for spelling in ordered:
        if not spelling.startswith(shortest[-1]):
            shortest.append(spelling)
    return re.compile("|".join(map(re.escape, shortest))) if shortest else None


class Screen:
    """Of the `added` tokens, the reference gives those in `live`, and the engine those in `shared`.

    A text is also risky if it holds one of `characters`, or its UTF-8 one of `octets`. `normalize` is the reference's
    normalizer, after which it seeks some added tokens.
    """

    def __init__(
        self,
        *,
        added: list[Config],
        live: list[Config],
        shared: Sequence[Config] = (),
        characters: np.ndarray | None = None,
        octets: Sequence[int] = (),
        normalize: Callable[[str], str] | None = None,
    ) -> None:
        self._risky = np.zeros(0x110000, dtype=bool)
        if characters is not None:
            self._risky[characters] = True
        self._ascii = [chr(code) for code in range(128) if self._risky[code] or code in octets]
        self._lowest = 128 + int(self._risky[128:].argmax()) if self._risky[128:].any() else None
        self._octets = [octet for octet in octets if octet >= 128]
        self._normalize = normalize

        def spellings(tokens: Iterable[Config]) -> list[str]:
            return [
                form
                for token in tokens
                for form in (token["content"], *([normalize(token["content"])] if normalize else []))
            ]

        shared_ids = {token["id"] for token in shared}
        self._live = _finder(spellings(live))
        self._unshared = _finder(spellings(token for token in added if live and token["id"] not in shared_ids))

    def risky_among(self, texts: list[str]) -> set[int]:
        """Their numbers. For most tokenizers, no ASCII text needs a look."""
        if self._ascii or (self._live and (self._unshared or self._normalize)):
            return {number for number, text in enumerate(texts) if self.is_risky(text)}
        return {number for number, text in enumerate(texts) if not text.isascii() and self.is_risky(text)}

    def is_risky(self, text: str) -> bool:
        for character in self._ascii:
            if character in text:
                return True
        if not text.isascii() and self._has_risky_character(text):
            return True
        if self._live is None:
            return False
        if self._normalize and (normal := self._normalize(text)) != text:
            # Whether a token matches may then depend on whether it is sought before or after normalizing.
            return bool(self._live.search(text) or self._live.search(normal))
        # Even a special token that counts as plain text hides a live token that overlaps it.
        return bool(self._unshared and self._unshared.search(text) and self._live.search(text))

    def _has_risky_character(self, text: str) -> bool:
        for start in range(0, len(text), _BLOCK):
            block = text[start : start + _BLOCK]
            if self._lowest is not None:
                codes = np.frombuffer(block.encode("utf-32-le"), dtype="<u4")
                if np.count_nonzero(self._risky.take(codes[codes >= self._lowest])):
                    return True
            if self._octets and any(map(block.encode().__contains__, self._octets)):
                return True
        return False
