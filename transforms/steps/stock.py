"""The steps that come with Tokenloom. Each imports its heavy libraries only where it uses them."""

from transforms.steps.html import Html
from transforms.steps.language import Language
from transforms.steps.named import NamedStep
from transforms.steps.repeated_lines import RepeatedLines

_STEPS: list[type[NamedStep]] = [
    Language,
    Html,
    RepeatedLines,
]
STOCK_STEPS = {kind.name: kind for kind in _STEPS}
