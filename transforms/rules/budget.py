"""Training budgets: whole epochs, then the lowest ranks, with the last document cut to fit.

A histogram of units by rank finds the bucket in which a budget ends, and one task finds the cut among its rows.
Epochs count over the whole chain: one takes only the texts that have had fewer.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from corpusio.batches.columns import row_type
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage.row_files import load_shared
from transforms.feeds import Feed
from transforms.hashing import buckets
from transforms.identity import ranks
from transforms.rules.base import Cut, Ledgers, Regrouping, Rule, TooSmall, reach
from transforms.rules.seen import SEEN
from transforms.rules.verdicts import OVER_BUDGET, TRAIN, Verdicts

_MOST_USES = 1000  # no source may have more epochs
_MOST_BUCKETS = 2**14
_RANKED = row_type("units", rank="<u8")
_IN_BUCKET = row_type("units", rank="<u8", key="<u8")  # the key is the feed's number


class _End(NamedTuple):
    """The epoch in which a feed's budget ends, and how many buckets its histogram has."""

    epoch: int
    buckets: int


def _by_use(verdicts: Verdicts) -> np.ndarray:
    units = verdicts.units(0) * verdicts.having(TRAIN)
    return np.bincount(verdicts.earlier["used"].clip(max=_MOST_USES), units).astype(np.int64)


def _units(verdicts: Verdicts, epoch: int) -> np.ndarray:
    return verdicts.units(epoch) * (verdicts.having(TRAIN) & (verdicts.earlier["used"] <= epoch))


def _by_epoch(counted: dict[int, int], verdicts: Verdicts) -> np.ndarray:
    return np.array([_units(verdicts, epoch).sum() for epoch in range(counted[verdicts.feed_number])], np.int64)


def _ranked(seed: int, end: _End, verdicts: Verdicts) -> np.ndarray:
    numbers = (units := _units(verdicts, end.epoch)).nonzero()[0]
    order = ranks(verdicts.identities[numbers], seed)
    return verdicts.to_send(numbers, _RANKED, rank=order, units=units[numbers])


def _by_rank(rows: np.ndarray) -> np.ndarray:
    """Ascending, with a group's parts added up."""
    order, owners = np.unique(rows["rank"], return_inverse=True)
    return np.rec.fromarrays([np.bincount(owners, rows["units"]), order], _RANKED)


def _histogram(seed: int, ends: dict[int, _End], verdicts: Verdicts) -> np.ndarray:
    rows = _ranked(seed, end := ends[verdicts.feed_number], verdicts)
    return np.bincount(buckets(rows["rank"], end.buckets), rows["units"], end.buckets).astype(np.int64)


def _bucket(seed: int, ends: dict[int, _End], wanted: dict[int, tuple[int, int]], verdicts: Verdicts) -> np.ndarray:
    rows = _ranked(seed, end := ends[verdicts.feed_number], verdicts)
    rows = _by_rank(rows[buckets(rows["rank"], end.buckets) == wanted[verdicts.feed_number][0]])
    return np.rec.fromarrays([rows["units"], rows["rank"], np.full(len(rows), verdicts.feed_number)], _IN_BUCKET)


