"""A recipe's values in their declared types, laid over those of the recipes that it extends."""

from collections.abc import Mapping
from typing import Any

from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean, summary
from corpusio.settings.jobs import MixSource
from corpusio.settings.options import Option, options_of
from corpusio.settings.storing import added
from tokenloom.keys import check_entry_keys, check_recipe_keys
from tokenloom.names import source_name
from tokenloom.recipe import Recipe
from tokenloom.values import convert

Values = dict[str, Any]

_WHICH_DATA = ("path", "dataset")
# Ways to say one thing. A recipe that uses one sets aside the others, of the recipe that it extends.
_RIVALS = (
    _WHICH_DATA,
    ("weight", "train_units", "epochs"),
    ("validation_path", "validation_split"),
    ("num_shards", "shard_size"),
)
_KEPT_OUT = ("exclude", "decontaminate")  # they add up, or naming one benchmark would let the others in


def values_of(recipes: list[Recipe], options: Mapping[str, Option]) -> tuple[Values, list[Values]]:
    """The top level's values of some options, and each source's own. Each recipe extends the one before it."""
    shared: Values = {}
    sources: list[Values] = []
    for recipe in recipes:
        check_recipe_keys(recipe.values, recipe.place)
        entries = _entries(recipe)
        if entries and not sources and _data(shared) and all(map(_data, entries)):  # it was one source, and gains more
            sources = [{key: shared.pop(key) for key in _WHICH_DATA if key in shared}]
        sources = [{"name": source_name(shared | each)} | each if _data(shared | each) else each for each in sources]
        shared.pop("overwrite", None)  # or an ablation would replace the folder that it is to be compared with
        shared = _laid_over(shared, _converted(recipe.values, options, recipe.place, recipe.folder), options)
        inherited = {each["name"]: number for number, each in enumerate(sources) if each.get("name")}
        for number, entry in enumerate(entries, 1):
            place = f"{recipe.place}, source {entry.get('name') or number}"
            check_entry_keys(entry, options_of(MixSource), place)
            own = _converted(entry, options_of(MixSource), place, recipe.folder)
            if (at := inherited.pop(_name(own, shared, [sources[n] for n in inherited.values()], place), None)) is None:
                at = len(sources)
                sources.append({})
            sources[at] = _laid_over(sources[at], own, options_of(MixSource))
            if not _data(shared | sources[at]) and own.get("name") and inherited:
                raise UsageError(
                    f"{place}: it has no `path` or `dataset`, and is none of the sources that this recipe extends "
                    f"({summary(list(inherited), 20)}).{did_you_mean(own['name'], inherited)}"
                )
    for number, source in enumerate(sources := sources or [{}], 1):
        if len(_data(shared | source)) != 1:
            place = f"{recipes[-1].place}, source {source.get('name') or number}"
            raise UsageError(f"{place}: give it either `path` or `dataset`.")
    return shared, sources


def _entries(recipe: Recipe) -> list[Mapping[str, Any]]:
    if "sources" not in recipe.values:
        return []
    entries = recipe.values["sources"]
    if not (entries and isinstance(entries, list | tuple) and all(isinstance(entry, Mapping) for entry in entries)):
        raise UsageError(
            f"{recipe.place}: `sources` must be a list, with entries such as `- {{name: web, path: data/}}`."
        )
    return list(entries)


def _converted(values: Mapping[str, Any], options: Mapping[str, Option], place: str, folder: str | None) -> Values:
    """Keys that only other jobs heed are passed over."""
    return {
        key: value if value is None else convert(options[key], value, f"{place}: {key}", folder)
        for key, value in values.items()
        if key in options
    }


def _laid_over(earlier: Values, later: Values, options: Mapping[str, Option]) -> Values:
    """None takes a key back."""
    aside = {key for keys in _RIVALS if any(later.get(each) is not None for each in keys) for key in keys}
    values = {key: value for key, value in earlier.items() if key not in aside} | later
    for key in _KEPT_OUT:
        if earlier.get(key) and later.get(key):
            values[key] = added(options[key], earlier[key], later[key])
    return {key: value for key, value in values.items() if value is not None}


def _data(values: Mapping[str, Any]) -> list[Any]:
    return [values[key] for key in _WHICH_DATA if values.get(key)]


def _name(entry: Values, shared: Values, inherited: list[Values], place: str) -> str:
    """One without a name is an inherited source only if both its location and the name that gives are that one's."""
    if entry.get("name") or not (data := _data(entry) or _data(shared)):
        return entry.get("name") or ""
    name = source_name(entry if _data(entry) else shared)
    for other in inherited:
        if (other["name"] == name) != (_data(shared | other) == data):
            raise UsageError(
                f"{place}: give it a `name`. With {other['name']} it changes that source, and with another it is new."
            )
    return name
