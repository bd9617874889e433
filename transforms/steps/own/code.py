"""Where a step's function comes from: a --plugin file, or the Python program that called the job."""

import importlib
import os
import pickle
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from corpusio import storage
from corpusio.messages.errors import UsageError
from corpusio.settings.source import Code
from transforms.steps.own.data import files_read, version_of_files
from transforms.steps.own.modules import Modules, is_users

_MAX_BYTES = 16_000_000
_loading = threading.Lock()
_loaded: dict[str, Any] = {}  # by ticket
_MOST_LOADED = 16  # a cluster's worker may outlive many jobs


def described(error: BaseException) -> str:
    """With the last line of the user's own that it came through."""
    frames = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    frames += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    home = str(Path(__file__).parents[3])
    own = [(path, line) for path, line in frames if is_users(os.path.relpath(path or ".", home).split("/")[0], path)]
    own = [(path, line) for path, line in own if not path.startswith("<frozen")]
    words = error.msg if isinstance(error, SyntaxError) else str(error)[:500]
    return f"{type(error).__name__}{f': {words}' * bool(words)}" + (" ({}, line {})".format(*own[-1]) if own else "")


@contextmanager
def _explained(place: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UsageError(f"{place}: {described(error)}. {remedy}") from None


class _Origin:
    """Each process loads it once for each job, so that what it holds, such as a model, is loaded once too."""

    def __init__(self, place: str, folder: str, job: str) -> None:
        self.place, self.modules, self._ticket = place, Modules(folder, job), uuid.uuid4().hex

    def _load(self) -> Any:
        raise NotImplementedError

    def loaded(self) -> Any:
        with _loading, _explained(f"{self.place} cannot be loaded", "Mend it, or install what it needs."):
            if self._ticket not in _loaded:
                self.modules.install()
                _loaded[self._ticket] = self._load()
                for ticket in list(_loaded)[:-_MOST_LOADED]:
                    del _loaded[ticket]
            return _loaded[self._ticket]

    @property
    def version(self) -> str:
        """Of its code, wherever that lies."""
        sources = (self.modules.sources[path] for path in self.modules.paths.values())
        return xxhash.xxh3_128_hexdigest(b"\0".join(sources))


class Plugin(_Origin):
    def __init__(self, url: str, job: str) -> None:
        super().__init__(f"--plugin {storage.redact(url)}", os.path.dirname(url) if storage.is_local(url) else "/", job)
        if (entry := storage.stat(url)) is None or entry.size > _MAX_BYTES:
            raise UsageError(f"{self.place} is no Python file. Give the path of one that defines your steps.")
        self._name, self.files = f"tokenloom_plugin_{self._ticket}", set[str]()  # those that it reads as it loads
        with _explained(f"{self.place} cannot be loaded", "Mend it."):
            self.modules.add(self._name, storage.redact(url), storage.read(entry))

    def _load(self) -> Any:
        return importlib.import_module(self._name)

    def functions(self) -> dict[str, Callable]:
        """Only the user's own: a recipe must not reach what the file merely imports, such as `os.system`."""

        def is_own(value: Any) -> bool:
            home = getattr(value.func if isinstance(value, partial) else value, "__module__", None)
            return callable(value) and not isinstance(value, type) and home in self.modules.paths

        with files_read(self.modules) as read:
            module = self.loaded()
        self.files |= read
        return {name: value for name, value in vars(module).items() if name[0] != "_" and is_own(value)}


class PluginFunction(Code):
    def __init__(self, plugin: Plugin, name: str) -> None:
        self._plugin, self._name, self.version = plugin, name, plugin.version + version_of_files(plugin.files)

    def load(self) -> Callable:
        return getattr(self._plugin.loaded(), self._name)


class _Pickle(_Origin):
    data = b""

    def _load(self) -> Any:
        return pickle.loads(self.data)


class PythonFunction(Code):
    def __init__(self, function: Callable, name: str, job: str) -> None:
        from transforms.steps.own.pickling import pickled

        remedy = "Load a model or open a file inside the step, in a function under @functools.cache."
        self._origin = _Pickle(f"The step {name}", os.getcwd(), job)
        with _explained(f"The step {name} cannot be sent to the workers", remedy):
            self._origin.data, version, imports = pickled(function)
            for each in sorted(imports):
                self._origin.modules.add_imported(each)
        self.version = version + self._origin.version

    def load(self) -> Callable:
        return self._origin.loaded()
