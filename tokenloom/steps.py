"""Steps as people ask for them, in a flag, a recipe or a call."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import NODEFAULT

from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean
from corpusio.settings.options import Option, options_of
from corpusio.settings.source import StepCall

Convert = Callable[[Option, Any, str], Any]


def _from_text(text: str, place: str) -> tuple[str, dict[str, Any]]:
    """A comma starts the next option only before `KEY=`, so a value may hold commas."""
    name, _, rest = text.partition(":")
    pairs = [part.partition("=") for part in re.split(r",\s*(?=\w+\s*=)", rest) if rest.strip()]
    options = {key.strip(): value.strip() for key, _, value in pairs}
    if len(options) < len(pairs) or not all(sign for _, sign, _ in pairs):
        raise UsageError(f"{place} cannot be {text!r}. Write NAME or NAME:KEY=VALUE,KEY=VALUE, with each key once.")
    return name.strip(), options


def _split(entry: Any, place: str) -> tuple[str, dict[str, Any]]:
    if isinstance(entry, str):
        return _from_text(entry, place)
    if isinstance(entry, Mapping) and len(entry) == 1:
        ((name, options),) = entry.items()
        if isinstance(name, str) and isinstance(options, Mapping | None):
            return name, dict(options or {})
    raise UsageError(f"{place} cannot be {entry!r}. Write each step as NAME or as {{NAME: {{KEY: VALUE}}}}.")


def step_call(entry: Any, place: str, convert: Convert) -> StepCall:
    from transforms.steps.stock import STOCK_STEPS

    name, given = _split(entry, place)
    if name not in STOCK_STEPS:
        raise UsageError(f"{place}: no step is called {name!r}.{did_you_mean(name, STOCK_STEPS)}")
    options, place = options_of(STOCK_STEPS[name]), f"{place} {name}"
    for key in given.keys() - options.keys():
        known = f"Its options are {', '.join(options)}." if options else "It takes none."
        raise UsageError(f"{place} has no option {key!r}.{did_you_mean(str(key), options)} {known}")
    for key, option in options.items():
        if option.default is NODEFAULT and given.get(key) is None:
            raise UsageError(f"{place} needs the option `{key}`: {option.help}")
    values = {key: convert(options[key], value, f"{place}: {key}") for key, value in given.items() if value is not None}
    return StepCall(name, {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()})
