"""Training budgets: whole epochs, then the lowest ranks, with the last document cut to fit.

A histogram of units by rank finds the bucket in which a budget ends, and only that bucket's rows reach the driver.
"""

import math
from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from corpusio.columns import row_type
from corpusio.settings import PrepareSettings
from transforms.feeds import Feed
from transforms.hashing import buckets
from transforms.identity import ranks
from transforms.rules.base import Cut, Ledgers, Rule, TooSmall, reach
from transforms.rules.validation import OVER_BUDGET
from transforms.rules.verdicts import TRAIN, Verdicts

_MOST_BUCKETS = 2**14
_RANKED = row_type("units", rank="<u8")


def _ranked(seed: int, verdicts: Verdicts) -> np.ndarray:
    numbers = (verdicts.having(TRAIN) & (verdicts.rows["units"] > 0)).nonzero()[0]
    return verdicts.to_send(numbers, _RANKED, rank=ranks(verdicts.rows["identity"][numbers], seed))


def _histogram(seed: int, sizes: dict[int, int], verdicts: Verdicts) -> np.ndarray:
    rows, size = _ranked(seed, verdicts), sizes[verdicts.feed_number]
    return np.bincount(buckets(rows["rank"], size), rows["units"], size).astype(np.int64)


def _last_bucket(seed: int, sizes: dict[int, int], ends: dict[int, tuple[int, int]], verdicts: Verdicts) -> np.ndarray:
    rows = _ranked(seed, verdicts)
    return rows[buckets(rows["rank"], sizes[verdicts.feed_number]) == ends[verdicts.feed_number][0]]


class Budget(Rule, frozen=True):
    reasons = {OVER_BUDGET: "Not needed for the budget"}

    seed: int
    available: dict[int, int] = {}  # by feed: the units that the earlier rules left
    epochs: dict[int, int] = {}  # whole ones
    cuts: dict[int, Cut] = {}  # where one more ends

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self:
        return cls(settings.seed)

    def settle(self, ledgers: Ledgers) -> Self:
        feeds, budgets = ledgers.feeds, {n: feed.train for n, feed in enumerate(ledgers.feeds) if feed.train}
        # With the square root of a feed's documents, neither the histogram nor a bucket is large.
        sizes = {n: min(_MOST_BUCKETS, math.isqrt(t.documents) + 1) for n, t in ledgers.totals(list(budgets)).items()}
        work = partial(_histogram, self.seed, sizes)
        histograms = ledgers.collect("Selecting", list(budgets), work, np.dtype(np.int64), add=True)
        available = {number: int(histograms[number].sum()) for number in budgets}
        allowed = {number: feeds[number].allowed(has) for number, has in available.items()}

        # Repeats are for a source that is too small, never for a sample that is.
        if ledgers.widen(n for n, budget in budgets.items() if budget > min(available[n], allowed[n])):
            return self
        short = [number for number, budget in budgets.items() if budget > allowed[number]]
        if short and ledgers.settings.on_short == "fail":
            raise TooSmall("\n".join(_shortfall(feeds[n], available[n], ledgers.settings.unit) for n in short))

        epochs, ends, cuts = {}, {}, {}
        for number, budget in budgets.items():
            epochs[number], rest = divmod(min(budget, allowed[number]), available[number] or 1)
            if rest:
                ends[number] = reach(histograms[number], rest)
        work = partial(_last_bucket, self.seed, sizes, ends)
        for number, rows in ledgers.collect("Selecting", list(ends), work, _RANKED).items():
            rows = rows[np.argsort(rows["rank"])]
            last, units = reach(rows["units"], ends[number][1])
            cuts[number] = Cut(int(rows["rank"][last]), units)
        return replace(self, available=available, epochs=epochs, cuts=cuts)

    def has(self, split: str, feed: int) -> int | None:
        return self.available.get(feed) if split == TRAIN else None

    def judge(self, verdicts: Verdicts) -> None:
        if verdicts.feed.train is None:
            return
        training = verdicts.having(TRAIN)
        verdicts.epochs[training] = self.epochs.get(verdicts.feed_number, 0)
        if cut := self.cuts.get(verdicts.feed_number):
            order = ranks(verdicts.rows["identity"], self.seed)
            verdicts.epochs += training & (order <= cut.rank)
            verdicts.cap(training & (order == cut.rank), cut.units)
        verdicts.give(OVER_BUDGET, verdicts.epochs == 0)


def _shortfall(feed: Feed, available: int, unit: str | None) -> str:
    assert feed.train is not None
    epochs = feed.source.max_epochs
    repeat = f"allow repeats with --max-epochs {-(-feed.train * 100 // available) / 100:g}, " if available else ""
    return (
        f"{feed.source.name} has {available:,} {unit} for training, {feed.train - feed.allowed(available):,} short of "
        f"the {feed.train:,} asked{f' at {epochs:g} epochs' if epochs != 1 else ''}. "
        f"Lower its budget, {repeat}or take what there is with --on-short take-all."
    )
