"""What the values of some JSON rows are. Unlike a kept field's type, it can describe any rows, however uneven."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from msgspec import Raw, Struct

_KINDS = {str: "string", int: "integer", Raw: "float", bool: "boolean", list: "list", dict: "object"}
_MOST_KEYS = 200  # objects with more are mappings, whose keys are data
_MOST_LEVELS = 16
# Strings that a reader may take for something else.
_LOOKS = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d(?:[T ][\d:+Z-]+)?\Z)"
    r'|(?P<json>\s*(?:["[{]|(?:-?\d*\.?\d*(?:[eE][+-]?\d*)?|true|false|null|NaN|-?Infinity)(?<=\S)\s*\Z))'
)


class Shape(Struct, frozen=True, omit_defaults=True):
    """Nulls aside. This is stored format.

    Besides JSON's own kinds there are "date" and "json" for strings that look so, "long" for an integer that a float
    would round, "unsigned" for one that needs all of 64 bits, and "opaque" for what is too wide or deep to describe.
    """

    kinds: tuple[str, ...] = ()
    keys: dict[str, "Shape"] = {}  # of the objects among them
    items: "Shape | None" = None  # of the lists


_OPAQUE = Shape(("opaque",))


def _size(large: int) -> str:
    return "long" if -(2**63) <= large < 2**63 else "unsigned" if 0 < large < 2**64 else "float"


def shape_of(values: list[Any], level: int = 0) -> Shape:
    """Of values as `decoded` gives them."""
    types = set(map(type, values))
    kinds, columns, items = {_KINDS[each] for each in types if each in _KINDS}, defaultdict(list), None

    def only(kind: type) -> list[Any]:
        return [] if kind not in types else values if len(types) == 1 else [v for v in values if type(v) is kind]

    kinds |= {found.lastgroup or "" for found in filter(None, map(_LOOKS.match, only(str)))}
    if (integers := only(int)) and max(-min(integers), max(integers)) > 2**53:
        kinds |= {_size(each) for each in integers if abs(each) > 2**53}
    for key, value in chain.from_iterable(map(dict.items, only(dict))):
        columns[key].append(value)
    if level > _MOST_LEVELS or (level and len(columns) > _MOST_KEYS):
        return _OPAQUE
    if list in types:
        items = shape_of(list(chain.from_iterable(only(list))), level + 1)
    return Shape(tuple(sorted(kinds)), {key: shape_of(columns[key], level + 1) for key in sorted(columns)}, items)


def joined(shapes: Iterable[Shape | None], level: int = 0) -> Shape:
    """That of all their values. Their order has no say."""
    kinds, columns, items = set[str](), defaultdict(list), []
    for shape in filter(None, shapes):
        kinds.update(shape.kinds)
        items += [shape.items] if shape.items else []
        for key, own in shape.keys.items():
            columns[key].append(own)
    if "opaque" in kinds or (level and len(columns) > _MOST_KEYS):
        return _OPAQUE
    keys = {key: joined(columns[key], level + 1) for key in sorted(columns)}
    return Shape(tuple(sorted(kinds)), keys, joined(items, level + 1) if items else None)
