"""The user's own modules, as the driver read them. A worker imports these copies, so it needs none of the files."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

_OURS = ("tokenloom", "pipelines", "transforms", "tokenizer", "corpusio")
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def is_users(name: str, path: str | None) -> bool:
    """Whether a module is neither installed nor ours, so that a worker may lack it, or the user edit it."""
    top = name.partition(".")[0]
    if not path or top in _OURS or top in sys.stdlib_module_names:
        return False
    return not any(Path(path).is_relative_to(folder) for folder in _INSTALLED) and "site-packages" not in path


def _imported(source: bytes, path: str, package: str) -> Iterator[str]:
    """Anywhere in it. What follows `from X import` may be a module too."""
    for node in ast.walk(ast.parse(source, path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package and package.split(".")):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _outside_packages(name: str, folder: str) -> ModuleSpec | None:
    """As a script in the folder would find it. A folder without `__init__.py` hides nothing that is installed."""
    beside = PathFinder.find_spec(name, [folder])
    if beside and beside.origin:
        return beside
    try:
        return find_spec(name) or beside
    except ValueError:  # it was made by hand, as a script's __main__ is
        return None


class Modules(SourceLoader):
    def __init__(self, folder: str, job: str) -> None:
        self.folder, self.job = folder, job  # imports are sought in the folder first
        self.paths: dict[str, str] = {}  # by name
        self.sources: dict[str, bytes] = {}  # by path

    def add(self, name: str, path: str, source: bytes) -> None:
        """With all that it imports of the user's."""
        self.paths[name], self.sources[path] = path, source
        for imported in _imported(source, path, name if self.is_package(name) else name.rpartition(".")[0]):
            self.add_imported(imported)

    def add_imported(self, dotted: str) -> None:
        name, folders = "", list[str]()
        for part in dotted.split("."):
            spec = PathFinder.find_spec(part, folders) if name else _outside_packages(part, self.folder)
            name = f"{name}.{part}".lstrip(".")
            folders = list(spec.submodule_search_locations or ()) if spec else []
            path = spec and (spec.origin or next((os.path.join(each, "__init__.py") for each in folders), None))
            if not (path and path.endswith(".py") and is_users(name, path)):
                return
            if name not in self.paths:
                self.add(name, path, Path(path).read_bytes() if os.path.exists(path) else b"")

    def install(self) -> None:
        """In place of an earlier job's, and of any copy that this process imported before an edit."""
        for name, module in list(sys.modules.items()):
            loader = vars(module).get("__loader__") if type(module) is ModuleType else None
            is_beside = self.paths.get(name, "").startswith(os.path.join(self.folder, ""))
            if loader.job != self.job if isinstance(loader, Modules) else is_beside:
                del sys.modules[name]
        others = (finder for finder in sys.meta_path if not isinstance(finder, Modules) or finder.job == self.job)
        sys.meta_path[:] = [self, *others]

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return spec_from_file_location(name, self.paths[name], loader=self) if name in self.paths else None

    def get_filename(self, name: str) -> str:
        return self.paths[name]

    def get_data(self, path: str) -> bytes:
        return self.sources[path] if path in self.sources else Path(path).read_bytes()
