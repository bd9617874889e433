"""The steps that change documents. A new one is a module here and a line in one of these tables."""

from msgspec.structs import replace

from corpusio.settings.source import Source
from transforms.steps.articles import Articles
from transforms.steps.base import Shaping, TextStep, TokenStep
from transforms.steps.chat import JoinPair, RenderChat
from transforms.steps.cuts import CutIds, CutText, Trim
from transforms.steps.fim import CutMiddles, Rearrange
from transforms.steps.labels import ReadId, ReadLanguage
from transforms.steps.loss import DropUntaught, FinishMask, FollowEdits, MarkLoss
from transforms.steps.named import NamedStep
from transforms.steps.numbering import DropEmpty, Limit, Number
from transforms.steps.own.step import OwnStep
from transforms.steps.parts import AddHeaders, DescribeParts, ReadGroup
from transforms.steps.stock import STOCK_STEPS, stock_parts
from transforms.steps.text import FillTemplate, MakeText, ReadText, parse_template
from transforms.steps.tokens import AddMarkers, MakeIds, Unmark
from transforms.steps.where import Where
from transforms.steps.wikitext import Detokenize, StripHeadings

# They run in this order. Those above Number decide which rows are documents, and so what a seed picks.
TEXT_STEPS: list[type[TextStep]] = [
    Limit,
    ReadText,
    FillTemplate,
    RenderChat,
    JoinPair,
    ReadId,
    StripHeadings,
    Detokenize,
    Number,
    DropUntaught,
    DropEmpty,  # and after it, those of --step
    # A new step goes here, where --where sees its result.
    Where,
    ReadLanguage,
    ReadGroup,
]
# Under --unit tokens the ids are cut. Under any other unit the text is, and each chunk is then tokenized.
TOKEN_STEPS: list[type[TokenStep]] = [
    CutText,
    MakeIds,
    MarkLoss,
    Unmark,
    # A new step goes here, where budgets count its result.
    Trim,
    AddMarkers,
    CutIds,
    FinishMask,
]
# What a source with --fim or --group-by has in place of some of those.
_FOR_CODE: dict[type, list[type[TokenStep]]] = {
    CutText: [AddHeaders, CutText],
    MakeIds: [CutMiddles],
    Trim: [],
    AddMarkers: [Rearrange],
    CutIds: [DescribeParts],
}


def named_steps(source: Source) -> list[NamedStep]:
    steps: list[NamedStep] = []
    fields = [source.text_field, source.chat_field, source.prompt_field, source.completion_field]
    fields += [name for _, name in parse_template(source.text_template)] if source.text_template else []
    made_from = tuple(name for name in fields if name and name != "text")
    for call in source.steps:
        steps += stock_parts(call) if call.name in STOCK_STEPS else [OwnStep(call, source.max_document_size, made_from)]
    return steps


def _asked_by(source: Source) -> list[TextStep]:
    steps: list[TextStep] = []
    for kind in TEXT_STEPS:
        if (step := kind.of(source)) is not None:
            named = named_steps(source) if kind is DropEmpty else []
            steps += [step, *named]
            if named and source.masked:
                steps.append(FollowEdits(tuple(each for each in named if each.edits or isinstance(each, OwnStep))))
    return steps


def text_steps(source: Source) -> list[TextStep]:
    steps = _asked_by(source)
    if source.documents != "wikitext":
        return steps
    lines = next(step for step in steps if isinstance(step, MakeText))
    of_articles = _asked_by(replace(source, text_field=None, text_template=None, join_lists=None))
    return [Articles(lines, source.on_bad_row == "fail"), *of_articles]


def token_steps(shaping: Shaping) -> list[TokenStep]:
    kinds = [own for kind in TOKEN_STEPS for own in (_FOR_CODE if shaping.is_code else {}).get(kind, [kind])]
    return [step for kind in kinds if (step := kind.of(shaping)) is not None]


def split_at_sizing(steps: list[TokenStep]) -> tuple[list[TokenStep], list[TokenStep]]:
    """Those that give the same for every use of a document, and the rest, of which the first gives its units."""
    at = next(number for number, step in enumerate(steps) if step.sizes)
    return steps[:at], steps[at:]
