"""What the messages of a conversation say, and whether a template's output holds it.

A text may be in the output by chance, as when a reply repeats the question. So a template is first given an *outline*,
in which a number stands for each thing that is said. The numbers that it writes tell what it shows.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tokenizer.chat.messages import REASONING, Message, has_parts, reasoning_apart

HIDDEN = "\ufdd0"  # no character. Inside a tag, it keeps a template from cutting the text there
THINK = re.compile(f"(<{HIDDEN}?/?think>)")

_PRINTED = "7310000009137"  # no thing has number 0. Each part holds it, so it shows that they were printed as a list
NUMBER = re.compile(r"(731\d{6}9137)")
_MEDIA = re.compile("image|audio|video|file")
_BREAKS = re.compile(r"""[\s"'\\/\x00-\x1f]+""")  # what a template may trim or escape
_COMMANDS = re.compile(r"""(?<=["'])[</\[][^\s"']{2,40}(?=["'])""")


class Said(NamedTuple):
    message: int  # counted from 0
    kind: str  # text, reasoning, tool call or attachment
    text: str


def spelled(number: int) -> str:
    return f"731{number:06}9137"


def _leaves(value: Any, change: Callable[[Any], Any], but: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        return type(value)({key: each if key in but else _leaves(each, change, but) for key, each in value.items()})
    return [_leaves(each, change, but) for each in value] if isinstance(value, list) else change(value)


def _is_media(part: dict[str, Any]) -> bool:
    return "text" not in part and bool(_MEDIA.search(str(part.get("type"))))


class Outline:
    def __init__(self, messages: list[Message]) -> None:
        self.said: list[Said] = []
        self.media: list[Said] = []  # images and the like, which have no text to be found by
        self._at = 0
        self.messages = list(map(self._message, messages))

    def without_media(self) -> list[Message]:
        return [
            each | {"content": [part for part in each["content"] if not _is_media(part)]} if has_parts(each) else each
            for each in self.messages
        ]

    def lost(self, shown: frozenset[int]) -> list[Said]:
        """Given the numbers in the template's output."""
        lost = [each for number, each in enumerate(self.said, 1) if number not in shown]
        if 0 in shown:
            lost += [Said(at, "text", "") for at, each in enumerate(self.messages) if has_parts(each)]
        return lost

    def _number(self, kind: str, value: Any) -> Any:
        if value is None or (isinstance(value, str) and not value.strip()):
            return value
        self.said.append(Said(self._at, kind, value if isinstance(value, str) else ""))
        return spelled(len(self.said))

    def _text(self, text: Any) -> Any:
        """Templates look for the tags around reasoning, so those stay."""
        if not isinstance(text, str) or "think>" not in text:
            return self._number("text", text)
        pieces = THINK.split(text)
        for at in range(0, len(pieces), 2):
            is_closed = "/" in "".join(pieces[at + 1 : at + 2])
            pieces[at] = self._number("reasoning" if is_closed else "text", pieces[at])
        return "".join(pieces)

    def _part(self, part: dict[str, Any]) -> dict[str, Any]:
        if isinstance(part.get("text"), str):
            part = part | {"text": self._text(part["text"])}
        elif _is_media(part):
            self.media.append(Said(self._at, "attachment", ""))
        else:
            part = _leaves(part, self._text, ("type", "id", "tool_use_id", "signature", "closed"))
        return part | {"printed": _PRINTED}

    def _call(self, call: Any) -> Any:
        own = partial(_leaves, change=partial(self._number, "tool call"))
        if not isinstance(call, dict):
            return own(call)
        if not isinstance(function := call.get("function", call), dict):
            return call | {"function": own(function)}
        said = {key: own(value) for key, value in function.items() if key not in ("id", "type", "index")}
        changed = {key: value for key, value in said.items() if key in call}
        return call | changed | ({"function": function | said} if "function" in call else {})

    def _message(self, message: Message) -> Message:
        outline, content = dict(message), message.get("content")
        if has_parts(message):
            outline["content"] = list(map(self._part, message["content"]))
        elif content is not None:
            outline["content"] = _leaves(content, self._text)
        if reasoning := reasoning_apart(message):
            numbered = _leaves(reasoning, partial(self._number, "reasoning"), ("type",))
            outline |= {key: numbered for key in REASONING if message.get(key) == reasoning}
        if "tool_calls" in message:
            outline["tool_calls"] = list(map(self._call, message["tool_calls"]))
        self._at += 1
        return outline


def numbers_in(output: str) -> frozenset[int]:
    return frozenset(int(number[3:9]) for number in NUMBER.findall(output))


@lru_cache(maxsize=16)
def _commands(template: str) -> re.Pattern[str]:
    """Words such as /no_think, which a template may take out of a message and act on."""
    return re.compile("|".join(map(re.escape, sorted(_COMMANDS.findall(template), key=len, reverse=True))) or "(?!)")


def is_shown(text: str, output: str, template: str) -> bool:
    """As it is, or else word by word, since a template may trim it, or write it as JSON."""
    if text.strip() in output:
        return True
    output, at = output.casefold(), 0
    for word in _BREAKS.split(_commands(template).sub(" ", text)):
        forms = (word, json.dumps(word)[1:-1], repr(word)[1:-1]) if not word.isascii() else (word,)
        ends = (found + len(form) for form in map(str.casefold, forms) if (found := output.find(form, at)) >= 0)
        if (at := min(ends, default=-1)) < 0:
            return False
    return True
