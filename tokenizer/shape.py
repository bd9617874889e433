"""The parts of a tokenizer.json, and the ways of splitting text that published tokenizers share."""

from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Raw

Config = dict[str, Any]

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACE
_REST_AND_SLASH = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACE


def _cased_words(suffix: str = "", only: str = "") -> str:
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + only + "]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + only + "]"
    return f"{_LEAD}{upper}*{lower}+{suffix}|{_LEAD}{upper}+{lower}*{suffix}"


# Each family's regular expressions, applied in turn.
SPLITS = {
    "llama3": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_REST}"],
    "cl100k": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_REST}".replace(r"[\r\n]+|", r"[\r\n]|")],
    "qwen2": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_REST}"],
    "qwen3.5": [_CONTRACTION + "|" + _LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACE],
    "o200k": [_cased_words(_CONTRACTION + "?") + r"|\p{N}{1,3}|" + _REST_AND_SLASH],
    "tekken": [_cased_words() + r"|\p{N}|" + _REST_AND_SLASH],
    "kimi": [r"[\p{Han}]+|" + _cased_words(_CONTRACTION + "?", r"&&[^\p{Han}]") + r"|\p{N}{1,3}|" + _REST],
    "deepseek": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
        "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}

MARK = "▁"  # a space, as SentencePiece spells it
PREPEND_SPACE = {"type": "Prepend", "prepend": " "}
PREPEND_MARK = {"type": "Prepend", "prepend": MARK}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
NFC = {"type": "NFC"}
# Normalizers that look no further than a character and the marks on it.
BY_CHARACTER = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer", "Precompiled"}

# A byte-level vocabulary spells a visible Latin-1 byte as itself, and the rest as the code points from 256 up.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(code): byte for code, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)), start=256)
}
UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]


def parse(data: bytes, model_type: str) -> Config:
    """A tokenizer.json, with its merges and scores left as JSON text.

    Merges are slow to parse and seldom needed. Python and Rust read one score in seven to different last bits, which
    decide between equally likely spellings.
    """
    parts = msgspec.json.decode(data, type=dict[str, Raw])
    kinds: Config = {"merges": Raw, "vocab": list[tuple[str, Raw]] if model_type == "Unigram" else Any}
    fields = msgspec.json.decode(parts.pop("model"), type=dict[str, Raw])
    model = {key: msgspec.json.decode(value, type=kinds.get(key, Any)) for key, value in fields.items()}
    return {key: msgspec.json.decode(value) for key, value in parts.items()} | {"model": model | {"type": model_type}}


def merges_of(model: Config) -> list[tuple[str, ...]]:
    return [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in msgspec.json.decode(model["merges"])]


def may_be_merged(token: str, model: Config) -> bool:
    """Whether two entries of a BPE's vocabulary join to give this one."""
    vocab, prefix = model["vocab"], model.get("continuing_subword_prefix") or ""
    return any(token[:at] in vocab and prefix + token[at:] in vocab for at in range(1, len(token)))


def steps(stage: Config | None) -> list[Config]:
    """A normalizer, pre-tokenizer or decoder as a flat list."""
    if stage is None:
        return []
    if stage.get("type") != "Sequence":
        return [stage]
    children = stage.get("normalizers") or stage.get("pretokenizers") or stage.get("decoders") or []
    return [step for child in children for step in steps(child)]


def names(stage: list[Config]) -> str:
    return " + ".join(str(step.get("type")) for step in stage) or "none"


def family_of(splitters: list[Config]) -> str | None:
    """The entry of `SPLITS` that these steps begin with."""
    splits = list(takewhile(lambda step: step.get("type") == "Split", splitters))
    # A lone pattern matches every character, so keeping only its matches, as OLMo 2 does, removes nothing.
    ways = [("Isolated", False), *([("Removed", True)] if len(splits) == 1 else [])]
    patterns = [step["pattern"].get("Regex") for step in splits]
    if all((step["behavior"], bool(step.get("invert"))) in ways for step in splits):
        return next((family for family, known in SPLITS.items() if known == patterns), None)
    return None


def prepend_scheme(metaspace: Config) -> str:
    """Older files say `add_prefix_space`."""
    return "never" if metaspace.get("add_prefix_space") is False else str(metaspace.get("prepend_scheme", "always"))
