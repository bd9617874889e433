"""A recipe's plain values, from a dict or from YAML, and those of the recipes that it extends."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from corpusio import storage
from corpusio.messages.errors import UsageError
from tokenloom.names import default_name
from tokenloom.steps import Unquoted

_MAX_BYTES = 4_000_000
_LONGEST_CHAIN = 100


class Recipe(NamedTuple):
    values: Mapping[str, Any]
    place: str  # in messages
    name: str  # of its mix, unless it gives one
    folder: str | None  # where its relative paths start. None is the current folder


def open_recipes(given: object) -> list[Recipe]:
    """Each extends the one before it, and the last is the one given."""
    chain = [_open(given)]
    while (base := (recipe := chain[-1]).values.get("extends")) is not None:
        if not (base and isinstance(base, str | os.PathLike)):
            raise UsageError(f"{recipe.place}: `extends` must be the path of one recipe, as in `extends: base.yaml`.")
        url = storage.absolute(os.fspath(base), recipe.folder)
        if storage.redact(url) in (places := [each.place for each in chain]) or len(chain) == _LONGEST_CHAIN:
            circle = " extends ".join([*places[-10:], storage.redact(url)])
            raise UsageError(f"Recipes extend one another in a circle: {circle}. Remove one `extends`.")
        if storage.stat(url) is None:
            raise UsageError(f"{recipe.place} extends {url}, and there is no such recipe. Check the path.")
        chain.append(_open(url))
    return chain[::-1]


def _open(given: object) -> Recipe:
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
        return None if node.tag.endswith(":null") else node.value if node.style else Unquoted(node.value)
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
