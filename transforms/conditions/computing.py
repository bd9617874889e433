"""The arithmetic and the functions of --where. Each gives null for null."""

import operator
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from transforms.conditions.comparing import KINDS, NUMBER, Cell, Mismatch, comparable

_BOUNDED = Context(prec=1000, Emax=1000, Emin=-1000, traps=[])  # or a cell such as 1e999999999 would fill the memory
_ON_NUMBERS = "Use + - * / on numbers. A CSV cell must be a number such as 3.5, or empty."


def _operand(value: Any) -> int | Fraction | float | None:
    """A float only if it is infinite."""
    if isinstance(value, Cell):
        value = value.read_as(NUMBER)
    if isinstance(value, Decimal):
        return Fraction(value) if (value := _BOUNDED.plus(value)).is_finite() else float(value)
    if value is not None and KINDS[type(value)] != NUMBER:
        shown = f" ({value[:40]!r})" if isinstance(value, str) else ""
        raise Mismatch(f"does arithmetic on {KINDS[type(value)]}{shown}", _ON_NUMBERS)
    return value


def calculate(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Exactly, so that 0.1 + 0.2 is 0.3. A division by zero gives null."""
    left, right = _operand(left), _operand(right)
    if left is None or right is None or (operation is operator.truediv and right == 0):
        return None
    if isinstance(left, float) or isinstance(right, float):  # beside an infinity only the sign counts
        signs = (each if isinstance(each, float) else (each > 0) - (each < 0) for each in (left, right))
        return comparable(operation(*signs))
    return Fraction(left, right) if operation is operator.truediv else operation(left, right)


def _on_text(name: str, function: Callable[[str], Any]) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if value is not None and not isinstance(value, str):
            raise Mismatch(f"gives {KINDS[type(value)]} to {name}()", "Give it text.")
        return None if value is None else function(value)

    return checked


def _length(value: Any) -> int | None:
    if value is not None and not isinstance(value, str | list | dict):
        raise Mismatch(f"measures {KINDS[type(value)]}", "Give len() text or a list.")
    return None if value is None else len(value)


def _words(text: str) -> int:
    from corpusio.text.word_starts import count_words

    return count_words(text)


def matcher(pattern: str) -> Callable[[Any], bool | None]:
    """Whether some part of a text matches, in time that is linear in its length. Raises ValueError."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        search = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    return _on_text("matches", lambda text: search(text.encode(errors="replace")) is not None)


FUNCTIONS = {"len": _length, "words": _on_text("words", _words), "lower": _on_text("lower", str.lower)}
