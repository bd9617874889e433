"""What a phase takes over from those before it. It follows from how the options are declared."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, TypeVar

from msgspec.structs import replace

from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import MixSource, PrepareSettings
from corpusio.settings.options import Group, Option, options_of
from corpusio.settings.source import StepCall
from corpusio.settings.storing import added, redacted_call
from transforms.steps.stock import STOCK_STEPS, stock_parts

T = TypeVar("T", MixSource, PrepareSettings)

_FIELDS = "chat_field", "prompt_field", "completion_field"  # templates and masks follow from them, so none is inherited


def _cleaning(kind: type) -> list[Option]:
    return [each for each in options_of(kind).values() if each.group is Group.CLEANING]


def _given(settings: T, options: Iterable[Option]) -> Iterator[tuple[Option, Any]]:
    """A switch that was turned off is not among them: only care is inherited."""
    return ((each, value) for each in options if (value := getattr(settings, each.name)) and value != each.default)


def _same_input(one: MixSource, other: MixSource) -> bool:
    if one.dataset:
        return (one.dataset, one.config) == (other.dataset, other.config)
    return any(f"{a}/".startswith(f"{b}/") or b.startswith(f"{a}/") for a in one.path for b in other.path)


def _new_ways(earlier: MixSource, source: MixSource) -> list[str]:
    """Of making texts from the same input, after which none would be known again."""
    making = [each for each in options_of(MixSource).values() if each.makes_text or each.name in _FIELDS]
    return [
        f"{earlier.name} had no {option.flag}, so its texts would count as new and be trained on again. Leave it out"
        for option, value in _given(source, making if _same_input(source, earlier) else ())
        if getattr(earlier, option.name) == option.default and (option.name, value) != ("text_field", "text")
    ]


def _other_chats(earlier: MixSource, source: MixSource) -> list[str]:
    """A conversation is known again by its text, which follows from the tokenizer unless a template is named."""
    if not _same_input(source, earlier):
        return []
    for option, value in _given(earlier, map(options_of(MixSource).__getitem__, _FIELDS)):
        if getattr(source, option.name) != value:
            return [f"{earlier.name} had {option.flag} {value}. Give it as it was"]
    problem = (
        f"{earlier.name}'s conversations had another chat template, so they would count as new texts and be trained "
        "on again, its validation too. Give the --tokenizer and --chat-template that it had"
    )
    return [problem] if source.chat and earlier.chat and source.chat.wording != earlier.chat.wording else []


def _may_edit(call: StepCall) -> bool:
    return any(part.edits for part in stock_parts(call)) if call.name in STOCK_STEPS else not call.keeps_text


def with_same_texts(source: MixSource, earlier: list[MixSource]) -> MixSource:
    """Of one input, the steps must make the texts that they made before, or those would not be known again.

    What the user's own step does shows only as it runs, so a new one is held to leaving the text alone.
    """
    for before in (each for each in earlier if _same_input(source, each)):
        if before.name != source.name and any(each.name == source.name for each in earlier):
            continue  # another part of that input, which has its own heir
        editing = [call for call in before.steps if _may_edit(call)]
        is_new_own = [
            call.name not in STOCK_STEPS and all(call.role != e.role for e in editing) for call in source.steps
        ]
        steps = tuple(replace(call, keeps_text=new) for call, new in zip(source.steps, is_new_own, strict=True))
        for old, new in zip_longest(editing, (redacted_call(call) for call in steps if _may_edit(call))):
            if old != new:
                change = "had no" if old is None or (new and new.role != old.role) else "had other options or code for"
                raise UsageError(
                    f"{before.name} {change} --step {(new or old).name}, which may change its texts. They would then "
                    "count as new, and be trained on again. Give its steps as they were."
                )
        source = replace(source, steps=steps)
    return source


class Inheritance:
    """Give it each phase's settings in turn, since an earlier release's hold nothing that they inherited."""

    def __init__(self) -> None:
        self._job = PrepareSettings()
        self._sources: dict[str, MixSource] = {}  # of every phase so far
        self.taken: list[str] = []  # by the last phase, in words
        self.problems: list[str] = []  # what it could not take

    @property
    def sources(self) -> list[MixSource]:
        return list(self._sources.values())

    def pass_to(self, settings: PrepareSettings) -> PrepareSettings:
        self.taken, self.problems = [], []
        names = {source.name for source in settings.sources}
        gone = [source for source in self._sources.values() if source.name not in names]
        sources = tuple(self._heir(source, gone) for source in settings.sources)
        self._job = replace(self._merged(settings, _given(self._job, _cleaning(PrepareSettings))), sources=sources)
        self._sources |= {source.name: source for source in sources}
        return self._job

    def _left_by(self, earlier: MixSource, source: MixSource) -> dict[str, Any]:
        """Texts must be made as before to be known again, and ids read as before to be excluded again."""
        options = options_of(MixSource)
        making = [each for each in options.values() if each.makes_text and _same_input(source, earlier)]
        if earlier.name == source.name or _same_input(source, earlier):
            making.append(options["group_by"])  # or the rest of a group in validation could be trained on
        wanted = [*_cleaning(MixSource), *making, *[options["id_field"]] * bool(self._job.exclude)]
        return {each.name: value for each, value in _given(earlier, wanted)}

    def _heir(self, source: MixSource, gone: list[MixSource]) -> MixSource:
        options = options_of(MixSource)
        earlier = self._sources.get(source.name)
        self.problems += [
            problem for each in ([earlier] if earlier else gone) for problem in _other_chats(each, source)
        ]
        if earlier:
            self.problems += _new_ways(earlier, source)
            return self._merged(source, ((options[k], v) for k, v in self._left_by(earlier, source).items()))
        if not gone and len(self._sources) < 2:  # what a lone source had may have been meant for it alone
            return source
        before = list(self._sources.values())
        if renamed := [each for each in gone if _same_input(source, each)]:
            gone, before = renamed, [each for each in before if _same_input(source, each)]
        left = {each.name: self._left_by(each, source) for each in before}
        (first, *others), heir = left.values(), source
        for name, value in first.items():  # a new source takes what all had
            if options[name].adds_up:
                common = tuple(item for item in value if all(item in other.get(name, ()) for other in others))
                heir = self._merged(heir, [(options[name], common)])
            elif getattr(source, name) == options[name].default and all(each.get(name) == value for each in others):
                heir = self._merged(heir, [(options[name], value)])
        self.problems += [
            f"{each.name} had {options[name].flag}, and this job has no source of that name, but a new one, "
            f"{source.name}. If that is the same data, call it {each.name}. If not, give it its own `{name}`"
            for each in gone
            for name, value in left[each.name].items()
            if getattr(source, name) == options[name].default and getattr(heir, name) != value
        ]
        return heir

    def _merged(self, settings: T, earlier: Iterable[tuple[Option, Any]]) -> T:
        whose = f" on {settings.name}" * isinstance(settings, MixSource)
        for option, value in earlier:
            own = getattr(settings, option.name)
            merged = added(option, value, own) if option.adds_up else value if own == option.default else own
            if merged != own:
                self.taken.append(option.flag + whose)
                settings = replace(settings, **{option.name: merged})
            elif own != value and not option.adds_up and not option.is_switch:
                self.problems.append(f"{option.flag}{whose} was {value!r}, and is now {own!r}. Give it as it was")
        return settings
