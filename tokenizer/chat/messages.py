"""A row's messages and tools in one form, however they were stored."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

import msgspec

from corpusio.batches.batch import BadRow
from corpusio.batches.values import parsed, with_leaves

Message = dict[str, Any]

REASONING = ("reasoning_content", "thinking", "reasoning")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "observation": "tool"}
_SAYING = {"content", "tool_calls"}
_SHAPE = "Set --chat-field to a list of objects with role and content, or with from and value."
_BINARY = "<bytes>"  # stands for an image, say: templates only ask whether there is one


class Arguments(dict[str, Any]):
    """Those that were stored as JSON. Most templates take them for an object, and some for that text."""

    text = ""

    def __str__(self) -> str:
        return self.text or json.dumps(self, ensure_ascii=False)

    def __add__(self, other: str) -> str:
        return str(self) + other

    def __radd__(self, other: str) -> str:
        return other + str(self)


def is_conversation(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def holds_messages(value: Any) -> bool:
    """Also as a string, or as a list of strings. Those could be text, so more is asked of them."""
    first = _decoded(entries[0]) if isinstance(entries := _decoded(value), list) and entries else None
    keys = first.keys() if isinstance(first, dict) else set()
    return is_conversation(value) or keys >= {"from", "value"} or ("role" in keys and bool(keys & _SAYING))


def is_reply(message: Message) -> bool:
    return message["role"].lower() in ("assistant", "model")


def opted_out(field: str, message: Message) -> bool:
    """Raises BadRow."""
    if (weight := message.get("weight", 1)) not in (0, 1, "0", "1"):
        raise BadRow(f"a message of {field!r} has the weight {str(weight)[:40]}. A loss mask holds only 0 or 1.")
    return weight in (0, "0")


def has_parts(message: Message) -> bool:
    """A tool's result may be a list of anything."""
    if not isinstance(content := message.get("content"), list):
        return False
    return message.get("role") != "tool" or any(isinstance(p, dict) and p.get("type") == "text" for p in content)


def reasoning_apart(message: Message) -> Any:
    """What it has in a field of its own, unless its text has that between tags too."""
    reasoning, content = message.get("reasoning_content"), message.get("content")
    if isinstance(reasoning, str) and isinstance(content, str) and "think>" in content:
        return None if reasoning.strip() in content.rpartition("think>")[0] else reasoning
    return reasoning if isinstance(reasoning, str | list | dict) else None


def texts_of_parts(message: Message) -> list[str | None]:
    """None for a part that is something else, such as an image."""
    return [text if isinstance(text := part.get("text"), str) else None for part in message["content"]]


def messages_of(field: str, value: Any, from_table: bool, system: Any = None) -> list[Message]:
    """ShareGPT may keep the `system` prompt beside them. Raises BadRow."""
    if not isinstance(entries := _listed(value, from_table), list):
        raise BadRow(f"{field!r} is not a list of messages. {_SHAPE}")
    messages = list(map(_message, entries))
    if None in messages:
        raise BadRow(f"message {messages.index(None) + 1} of {field!r} lacks a role, or text as its content. {_SHAPE}")
    if system and isinstance(system, str) and entries and "from" in entries[0] and entries[0]["from"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return messages  # type: ignore[return-value]


def tools_of(value: Any, from_table: bool) -> list[Any] | None:
    """Raises BadRow."""
    tools = _listed(value, from_table)
    tools = [tools] if isinstance(tools, dict) else tools
    if not isinstance(tools, list):
        raise BadRow("'tools' is not a list of tools, nor the JSON of one. Mend the row, or rename that field.")
    return tools or None


def _listed(value: Any, from_table: bool) -> Any:
    """A table gives each object of a column the keys of all, as nulls. In JSON, a null was written."""
    value = _decoded(with_leaves(_without_nulls(value) if from_table else value, _plain))
    if value is None or (isinstance(value, str) and value.strip() in ("", "null")):
        return []
    return list(map(_decoded, value)) if isinstance(value, list) else value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _plain(value: Any) -> Any:
    """Some tables store text as bytes."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return _BINARY
    return parsed(value)


def _decoded(value: Any) -> Any:
    """The list or object that a string spells: as JSON, or as Python prints it, which is how pandas writes a CSV."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(value.strip())))
    return value


def _present(entry: Any) -> Any:
    return {key: value for key, value in entry.items() if value is not None} if isinstance(entry, dict) else entry


def _message(entry: Any) -> Message | None:
    """As `transformers` hands it to a template."""
    if not isinstance(message := _present(entry), dict):
        return None
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message["role"] = _SHAREGPT_ROLES.get(speaker.lower(), speaker.lower())
        if "value" in message:
            message["content"] = message.pop("value")
    if message.get("role") == "function_call":
        message |= {"role": "assistant", "function_call": message.get("content"), "content": ""}
    stored = message.pop("tool_calls", None), message.pop("function_call", None)
    if calls := any(stored) and _calls(*stored):
        message["tool_calls"] = calls
    content = message.get("content")
    if has_parts(message):
        parts = filter(None, message["content"])
        message["content"] = [_present(p) if isinstance(p, dict) else {"type": "text", "text": p} for p in parts] or ""
    has_content = content is not _BINARY if isinstance(content, str | list | dict) else content is None and calls
    if not (has_content and isinstance(message.get("role"), str)):
        return None
    if found := [message[key] for key in REASONING if key in message]:
        reasoning = next(filter(None, found), found[0])
        return message | {"thinking": message.get("thinking") or reasoning, "reasoning_content": reasoning}
    return message


def _calls(newer: Any, older: Any) -> list[Any]:
    """Those in tool_calls, and any others in function_call."""
    calls, functions = list(map(_call, _items(newer))), [_call(_as_stored(each)) for each in _items(older)]
    known = [call.get("function") for call in calls if isinstance(call, dict)]
    return calls + [{"type": "function", "function": each} for each in functions if each not in known]


def _items(value: Any) -> list[Any]:
    return [] if not (value := _decoded(value)) else value if isinstance(value, list) else [value]


def _as_stored(function: Any) -> Any:
    """ShareGPT keeps a whole call as JSON, and so its arguments."""
    if isinstance(function, dict) and isinstance(arguments := function.get("arguments"), dict):
        return function | {"arguments": Arguments(arguments)}
    return function


def _call(call: Any) -> Any:
    if not isinstance(call := _present(_decoded(call)), dict):
        return call
    if "function" in call:
        return call | {"function": _call(call["function"])}
    if isinstance(text := call.get("arguments"), str) and isinstance(held := _decoded(text.strip() or "{}"), dict):
        call["arguments"] = Arguments(held)
        call["arguments"].text = text
    return call
