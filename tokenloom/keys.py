"""Which keys a recipe and a call may have, and what to say of any other."""

import re
from collections.abc import Collection, Iterable

from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import nearest
from corpusio.settings.jobs import JOB_SETTINGS, MixSource
from corpusio.settings.options import options_of
from pipelines.execution import Execution

_ONLY_IN_SOURCES = {"weight"}
_NEVER_IN_RECIPES = {"plugin": "on the command line, as --plugin FILE, since a recipe never loads code"}


def _top_level() -> set[str]:
    """Those of any job, so that one recipe serves them all."""
    declared = {key for each in (*JOB_SETTINGS, Execution, MixSource) for key in options_of(each)}
    return {"sources", "extends", *declared} - _ONLY_IN_SOURCES - _NEVER_IN_RECIPES.keys()


def in_units(typed: str, known: Collection[str]) -> str:
    """`train_tokens` is no near spelling of `train_units`, but is what most people guess."""
    meant = re.sub("tokens|words|documents", "units", typed)
    return meant if meant in known else typed


def _check(keys: Iterable[object], known: Collection[str], problem: str, homes: dict[str, str], remedy: str) -> None:
    """`homes` says where the keys belong that are right in another place."""
    for key in sorted(set(map(str, keys)).difference(known)):
        names = [*known, *homes]
        found = key if key in homes else nearest(in_units(key, names), names)
        hint = "" if found in (None, key) else f" Did you mean {found!r}?"
        if found is None or found not in known:
            hint += f" It belongs {homes[found]}." if found else f" {remedy}"
        raise UsageError(f"{problem} {key!r}.{hint}")


def check_keywords(keys: Iterable[object], known: Collection[str]) -> None:
    homes = dict.fromkeys(["sources", "extends", *_ONLY_IN_SOURCES], "in a recipe") if "recipe" in known else {}
    _check(keys, known, "Unknown option", homes, "Python's help() on the function lists its keywords.")


def check_recipe_keys(keys: Iterable[object], place: str) -> None:
    homes = (
        dict.fromkeys(_ONLY_IN_SOURCES, "in an entry of `sources`, not at the recipe's top level") | _NEVER_IN_RECIPES
    )
    remedy = "A recipe's keys are `sources` and the flags that --help lists, with _ for -."
    _check(keys, _top_level(), f"{place}: unknown key", homes, remedy)


def check_entry_keys(keys: Iterable[object], known: Collection[str], place: str) -> None:
    """Of an entry of `sources`, or of an evaluation set."""
    homes = dict.fromkeys(_top_level(), "at the recipe's top level, since it holds for the whole job")
    homes |= dict.fromkeys(options_of(MixSource), "in an entry of `sources`") | _NEVER_IN_RECIPES
    homes = {key: home for key, home in homes.items() if key not in known}
    _check(keys, known, f"{place}: unknown key", homes, f"Its keys may be: {', '.join(known)}.")
