"""The reference's normalizers without the offsets that make them slow, for an engine that runs only a model."""

import re
from collections.abc import Callable
from functools import partial

import msgspec

from tokenizer.shape import BY_CHARACTER, Config

Normalize = Callable[[str], str]

# Unicode's White_Space. Python's own idea of it takes in four more control characters.
WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

# Text beyond ASCII, with the neighbours that it may combine with. Short gaps are taken in, to save calls.
_STRETCH = re.compile(r"([^\r\n]?[^\0-\x7f]+(?:[^\r\n\x80-\U0010ffff]{1,16}[^\0-\x7f]+)*[^\r\n]?)")


def _by_character(step: Config) -> Normalize:
    """ASCII is looked up in a table that the reference fills in. The rest goes to the reference itself."""
    from tokenizers import Tokenizer

    config = {"normalizer": step, "model": {"type": "BPE", "vocab": {}, "merges": []}}
    slowly: Normalize = Tokenizer.from_buffer(msgspec.json.encode(config)).normalizer.normalize_str
    table = {code: slowly(chr(code)) or None for code in range(128)}
    line_end = slowly("\r\n")  # the one pair in ASCII that counts as a single character

    def quickly(text: str) -> str:
        return line_end.join([line.translate(table) for line in text.split("\r\n")])

    def normalize(text: str) -> str:
        if text.isascii():
            return quickly(text)
        return "".join([(slowly if at % 2 else quickly)(part) for at, part in enumerate(_STRETCH.split(text))])

    return normalize


def _step(step: Config) -> Normalize:
    if step["type"] in BY_CHARACTER:
        return _by_character(step)
    if step["type"] == "Strip":
        return lambda text: text.rstrip(WHITESPACE) if step["strip_right"] else text
    if "String" in step["pattern"]:
        return lambda text: text.replace(step["pattern"]["String"], step["content"])
    return partial(re.compile("  +").sub, step["content"].replace("\\", r"\\"))


def normalizer(steps: list[Config]) -> Normalize:
    """For steps that `seams.is_local` accepts."""
    functions = list(map(_step, steps))

    def normalize(text: str) -> str:
        for function in functions:
            text = function(text)
        return text

    return normalize
