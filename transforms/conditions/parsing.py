"""Parsing --where. Python's parser gives the tree, and only the nodes named here mean anything. None of it is run."""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from corpusio.batches.batch import BadRow
from corpusio.messages.errors import UsageError
from transforms.conditions.comparing import KINDS, Choices, Mismatch, comparable, compare, contains, number, truth
from transforms.conditions.computing import FUNCTIONS, calculate, matcher

MAX_LENGTH = 10_000  # characters
MAX_DEPTH = 32

Lookup = Callable[[str], Any]  # a row's value for a field
Term = Callable[[Lookup], Any]

_INSTEAD_OF = {"=": "To compare, write ==.", "&": "Write `and`.", "|": "Write `or`.", "!": "Write `not`."}
_EXAMPLE = "Write a condition such as \"score >= 3 and lang in ('en', 'de')\"."
_CALLS = "len(x), words(x), lower(x) or matches(x, 'regex')"
_ALLOWED = f"Use fields, literals, + - * /, comparisons, in, is None, and, or, not, {_CALLS}."
_MATCHES = "Write matches(text, 'regex'), with the pattern in quotes."
_RE2 = "Write it in RE2's syntax, which has no look-around and no backreferences."
_SPELL_BREAK = "Spell it \\n: in Python, use a raw string, and in a recipe, no double quotes around the condition."
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep", "Flatten it."
_LISTS = ast.Tuple, ast.List, ast.Set
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_OPERATORS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: partial(compare, "=="),
    ast.NotEq: partial(compare, "!="),
    ast.Lt: partial(compare, "<"),
    ast.LtE: partial(compare, "<="),
    ast.Gt: partial(compare, ">"),
    ast.GtE: partial(compare, ">="),
    ast.In: partial(contains, True),
    ast.NotIn: partial(contains, False),
    ast.Is: lambda value, _: value is None,
    ast.IsNot: lambda value, _: value is not None,
}


@dataclass(frozen=True)
class Condition:
    holds: Callable[[Lookup], bool]  # raises BadRow
    fields: tuple[str, ...]  # those that it names, without `text`
    compares_literals: bool


@lru_cache(maxsize=64)
def parse_where(*expressions: str) -> Condition:
    """All must hold. As under `and`, a row that fails one is not put to the next."""
    if len(parts := list(map(_parse, expressions))) == 1:
        return parts[0]
    fields = tuple(dict.fromkeys(name for part in parts for name in part.fields))
    return Condition(lambda row: all(p.holds(row) for p in parts), fields, any(p.compares_literals for p in parts))


def _parse(expression: str) -> Condition:
    if len(expression) > MAX_LENGTH:
        raise UsageError(
            f"--where has {len(expression):,} characters, and the most is {MAX_LENGTH:,}. "
            "Shorten it, or put its answer in a column."
        )
    parser = _Compiler(expression)
    holds = parser.condition(parser.tree(), 0)
    fields = tuple(name for name in dict.fromkeys(parser.fields) if name != "text")
    return Condition(holds, fields, parser.compares_literals)


