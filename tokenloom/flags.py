"""Flags, made from the settings' declarations."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import click

from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import S
from corpusio.settings.options import Group, Option
from pipelines.engine.local.head_start import head_start
from pipelines.execution import Execution
from tokenloom.api import on_folder
from tokenloom.configure import Signature
from tokenloom.help import WORDS, Command, Flag, flag_hint, repeated

_METAVARS = {"quantity": "N", "size": "SIZE", "location": "PATH", "sources": "PATH", "model": "NAME", "names": "A,B"}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}
_AS_JSON = Flag(Group.COMMON, ["--json", "as_json"], is_flag=True, help="Print the result as JSON.")
_PASS_UNKNOWN = {"ignore_unknown_options": True}
_BEAM_HELP = "With --runner, Beam's own options go through as Beam spells them, such as --temp_location."


def _flag(option: Option) -> Flag:
    if option.is_switch:
        flag = f"{option.flag}/--no-{option.flag[2:]}" if option.default is True else option.flag
        return Flag(option.group, [flag], is_flag=True, default=None, help=option.description)
    metavar = option.metavar or _METAVARS.get(option.kind or "") or "|".join(option.choices)
    return Flag(
        option.group,
        [option.flag, option.name],
        multiple=True,  # so that a repeated flag can be refused instead of half ignored
        metavar=metavar or ("N" if re.search(r"\b(int|float)\b", str(option.type.__origin__)) else "TEXT"),
        help=option.description,
    )


def _values(options: dict[str, Option], given: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        option = options[name]
        if isinstance(value, tuple) and not option.is_list:
            if len(set(value)) > 1:
                raise repeated(option.flag, len(value))
            value = value[0] if value else None
        if option.kind == "escaped" and value:
            value = re.sub(r"\\([ntr\\])", lambda found: _ESCAPES[found[1]], value)
        values[name] = None if value == () else value
    return values


def _split(words: Iterable[str], context: click.Context) -> tuple[list[str], list[str]]:
    """What click did not know, as the command's arguments and Beam's options."""
    words = list(words)
    if not any(word.startswith("-") for word in words):
        return words, []
    from pipelines.engine.beam_options import parse

    arguments = parse(words)[1]
    for word in arguments:
        if word.startswith("-"):
            hint = flag_hint(name := word.partition("=")[0], context) or " See --help."
            command = f"`tokenloom {context.command.name}`"
            lacks = f"Neither {command} nor Beam has an" if context.params.get("runner") else f"{command} has no"
            raise UsageError(f"{lacks} option {name}.{hint}")
    left = list(arguments)
    beam_options: list[str] = []
    for word in words:
        if left and word == left[0] and not (beam_options and _awaits_value(beam_options, word)):
            left.pop(0)
        else:
            beam_options.append(word)
    return arguments, beam_options


def _awaits_value(beam_options: list[str], word: str) -> bool:
    from pipelines.engine.beam_options import parse

    return not parse([*beam_options, word])[1]


def _check_unexpanded(options: dict[str, Option], words: list[str], inputs: list[str]) -> None:
    """After `--validation-path val/*`, the shell hands over all matches but the first as training inputs."""
    flags = {each.flag for each in options.values() if each.is_list and each.kind in ("location", "sources")}
    for flag, value, following in zip(words, words[1:], words[2:], strict=False):
        alike = any(a == b for a, b in zip(os.path.split(value), os.path.split(following), strict=True))
        if flag in flags and following in inputs and alike and len(inputs) > 1:
            raise UsageError(
                f"{following} could be an input, or belong to {flag}. If it is an input, name it before that flag. "
                "If not, put the pattern in quotes, or repeat the flag."
            )


def input_command(
    signature: Signature[S], first: Sequence[str] = ()
) -> Callable[[Callable[[S, Execution, bool], int | None]], click.Command]:
    """A command on INPUT. Its function takes the settings, the execution, and whether to print JSON.

    Its help starts with the options in `first`.
    """
    options = {name: option for name, option in signature.options.items() if name != "path"}

    def decorate(function: Callable[[S, Execution, bool], int | None]) -> click.Command:
        def callback(input: tuple[str, ...], recipe: str | None, as_json: bool, **given: Any) -> int | None:
            paths, beam_options = _split(input, context := click.get_current_context())
            _check_unexpanded(options, context.meta[WORDS], paths)
            given = _values(options, given) | {"path": paths or None, "recipe": recipe, "beam_options": beam_options}
            with ExitStack() as stack:

                def begin(execution: Execution, paths: list[str]) -> None:
                    stack.enter_context(head_start(execution, paths if "runner" in options else []))

                return function(*signature.configure(given, as_flags=True, begin=begin), as_json)

        recipe = Flag(Group.COMMON, ["--recipe"], metavar="FILE", help="A YAML file of sources and settings.")
        order = sorted(options.values(), key=lambda option: option.name != "output")
        flags = {flag.name: flag for flag in (recipe, *map(_flag, order))}
        for name in first:
            flags[name].group = Group.FIRST
        parameters = [click.Argument(["input"], nargs=-1), *map(flags.pop, first), *flags.values(), _AS_JSON]
        return _command(function, callback, parameters, "runner" in options)

    return decorate


def folder_command(options: dict[str, Option]) -> Callable[[Callable[[Execution, bool], int | None]], click.Command]:
    """A job on a folder that Tokenloom wrote, with some of Execution's options. The folder is its `output`."""

    def decorate(function: Callable[[Execution, bool], int | None]) -> click.Command:
        def callback(dir: tuple[str, ...], as_json: bool, **given: Any) -> int | None:
            folders, beam_options = _split(dir, click.get_current_context())
            if len(folders) != 1:
                raise UsageError(f"Give one folder, not {len(folders)}.")
            return function(
                on_folder(folders[0], _values(options, given) | {"beam_options": beam_options}, options), as_json
            )

        parameters = [click.Argument(["dir"], nargs=-1, metavar="DIR"), *map(_flag, options.values()), _AS_JSON]
        return _command(function, callback, parameters, True)

    return decorate


def _command(function: Callable, callback: Callable, parameters: list[click.Parameter], on_beam: bool) -> click.Command:
    name, epilog = function.__name__.replace("_", "-"), _BEAM_HELP if on_beam else None
    return Command(name, _PASS_UNKNOWN if on_beam else {}, callback, parameters, function.__doc__, epilog)
