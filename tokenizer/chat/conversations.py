"""From a row's messages to the text that a chat template makes of them, in which all that they say is found."""

import json
import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

from corpusio.batches.batch import BadRow
from corpusio.settings.source import Chat
from tokenizer.chat.forms import FOR_ALL, FOR_EACH, nested
from tokenizer.chat.messages import Message, has_parts, texts_of_parts
from tokenizer.chat.said import Outline, Said, is_shown, numbers_in
from tokenizer.chat.turns import Turns

if TYPE_CHECKING:
    from tokenizers.normalizers import Normalizer

Tools = list[Any] | None

TRIAL = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
_SURROGATE = re.compile("[\ud800-\udfff]")
_MOST_OUTLINES = 256


@dataclass
class Shown:
    """What a template makes of an outline."""

    output: str
    lost: list[Said]
    turns: Turns | None = None  # once they are asked for


class Form(NamedTuple):
    """A conversation as a template gets it."""

    messages: list[Message]
    tools: Tools
    outline: Outline
    shown: Shown | None  # None if the template fails on the outline

    @property
    def lost(self) -> list[Said]:
        return self.shown.lost if self.shown else []


_shown: dict[tuple[str, bytes], Shown | None] = {}  # by template and outline. Most conversations share a few


@lru_cache(maxsize=16)
def any_of(tokens: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, tokens)) or "(?!)")


def conversation(chat: Chat, field: str, messages: list[Message], tools: Tools = None) -> tuple[Form, str]:
    """With its text, which is yet to be `revealed`. Raises BadRow."""
    for number, message in enumerate(messages, 1):
        joined = {"": "".join(filter(None, texts_of_parts(message)))} if has_parts(message) else {}
        refuse_special(chat, f"message {number} of {field!r}", message | joined)
    if tools:
        refuse_special(chat, "'tools'", tools)
    form = fitted(chat, messages, tools)
    text, template = rendered(chat, form.messages, form.tools), _template(chat, form.tools)
    if lost := form.lost or [each for each in form.outline.said if not is_shown(each.text, text, template)]:
        raise BadRow(
            f"{named(chat)} leaves out the {lost[0].kind} of message {lost[0].message + 1} of {field!r}, whose role is "
            f"{form.messages[lost[0].message]['role'][:40]!r}. Give a template that shows it with --chat-template."
        )
    return form, text


def fitted(chat: Chat, messages: list[Message], tools: Tools) -> Form:
    """The first form of which the template loses nothing, or else the best."""
    template, best = _template(chat, tools), None
    for own, own_tools in _forms(messages, tools, template):
        if not (form := _outlined(chat, own, own_tools)).shown:
            continue
        for change in FOR_EACH if form.lost else ():
            losing = {each.message for each in form.lost}
            changed = [change(each, template) if at in losing else each for at, each in enumerate(form.messages)]
            if changed != form.messages and (other := _outlined(chat, changed, own_tools)).shown:
                form = min(form, other, key=_kinds)
        best = min(best or form, form, key=_kinds)
        if not form.lost:
            break
    return best or Form(messages, tools, Outline(messages), None)  # the messages themselves will tell why it fails


def _kinds(form: Form) -> int:
    return len({each[:2] for each in form.lost})


def _forms(messages: list[Message], tools: Tools, template: str) -> Iterator[tuple[list[Message], Tools]]:
    """As they were stored, and then with ever more changes."""
    yield messages, tools
    changes = [change for change in FOR_ALL if any(change(each, template) is not each for each in messages)]
    all_tools = [tools, other] if (other := tools and list(map(nested, tools))) != tools else [tools]
    for count in range(len(changes) + 1):
        for chosen in combinations(changes, count):
            form = messages
            for change in chosen:
                form = [change(each, template) for each in form]
            yield from ((form, own) for own in all_tools[not count :])


def _outlined(chat: Chat, messages: list[Message], tools: Tools) -> Form:
    outline = Outline(messages)
    key = _template(chat, tools), pickle.dumps((outline.messages, tools, chat.variables))
    try:
        shown = _shown[key]
    except KeyError:
        if len(_shown) >= _MOST_OUTLINES:
            _shown.clear()
        shown = _shown[key] = _show(chat, outline, tools)
    return Form(messages, tools, outline, shown)


def _show(chat: Chat, outline: Outline, tools: Tools) -> Shown | None:
    if (output := tried(chat, tools, outline.messages)) is None:
        return None
    lost = [each._replace(text="") for each in outline.lost(numbers_in(output))]
    with suppress(BadRow):
        lost += outline.media if outline.media and output == rendered(chat, outline.without_media(), tools) else []
    return Shown(output, lost)


def tried(chat: Chat, tools: Tools, messages: list[Message], prompting: bool = False) -> str | None:
    """None if the template fails on these messages."""
    try:
        return rendered(chat, messages, tools, prompting)
    except BadRow as bad:
        if bad.fatal:
            raise
        return None


@lru_cache(maxsize=4)
def _normalizer(spelled: str) -> "Normalizer":
    from tokenizers import Tokenizer

    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    return Tokenizer.from_str(json.dumps({"normalizer": json.loads(spelled), "model": model})).normalizer


def refuse_special(chat: Chat, place: str, values: Any) -> None:
    text = " \0 ".join(_strings(values))
    found = any_of(chat.refused).search(text)
    for normalizer, tokens in chat.refused_normalized.items():
        found = found or any_of(tokens).search(_normalizer(normalizer).normalize_str(text))
    if found:
        raise BadRow(
            f"{place} spells the special token {found[0]!r}{' once it is normalized' * (found[0] not in text)}, which "
            "would get its real id. If that is meant, give the source allow_special (--allow-special)."
        )


def _strings(value: Any) -> Iterator[str]:
    """Keys too, since templates print tool calls as JSON."""
    for each in (*value, *value.values()) if isinstance(value, dict) else value:
        if isinstance(each, str):
            yield each
        elif isinstance(each, list | dict):
            yield from _strings(each)


def _template(chat: Chat, tools: Tools) -> str:
    return (tools and chat.for_tools) or chat.template


def named(chat: Chat) -> str:
    return f"the chat template {chat.name}".rstrip()


def rendered(chat: Chat, messages: list[Message], tools: Tools = None, prompting: bool = False) -> str:
    """Raises BadRow: a fatal one where the template is at fault, whatever the row."""
    from jinja2.sandbox import SecurityError

    from tokenizer.chat.allowance import Overrun
    from tokenizer.chat.sandbox import render

    remedy = "Mend it, or give another with --chat-template."
    try:
        text = render(_template(chat, tools), messages, tools, chat.variables, prompting)
    except (Overrun, SecurityError) as error:
        raise BadRow(f"{named(chat)} {brief(error)}. {remedy}", fatal=True) from None
    except (RecursionError, MemoryError, OverflowError):
        raise BadRow(f"{named(chat)} recurses or grows without bound. {remedy}", fatal=True) from None
    except Exception as error:
        raise BadRow(
            f"{named(chat)} fails on this conversation ({brief(error)}). Mend the row, or give another template "
            "with --chat-template."
        ) from None
    if not text:
        raise BadRow(f"{named(chat)} makes no text of this conversation. {remedy}")
    if not text.isascii() and _SURROGATE.search(text):
        raise BadRow(f"{named(chat)} writes half of a surrogate pair. {remedy}", fatal=True)
    return text


def brief(error: BaseException) -> str:
    """A template's own words, fit for one line of a terminal."""
    words = " ".join(str(error)[:200].split()).rstrip(".") or type(error).__name__
    return "".join(char if char.isprintable() else "?" for char in words)