def _short(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


class _Compiler:
    """Turns each node into a function of a row."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._line = expression.replace("\n", " ").replace("\r", " ").lstrip()  # a recipe may spread it over lines
        self._data = self._line.encode(errors="replace")  # nodes are placed in bytes
        self.fields: list[str] = []
        self.compares_literals = False

    def _refusal(self, place: ast.expr | int, problem: str, remedy: str) -> UsageError:
        at = place if isinstance(place, int) else len(self._data[: place.col_offset].decode(errors="ignore"))
        at += len(self._expression) - len(self._line) + 1
        return UsageError(f"--where {_short(self._expression)}, character {at}: {problem}. {remedy}")

    def _typed(self, node: ast.expr) -> str:
        return self._data[node.col_offset : node.end_col_offset].decode(errors="replace")

    def tree(self) -> ast.expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self._line, mode="eval").body
        except SyntaxError as error:
            at = min((error.offset or len(self._line) + 1) - 1, len(self._line))
            remedy = _INSTEAD_OF.get(self._line[at : at + 1], _EXAMPLE)
            raise self._refusal(at, error.msg.partition(". ")[0].partition(";")[0].rstrip("."), remedy) from None
        except ValueError:
            raise self._refusal(0, "it holds a character that is not text", _EXAMPLE) from None
        except (RecursionError, MemoryError):
            raise self._refusal(0, *_TOO_DEEP) from None
        if b"#" in self._data[tree.end_col_offset :]:
            raise self._refusal(self._line.rindex("#"), "a # would hide what follows it", "Remove the comment.")
        return tree

    def condition(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise self._refusal(node, *_TOO_DEEP)
        match node:
            case ast.BoolOp(op, values):
                parts, join = [self.condition(each, depth + 1) for each in values], all if type(op) is ast.And else any
                return lambda row: join(part(row) for part in parts)
            case ast.UnaryOp(ast.Not(), operand):
                inner = self.condition(operand, depth + 1)
                return lambda row: not inner(row)
            case ast.Compare():
                return self._explained(node, self._comparison(node, depth + 1))
            case ast.Name() | ast.Attribute() | ast.Constant(bool()) | ast.Call(ast.Name("matches")):
                value = self._value(node, depth)
                return self._explained(node, lambda row: truth(value(row)))
        if not isinstance(node, _LISTS):
            self._value(node, depth)  # which may have a better reason
        raise self._refusal(node, f"{_short(self._typed(node))} is not a condition", _EXAMPLE)

    def _explained(self, node: ast.expr, term: Term) -> Term:
        typed = _short(self._typed(node))

        def explained(row: Lookup) -> Any:
            try:
                return term(row)
            except Mismatch as error:
                raise BadRow(f"in --where, {typed} {error.problem}. {error.remedy}") from None

        return explained

    def _comparison(self, node: ast.Compare, depth: int) -> Term:
        named = len(self.fields)
        first, links = self._value(node.left, depth), []
        for op, right in zip(node.ops, node.comparators, strict=True):
            on_null, on_list = isinstance(op, ast.Is | ast.IsNot), isinstance(op, ast.In | ast.NotIn)
            if on_null and not (isinstance(right, ast.Constant) and right.value is None):
                raise self._refusal(right, "only None may follow `is`", "To compare, write == or !=.")
            if on_null or (on_list and isinstance(right, _LISTS)):
                if right is not node.comparators[-1]:
                    raise self._refusal(right, "no comparison may be chained to this", "Join the two with `and`.")
                term = _constant(Choices(list(map(self._literal, right.elts))) if isinstance(right, _LISTS) else None)
            elif on_list and right is node.comparators[-1] and self._is_bracketed_literal(right):
                term = _constant(Choices([self._literal(right)]))  # to Python, ('en') is text, which holds 'e'
            else:
                term = self._value(right, depth)
            links.append((_OPERATORS[type(op)], term))
        self.compares_literals |= len(self.fields) == named

        def holds(row: Lookup) -> bool:
            left = first(row)
            for test, term in links:
                if not test(left, right := term(row)):
                    return False
                left = right
            return True

        return holds

    def _is_bracketed_literal(self, node: ast.expr) -> bool:
        before, after = self._data[: node.col_offset].rstrip(), self._data[node.end_col_offset :].lstrip()
        return isinstance(node, ast.Constant) and before.endswith(b"(") and after.startswith(b")")

    def _value(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise self._refusal(node, *_TOO_DEEP)
        match node:
            case ast.Name() | ast.Attribute():
                self.fields.append(path := self._path(node, depth))
                return lambda row: comparable(row(path))
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                function, inner = FUNCTIONS[name], self._value(argument, depth + 1)
                return lambda row: function(inner(row))
            case ast.Call(ast.Name(name)) if name in FUNCTIONS:
                raise self._refusal(node, f"{name}() takes one value", f"Write {name}(text).")
            case ast.Call(ast.Name("matches"), [argument, ast.Constant(str()) as pattern], []):
                inner, test = self._value(argument, depth + 1), self._matcher(pattern)
                return lambda row: test(inner(row))
            case ast.Call(ast.Name("matches")):
                raise self._refusal(node, "matches() takes a value and a pattern", _MATCHES)
            case ast.Call(called):
                problem = f"no function is called {_short(self._typed(called))}"
                raise self._refusal(node, problem, f"Use {_CALLS}, or `in` to look for text.")
            case ast.BinOp(one, op, other) if type(op) in _ARITHMETIC:
                operation, left, right = _ARITHMETIC[type(op)], self._operand(one, depth), self._operand(other, depth)
                return lambda row: calculate(operation, left(row), right(row))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, signed) if not isinstance(signed, ast.Constant):
                factor, inner = -1 if isinstance(sign, ast.USub) else 1, self._operand(signed, depth)
                return lambda row: calculate(operator.mul, factor, inner(row))
            case ast.BoolOp() | ast.Compare() | ast.UnaryOp(ast.Not()):
                return self.condition(node, depth + 1)
            case ast.Tuple() | ast.List() | ast.Set():
                raise self._refusal(node, "a list may only follow `in`", _EXAMPLE)
            case ast.Constant() | ast.UnaryOp():
                return _constant(self._literal(node))
        raise self._refusal(node, f"{_short(self._typed(node))} is not allowed", _ALLOWED)

    def _operand(self, node: ast.expr, depth: int) -> Term:
        if isinstance(node, ast.Constant) and type(node.value) not in (int, float):
            raise self._refusal(node, f"{_short(self._typed(node))} is not a number", "Use + - * / on numbers.")
        return self._value(node, depth + 1)

    def _matcher(self, node: ast.expr) -> Callable[[Any], bool | None]:
        """Python would read \\b as a backspace and \\1 as a control character, and nothing would ever match."""
        pattern, typed = self._literal(node), self._typed(node)
        if typed[0] not in "rR":
            with warnings.catch_warnings(action="ignore"):
                pattern = ast.literal_eval(re.sub(r"(\\\\)|\\([b1-9])", r"\\\\\2", typed))
        try:
            return matcher(pattern)
        except ValueError as error:
            raise self._refusal(node, f"the pattern is not valid ({error})", _RE2) from None

    def _path(self, node: ast.expr, depth: int) -> str:
        """As typed: Python normalises names, which would respell some Thai ones."""
        if depth > MAX_DEPTH:
            raise self._refusal(node, *_TOO_DEEP)
        if isinstance(node, ast.Name):
            return self._typed(node)
        if isinstance(node, ast.Attribute) and not node.attr.startswith("__"):
            return f"{self._path(node.value, depth + 1)}.{self._typed(node).rpartition('.')[2].strip()}"
        raise self._refusal(node, f"{_short(self._typed(node))} is not a field", "Write one as score or meta.score.")

    def _has_line_break(self, node: ast.expr) -> bool:
        """The parser was given a space in its place."""
        given = self._expression.lstrip().encode(errors="replace")[node.col_offset : node.end_col_offset]
        return b"\n" in given or b"\r" in given

    def _literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(None):
                raise self._refusal(node, "a comparison with None is always false", "Write `is None` or `is not None`.")
            case ast.Constant(str()) if self._has_line_break(node):
                raise self._refusal(node, "a line break stands inside quotes", _SPELL_BREAK)
            case ast.Constant(float()):
                return number(self._typed(node))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(float()) as digits):
                return number("-" * isinstance(sign, ast.USub) + self._typed(digits))
            case ast.Constant(value) if type(value) in KINDS:
                return value
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int() as whole)):
                return -whole if isinstance(sign, ast.USub) else +whole
        problem = f"{_short(self._typed(node))} is not a literal"
        raise self._refusal(node, problem, "Write a number, True, False, or text in quotes.")


def _constant(value: Any) -> Term:
    return lambda row: value
