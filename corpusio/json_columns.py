"""Making JSON lines open with `datasets.load_dataset("json", ...)`.

It takes the columns and their types from the first block of the first file, and fails on a later row that does not
fit them. A later row may lack a column. So only that block is ever changed, and only where it would mislead.
"""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from corpusio.readers.json_values import FAST, LENIENT

FIRST_BLOCK_BYTES = 10 << 20  # the block ends with the line that goes past them
_MOST_KEYS = 1000  # an object with more is a mapping, which `datasets` keeps as JSON

_KINDS = {str: "string", int: "integer", msgspec.Raw: "float", bool: "boolean", list: "list", dict: "object"}
_BLANKS = {"string": '""', "float": "0.0", "integer": "0", "boolean": "false", "list": "[]", "object": "{}"}

Slot = tuple[Any, Any]  # an object and a key that it may lack, or a list and a place in it


class Shape(Struct):
    """What some JSON values are, nulls aside."""

    kinds: set[str] = set()
    keys: dict[str, "Shape"] = {}  # of the objects among them
    items: "Shape | None" = None  # of the lists

    def add(self, other: "Shape") -> "Shape":
        self.kinds |= other.kinds
        for key, shape in other.keys.items():
            self.keys.setdefault(key, Shape()).add(shape)
        self.keys = {key: self.keys[key] for key in sorted(self.keys)[:_MOST_KEYS]}
        if other.items:
            self.items = (self.items or Shape()).add(other.items)
        return self


def _decode(line: bytes) -> dict[str, Any]:
    try:
        return FAST.decode(line)
    except ValueError:
        return LENIENT.decode(line.decode())


def _kinds(values: Iterable[Any]) -> set[str]:
    return {_KINDS[kind] for kind in set(map(type, values)) if kind in _KINDS}


def _shape(values: list[Any]) -> Shape:
    shape = Shape(_kinds(values))
    if "object" in shape.kinds:
        objects = [value for value in values if type(value) is dict]
        for key in sorted(set(chain.from_iterable(objects)))[:_MOST_KEYS]:
            shape.keys[key] = _shape([each.get(key) for each in objects])
    if "list" in shape.kinds:
        shape.items = _shape([item for value in values if type(value) is list for item in value])
    return shape


def shape_of_lines(lines: list[bytes]) -> Shape:
    return _shape(list(map(_decode, lines)))


def _families(kinds: set[str]) -> set[str]:
    return kinds - {"integer"} if "float" in kinds else kinds


def _value(slot: Slot) -> Any:
    return slot[0].get(slot[1]) if isinstance(slot[0], dict) else slot[0][slot[1]]


def _mend_column(slots: list[Slot], wanted: Shape, name: str, changes: list[str]) -> None:
    """Where a block mixes types, or objects with different keys, `datasets` keeps JSON, which any later value fits."""
    found, kinds = _families(_kinds(map(_value, slots))), _families(wanted.kinds)
    if not found:
        if not kinds and not any(key in holder for holder, key in slots):
            slots[0][0][slots[0][1]] = None
        for (holder, key), kind in zip(slots[:2], (kind for kind in _BLANKS if kind in kinds), strict=False):
            holder[key] = _decode(b'{"": %s}' % _BLANKS[kind].encode())[""]
            changes.append(f"{name} is {_BLANKS[kind]} where it had no value")
    elif len(found) == 1 and found != {"string"} and kinds - found:
        holder, key = next(slot for slot in slots if _value(slot) is not None)
        text = msgspec.json.encode(holder[key]).decode()
        if found == {"integer"} and kinds == {"float"}:
            holder[key] = msgspec.Raw(f"{text}.0")
        else:
            holder[key] = text
            changes.append(f"{name} is written as a string")
    values = [value for value in map(_value, slots) if value is not None]
    if _kinds(values) == {"object"} and all(value.keys() == values[0].keys() for value in values):
        _mend_keys(values, wanted, f"{name}.", changes)
    elif _kinds(values) == {"list"} and wanted.items and wanted.items.kinds:
        if not any(values):
            values[0].append(None)
        _mend_column([(each, at) for each in values for at in range(len(each))], wanted.items, f"{name}[0]", changes)


def _mend_keys(objects: list[dict[str, Any]], wanted: Shape, prefix: str, changes: list[str]) -> None:
    for key, shape in sorted(wanted.keys.items()):
        _mend_column([(each, key) for each in objects], shape, prefix + key, changes)


def _mend_lines(lines: list[bytes], wanted: Shape, stand_ins: dict[str, Any], changes: list[str]) -> list[bytes]:
    rows = list(map(_decode, lines))
    before = list(map(msgspec.json.encode, rows))
    for key, value in stand_ins.items():
        if key in wanted.keys and wanted.keys[key].kinds and all(row.get(key) is None for row in rows):
            rows[0][key] = value
    _mend_keys(rows, wanted, "", changes)
    after = map(msgspec.json.encode, rows)
    return [line if old == new else new for line, old, new in zip(lines, before, after, strict=True)]


def mended(
    blocks: Iterable[bytes | memoryview], wanted: Shape, path: str, stand_ins: dict[str, Any] | None = None
) -> Iterator[bytes | memoryview]:
    """A file's blocks of whole lines, such that its first block shows the `wanted` shape of all rows.

    The first row takes a missing key's value from `stand_ins`. Any other change of a value is a warning.
    """
    blocks, start, changes = iter(blocks), b"", list[str]()
    while len(start) <= FIRST_BLOCK_BYTES and (block := next(blocks, None)) is not None:
        start += block
    for _ in range(len(wanted.keys) + 1):  # a row that grows may push another out of the block
        end = start.find(b"\n", FIRST_BLOCK_BYTES) + 1 or len(start)
        lines = start[: end - 1].split(b"\n")
        if (new := _mend_lines(lines, wanted, stand_ins or {}, changes)) == lines:
            break
        start = b"\n".join(new) + start[end - 1 :]
    if changes:
        logging.getLogger("tokenloom").warning(
            f"{path}: so that `datasets` infers the later rows' types, in one early row {'; '.join(changes[:10])}."
        )
    yield start
    yield from blocks
