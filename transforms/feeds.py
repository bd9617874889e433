"""What a prepare job reads, and how much it asks of each."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from msgspec.structs import replace

from corpusio.folders.chain import Phase, held_out_sources
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import MixSource, PrepareSettings


@dataclass(frozen=True)
class Feed:
    """A source, or its own validation data."""

    source: MixSource
    source_number: int  # in the recipe
    train: int | None  # budgets; None is everything
    validation: int | None

    @property
    def own_validation(self) -> bool:
        return bool(self.source.validation_path or self.source.validation_split)

    @property
    def most_epochs(self) -> int:
        """How often any one text may be trained on, over the whole chain."""
        return self.source.epochs or math.ceil(self.source.max_epochs)

    def allowed(self, by_use: Sequence[int]) -> int:
        """The most that it may give to training, if `by_use[n]` of its units were trained on n times before."""
        spent = sum(min(used, self.most_epochs) * units for used, units in enumerate(by_use))
        return max(0, int(sum(by_use) * Fraction(str(self.source.epochs or self.source.max_epochs))) - spent)


def share_out(total: int, weights: list[float]) -> list[int]:
    """Whole shares in proportion to the weights that add up to the total, by largest remainder."""
    exact = [Fraction(str(weight)) for weight in weights]
    each = total / sum(exact) if exact else Fraction(0)
    ideal = [each * weight for weight in exact]
    shares = [int(share) for share in ideal]
    for number in sorted(range(len(shares)), key=lambda n: shares[n] - ideal[n])[: total - sum(shares)]:
        shares[number] += 1
    return shares


def training_budgets(settings: PrepareSettings) -> list[int | None]:
    """A source's own budget comes out of the total, and the others share the rest by weight. 0 needs no total."""
    budgets = [0 if source.weight == 0 else source.train_units for source in settings.sources]
    if all(source.weight == 0 for source in settings.sources):
        raise UsageError("Every source has weight 0, so there is nothing to train on. Give one a weight.")
    for source in settings.sources:
        if source.weight is not None and source.train_units is not None:
            raise UsageError(f"Source {source.name} has both a weight and train_units. Keep one of them.")
        if source.weight and settings.train_units is None:
            raise UsageError(f"Source {source.name} has a weight, but there is no total to share. Set train_units.")
    if settings.train_units is None:
        return budgets
    sharing = [number for number, budget in enumerate(budgets) if budget is None]
    rest = settings.train_units - sum(filter(None, budgets))
    if rest < 0 or (rest and not sharing):
        raise UsageError(
            f"The sources' own train_units add up to {settings.train_units - rest:,}, but the total is "
            f"{settings.train_units:,}. Change one or the other, or leave the total out."
        )
    weights = [settings.sources[number].weight or 1 for number in sharing]
    for number, share in zip(sharing, share_out(rest, weights), strict=True):
        budgets[number] = share
    return budgets


def own_validation(source: MixSource) -> MixSource | None:
    """What reads the validation that a source names."""
    if source.validation_path and source.validation_split:
        raise UsageError(f"Source {source.name} has both validation_path and validation_split. Keep one of them.")
    if paths := source.validation_path:
        return replace(source, path=paths, dataset=None, config=None, split=None, revision=None, limit=None)
    return replace(source, split=source.validation_split, limit=None) if source.validation_split else None


def make_feeds(settings: PrepareSettings, chain: list[Phase]) -> list[Feed]:
    """A source that has validation in the chain gets no new one."""
    has_validation = held_out_sources(chain)
    feeds = []
    for number, (source, budget) in enumerate(zip(settings.sources, training_budgets(settings), strict=True)):
        if source.max_epochs != 1 and budget is None:
            raise UsageError(
                f"max_epochs lets {source.name} repeat to meet a budget, but it has none. Set train_units."
            )
        if source.epochs and budget is not None and source.weight != 0:
            raise UsageError(
                f"epochs takes all of {source.name}, so it can have no budget. To repeat it within one, use "
                "max_epochs. To give the other sources budgets, set train_units in each, with no total."
            )
        own = own_validation(source)
        wanted = 0 if source.name in has_validation else source.validation_units
        if source.name in has_validation and source.has_validation:
            logging.getLogger("tokenloom").info(
                "%s keeps the validation that it has in an earlier folder.", source.name
            )
        held_out = 0 if own else wanted or 0
        feeds.append(Feed(replace(source, validation_path=(), validation_split=None), number, budget, held_out))
        if own:
            feeds.append(Feed(own, number, 0, wanted))
    if settings.only == "validation" and all(feed.validation == 0 for feed in feeds):
        raise UsageError(
            "--only validation has nothing to write. "
            + ("The earlier folders have it." if has_validation else "Set --validation-units.")
        )
    return feeds
