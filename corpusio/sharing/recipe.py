"""The recipe that makes a folder again. It follows from the declared settings."""

from typing import Any

from msgspec.structs import replace

from corpusio.manifests.manifest import Manifest
from corpusio.settings.jobs import Reading
from corpusio.settings.options import Option, options_of

_OF_ONE_SOURCE = ("name", "path", "dataset", "weight", "train_units")


def _plain(option: Option, value: Any) -> Any:
    if option.kind == "sources":
        return list(map(given, value))
    if option.kind == "steps":
        return [{call.name: call.options} if call.options else call.name for call in value]
    return list(value) if option.is_list else value


def given(settings: Any) -> dict[str, Any]:
    """The recipe's keys for those of a job's or a source's options that are not at their defaults."""
    values = ((option, getattr(settings, name)) for name, option in options_of(settings.__class__).items())
    return {option.name: _plain(option, value) for option, value in values if value != option.default}


def recipe_of(settings: Reading, manifest: Manifest) -> dict[str, Any]:
    """What is on the Hub is pinned to the commit that was read. What all sources have in common is said once."""
    pairs = zip(settings.sources, manifest.sources, strict=True)
    sources = [given(replace(source, revision=account.commit or source.revision)) for source, account in pairs]
    common = {
        key: value
        for key, value in sources[0].items()
        if key not in _OF_ONE_SOURCE and all(each.get(key) == value for each in sources)
    }
    own = [{key: value for key, value in each.items() if key not in common} for each in sources]
    return given(settings) | common | {"sources": own}
