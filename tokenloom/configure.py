"""From flags or keywords, and a recipe, to a job's checked settings."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import (
    AuditSettings,
    Counting,
    CountSettings,
    MixSource,
    PrepareSettings,
    Reading,
    S,
    Tokenizing,
)
from corpusio.settings.options import Option, options_of
from corpusio.settings.source import Source
from corpusio.settings.storing import added
from pipelines.execution import Execution
from tokenloom.chat import with_chats, with_masks
from tokenloom.extending import Values, values_of
from tokenloom.keys import check_keywords
from tokenloom.names import check_name, source_name
from tokenloom.recipe import Recipe, open_recipes
from tokenloom.values import convert

RUNNING = ("workers", "runner", "work_dir", "shared_disk", "trusted_network", "hf_token_secret")
_PREPARING = options_of(PrepareSettings).keys() - options_of(CountSettings).keys()
_RECIPE_TOKENIZERS = "recipe tokenizers"  # among a recipe's values, for a job that takes only its chat template


def execution_options(*names: str) -> dict[str, Option]:
    return {name: options_of(Execution)[name] for name in names}


@dataclass(frozen=True)
class Signature(Generic[S]):
    """The options of a job that reads INPUT."""

    settings: type[S]
    execution: tuple[str, ...]  # the fields of Execution that it heeds

    @property
    def source_options(self) -> dict[str, Option]:
        """Those that can be given for all sources at once."""
        options = options_of(MixSource if self.settings is PrepareSettings else Source)
        if issubclass(self.settings, Tokenizing):
            options = options | {"allow_special": options_of(MixSource)["allow_special"]}
        others = "name", "weight", "train_units", *["train_on"] * (not issubclass(self.settings, Counting))
        return {name: each for name, each in options.items() if name not in others}

    @property
    def options(self) -> dict[str, Option]:
        return options_of(self.settings) | self.source_options | execution_options(*self.execution, "plugin")

    def configure(
        self, given: dict[str, Any], as_flags: bool = False, begin: Callable[[Execution, list[str]], None] | None = None
    ) -> tuple[S, Execution]:
        """`given` may also hold `recipe` and `beam_options`. None stands for an option left out.

        `begin` is told the input's paths before the checks, which import much.
        """
        given = {key: value for key, value in given.items() if value is not None}
        check_keywords(given, [*self.options, "recipe", "beam_options"])
        if isinstance(given.get("path"), Mapping):
            raise UsageError("The input cannot be a dict. If it is a recipe, pass it as recipe=.")
        given_recipe, beam_options = given.pop("recipe", None), given.pop("beam_options", ())
        called = {
            key: convert(self.options[key], value, self.options[key].flag if as_flags else key)
            for key, value in given.items()
        }
        ways = [given_recipe, called.get("path"), called.get("dataset")]
        if sum(map(bool, ways)) != 1:
            raise UsageError("Give exactly one input: files, folders or URLs; or --dataset NAME; or --recipe FILE.")
        recipes = open_recipes(given_recipe) if given_recipe else []
        recipe = recipes[-1] if recipes else None
        shared, own = self._values_of(recipes) if recipes else ({}, [{}])

        def layered(*layers: dict[str, Any]) -> dict[str, Any]:
            """Each overrides those before it, but no filter is dropped, except by `steps: []`."""
            values: dict[str, Any] = {}
            for key, value in (pair for layer in layers for pair in layer.items()):
                adds = key in values and key in self.options and self.options[key].adds_up
                adds = adds and (key, value) != ("steps", ())
                values[key] = added(self.options[key], values[key], value) if adds else value
            return values

        def only(values: dict[str, Any], options: Iterable[str]) -> dict[str, Any]:
            return {key: values[key] for key in options if key in values}

        sources = [layered(only(shared, self.source_options), each, only(called, self.source_options)) for each in own]
        values = layered(shared, called)
        if not recipe and "name" in values:
            sources[0]["name"] = values["name"]
        for source in sources:
            source.setdefault("name", source_name(source))
        values.setdefault("name", recipe.name if recipe and len(sources) > 1 else sources[0]["name"])
        values["allow_special"] = all(source.get("allow_special") for source in sources)
        values["sources"] = tuple(MixSource(**each) for each in sources)
        settings = self.settings(**only(values, self.settings.__struct_fields__))
        execution = Execution(beam_options=as_words(beam_options), **only(values, [*self.execution, "plugin"]))
        if begin:
            begin(execution, [path for source in settings.sources for path in source.path])
        _check(settings)
        if recipe and isinstance(settings, PrepareSettings) and settings.unit is None and _has_budgets(settings):
            raise UsageError(
                f"{recipe.place} has budgets, so it must say what they count. Add `unit: tokens`, or another unit."
            )
        return _bound(with_chats(with_masks(settings), shared.get(_RECIPE_TOKENIZERS, ())), execution), execution

    def _values_of(self, recipes: list[Recipe]) -> tuple[Values, list[Values]]:
        """Their values for this job, and those of each source."""
        options, keys = self.options, {key: value for recipe in recipes for key, value in recipe.values.items()}
        if self.settings is not PrepareSettings and keys.keys() & _PREPARING:
            options.pop("output", None)  # that folder is for the shards
        if self.settings is AuditSettings and not str(keys.get("output")).endswith(".json"):
            options.pop("output", None)  # a folder, for another job
        shared, sources = values_of(recipes, options)
        if chats := [each for each in sources if (shared | each).keys() & {"chat_field", "prompt_field"}]:
            counting = values_of(recipes, Signature(CountSettings, ()).options)[0]  # any job reads them so
            shared[_RECIPE_TOKENIZERS] = counting.get("tokenizer", ())
            for each in chats:
                each.setdefault("allow_special", counting.get("allow_special", False))
        return shared, sources


def as_words(options: Iterable[str] | str) -> tuple[str, ...]:
    if isinstance(options, str):
        raise UsageError("beam_options must be a list of words, such as ['--project=my-project'].")
    return tuple(options)


def _has_budgets(settings: PrepareSettings) -> bool:
    return bool(settings.train_units or any(s.train_units or s.validation_units for s in settings.sources))


def _bound(settings: S, execution: Execution) -> S:
    from transforms.steps.binding import Binder

    return Binder(execution.plugin).bind(settings)


def _check(settings: Reading) -> None:
    from transforms.steps.checks import check_source

    for name in (settings.name, *(source.name for source in settings.sources)):
        check_name(name)
    for name, count in Counter(source.name.lower() for source in settings.sources).items():
        if count > 1:
            raise UsageError(f"{count} sources are called {name}. Give each a `name` of its own.")
    for source in settings.sources:
        check_source(source)
