"""What the comparisons of --where make of a row's values. NaN counts as null.

A fraction is a Decimal of its printed digits, so that numbers of every kind and size compare exactly.
"""

import operator
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

import msgspec

from corpusio.batches.values import Digits
from corpusio.readers.numbers import Styles, plain_number

ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
TEXT, NUMBER, TRUTH, LIST, OBJECT = "text", "a number", "true or false", "a list", "an object"


def number(digits: str) -> Decimal:
    try:
        return Decimal(digits)
    except InvalidOperation:  # an exponent of 19 digits
        return Decimal(float(digits))


class Cell(str):
    """A cell of a CSV file. It is text, unless it meets a number, or True or False."""

    styles: Styles = ("",)

    @staticmethod
    def of(text: str, styles: Styles | None) -> "Cell":
        (cell := Cell(text)).styles = styles or Cell.styles
        return cell

    def read_as(self, kind: str) -> Any:
        """Itself, if it does not spell a value of that kind. None if it spells none at all."""
        word = self.strip().lower()
        if kind in (NUMBER, TRUTH) and word in ("", "nan"):
            return None
        if kind == NUMBER and (digits := plain_number(word, self.styles)):
            return number(digits)
        return {"true": True, "false": False}.get(word, self) if kind == TRUTH else self


KINDS = {str: TEXT, Cell: TEXT, int: NUMBER, Decimal: NUMBER, Fraction: NUMBER, bool: TRUTH, list: LIST, dict: OBJECT}

_REMEDIES = {
    frozenset((TEXT, NUMBER)): (
        "Compare like with like. A CSV cell must be a number such as 3.5, or empty. Other text can be listed in "
        "quotes, as in score in ('3', '4')."
    ),
    frozenset((TEXT, TRUTH)): "Compare like with like. Put text in quotes, as in keep == 'yes'.",
    frozenset((NUMBER, TRUTH)): "Compare numbers with numbers, and the others with True or False.",
}
_ON_LISTS = "Test a list or an object with `in` or len()."


class Mismatch(Exception):
    """A value is of the wrong kind."""

    def __init__(self, problem: str, remedy: str) -> None:
        self.problem, self.remedy = problem, remedy


def comparable(value: Any) -> Any:
    """A row's value as None, or as one of KINDS."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, msgspec.Raw | float | Digits):
        value = number(bytes(value).decode() if isinstance(value, msgspec.Raw) else str(value))
    return value if value == value else None


def _unlike(one: str, other: str, *values: Any) -> Mismatch:
    shown = "".join(f" ({value[:40]!r})" for value in values if isinstance(value, str))
    return Mismatch(f"compares {one} with {other}{shown}", _REMEDIES.get(frozenset((one, other)), _ON_LISTS))


def _alike(symbol: str, left: Any, right: Any) -> tuple[Any, Any]:
    """A cell takes the kind of the other side. Against text that spells a number, it is ordered as a number."""
    if (kind := KINDS[type(left)]) != TEXT:
        return left, right.read_as(kind)
    if (kind := KINDS[type(right)]) != TEXT:
        return left.read_as(kind), right
    if symbol in ("==", "!=") or "" in (side for side in (left, right) if not isinstance(side, Cell)):
        return left, right
    one, other = ((side if isinstance(side, Cell) else Cell(side)).read_as(NUMBER) for side in (left, right))
    return (left, right) if isinstance(one, Cell) or isinstance(other, Cell) else (one, other)


def compare(symbol: str, left: Any, right: Any) -> bool:
    if (isinstance(left, Cell) or isinstance(right, Cell)) and left is not None and right is not None:
        left, right = _alike(symbol, left, right)
    if left is None or right is None:
        return False
    kind = KINDS[type(left)]
    if kind != KINDS[type(right)] or kind in (LIST, OBJECT):
        raise _unlike(kind, KINDS[type(right)], left, right)
    return ORDERS[symbol](left, right)


class Choices:
    """A list's items by kind, so that True is not taken for 1."""

    def __init__(self, items: list[Any]) -> None:
        self._by_kind: dict[str, set[Any]] = {}
        for item in map(comparable, items):
            if item is not None:
                self._by_kind.setdefault(KINDS[type(item)], set()).add(None if type(item) in (list, dict) else item)

    def like_items(self, cell: Cell) -> Any:
        return cell if TEXT in self._by_kind or not self._by_kind else cell.read_as(min(self._by_kind))

    def __contains__(self, value: Any) -> bool:
        kind = KINDS[type(value)]
        if self._by_kind and (kind not in self._by_kind or kind in (LIST, OBJECT)):
            raise _unlike(kind, min(self._by_kind), value)
        return value in self._by_kind.get(kind, ())


def contains(wanted: bool, item: Any, within: Any) -> bool:
    """`in` if `wanted`, else `not in`. Text holds its substrings, and an object its keys."""
    if item is None or within is None:
        return False
    if isinstance(within, list):
        within = Choices(within)
    elif not isinstance(within, Choices):
        if not isinstance(within, str | dict):
            raise Mismatch(f"looks inside {KINDS[type(within)]}", "Put text or a list after `in`.")
        if not isinstance(item, str):
            raise _unlike(KINDS[type(item)], TEXT)
    if isinstance(item, Cell) and isinstance(within, Choices) and (item := within.like_items(item)) is None:
        return False
    return (item in within) == wanted


def truth(value: Any) -> bool:
    """Python would take the CSV cell "false" for true, so only true, false and null may stand alone."""
    if isinstance(value, Cell):
        value = value.read_as(TRUTH)
    if value is not None and type(value) is not bool:
        raise Mismatch(f"is {KINDS[type(value)]}, not true or false", "Compare it with something.")
    return bool(value)
