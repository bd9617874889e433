"""The spans of a conversation's text that carry loss. A span that passes the text's end takes in its end marker."""

from contextlib import suppress
from functools import partial
from itertools import accumulate

from corpusio.batches.batch import BadRow
from corpusio.settings.source import Chat
from tokenizer.chat.conversations import TRIAL, Form, fitted, named, tried
from tokenizer.chat.forms import positions_revealed
from tokenizer.chat.messages import is_reply
from tokenizer.chat.said import NUMBER, spelled
from tokenizer.chat.turns import NEXT_TAG, Turns, Unsure, last_tag
from tokenizer.markers import is_end

Span = tuple[int, int]  # in characters


def _turns(chat: Chat, form: Form) -> Turns:
    """Conversations that share an outline share these."""
    if (shown := form.shown) is None:
        raise Unsure
    if shown.turns is None:
        render = partial(tried, chat, form.tools)
        shown.turns = Turns(form.outline, shown.output, render, chat.variables.get("eos_token"))
    return shown.turns


def _words(form: Form) -> dict[str, str]:
    return {spelled(number): each.text for number, each in enumerate(form.outline.said, 1)}


def _filled_in(form: Form, turns: Turns, text: str) -> list[Span] | None:
    """If the text is the outline's output, with the words for the numbers, as they are or trimmed."""
    pieces, words = list(turns.pieces), _words(form)
    said = [words.get(number, "") for number in pieces[1::2]]
    for pieces[1::2] in (said, map(str.strip, said)):
        if "".join(pieces) == text:
            at = list(accumulate(map(len, pieces), initial=0))
            return [(at[each.first] - len(each.lead), at[each.last + 1] + len(each.trail)) for each in turns.turns]
    return None


def _only_places(text: str, frames: list[str]) -> list[int]:
    """Where each frame starts, if the text is these with anything between them, and in one way only."""
    earliest, at = [], 0
    for frame in frames[:-1]:
        earliest.append(at := text.find(frame, at))
        if at < 0:
            raise Unsure
        at += len(frame)
    latest = [len(text) - len(frames[-1])]
    for frame in reversed(frames[1:-1]):
        latest.insert(0, text.rfind(frame, 0, latest[0]))
    if earliest != [0, *latest[:-1]] or at > latest[-1] or not text.endswith(frames[-1]):
        raise Unsure
    return [0, *latest]


def _between_frames(chat: Chat, form: Form, turns: Turns, text: str) -> list[Span]:
    """For a template that rewrites. It gets the others' real messages, so all but the replies come out as in `text`."""
    pairs = zip(form.messages, turns.messages, strict=True)
    output = tried(chat, form.tools, [outline if is_reply(real) else real for real, outline in pairs]) or ""
    frames, at, words = [], 0, _words(form)
    for each in turns.turns:
        first, last = turns.pieces[each.first], turns.pieces[each.last]
        if any(output.count(number) != turns.output.count(number) for number in (first, last)):
            raise Unsure
        start, stop = output.find(first), output.find(last) + len(last)
        if not (output.endswith(each.lead, 0, start) and output.startswith(each.trail, stop)):
            raise Unsure
        frames.append(output[at : start - len(each.lead)])
        at = stop + len(each.trail) - len(each.ending)
    frames = [NUMBER.sub(lambda found: words.get(found[0], found[0]), frame) for frame in (*frames, output[at:])]
    places = _only_places(text, frames)
    return [(places[n] + len(frames[n]), places[n + 1] + len(each.ending)) for n, each in enumerate(turns.turns)]


def _replies(chat: Chat, form: Form, text: str) -> list[tuple[int, Span]]:
    """Each of the assistant's turns, after the number of its message."""
    if not (turns := _turns(chat, form)).turns:
        return []
    spans = _filled_in(form, turns, text) or _between_frames(chat, form, turns, text)
    return [(each.message, span) for each, span in zip(turns.turns, spans, strict=True)]


def _usual_ending(chat: Chat) -> str:
    with suppress(Unsure):
        return next((each.trail for each in _turns(chat, fitted(chat, TRIAL * 2, None)).turns), "")
    return ""


def _is_closed(chat: Chat, text: str) -> bool:
    """Whether it ends with a token that ends a turn."""
    tag = last_tag(text)
    return bool(tag) and (is_end(tag, chat.variables.get("eos_token")) or tag == last_tag(_usual_ending(chat)))


def _closed(chat: Chat, text: str, block: Span) -> Span:
    """With the token that ends its turn, or the model would never learn to stop."""
    start, stop = block
    if _is_closed(chat, text[start:stop]):
        return block
    if (found := NEXT_TAG.match(text, stop)) and _is_closed(chat, found[1]):
        return start, found.end()
    ending = _usual_ending(chat)
    return start, stop + len(ending) * (text.startswith(ending, stop) and not text.endswith(ending, start, stop))


def _is_wanted(block: Span, replies: list[tuple[int, Span]], skipped: set[int]) -> bool:
    """A block belongs to the turns that it overlaps, or else to the nearest."""
    distances = [max(start - block[1] + 1, block[0] - stop + 1, 0) for _, (start, stop) in replies]
    owners = [message for (message, _), own in zip(replies, distances, strict=True) if own == min(distances)]
    if len(wanted := {message not in skipped for message in owners}) != 1:
        raise Unsure
    return wanted.pop()


def loss_spans(chat: Chat, field: str, form: Form, text: str, skipped: set[int]) -> list[Span]:
    """In the text once it is revealed. The messages whose numbers are `skipped` get none. Raises BadRow."""
    if skipped and skipped >= {at for at, each in enumerate(form.messages) if is_reply(each)}:
        return []
    try:
        if blocks := getattr(text, "blocks", None):
            replies = _replies(chat, form, text) if skipped else []
            spans = [_closed(chat, text, each) for each in blocks if not skipped or _is_wanted(each, replies, skipped)]
        else:
            spans = [span for message, span in _replies(chat, form, text) if message not in skipped]
    except Unsure:
        raise BadRow(
            f"in what {named(chat)} makes of {field!r}, the assistant's words cannot be told from the rest for "
            "certain. Mark them in the template, with {% generation %} and {% endgeneration %}."
        ) from None
    if spans and not text[spans[-1][1] :].strip():
        tag = last_tag(text[slice(*spans[-1])])
        if not (tag and (tag in chat.template or _is_closed(chat, tag))):
            spans[-1] = spans[-1][0], len(text) + 1  # only the marker ends this turn
    ends = positions_revealed(text, [end for span in spans for end in span])
    return [(start, stop) for start, stop in zip(ends[::2], ends[1::2], strict=True) if start < stop]
