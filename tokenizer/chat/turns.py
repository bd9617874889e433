"""Where the assistant's turns lie in what a template makes of an outline, when no `generation` block says so.

A turn is what the model would write: it starts where the generation prompt ends, and stops after the token that ends
it. The outline's numbers show where each message's words are. What is left is to divide the *gaps* between messages.
"""

import os
import re
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from tokenizer.chat.messages import Message, has_parts, is_reply
from tokenizer.chat.said import NUMBER, Outline, spelled
from tokenizer.markers import is_end

Render = Callable[[list[Message], bool], str | None]  # with the generation prompt or not. None if the template fails

TAG = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{2,40}\]")  # may be a token. No tokenizer is asked, so all agree
NEXT_TAG = re.compile(rf"\s*({TAG.pattern})")
_LAST_TAG = re.compile(rf"({TAG.pattern})\s*\Z")
_CLOSES_PART = re.compile("</.*(call|function|think).*")  # of a reply, and so ends no turn
_SPARE = spelled(999_999)
_QUESTION, _REPLY = {"role": "user", "content": "Go on"}, {"role": "assistant", "content": _SPARE}


class Unsure(Exception):
    """The assistant's words cannot be told from the rest."""


class Turn(NamedTuple):
    message: int
    first: int  # the places of its first and last numbers among the `pieces`
    last: int
    lead: str  # what it has before the one, and after the other
    trail: str
    ending: str  # as much of its trail as does not depend on what is said


def last_tag(text: str) -> str:
    """The one that it ends with, but for whitespace."""
    return found[1] if (found := _LAST_TAG.search(text.rstrip()[-50:])) else ""


def _shared(probe: str | None, gap: str) -> int:
    """The length of their common start, without part of a tag."""
    size = len(os.path.commonprefix([probe or "", gap]))  # noqa: RUF071 - these are no paths
    return next((tag.start() for tag in TAG.finditer(gap) if tag.start() < size < tag.end()), size)


def _saying(message: Message, number: str) -> Message:
    if has_parts(message):
        return message | {"content": [*message["content"], {"type": "text", "text": number}]}
    return message | {"content": (content if isinstance(content := message.get("content"), str) else "") + number}


class Turns:
    """Of an outline. Raises Unsure."""

    def __init__(self, outline: Outline, output: str | None, render: Render, eos: str | None) -> None:
        self._render, self._eos = render, eos
        self.messages = list(outline.messages)
        self._kinds = {spelled(n): each[:2] for n, each in enumerate(outline.said, 1)}
        for silent in sorted(set(range(len(self.messages))) - {each.message for each in outline.said}):
            self._kinds[number := spelled(len(self._kinds) + 1)] = silent, "text"
            self.messages[silent] = _saying(self.messages[silent], number)
        if (output := output if len(self._kinds) == len(outline.said) else render(self.messages, False)) is None:
            raise Unsure
        self.output, self.pieces = output, NUMBER.split(output)  # gaps, with a number between each two
        self._leads, self._trails = dict[str, str](), dict[str, str]()  # by gap, since most turns have the same
        # A template may repeat a number later, as when a tool's result is headed by the name in the call.
        places = {self.pieces[at]: at for at in reversed(range(1, len(self.pieces), 2))}
        if not places.keys() <= self._kinds.keys():
            raise Unsure
        runs = groupby(sorted(places.values()), lambda at: self._kinds[self.pieces[at]][0])
        self.turns = [self._turn(message, list(own)) for message, own in runs if is_reply(self.messages[message])]

    def _turn(self, message: int, places: list[int]) -> Turn:
        first, last = places[0], places[-1]
        before, after = self.pieces[first - 1], self.pieces[last + 1]
        if before not in self._leads:
            self._leads[before] = before[self._start(message, first) :]
        if after not in self._trails:
            self._trails[after] = after[: self._stop(message, last)]
        trail = self._trails[after]
        ending = last_tag(trail) if self._kinds[self.pieces[last]][1] == "tool call" else trail
        return Turn(message, first, last, self._leads[before], trail, ending)

    def _probe(self, messages: list[Message], place: int, prompting: bool = False) -> str | None:
        """What follows the number at a place, or begins the output, when the template gets other messages."""
        if (output := self._render(messages, prompting)) is None:
            return None
        if place > 0:
            number = self.pieces[place]
            parts = output.split(number)[1 + self.pieces[:place].count(number) :]
            return NUMBER.split(parts[0])[0] if parts else None
        return NUMBER.split(output)[0]

    def _start(self, message: int, first: int) -> int:
        """In the gap before its first number."""
        gap, earlier = self.pieces[first - 1], self.messages[:message]
        prompted, unprompted = (self._probe(earlier, first - 2, prompting) for prompting in (True, False))
        if (start := _shared(prompted, gap)) > _shared(unprompted, gap) or prompted == gap:
            return start
        # There is no generation prompt, or not here. Then the header is what any reply would have.
        asks_again = any(each["role"] == "user" for each in self.messages[message:])
        if (header := self._probe([*earlier, _REPLY, *[_QUESTION] * asks_again], first - 2)) is not None:
            return _shared(header, gap)
        if self._kinds[self.pieces[first]][1] != "text":
            raise Unsure
        return len(gap)

    def _stop(self, message: int, last: int) -> int:
        """In the gap after its last number."""
        gap, so_far = self.pieces[last + 1], self.messages[: message + 1]
        if end := next((tag for tag in TAG.finditer(gap) if is_end(tag[0], self._eos)), None):
            return end.end()
        # Its own is what the template writes whether or not another message follows.
        other = self._probe([*so_far, _QUESTION] if last + 2 == len(self.pieces) else so_far, last)
        if other is None and last + 2 < len(self.pieces) and self._kinds[self.pieces[last]][1] != "text":
            raise Unsure
        own = gap if other is None and last + 2 == len(self.pieces) else gap[: _shared(other, gap)]
        if (tag := last_tag(own)) and not _CLOSES_PART.fullmatch(tag):
            return len(own.rstrip())
        following = NEXT_TAG.match(gap, len(own.rstrip()))  # as in GLM, where the next header is what stops the model
        return following.end() if following else len(own)
