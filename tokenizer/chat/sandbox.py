"""Jinja's immutable sandbox as `transformers` sets it up for chat, less the clock, chance and endless work."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache, lru_cache, wraps
from itertools import accumulate
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, meta, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.visitor import NodeTransformer

from tokenizer.chat.allowance import GROWING, Allowance, foreseen_weight, weight

# What `strftime_now` takes for now. It is stored format: texts' hashes, and so validation, depend on it.
NOW = datetime(2026, 1, 1)

_allowance = Allowance()


class _Marked(str):
    """Output that knows the spans of its `generation` blocks. Any change to it gives a plain string."""

    blocks: list[tuple[int, int]]

    def __str__(self) -> str:
        return self


def _marked(text: str, blocks: list[tuple[int, int]]) -> str:
    (marked := _Marked(text)).blocks = blocks
    return marked


def _joined(parts: Iterable[str]) -> str:
    text = _allowance.made("".join(parts := _allowance.gathered(parts)))
    if not _allowance.blocks:
        return text
    placed = zip(parts, accumulate(map(len, parts), initial=0), strict=False)
    blocks = [(at + a, at + b) for part, at in placed if isinstance(part, _Marked) for a, b in part.blocks]
    return _marked(text, blocks) if blocks else text


class _Generation(Extension):
    """`{% generation %}` marks what carries loss, and leaves the text as it is."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_body"), [], [], body).set_lineno(line)

    def _body(self, caller: Callable[[], str]) -> str:
        body = caller()
        _allowance.blocks += 1
        return _marked(body, [(0, len(body))])


class _Metering(NodeTransformer):
    """Sends what the sandbox has no hook for through a filter: loops, `~`, and literal lists and objects."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = self._through("_looped", node.iter)
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        return (
            self._through("_made", node) if is_tuple or type(node) in (nodes.Concat, nodes.List, nodes.Dict) else node
        )

    def _through(self, name: str, node: nodes.Node) -> nodes.Filter:
        return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def filter(*args: Any, **kwargs: Any) -> Any:
        _allowance.step()
        if name in GROWING:
            args = _listed(args)
            _allowance.fit(foreseen_weight(name, [*args[skipped:], *kwargs.values()]))
        return _allowance.made(function(*args, **kwargs))

    return filter


def _listed(args: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(list(each) if isinstance(each, Iterator) else each for each in args)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat = staticmethod(_joined)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+":
            _allowance.fit(foreseen_weight(operator, [left, right]))
        return _allowance.made(self.binop_table[operator](left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _allowance.step()
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)  # Jinja wraps str.format
        if isinstance(owner, str | bytes | int) and function.__name__ in GROWING:
            args = _listed(args)
            _allowance.fit(foreseen_weight(function.__name__, [owner, *args, *kwargs.values()]))
        return _allowance.made(super().call(context, function, *args, **kwargs))

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Jinja would print it as nothing."""
        raise SecurityError(f"uses {attribute!r} of a {type(obj).__name__}, which the sandbox forbids")


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _by_chance(*args: Any, **kwargs: Any) -> NoReturn:
    raise SecurityError("draws at random, so that no run could be repeated")


def _tojson(
    x: Any, ensure_ascii: bool = False, indent: int | None = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own escapes HTML and sorts keys."""
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


@cache
def _sandbox() -> _Sandbox:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols], optimized=False)
    sandbox.globals.update(raise_exception=_raise_exception, strftime_now=NOW.strftime, lipsum=_by_chance)
    filters: dict[str, Any] = {**sandbox.filters, "tojson": _tojson, "random": _by_chance}
    sandbox.filters = {name: _metered(name, function) for name, function in filters.items()}
    sandbox.filters["_looped"] = pass_context(lambda _, items: _allowance.looped(items))
    sandbox.filters["_made"] = pass_context(lambda _, value: _allowance.made(value))
    return sandbox


@lru_cache(maxsize=64)
def _compiled(text: str) -> Template:
    sandbox = _sandbox()
    _allowance.renew(0, len(text))  # compiling works out constants
    return sandbox.from_string(_Metering().visit(sandbox.parse(text)).set_environment(sandbox))


def variables_of(text: str) -> set[str]:
    """Those that a template reads and does not set. Raises what Jinja does if it is no template."""
    _compiled(text)
    return meta.find_undeclared_variables(_sandbox().parse(text))


def render(
    text: str, messages: list[dict[str, Any]], tools: list[Any] | None, variables: dict[str, str], prompting: bool
) -> str:
    """It has `blocks` if the template ran some, and wrote each out once and unchanged.

    Raises Overrun, SecurityError, or whatever the template does.
    """
    template = _compiled(text)
    _allowance.renew(len(messages) + len(tools or ()), weight(messages) + weight(tools) + len(text))
    output = template.render(variables, messages=messages, tools=tools, documents=None, add_generation_prompt=prompting)
    return output if len(getattr(output, "blocks", ())) == _allowance.blocks else output[:]
