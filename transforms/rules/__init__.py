"""The rules that give documents their verdicts. A new one is a module here and a line in this table."""

from collections.abc import Iterable

from corpusio.settings.jobs import PrepareSettings
from transforms.rules.base import Rule
from transforms.rules.budget import Budget
from transforms.rules.decontaminate import Decontaminate
from transforms.rules.dedup import Copies, Dedup
from transforms.rules.exclude import Exclude
from transforms.rules.groups import Groups
from transforms.rules.near_dedup import NearCopies, NearDedup
from transforms.rules.seen import Seen
from transforms.rules.validation import Validation
from transforms.rules.validation_overlap import ValidationOverlap
from transforms.steps.cuts import TOO_LONG, TOO_SHORT

# They run in this order, and the first reason stands. Those down to Validation decide what it may choose from.
RULES: list[type[Rule]] = [
    Exclude,
    Decontaminate,
    Seen,
    Copies,
    NearCopies,
    Validation,
    ValidationOverlap,
    Dedup,
    NearDedup,
    Groups,
    Budget,
]


def rules_of(settings: PrepareSettings) -> list[Rule]:
    return [rule for kind in RULES if (rule := kind.of(settings)) is not None]


def describe(reason: str) -> str:
    """In a few words, for a table. A later release's reason stands for itself."""
    known = {name: words for rule in RULES for name, words in rule.reasons.items()}
    return (known | {TOO_SHORT: "Too short to give an example", TOO_LONG: "Too long, and never cut"}).get(
        reason, reason
    )


def in_order(reasons: Iterable[str]) -> list[str]:
    """As the rules give them, and then the token steps."""
    known = [name for rule in RULES for name in rule.reasons]
    return sorted(reasons, key=lambda reason: (known.index(reason) if reason in known else len(known), reason))
