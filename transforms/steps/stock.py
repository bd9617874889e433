"""The steps that come with Tokenloom. Each imports its heavy libraries only where it uses them."""

import msgspec

from corpusio.settings.source import StepCall
from transforms.steps.classifier import FastText
from transforms.steps.html import Html
from transforms.steps.language import Language
from transforms.steps.named import NamedStep
from transforms.steps.pii import Pii
from transforms.steps.quality.c4 import C4
from transforms.steps.quality.fineweb import FineWeb
from transforms.steps.quality.fineweb_quality import FineWebQuality
from transforms.steps.quality.gopher_quality import GopherQuality
from transforms.steps.quality.gopher_repetition import GopherRepetition
from transforms.steps.quality.repeated_lines import RepeatedLines
from transforms.steps.urls import Urls

_STEPS: list[type[NamedStep]] = [
    Language,
    Html,
    GopherRepetition,
    GopherQuality,
    C4,
    FineWebQuality,
    FineWeb,
    RepeatedLines,
    Urls,
    Pii,
    FastText,
]
STOCK_STEPS = {kind.name: kind for kind in _STEPS}


def stock_parts(call: StepCall) -> list[NamedStep]:
    parts = msgspec.convert(call.options, STOCK_STEPS[call.name]).parts()
    return [msgspec.structs.replace(part, version=call.version) for part in parts]
