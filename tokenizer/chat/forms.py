"""Other forms of a message, which say the same, for a template that cannot show the one that was stored.

Each function gives the message itself where it has nothing to change.
"""

import json
import re
from typing import Any

from tokenizer.chat.messages import REASONING, Message, has_parts, reasoning_apart, texts_of_parts
from tokenizer.chat.said import HIDDEN, THINK

_USUAL_ROLES = {"developer": "system", "function": "tool", "ipython": "tool", "model": "assistant"}
_THOUGHT = re.compile(r"\s*<think>\n*(.*?)\n*</think>\n*(.*)", re.DOTALL)
_HIDING = re.compile(rf"(?:</?think>\s*){{1,2}}(?=<{HIDDEN}think>)|(?<=<){HIDDEN}(?=/?think>)")


def _as_text(message: Message, template: str) -> Message:
    """Templates that read parts put nothing between them either."""
    content = message.get("content")
    if not isinstance(content, list | dict):
        return message
    texts = texts_of_parts(message) if has_parts(message) else [json.dumps(content, ensure_ascii=False)]
    return message if None in texts else message | {"content": "".join(filter(None, texts))}


def _as_parts(message: Message, template: str) -> Message:
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _with_content(message: Message, template: str) -> Message:
    return message if "content" in message else message | {"content": ""}


def _with_null_content(message: Message, template: str) -> Message:
    return message | {"content": None} if "tool_calls" in message and not message.get("content") else message


def _with_usual_role(message: Message, template: str) -> Message:
    return message | {"role": _USUAL_ROLES[message["role"]]} if message["role"] in _USUAL_ROLES else message


def nested(entry: Any) -> Any:
    """A tool or a call, with its name and the rest under `function`."""
    return {"type": "function", "function": entry} if isinstance(entry, dict) and "function" not in entry else entry


def _with_calls_both_ways(message: Message, template: str) -> Message:
    calls = message.get("tool_calls", ())
    if not calls or not all(isinstance(call, dict) and isinstance(nested(call)["function"], dict) for call in calls):
        return message
    return message | {"tool_calls": [nested(call) | nested(call)["function"] for call in calls]}


def _with_reasoning_apart(message: Message, template: str) -> Message:
    content = message.get("content")
    if message.get("reasoning_content") or not (found := isinstance(content, str) and _THOUGHT.fullmatch(content)):
        return message
    return message | {"content": found[2], "reasoning_content": found[1], "thinking": found[1]}


def _with_reasoning_inside(message: Message, template: str) -> Message:
    """Only for a template that knows the tags. They are hidden from it, or it would cut there."""
    content, reasoning = message.get("content") or "", reasoning_apart(message) or ""
    if "think>" not in template or not (isinstance(content, str) and isinstance(reasoning, str)):
        return message
    if reasoning.strip():
        content = f"<think>\n{reasoning.strip()}\n</think>\n\n{content.lstrip()}"
    rest = {key: value for key, value in message.items() if key not in REASONING}
    return rest | {"content": THINK.sub(lambda tag: f"<{HIDDEN}{tag[0][1:]}", content)}


def _with_calls_inside(message: Message, template: str) -> Message:
    """Only for a template that tells the model to write its calls so, as SmolLM3's does."""
    content, functions = message.get("content") or "", [nested(call) for call in message.get("tool_calls", ())]
    if not (functions and "<tool_call>" in template and "tool_calls" not in template and isinstance(content, str)):
        return message
    if not all(isinstance(each, dict) and isinstance(each["function"], dict) for each in functions):
        return message
    calls = [{key: own for key, own in each["function"].items() if key not in ("id", "type")} for each in functions]
    spelled = [f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls]
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [content, *spelled]))}


def revealed(output: str) -> str:
    """With the tags that were hidden, in place of any that the template wrote for want of reasoning."""
    return _HIDING.sub("", output) if HIDDEN in output else output[:]  # as a plain string


def positions_revealed(output: str, positions: list[int]) -> list[int]:
    """Where some places in the output are once it is revealed."""
    gone = [found.span() for found in _HIDING.finditer(output)] if HIDDEN in output else []
    return [at - sum(min(stop, at) - start for start, stop in gone if start < at) for at in positions]


# Tried on all messages at once, alone and together, since a template that fails does not say on which.
FOR_ALL = (_as_text, _with_content, _with_null_content, _with_usual_role, _with_calls_both_ways, _as_parts)
# Then tried in turn on those that lost something.
FOR_EACH = (_with_reasoning_apart, _with_reasoning_inside, _with_calls_inside)
