"""What it takes to encode a text in fragments whose ids, end to end, still decode to it."""

import hashlib
import re

import msgspec
import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from tokenizer.encode import get_encoder
from tokenizer.shape import BYTE_OF, Config, prepend_scheme, steps
from tokenizer.spec import TokenizerSpec

_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_continuing: dict[tuple, TokenizerSpec] = {}
_widths: dict[str, np.ndarray] = {}


def _stage(parts: dict[str, Raw], name: str) -> list[Config]:
    return steps(msgspec.json.decode(parts.get(name, b"null")))


def _without_space(step: Config) -> Config:
    if step["type"] == "Metaspace" and prepend_scheme(step) != "never":
        return {key: value for key, value in step.items() if key != "add_prefix_space"} | {"prepend_scheme": "never"}
    return step | {"add_prefix_space": False} if step.get("add_prefix_space") else step


def continuing(spec: TokenizerSpec) -> TokenizerSpec:
    """For text that goes on from other text, and so must not get the space that some tokenizers put first."""
    if spec.fingerprint not in _continuing:
        parts, changed = msgspec.json.decode(spec.data, type=dict[str, Raw]), {}
        for name, children in (("normalizer", "normalizers"), ("pre_tokenizer", "pretokenizers")):
            own = _stage(parts, name)
            if (kept := [_without_space(step) for step in own if step["type"] != "Prepend"]) != own:
                changed[name] = {"type": "Sequence", children: kept} if len(kept) > 1 else next(iter(kept), None)
        data = msgspec.json.encode(parts | changed) if changed else spec.data
        _continuing[spec.fingerprint] = replace(spec, data=data, sha256=hashlib.sha256(data).hexdigest())
    return _continuing[spec.fingerprint]


def widths(spec: TokenizerSpec) -> np.ndarray:
    """By id: how many characters begin in the token. That is exact unless the tokenizer changes the text."""
    if spec.sha256 not in _widths:
        splitters = _stage(msgspec.json.decode(spec.data, type=dict[str, Raw]), "pre_tokenizer")
        by_bytes = any(step["type"] == "ByteLevel" for step in splitters)
        later = dict.fromkeys(ord(char) for char, byte in BYTE_OF.items() if by_bytes and byte >> 6 == 2)
        table = np.ones(spec.max_id + 1, np.int32)
        for token, id in get_encoder(spec).reference.vocabulary.get_vocab().items():
            byte = _ONE_BYTE.fullmatch(token)
            table[id] = int(byte[1], 16) >> 6 != 2 if byte else len(token.translate(later))
        _widths[spec.sha256] = table
    return _widths[spec.sha256]
