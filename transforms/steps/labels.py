"""--id-field and --language-field: the columns `id` and `language`."""

import base64
from typing import Any

import msgspec

from corpusio.batches.batch import BadRow, Batch
from corpusio.batches.fields import field_of
from corpusio.batches.values import parsed
from transforms.conditions.comparing import comparable
from transforms.steps.base import TextStep
from transforms.steps.text import KINDS

_LONGEST_TAG = 100
_ID_REMEDY = "Set --id-field to the one holding the id."
_LANGUAGE_REMEDY = "Set --language-field to the one holding a tag such as en or tha_Thai."


def label(value: Any) -> str | int | None:
    """Of a value that is no list or object."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, str | int):
        return parsed(value)
    return None if comparable(value) is None else msgspec.json.encode(value).decode()  # NaN is a table's gap


class ReadId(TextStep, frozen=True):
    id_field: str

    def needs(self) -> dict[str, str]:
        return {self.id_field: _ID_REMEDY}

    def _id(self, row: dict[str, Any]) -> str | int | None:
        value = field_of(row, self.id_field, _ID_REMEDY)
        if kind := KINDS.get(type(value)):
            raise BadRow(f"{self.id_field!r} is {kind}, not an id. Set --id-field to a string or a number.")
        return label(value)

    def __call__(self, batch: Batch) -> Batch:
        return batch.compute("id", self._id, "fields")


class ReadLanguage(TextStep, frozen=True):
    language_field: str
    language: str | None  # for a row whose own tag is null or empty

    def needs(self) -> dict[str, str]:
        return {self.language_field: _LANGUAGE_REMEDY}

    def _tag(self, row: dict[str, Any]) -> str | None:
        value = comparable(field_of(row, self.language_field, _LANGUAGE_REMEDY))
        if value is not None and not (isinstance(value, str) and value.isprintable() and len(value) <= _LONGEST_TAG):
            raise BadRow(f"{self.language_field!r} is not a language tag. {_LANGUAGE_REMEDY}")
        return value or self.language

    def __call__(self, batch: Batch) -> Batch:
        return batch.compute("language", self._tag, "fields")
