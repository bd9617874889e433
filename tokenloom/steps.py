"""Steps as people ask for them, in a flag, a recipe or a call."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from corpusio.batches.values import with_leaves
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean
from corpusio.settings.options import Option, options_of
from corpusio.settings.source import StepCall

Convert = Callable[[Option, Any, str, str | None], Any]

_OPTION = re.compile(r"""\s*([\w-]+)\s*=\s*('[^']*'|"[^"]*"|.*?)\s*(?:,(?=\s*[\w-]+\s*=)|\Z)""", re.DOTALL)
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # a number since YAML 1.2, which PyYAML predates


class Unquoted(str):
    """A value as it was typed. A stock step's option says what it is; for the user's own step, YAML does."""

    def read(self) -> Any:
        import yaml

        if _EXPONENT.fullmatch(self):
            return float(self)
        with suppress(yaml.YAMLError, ValueError, RecursionError):
            if self.startswith(("[", "{", "'", '"')) or not re.search(r"[\s#:&!]", self):
                value = yaml.safe_load(str(self))
                return value if isinstance(value, str | int | float | list | dict | None) else str(self)
        return str(self)


def _from_text(text: str, place: str) -> tuple[str, dict[str, Any]]:
    """A comma starts the next option only before `KEY=`, so a value may hold commas."""
    name, _, rest = text.partition(":")
    options: dict[str, Any] = {}
    while rest.strip():
        if not (found := _OPTION.match(rest)) or (key := found[1].replace("-", "_")) in options:
            raise UsageError(f"{place} cannot be {text!r}. Write NAME or NAME:KEY=VALUE,KEY=VALUE, with each key once.")
        value, rest = Unquoted(found[2]), rest[found.end() :]
        options[key] = value.read() if value.startswith(("[", "'", '"')) else value
    return name.strip(), options


def _split(entry: Any, place: str) -> tuple[Any, dict[str, Any]]:
    """Into a name or a function, and its options."""
    if isinstance(entry, str):
        return _from_text(entry, place)
    if callable(entry):
        return entry, {}
    if isinstance(entry, Mapping) and len(entry) == 1:
        ((step, options),) = entry.items()
        if (isinstance(step, str) or callable(step)) and isinstance(options, Mapping | None):
            return step, {str(key): value for key, value in (options or {}).items()}
    raise UsageError(f"{place} cannot be {entry!r}. Write each step as NAME or as {{NAME: {{KEY: VALUE}}}}.")


def _name_of(function: Any) -> str:
    inner = function.func if isinstance(function, partial) else function
    return getattr(inner, "__name__", type(inner).__name__).strip("<>")


def _own_options(given: dict[str, Any], place: str) -> dict[str, Any]:
    """As they will be stored, and read again."""
    typed = with_leaves(given, lambda value: value.read() if isinstance(value, Unquoted) else value)
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(typed, allow_nan=False, default=os.fspath))
    raise UsageError(f"{place}: an option must be text, a finite number, true, false, or a list or mapping of those.")


def _stock_options(options: dict[str, Option], given: dict[str, Any], place: str) -> dict[str, Any]:
    for key in given.keys() - options.keys():
        known = f"Its options are {', '.join(options)}." if options else "It takes none."
        raise UsageError(f"{place} has no option {key!r}.{did_you_mean(key, options)} {known}")
    for key, option in options.items():
        if option.default is msgspec.NODEFAULT and given.get(key) is None:
            raise UsageError(f"{place} needs the option `{key}`: {option.help}")
    return with_leaves(given, lambda value: str(value) if isinstance(value, Unquoted) else value)


def step_call(entry: Any, place: str, base: str | None, convert: Convert) -> StepCall:
    from transforms.steps.binding import Unbound
    from transforms.steps.stock import STOCK_STEPS

    step, given = _split(entry, place)
    name, function = (str(step), None) if isinstance(step, str) else (_name_of(step), step)
    place = f"{place} {name}"
    if name not in STOCK_STEPS:
        return StepCall(name, _own_options(given, place), code=Unbound(function, base))
    if function:
        raise UsageError(f"{place}: Tokenloom has a step of that name. Rename your function.")
    options = options_of(STOCK_STEPS[name])
    values = {
        key: convert(options[key], value, f"{place}: {key}", base)
        for key, value in _stock_options(options, given, place).items()
        if value is not None
    }
    return StepCall(name, {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()})
