"""Print each public function's keywords, from the declared options. `make stubs` saves them for editors."""

import json
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import tokenloom
import tokenloom.beam
from corpusio.settings.options import Option

HEAD = '''"""For editors and type checkers. `make stubs` writes this file from the declared options: do not edit it."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict'''
LOCATION = "str | PathLike[str]"
UNDECLARED = {"recipe": f"{LOCATION} | Mapping[str, Any]", "beam_options": "Sequence[str]"}
BY_KIND = {
    "quantity": "int | float | str",
    "size": "int | float | str",
    "location": LOCATION,
    "model": LOCATION,
    "sources": f"{LOCATION} | Mapping[str, Any]",
    "names": "str",
    "steps": "str | Mapping[Any, Any] | Callable[..., Any]",
}


def spelled(declared: Any) -> str:
    """One value of this type. Of a tuple, that is one item."""
    origin, parts = get_origin(declared), get_args(declared)
    if origin is Literal:
        return f"Literal{json.dumps(parts)}"
    if origin in (Union, UnionType):
        return " | ".join(spelled(part) for part in parts if part is not NoneType)
    if origin is tuple:
        return spelled(parts[0])
    return declared.__name__ if declared in (bool, int, float, str) else "Any"


def accepted(option: Option) -> str:
    one = BY_KIND.get(option.kind or "") or spelled(get_args(option.type)[0])
    return f"{one} | Sequence[{one}]" if option.is_list else one


def stubs() -> str:
    keywords = {}
    for module in (tokenloom, tokenloom.beam):
        for name in module.__all__:
            value = getattr(module, name)
            if own := getattr(value.__init__ if isinstance(value, type) else value, "keywords", None):
                lines = (
                    f"    {key}: {accepted(each) if each else UNDECLARED[key]} | None" for key, each in own.items()
                )
                keywords[f"{name.title().replace('_', '')}Keywords"] = list(lines)
    classes, written = [HEAD], list[str]()
    for name in sorted(keywords, key=lambda name: len(keywords[name])):
        bases, rest = [], keywords[name]
        for base in reversed(written):  # what a shorter class has is inherited, to keep the file short
            if set(keywords[base]) < set(rest):
                bases, rest = [*bases, base], [line for line in rest if line not in keywords[base]]
        classes.append("\n".join([f"class {name}({', '.join(bases or ['TypedDict'])}, total=False):", *rest]))
        written.append(name)
    return "\n\n".join(classes)


if __name__ == "__main__":
    print(stubs())
