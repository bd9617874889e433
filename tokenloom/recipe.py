"""A recipe's plain values, from a dict or from YAML."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from corpusio import storage
from corpusio.messages.errors import UsageError
from tokenloom.names import default_name

_MAX_BYTES = 4_000_000


class Recipe(NamedTuple):
    values: Mapping[str, Any]
    place: str  # in messages
    name: str  # of its mix, unless it gives one
    folder: str | None  # where its relative paths start. None is the current folder


def open_recipe(given: object) -> Recipe:
    if isinstance(given, Mapping):
        return Recipe(given, "The recipe", "mix", None)
    if not isinstance(given, str | os.PathLike):
        raise UsageError(
            f"recipe cannot be of type {type(given).__name__}. Give the path of a YAML file, "
            "or a dict such as {'sources': [{'path': 'data/'}]}."
        )
    url = storage.absolute(path := os.fspath(given))
    place = storage.redact(url)
    return Recipe(_read_yaml(url), place, default_name(path), place.rpartition("/")[0] or "/")


def _read_yaml(url: str) -> dict[str, Any]:
    """Every scalar stays text until its key's type is known. YAML's own guesses make Norwegian's `no` false."""
    import yaml

    name = storage.redact(url)
    if (entry := storage.stat(url)) is None:
        raise UsageError(f"{name}: no such recipe. Check the path.")
    if entry.size > _MAX_BYTES:
        raise UsageError(f"{name} is over {_MAX_BYTES // 10**6} MB, too large for a recipe. Is it data?")
    try:
        document = yaml.compose(storage.read(entry), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{name}, line {line}: not valid YAML ({error.problem}). Indent with spaces, and put quotes around a "
            "value that starts with * or {, or that holds a colon."
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{name} cannot be read as YAML ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    if not isinstance(document, yaml.MappingNode):
        raise UsageError(f"{name} is not a recipe. It must be YAML with keys such as `sources`.")
    return _plain(document, name, depth=0)


def _plain(node: Any, name: str, depth: int) -> Any:
    import yaml

    place = f"{name}, line {node.start_mark.line + 1}"
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if depth > 7:  # recipe, sources, source, steps, step, options, and an option's lists
        raise UsageError(f"{place}: a value is nested too deeply. If it is a template, put it in quotes.")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, name, depth + 1) for item in node.value]
    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, value in node.value:
        if key.tag.endswith(":merge") and isinstance(value, yaml.MappingNode) and value is not node:
            inherited |= _plain(value, name, depth)
        elif not isinstance(key, yaml.ScalarNode) or key.value in own:
            raise UsageError(f"{name}, line {key.start_mark.line + 1}: this key is given twice, or is not a word.")
        else:
            own[key.value] = _plain(value, name, depth + 1)
    return inherited | own
