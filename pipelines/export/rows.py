"""The JSON line that export writes for a row."""

from collections.abc import Container
from typing import Any

import msgspec

from corpusio.batches.batch import Batch
from corpusio.batches.fields import value_or_null
from corpusio.batches.shapes import Shape, shape_of
from corpusio.batches.values import decoded
from corpusio.settings.source import Source
from transforms.reading import other_fields, text_field

_encode = msgspec.json.Encoder(enc_hook=str).encode


def merged(added: dict[str, Any], others: dict[str, Any], taken: Container[str] = ()) -> dict[str, Any]:
    """One of `others` that would be overwritten is renamed, though to no name in `taken`."""
    row = dict(others)
    for name, value in added.items():
        if (old := row.pop(name, value)) != value:
            while name in taken or name in others or name in row:
                name = f"original_{name}"
            row[name] = old
    return added | row


def _one_line(line: bytes) -> bytes:
    """In valid JSON a raw carriage return is only spacing, but many readers would end the line at it."""
    return line if line.endswith(b"}\n") and b"\r" not in line else line.replace(b"\r", b"").strip() + b"\n"


def json_lines(source: Source, batch: Batch) -> tuple[list[bytes], Shape]:
    """And their shape. A row that no step has changed, and that gains no label, is written as it was typed."""
    rows, texts, tagged = batch["fields"], batch["text"], source.language or source.language_field
    field, written = text_field(source), list(rows)

    def spelled(number: int) -> bytes:
        row, text = rows[number], texts[number]
        is_null = not (text or source.text_template or source.prompt_field) and value_or_null(row, field) is None
        added = {"text": None if is_null else text}
        if source.id_field:
            added["id"] = value_or_null(row, source.id_field)
        if tagged:
            added["language"] = batch["language"][number] if source.language_field else source.language
        row = merged(added, other_fields(row, field), row)
        # As JSON has its values. The text is long, and needs no round trip.
        written[number] = decoded(_encode(row | {"text": None})) | {"text": row["text"]}
        return _encode(row) + b"\n"

    if "verbatim" not in batch or field != "text" or source.id_field not in (None, "id") or tagged:
        return list(map(spelled, range(len(batch)))), shape_of(written)
    lines = [
        _one_line(line) if row is read and (row["text"] is text or row["text"] == (text or None)) else spelled(number)
        for number, (row, text, read, line) in enumerate(
            zip(rows, texts, batch["fields_as_read"], batch["verbatim"], strict=True)
        )
    ]
    return lines, shape_of(written)
