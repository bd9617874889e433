"""A Python function as bytes, with all of the user's that it refers to, and a hash that any process gives it."""

import dis
import functools
import io
import marshal
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle
import xxhash
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_ID

from transforms.steps.own.modules import is_users

_CACHED = type(functools.cache(int))


class Pickled(NamedTuple):
    data: bytes
    version: str
    imports: set[str]  # inside its functions


def _cached(function: Callable, maxsize: int | None, typed: bool) -> Callable:
    return functools.lru_cache(maxsize, typed)(function)


def _is_users(name: str) -> bool:
    return name == "__main__" or is_users(name, getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """`functools.cache` is how a step loads its model once, and pickles only as a name."""
        if type(value) is _CACHED and _is_users(value.__module__):
            return _cached, (value.__wrapped__, *value.cache_parameters().values())
        if type(value) is CodeType:  # with its file's name, for errors, which cloudpickle leaves out
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _Hasher(_Pickler):
    """Leaves out what differs between processes: a set's order, a class's random id, and a notebook's cell names."""

    def __init__(self, imports: set[str]) -> None:
        super().__init__(data := io.BytesIO())
        self._data, self._imports = data, imports

    def persistent_id(self, value: Any) -> Any:
        if type(value) in (set, frozenset):
            return sorted(each if type(each) is str else _Hasher(self._imports).hash(each) for each in value)
        if type(value) is CodeType:
            for each in dis.get_instructions(value):
                if each.opname == "IMPORT_NAME":
                    self._imports.add(package := each.argval)
                elif each.opname == "IMPORT_FROM":
                    self._imports.add(f"{package}.{each.argval}")
            names = value.co_names, value.co_varnames, value.co_freevars
            return [value.co_code, value.co_exceptiontable, value.co_consts, repr(names)]
        return 0 if type(value) is str and value in _DYNAMIC_CLASS_TRACKER_BY_ID else None

    def hash(self, value: Any) -> str:
        self.dump(value)
        return xxhash.xxh3_128_hexdigest(self._data.getvalue())


def pickled(function: Callable) -> Pickled:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [m for name, m in list(sys.modules.items()) if _is_users(name) and name == m.__name__ not in registered]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(data := io.BytesIO()).dump(function)
        return Pickled(data.getvalue(), _Hasher(imports := set[str]()).hash(function), imports)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
