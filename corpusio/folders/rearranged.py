"""Undoing --fim. An example is `PRE prefix SUF suffix MID middle`, where the prefix may also stand with the middle."""

import re

import numpy as np

from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import TextRow
from corpusio.manifests.manifest import CodeTokens


def in_order(ids: np.ndarray, tokens: CodeTokens) -> np.ndarray:
    """The ids of one example's text, given without markers."""
    if not tokens.fim or not len(ids) or ids[0] != tokens.fim[0][1]:
        return ids
    suffix, middle = (int((ids == id).argmax()) for _, id in tokens.fim[1:])
    return np.concatenate([ids[1:suffix], ids[middle + 1 :], ids[suffix + 1 : middle]])


def original_text(folder: PreparedFolder, row: TextRow) -> str | None:
    """None if the text itself spells one of the tokens, so that only its ids can tell."""
    tokens = folder.layout.code_tokens.fim
    if row.source not in folder.with_fim or tokens[0][1] not in (row.input_ids or ())[:2]:
        return row.text
    spellings = [spelling for spelling, _ in tokens]
    parts = re.split(f"({'|'.join(map(re.escape, spellings))})", row.text)
    return parts[2] + parts[6] + parts[4] if parts[1::2] == spellings and not parts[0] else None
