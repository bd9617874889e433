"""Reading all the strings of a row, for files that have no one text field."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

EVERY_STRING = "\0every string"  # as a source's text_field: a row's text is then what `pack_strings` gives


def pack_strings(record: dict[str, Any]) -> str:
    return msgspec.json.encode([pair for key, value in record.items() for pair in _strings(value, key)]).decode()


def unpack_strings(text: str) -> list[tuple[str, str]]:
    """Each string after its field, which is like `question`, `meta.hint` or `choices[2]`."""
    return msgspec.json.decode(text, type=list[tuple[str, str]])


def _strings(value: Any, field: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield field, value
    elif isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # some tables store text as bytes, and others images
            yield field, value.decode()
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _strings(inner, f"{field}.{key}")
    elif isinstance(value, list):
        for number, inner in enumerate(value):
            yield from _strings(inner, f"{field}[{number}]")
