"""Giving each --step its code and its version, on the driver, before any work."""

import inspect
import re
import uuid
from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, TypeVar

import msgspec
import xxhash
from msgspec.structs import replace

from corpusio import storage
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean
from corpusio.settings.jobs import S
from corpusio.settings.options import options_of
from corpusio.settings.source import Code, Source, StepCall
from transforms.steps.consulted import version_of
from transforms.steps.own.code import Plugin, PluginFunction, PythonFunction
from transforms.steps.own.step import path_options
from transforms.steps.stock import STOCK_STEPS, stock_parts

T = TypeVar("T", bound=Source)

_SECRET = re.compile(r"(^|_)(password|secret|api_?key|(access|auth|api|hf)_(key|token))$", re.IGNORECASE)


class Unbound(Code):
    """What the user's own call said of a step: its function, if that came from Python, and where its paths start."""

    def __init__(self, function: Callable | None, base: str | None) -> None:
        self.function, self.base = function, base


def _hash(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.msgpack.encode(parts))


def _files(location: str) -> list[tuple[str, int, str]]:
    """None where it names nothing, as a model on the Hub does."""
    if storage.is_local(location) and storage.is_folder(location):
        return sorted((each.url, each.size, each.version) for each in storage.walk(location))
    return [("", entry.size, entry.version)] if (entry := storage.stat(location)) else []


def _check_options(call: StepCall, function: Callable) -> None:
    for key in filter(_SECRET.search, call.options):
        raise UsageError(
            f"--step {call.name}: options are stored with the output, so {key} cannot be one. "
            "Have the step read it from an environment variable."
        )
    try:
        inspect.signature(function).bind({}, **call.options)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"--step {call.name} cannot be called with a row and these options: {error}. "
            f"Write it as `def {call.name}(row, KEY=DEFAULT)`, and call it as {call.name}:KEY=VALUE."
        ) from None


class Binder:
    """Code comes from the plugins that the user named in this call, or from a function that they passed."""

    def __init__(self, plugins: Sequence[str]) -> None:
        self._job = uuid.uuid4().hex
        self._plugins = [Plugin(url, self._job) for url in dict.fromkeys(plugins)]
        self._codes: dict[int, Code] = {}  # by a function's id, so that sources share one model

    @cached_property
    def _defined(self) -> list[tuple[str, Plugin]]:
        return [(name, plugin) for plugin in self._plugins for name in plugin.functions()]

    def _from_plugin(self, name: str) -> Code | None:
        homes = [plugin for defined, plugin in self._defined if defined == name]
        if len(homes) + (name in STOCK_STEPS) > 1:
            other = homes[1].place if homes[1:] else "Tokenloom"
            raise UsageError(f"{homes[0].place} and {other} both have a step called {name}. Rename your function.")
        if not homes and name not in STOCK_STEPS:
            own = [defined for defined, _ in self._defined]
            remedy = f"The plugins define {', '.join(own) or 'no function'}." if self._plugins else ""
            raise UsageError(
                f"No step is called {name!r}.{did_you_mean(name, [*own, *STOCK_STEPS])} Tokenloom has "
                f"{', '.join(STOCK_STEPS)}. {remedy or 'For one of your own, add --plugin FILE.py.'}"
            )
        return PluginFunction(homes[0], name) if homes else None

    def _call(self, call: StepCall) -> StepCall:
        if call.code and not isinstance(call.code, Unbound):
            return call
        given = call.code if isinstance(call.code, Unbound) else Unbound(None, None)
        if given.function and id(given.function) not in self._codes:
            self._codes[id(given.function)] = PythonFunction(given.function, call.name, self._job)
        if code := self._codes[id(given.function)] if given.function else self._from_plugin(call.name):
            _check_options(call, function := given.function or code.load())
            options: dict[str, Any] = {k: p.default for k, p in inspect.signature(function).parameters.items()}
            options = {k: v for k, v in (options | call.options).items() if isinstance(v, str | PathLike) and v}
            paths = {k: storage.absolute(str(options[k]), given.base) for k in path_options(function) if k in options}
            models = [storage.absolute(str(v)) for k, v in options.items() if k.endswith("model") and k not in paths]
            version = _hash(code.version, list(map(_files, [*paths.values(), *filter(storage.is_local, models)])))
            placed = {key: path for key, path in paths.items() if key in call.options}
            return replace(call, options=call.options | placed, version=version, code=code)
        for part in (parts := stock_parts(replace(call, version=""))):
            part.check()
        return replace(call, version=version_of([file for part in parts for file in part.consults()]))

    def _source(self, source: T) -> T:
        return replace(source, steps=tuple(map(self._call, source.steps)))

    def bind(self, settings: S) -> S:
        lists = ["sources", *(name for name, each in options_of(type(settings)).items() if each.kind == "sources")]
        return replace(settings, **{name: tuple(map(self._source, getattr(settings, name))) for name in lists})
