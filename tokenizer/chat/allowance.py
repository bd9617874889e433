"""How much work a chat template may do on one conversation.

Work is counted, not timed, so that a conversation passes or fails alike on every machine.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from jinja2.utils import Namespace

_ITEM = 16  # what a member of a list or an object weighs, in characters
_PADDING = {"center", "ljust", "rjust", "zfill", "batch", "slice", "round", "to_bytes"}
_FORMATTING = {"%", "format", "format_map"}
_WIDTH = re.compile(r"[%:][^%{}\s]*?(\d{7,12})")
GROWING = {"*", "**", "replace", "join", "indent", "expandtabs", "tojson", *_PADDING, *_FORMATTING}


class Overrun(Exception):
    """The message says what the template did."""


def weight(value: Any) -> int:
    """About how many characters it would take to print."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Namespace):
        value = value._Namespace__attrs
    if isinstance(value, dict):
        return sum(map(weight, value.items()))
    if isinstance(value, list | tuple):
        return _ITEM * len(value) + sum(map(weight, value))
    return value.bit_length() if isinstance(value, int) else 1


def foreseen_weight(name: str, values: list[Any]) -> int:
    """Of what a GROWING operator, method or filter would make: one call to those can fill the memory."""
    texts = [value for value in values if isinstance(value, str)]
    number = max((abs(value) for value in values if isinstance(value, int)), default=0)
    if name == "*":
        return number * max((weight(value) for value in values if isinstance(value, Sized)), default=0)
    if name == "**":
        return weight(values[0]) * values[1] if isinstance(values[1], int) else 0
    if name in _PADDING:
        return number
    if name in _FORMATTING:
        return sum(map(int, _WIDTH.findall(texts[0]))) if texts else 0
    if name == "replace":
        return texts[0].count(texts[1]) * len(texts[2]) if len(texts) > 2 else 0
    if name == "join":
        return len(values[0]) * len(values[1]) if len(values) > 1 and isinstance(values[1], Sized) else 0
    width = max([number, *map(len, texts[1:])])  # of an indent
    return width and width * (1 + str(values[0]).count("," if name == "tojson" else "\n" if name == "indent" else "\t"))


class Allowance(threading.local):
    """What is left for the conversation that this thread is rendering."""

    steps = largest = total = 0
    blocks = 0  # the `generation` blocks that it has run

    def renew(self, messages: int, size: int) -> None:
        """Some templates pass over all messages for each one, or copy the text so far."""
        self.steps, self.blocks = 500_000 + 2000 * messages, 0
        self.largest = 1_000_000 + 16 * size + 1000 * messages
        self.total = self.largest * (32 + 4 * messages)

    def step(self) -> None:
        self.steps -= 1
        if self.steps < 0:
            raise Overrun("takes too many steps")

    def fit(self, size: int) -> None:
        if size > self.largest or self.total < 0:
            raise Overrun("makes too much text")

    def made(self, value: Any) -> Any:
        self.total -= (size := len(value) if type(value) is str else weight(value))
        self.fit(size)
        return value

    def looped(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.step()
            yield item

    def gathered(self, parts: Iterable[str]) -> list[str]:
        kept, size = [], 0
        for part in parts:
            self.fit(size := size + len(part))
            kept.append(part)
        return kept
