"""Control tokens, whose ids no text may give unless its source allows special tokens."""

import re

from tokenizer.encode import get_encoder
from tokenizer.spec import TokenizerSpec

_UNAVOIDABLE = re.compile(r"(?s).|<0x[0-9A-F]{2}>")  # text cannot be spelled without its characters and bytes


def control_tokens(spec: TokenizerSpec) -> dict[int, str]:
    """By id. The unknown token is not among them, since it stands for text."""
    reference = get_encoder(spec).reference
    return {
        token["id"]: token["content"]
        for token in reference.added
        if token["special"] and token["id"] != reference.unknown_id and not _UNAVOIDABLE.fullmatch(token["content"])
    }
