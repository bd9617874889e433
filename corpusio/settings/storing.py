"""Settings on their way into a manifest or a saved count, and back out of one of any release."""

from typing import Any

import msgspec
from msgspec.structs import replace

from corpusio import storage
from corpusio.batches.values import with_leaves
from corpusio.messages.errors import decoding
from corpusio.settings.jobs import MixSource, Reading, S
from corpusio.settings.options import Option, options_of
from corpusio.settings.source import StepCall, numbered


def redacted_call(call: StepCall) -> StepCall:
    options = with_leaves(call.options, lambda each: storage.redact(each) if isinstance(each, str) else each)
    return replace(call, options=options, code=None)


def _clean(value: Any) -> Any:
    if isinstance(value, str):
        return storage.redact(value)
    if isinstance(value, tuple):
        return tuple(map(_clean, value))
    if isinstance(value, StepCall):
        return redacted_call(value)
    options = options_of(value.__class__).items()
    places = (name for name, each in options if each.kind in ("location", "model", "sources", "steps"))
    return replace(value, **{name: _clean(found) for name in places if (found := getattr(value, name))})


def redacted(settings: S) -> S:
    """Settings as they may be stored: without the credentials that a location may carry."""
    return replace(_clean(settings), sources=_clean(settings.sources))


def added(option: Option, first: tuple, second: tuple) -> tuple:
    """Two values of an option that `adds_up`. The second keeps its order, and the credentials of its locations."""
    known = [_identity(each, option) for each in second]
    if option.kind == "steps" and any(each.role not in known for each in first):  # whose order matters
        later = list(second)
        kept = [
            later.pop(later.index(new[0])) if (new := [n for n in later if n.role == old.role]) else old
            for old in first
        ]
        return (*kept, *later)
    both = (*(each for each in first if _identity(each, option) not in known), *second)
    return numbered(both) if option.kind == "sources" else both


def _identity(value: Any, option: Option) -> Any:
    if option.kind == "steps":
        return value.role
    if option.kind == "sources":
        return _clean(replace(value, name=""))
    return _clean(value) if option.kind == "location" else value


def stored(settings: Reading) -> dict[str, Any]:
    """Redacted settings, as the JSON that a manifest holds."""
    return msgspec.json.decode(msgspec.json.encode(redacted(settings)))


def _upgraded(values: Any) -> Any:
    """Earlier releases stored one `where` or `exclude`, or none, and took --seen at its word."""
    if isinstance(values, list):
        return list(map(_upgraded, values))
    if not isinstance(values, dict):
        return values
    single = [key for key in ("where", "exclude") if isinstance(values.get(key, ()), str | None)]
    values = values | {key: _upgraded(values[key]) for key in ("sources", "decontaminate") if key in values}
    values = values | {key: [values[key]] if values[key] else [] for key in single}
    return {"in_order": True} | values if values.get("seen") is not None else values


def restored(values: dict[str, Any], kind: type[S], url: str) -> S:
    """What `stored` gave for the file at `url`. Settings that are newer than the file take their defaults."""
    with decoding(url):
        settings = msgspec.convert({"decontaminate_validation": False} | _upgraded(values), kind)  # off without the key
        parts = [(set(kind.__struct_fields__), values)]
        parts += [(set(MixSource.__struct_fields__), source) for source in values.get("sources", ())]
        for known, found in parts:
            if found.keys() - known and known - found.keys():  # an older file only lacks keys, a newer only adds some
                raise msgspec.ValidationError(f"no setting is called {min(found.keys() - known)!r}")
    return settings
