"""How a setting is declared: its type, default, group and help stand once, and give the flag and the recipe key."""

from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta


class Group(Enum):
    """What options are for. These are the headings of the help, in its order."""

    FIRST = "What most jobs need"
    COMMON = "Common options"
    VOCABULARY = "The vocabulary"
    SCORING = "Scoring"
    MIX = "Budgets and the mix"
    CLEANING = "Filtering and cleaning"
    EXAMPLES = "Chunks, packed rows and markers"
    OUTPUT = "Output"
    PHASES = "Phases"
    TOKENS = "Tokens and words"
    DATASETS = "Reading datasets"
    FIELDS = "Reading a row's fields"
    FILES = "Reading files"
    PLAIN_TEXT = "Reading plain text"
    RUNNING = "Running"


def option(
    group: Group,
    help: str,
    *,
    kind: str | None = None,
    metavar: str | None = None,
    least: float = 0,
    most: float = 2**63 - 1,
    makes_text: bool = False,
) -> Meta:
    """Annotate a settings field.

    `kind` says how typed text is read: "quantity" (10M), "size" (256MB), "location" (a path or URL, which in a recipe
    starts at the recipe's folder), "model" (a location if one exists, else a Hub name), "names" (comma-separated),
    "escaped" (on the command line, \\n is a newline), "sources" (each a location, or a mapping with a source's keys) or
    "steps". `least` and `most` bound a number.

    A later phase inherits the group CLEANING, whose lists add up wherever they are given. It inherits an option that
    `makes_text` only for the same input.
    """
    extra = {"group": group, "kind": kind, "metavar": metavar, "least": least, "most": most, "makes_text": makes_text}
    return Meta(description=help, extra=extra)


@dataclass(frozen=True)
class Option:
    """A settings field that users may set."""

    name: str
    type: Any
    default: Any
    help: str
    group: Group
    kind: str | None
    metavar: str | None
    least: float
    most: float
    makes_text: bool

    @property
    def flag(self) -> str:
        return "--step" if self.kind == "steps" else "--" + self.name.replace("_", "-")

    @property
    def is_list(self) -> bool:
        return get_origin(get_args(self.type)[0]) is tuple

    @property
    def is_switch(self) -> bool:
        return get_args(self.type)[0] is bool

    @property
    def adds_up(self) -> bool:
        return self.group is Group.CLEANING and self.is_list

    @property
    def description(self) -> str:
        """The help, with the default if that has a value."""
        default = ",".join(self.default) if self.is_list else self.default
        default = f"{self.default >> 20}MiB" if self.kind == "size" and default else default
        default = f"{default:g}" if isinstance(default, float) else default
        default = (default and "on") or None if self.is_switch else default
        return self.help if default in (None, "") else f"{self.help} Default: {default}."

    @property
    def choices(self) -> tuple[str, ...]:
        def within(annotation: Any) -> tuple[str, ...]:
            parts = get_args(annotation)
            return parts if get_origin(annotation) is Literal else sum(map(within, parts), ())

        return within(get_args(self.type)[0])


@cache
def options_of(settings: type) -> dict[str, Option]:
    found = {}
    for field in msgspec.structs.fields(settings):
        for meta in getattr(field.type, "__metadata__", ()):
            found[field.name] = Option(field.name, field.type, field.default, meta.description, **meta.extra)
    return found