def _unchanged(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    return parts


def _cuts(wanted: dict[int, tuple[int, int]], masked: list[bool], in_buckets: np.ndarray) -> np.ndarray:
    """A row for each feed, by its number."""
    cuts = np.zeros(len(masked), _RANKED)
    for number, (_, rest) in wanted.items():
        rows = _by_rank(in_buckets[in_buckets["key"] == number])
        last, units = reach(rows["units"], rest, masked[number])
        cuts[number] = units, rows["rank"][last]
    return cuts


def _allowed(feed: Feed, by_use: list[int], by_epoch: list[int]) -> int:
    """Where epochs differ, as under --fim, those that were counted give what they have."""
    most = Fraction(str(feed.source.max_epochs))
    more = sum(
        min(Fraction(1), most - epoch) * (size - sum(by_use[: epoch + 1])) for epoch, size in enumerate(by_epoch)
    )
    return max(0, feed.allowed(by_use) + math.floor(more))


def _whole_epochs(by_use: list[int], by_epoch: list[int], budget: int) -> tuple[int, int]:
    """How many epochs of the chain the budget completes, and what is then left of it."""
    epochs = 0
    while budget and budget >= (size := by_epoch[epochs] if epochs < len(by_epoch) else sum(by_use[: epochs + 1])):
        epochs, budget = epochs + 1, budget - size
    return epochs, budget


class Budget(Rule, frozen=True):
    reasons = {OVER_BUDGET: "Not needed for the budget"}

    seed: int
    by_use: dict[int, list[int]] = {}  # by feed: the units that the earlier rules left, by how often they were used
    allowed: dict[int, int] = {}  # the most that all its epochs can give
    epochs: dict[int, int] = {}  # whole ones
    cuts: dict[int, str] = {}  # where one more ends, if any: the URL of `_cuts`

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self:
        return cls(settings.seed)

    def settle(self, ledgers: Ledgers) -> Self:
        feeds, budgets = ledgers.feeds, {n: feed.train for n, feed in enumerate(ledgers.feeds) if feed.train}
        by_use, histograms = dict[int, list[int]](), dict[int, np.ndarray]()
        # With the square root of a feed's documents, neither the histogram nor a bucket is large.
        totals = ledgers.totals(list(budgets))
        sizes = {number: min(_MOST_BUCKETS, math.isqrt(each.documents) + 1) for number, each in totals.items()}
        counted, by_epoch = {n: each.epochs for n, each in totals.items() if each.epochs}, dict[int, list[int]]()
        if ledgers.indexed or max(counted.values(), default=0) > 1:
            found = ledgers.add_up("Selecting", list(counted), partial(_by_epoch, counted)) if counted else {}
            by_epoch = {number: units.tolist() for number, units in found.items()}
            by_use = {n: units.tolist() for n, units in ledgers.add_up("Selecting", list(budgets), _by_use).items()}
        else:  # every epoch has the same documents, so one pass will do
            histograms = self._histograms(ledgers, {n: _End(0, sizes[n]) for n in budgets})
            by_use = {n: [int(histogram.sum())] for n, histogram in histograms.items()}
        allowed = {n: _allowed(feeds[n], units, by_epoch.get(n, [])) for n, units in by_use.items()}

        # Repeats are for a source that is too small, never for a sample that is.
        if ledgers.widen(n for n, budget in budgets.items() if budget > min(sum(by_use[n][:1]), allowed[n])):
            return self
        epochs, rests = {n: feed.most_epochs for n, feed in enumerate(feeds) if feed.train is None}, {}
        for n, budget in budgets.items():
            epochs[n], rests[n] = _whole_epochs(by_use[n], by_epoch.get(n, []), min(budget, allowed[n]))
        short = [number for number, budget in budgets.items() if budget > allowed[number]]
        needed = {n: feeds[n].most_epochs if n in short else epochs[n] + bool(rests[n]) for n in counted}
        if ledgers.count_epochs(needed):
            return self
        if short and ledgers.settings.on_short == "fail":
            unit = ledgers.settings.unit
            raise TooSmall("\n".join(_shortfall(feeds[n], by_use[n], allowed[n], unit) for n in short))

        ends = {number: _End(epochs[number], sizes[number]) for number, rest in rests.items() if rest}
        histograms = histograms or self._histograms(ledgers, ends)
        wanted = {number: reach(histograms[number], rests[number]) for number in ends}
        send = partial(_bucket, self.seed, ends, wanted)
        how = Regrouping("Selecting", list(ends), send, _IN_BUCKET, _unchanged, _IN_BUCKET, copies=0)
        finish = partial(_cuts, wanted, [feed.source.masked for feed in feeds])
        cuts = dict.fromkeys(ends, ledgers.conclude(how, finish)) if ends else {}
        return replace(self, by_use=by_use, allowed=allowed, epochs=epochs, cuts=cuts)

    def _histograms(self, ledgers: Ledgers, ends: dict[int, _End]) -> dict[int, np.ndarray]:
        return ledgers.add_up("Selecting", list(ends), partial(_histogram, self.seed, ends))

    def has(self, split: str, feed: int) -> list[int] | None:
        return self.by_use.get(feed) if split == TRAIN else None

    def _cut(self, feed: int) -> Cut | None:
        if feed not in self.cuts:
            return None
        units, rank = load_shared(self.cuts[feed], _RANKED)[feed].tolist()
        return Cut(rank, units)

    def judge(self, verdicts: Verdicts) -> None:
        training, used = verdicts.having(TRAIN), verdicts.earlier["used"]
        whole, cut = self.epochs.get(verdicts.feed_number, 0), self._cut(verdicts.feed_number)
        verdicts.epochs[training] = (whole - used).clip(0)[training]
        if cut:
            order, training = ranks(verdicts.identities, self.seed), training & (used <= whole)
            (before, saved), units = verdicts.joined(whole), verdicts.units(whole)
            at_cut, room = training & (order == cut.rank), cut.units - before  # a whole group has that rank
            verdicts.epochs += (training & (order < cut.rank)) | (at_cut & ((room > 0) | (room == units)))
            verdicts.cap(at_cut & (room > 0) & (room < units), room + saved)
        verdicts.give(SEEN, (verdicts.epochs == 0) & (used >= max(1, whole + bool(cut))))
        verdicts.give(OVER_BUDGET, verdicts.epochs == 0)


def _shortfall(feed: Feed, by_use: list[int], allowed: int, unit: str | None) -> str:
    assert feed.train is not None
    epochs, has = feed.source.max_epochs, sum(by_use)
    spent = sum(used * units for used, units in enumerate(by_use))
    needed = -(-(feed.train + spent) * 100 // has) / 100 if has else 0
    repeat = f"allow repeats with --max-epochs {needed:g}, " if has else ""
    left = f" and {allowed:,} left after the earlier folders" if spent else ""
    return (
        f"{feed.source.name} has {plural(has, str(unit))} for training{left}, {feed.train - allowed:,} short of "
        f"the {feed.train:,} asked{f' at {epochs:g} epochs' if epochs != 1 else ''}. "
        f"Lower its budget, {repeat}or take what there is with --on-short take-all."
    )
