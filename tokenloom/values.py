"""Settings as people type them, in a flag, a recipe or a call, turned into their declared types."""

import os
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from corpusio import storage
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean
from corpusio.settings.options import Option, options_of
from corpusio.settings.source import Source
from tokenloom.keys import check_entry_keys
from tokenloom.names import check_name, named_apart
from tokenloom.steps import step_call

Location = str | os.PathLike[str]
Input = Location | Sequence[Location] | None

_QUANTITIES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SIZES = {
    f"{prefix}{infix}b": base**power
    for power, prefix in enumerate("kmgt", 1)
    for infix, base in (("", 1000), ("i", 1024))
}
_NUMBER = re.compile(r"(\d[\d_]{0,30}(?:\.\d{0,20})?|\.\d{1,20})(e\+?\d{1,2})? ?([a-z]*)", re.ASCII)
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _amount(text: str, kind: str) -> int:
    found = _NUMBER.fullmatch(text.strip().lower())
    factors = _QUANTITIES | _SIZES | ({"b": 1} if kind == "size" else {})
    if found and found[3] in factors:
        amount = Decimal(found[1].replace("_", "") + (found[2] or "")) * factors[found[3]]
        if (amount == int(amount) or kind == "size") and amount < 2**62:
            return int(amount)
    examples = "a size, such as 256MB or 1.5GB" if kind == "size" else "a whole number, such as 10M, 1.5B or 1_000_000"
    raise ValueError(f"write {examples}")


def _one(option: Option, value: Any, base: str | None) -> Any:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if option.kind in ("quantity", "size") and isinstance(value, str | int | float):
        if (word := str(value).strip().lower()) in option.choices:
            return word
        return _amount(str(value), option.kind)
    if not isinstance(value, str):
        return value
    value = str(value)
    if re.search("[\ud800-\udfff]", value):
        raise ValueError("it is not UTF-8")
    if option.is_switch:
        return _TRUTH.get(value.lower(), value)
    if option.kind == "location":
        if not value:
            raise ValueError("it is empty")
        return storage.absolute(value, base)
    if option.kind == "model":  # a path if there is one, else a Hub name
        url = storage.absolute(value, base)
        is_path = value.startswith((".", "/", "~")) or value.endswith(".json") or not storage.is_local(value)
        exists = os.path.exists(url) if storage.is_local(url) else is_path or storage.is_folder(url)
        return url if is_path or exists else value
    return value


def _source(entry: Any, place: str, base: str | None) -> Source:
    """A location, or a mapping with a source's keys. It takes no reading option from the job's own input."""
    from transforms.steps.checks import check_source

    options = options_of(Source)
    if not isinstance(entry, Mapping):
        return Source(path=convert(options["path"], [entry], place, base))
    check_entry_keys(entry, options, place)
    given = {key: value for key, value in entry.items() if value is not None}
    source = Source(**{key: convert(options[key], value, f"{place}: {key}", base) for key, value in given.items()})
    if bool(source.path) == bool(source.dataset):
        raise UsageError(f"{place}: give each entry either `path` or `dataset`.")
    if source.chat_field or source.chat_template or source.prompt_field or source.train_on:
        raise UsageError(f"{place}: each message is an item already, and needs no template. Drop the chat keys.")
    try:
        check_source(source)
        if source.name:
            check_name(source.name)
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
    return source


def convert(option: Option, value: Any, place: str, base: str | None = None) -> Any:
    """`place` is how the user named the option, and `base` the folder at which a relative path starts."""
    items = [value]
    try:
        if option.is_list:
            items = list(value) if isinstance(value, list | tuple) else [value]
            if option.kind == "sources":
                return named_apart([_source(item, place, base) for item in items])
            if option.kind == "steps":
                return tuple(step_call(item, place, base, convert) for item in items)
            if option.kind == "names":
                items = [name.strip() for item in items for name in str(item).split(",") if name.strip()]
            plain: Any = [_one(option, item, base) for item in items]
        else:
            plain = _one(option, value, base)
        result = msgspec.convert(plain, option.type, strict=False)
        if type(result) in (int, float) and not option.least <= result <= option.most:
            raise ValueError(
                f"it must be at most {option.most:,}"
                if result > option.most
                else f"it must be at least {option.least:g}"
            )
        return result
    except ValueError as error:
        problem = re.sub(r"`| \| null|, got.*", "", str(error))
        if choices := ", ".join(option.choices):
            problem = f"{problem}, or {choices}" if option.kind == "size" else f"choose from {choices}"
        if isinstance(value, Mapping):  # as YAML reads {text}
            problem += ". If it is a template, put it in quotes"
        hints = (did_you_mean(str(item), option.choices) for item in items if item not in option.choices)
        raise UsageError(f"{place} cannot be {value!r}: {problem[0].lower()}{problem[1:]}.{next(hints, '')}") from None
