"""How a job differs from the one that wrote a manifest, in words for the user."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from corpusio.manifests.manifest import FileVersion, Link, Manifest
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import PrepareSettings, Reading
from corpusio.settings.storing import restored, stored
from corpusio.sources.hub import unpinned
from pipelines.inputs import Input, files_of


def changes(url: str, manifest: Manifest, settings: Reading, inputs: list[Input], extra: dict[str, Any]) -> list[str]:
    """Those of the settings, or else of the inputs, or else of the manifest's fields in `extra`."""
    before = stored(restored(manifest.settings, type(settings), url))  # with newer settings' defaults
    if isinstance(settings, PrepareSettings) and not (settings.has_validation or settings.after):
        before["decontaminate_validation"] = settings.decontaminate_validation  # there is nothing to protect
    # A manifest does not hold a card's options, so only the same commit shows that they are the same.
    carded = {unpinned(file.label) for file in files_of(inputs) if file.card and not file.card.columns}

    def known(files: Iterable[FileVersion]) -> set[FileVersion]:
        return {each if unpinned(each.url) in carded else replace(each, url=unpinned(each.url)) for each in files}

    read = known(file for source in manifest.sources for file in source.inputs)
    files = _other_files(read, known(file for each in inputs for file in each.versions))
    files += _other_files(known(manifest.consulted), known(extra.get("consulted", ())))
    fields = {name: getattr(manifest, name) for name in extra if name not in ("after", "consulted")}
    return (
        _differences(before, stored(settings))
        or sorted(set(files))
        or _other_chain(manifest.after, extra.get("after", []))
        or _differences(msgspec.to_builtins(fields), msgspec.to_builtins({name: extra[name] for name in fields}))
    )


def _other_files(old: set[FileVersion], new: set[FileVersion]) -> list[str]:
    had, has, differing = ({unpinned(file.url) for file in files} for files in (old, new, old ^ new))
    return [
        f"the input {file} {'is new' if file not in had else 'has changed' if file in has else 'is gone'}"
        for file in differing
    ]


def _other_chain(old: list[Link], new: list[Link]) -> list[str]:
    if len(old) != len(new):
        return [f"it continued {plural(len(old), 'folders')}, and this job continues {len(new)}"]
    return [
        f"{b.url}, which it continues, has changed"
        for a, b in zip(old, new, strict=True)
        if a.fingerprint != b.fingerprint
    ]


def _differences(old: Any, new: Any, name: str = "") -> list[str]:
    if name == "tokenizer engine":  # all give the same ids, and a later release may have a faster one
        return []
    if name.endswith("'s chat"):  # too long to quote
        is_same = old == new or (old and new and old | {"name": ""} == new | {"name": ""})
        return [] if is_same else [f"{name} template, or the special tokens that go with it, changed"]
    if name.endswith("'s steps") and (old or []) != new:
        before, now = ([call["name"] for call in calls or ()] for calls in (old, new))
        if before != now:
            return [f"{name} were {_shown(before)} and are now {_shown(now)}"]
        step = next(a["name"] for a, b in zip(old, new, strict=True) if a != b)
        return [f"the options, code or files of {name.removesuffix('s')} {step} changed"]
    if isinstance(old, dict) and isinstance(new, dict):
        keys = [key for key in new if key not in ("only", "after")]  # a chain is known by its contents
        return [line for key in keys for line in _differences(old.get(key), new[key], f"{name} {key}".strip())]
    if name in ("sources", "decontaminate"):
        if [source["name"] for source in old] == [source["name"] for source in new]:
            return [line for a, b in zip(old, new, strict=True) for line in _differences(a, b, f"{b['name']}'s")]
        old, new = [source["name"] for source in old], [source["name"] for source in new]
    return [] if old == new else [f"{name} was {_shown(old)} and is now {_shown(new)}"]


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value)) or "empty"
    return "not set" if value is None else repr(value)
