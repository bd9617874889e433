"""Columns' types, as a dataset card spells them for `datasets`."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from corpusio.batches.shapes import Shape

_FIRST = ("text", "source", "language", "id", "input_ids")
_JSON = pa.json_()
_SCALARS = {
    frozenset(): pa.null(),
    frozenset({"boolean"}): pa.bool_(),
    frozenset({"integer"}): pa.int64(),
    frozenset({"integer", "long"}): pa.int64(),
    frozenset({"float"}): pa.float64(),
    frozenset({"integer", "float"}): pa.float64(),
}


def features_of(fields: pa.Schema | pa.StructType) -> list[dict[str, Any]]:
    return [{"name": field.name} | _feature(field.type) for field in fields]


def _feature(kind: pa.DataType) -> dict[str, Any]:
    if pa.types.is_struct(kind):
        return {"struct": features_of(kind)}
    if pa.types.is_list(kind):
        inner = _feature(kind.value_type)
        return {"list": inner.get("dtype", inner)}
    return {"dtype": "json" if kind == _JSON else "float64" if kind == pa.float64() else str(kind)}


def json_schema(rows: Shape) -> pa.Schema:
    """The types under which `datasets` changes the fewest values of JSON lines.

    It respells a string that looks like a date, unless the column is of JSON. But once any is, it rounds all fractions.
    """
    types = {_type(leaf, False) for leaf in _leaves(rows)}
    exact_dates = _JSON in types or pa.float64() not in types
    names = [name for name in _FIRST if name in rows.keys] + [name for name in rows.keys if name not in _FIRST]
    return pa.schema([(name, _type(rows.keys[name], exact_dates and name != "text")) for name in names])


def _leaves(shape: Shape) -> Iterator[Shape]:
    if shape.kinds in (("object",), ("list",)):
        for inner in filter(None, [*shape.keys.values(), shape.items]):
            yield from _leaves(inner)
    else:
        yield shape


def _type(shape: Shape, exact_dates: bool) -> pa.DataType:
    kinds = frozenset(shape.kinds)
    if kinds == {"object"}:
        return pa.struct([(key, _type(each, exact_dates)) for key, each in shape.keys.items()])
    if kinds == {"list"}:
        return pa.list_(_type(shape.items or Shape(), exact_dates))
    if kinds - {"date", "json"} == {"string"}:  # a column of JSON would make a number of "7"
        return _JSON if exact_dates and kinds == {"string", "date"} else pa.string()
    return _SCALARS.get(kinds, _JSON)
