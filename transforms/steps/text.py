"""Giving each row its text: from a field, or from --text-template."""

import string
from functools import lru_cache
from typing import Any, Self

import msgspec

from corpusio.batches.batch import BadRow, Batch, each_row
from corpusio.batches.fields import field_of
from corpusio.messages.errors import UsageError
from corpusio.readers.rows import too_large
from corpusio.settings.source import Source
from tokenizer.chat.messages import is_conversation
from transforms.steps.base import TextStep

KINDS = {bool: "true or false", list: "a list", dict: "an object"}
_TEXT_REMEDY = "Set --text-field to the one holding the text, or --chat-field to one holding messages."
_TEMPLATE_REMEDY = "Name only fields of text or numbers in --text-template."


def readable(row: dict[str, Any] | BadRow) -> dict[str, Any]:
    if isinstance(row, BadRow):
        raise row
    return row


class MakeText(TextStep, frozen=True, kw_only=True):
    """Exactly one of these runs. It also rejects the rows that the reader could not make out."""

    max_document_size: int

    def text(self, row: dict[str, Any]) -> str:
        """Empty if the row has none. Raises BadRow."""
        raise NotImplementedError

    def texts(self, batch: Batch) -> list[Any]:
        """With a BadRow where there is none."""
        return each_row(lambda row: self._fitting(self.text(readable(row))), batch["fields"])

    def _fitting(self, text: str) -> str:
        if 4 * len(text) > (limit := self.max_document_size) and len(text.encode()) > limit:
            raise too_large(Source(max_document_size=limit))
        return text

    def __call__(self, batch: Batch) -> Batch:
        return batch.add_or_reject("text", self.texts(batch))


def string_of(value: Any, path: str, remedy: str, joint: str | None = None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise BadRow(f"{path!r} is not valid UTF-8. Write the table again with UTF-8 text.") from None
    if isinstance(value, list) and all(item is None or isinstance(item, str | bytes) for item in value):
        if joint is not None:
            return joint.join(string_of(item, path, remedy, joint) for item in value if item is not None)
        remedy = "If its strings are the parts of one document, set --join-lists '\\n\\n'."
    elif is_conversation(value):
        raise BadRow(f"{path!r} is a list of messages, not text. Read it with --chat-field {path} instead.")
    raise BadRow(f"{path!r} is {KINDS.get(type(value), 'a number')}, not text. {remedy}")


class ReadText(MakeText, frozen=True):
    text_field: str
    join_lists: str | None

    @classmethod
    def of(cls, source: Source) -> Self | None:
        if source.text_template is not None or source.chat_field or source.prompt_field:
            return None
        return cls(source.text_field or "text", source.join_lists, max_document_size=source.max_document_size)

    def needs(self) -> dict[str, str]:
        return {self.text_field: _TEXT_REMEDY}

    def text(self, row: dict[str, Any]) -> str:
        return string_of(field_of(row, self.text_field, _TEXT_REMEDY), self.text_field, _TEXT_REMEDY, self.join_lists)

    def texts(self, batch: Batch) -> list[Any]:
        """The hot path is that of rows which each simply have a text."""
        path = self.text_field
        try:
            texts = [row[path] for row in batch["fields"]]
        except (KeyError, TypeError):
            return super().texts(batch)
        is_plain = set(map(type, texts)) <= {str} and 4 * max(map(len, texts), default=0) <= self.max_document_size
        return texts if is_plain else super().texts(batch)


@lru_cache(maxsize=64)
def parse_template(template: str) -> list[tuple[str, str | None]]:
    """Pairs of literal text and the field after it. A field is only ever a key, never an attribute or an index."""
    remedy = "Write fields as {title} or {meta.body}, and a literal brace twice."
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise UsageError(f"--text-template {template!r}: {error}. {remedy}") from None
    for _, name, spec, conversion in parts:
        if name is not None and (spec or conversion or "[" in name or ".__" in name or "" in name.split(".")):
            raise UsageError(f"--text-template {template!r}: braces may hold only the name of a field. {remedy}")
    if not any(name for _, name, _, _ in parts):
        raise UsageError(f"--text-template {template!r} names no field. {remedy}")
    return [(literal, name) for literal, name, _, _ in parts]


class FillTemplate(MakeText, frozen=True):
    text_template: str
    join_lists: str | None

    def needs(self) -> dict[str, str]:
        return {name: _TEMPLATE_REMEDY for _, name in parse_template(self.text_template) if name}

    def _value(self, row: dict[str, Any], path: str) -> str:
        value = field_of(row, path, _TEMPLATE_REMEDY)
        if value is None or isinstance(value, str | bytes | list | dict):
            return string_of(value, path, _TEMPLATE_REMEDY, self.join_lists)
        return msgspec.json.encode(value).decode()

    def text(self, row: dict[str, Any]) -> str:
        parts = [(words, self._value(row, name) if name else "") for words, name in parse_template(self.text_template)]
        if not any(value for _, value in parts):  # the template's own words make no document
            return ""
        return "".join(words + value for words, value in parts)
