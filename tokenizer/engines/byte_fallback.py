"""SentencePiece's BPE with byte fallback, as in Llama 2, Mistral and Gemma, on gigatoken."""

import re
from typing import Any

import msgspec
import numpy as np

from tokenizer.engines.base import Engine, is_plain, require, require_distinct_ids
from tokenizer.reference import Reference
from tokenizer.screen import Screen
from tokenizer.seams import marks_spaces
from tokenizer.shape import MARK, UTF8_BYTES, Config, may_be_merged, names, prepend_scheme, steps


class ByteFallback(Engine):
    name = "gigatoken"

    @staticmethod
    def runs(model: Config) -> bool:
        return model["type"] == "BPE" and bool(model.get("byte_fallback"))

    def __init__(self, config: Config, reference: Reference, live: list[Config]) -> None:
        model, vocab = config["model"], config["model"]["vocab"]
        normalizers, splitters = steps(config.get("normalizer")), steps(config.get("pre_tokenizer"))
        require(
            marks_spaces(normalizers, splitters),
            f"its normalizer ({names(normalizers)}) and pre-tokenizer ({names(splitters)}) do more than mark spaces",
        )
        for option in ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"):
            require(not model.get(option), f"its BPE has {option} as well as byte fallback")
        octets = {byte: f"<0x{byte:02X}>" for byte in UTF8_BYTES}
        spelt = all(token in vocab or (byte < 128 and chr(byte) in vocab) for byte, token in octets.items())
        require(spelt and MARK in vocab, "its vocabulary lacks some bytes")
        merged = [token for token in vocab if "<0x" in token and not re.fullmatch("<0x[0-9A-F]{2}>", token)]
        merged += [token for token in octets.values() if may_be_merged(token, model)]
        require(not merged, "its merges may involve the tokens for bytes")
        require_distinct_ids(vocab)

        # A token that is sought after normalizing may take the space that is put first, or the one after another token.
        late = bool(normalizers) and any(token["normalized"] for token in live)
        plain = [] if late else list(filter(is_plain, live))
        shared = [token for token in plain if not token["normalized"]]
        normalize = (lambda text: text.replace(" ", MARK)) if late else None
        self.screen = Screen(added=reference.added, live=live, shared=shared, normalize=normalize)
        metaspace = [step | {"prepend_scheme": prepend_scheme(step)} for step in splitters if "replacement" in step]
        self._data = msgspec.json.encode(
            {
                "model": model | {"dropout": None},
                "normalizer": config.get("normalizer"),
                "pre_tokenizer": metaspace[0] if metaspace else None,
                "added_tokens": shared,
            }
        )

    def load(self) -> Any:
        import gigatoken

        return gigatoken.Tokenizer.from_json(self._data).backend

    def encode(self, text: str) -> np.ndarray:
        return self.backend.encode(text.encode())  # its own complaint about a lone surrogate does not name it
