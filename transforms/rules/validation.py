"""Validation: a source's lowest texts by validation key, one copy of each. No other copy may be trained on."""

from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from corpusio.batches.columns import HASH, row_type
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage.row_files import load_shared
from transforms.hashing import HashSet, contains, grouped
from transforms.identity import ranks, validation_keys
from transforms.rules.base import Cut, Ledgers, Regrouping, Rule, TooSmall, reach
from transforms.rules.validation_groups import choose_groups
from transforms.rules.verdicts import OVER_BUDGET, TRAIN, VALIDATION, VALIDATION_COPY, VALIDATION_GROUP, Verdicts

_RANK = np.dtype("<u8")
_CANDIDATE = row_type("hash", "units", key="<u8", rank=_RANK, feed="<i4", original=HASH)
_SPARE_DOCUMENTS = 100  # so that a small budget is seldom missed by chance


def _distinct(candidates: np.ndarray) -> np.ndarray:
    """Sorted by key, with the lowest-ranked copy of each text."""
    order = np.argsort(candidates["key"])
    if np.diff(candidates["key"][order]).all():
        return candidates[order]
    rows = candidates[np.lexsort([candidates[name] for name in ("rank", "feed", "key")])]
    texts = rows[["feed", "hash"]]
    # Without a budget no units are counted and every copy is taken, so the original of each must be barred.
    return rows[np.append(True, texts[1:] != texts[:-1]) | ((rows["units"] == 0) & (rows["original"] != rows["hash"]))]


def _candidates(seed: int, shares: dict[int, float], verdicts: Verdicts) -> np.ndarray:
    rows, feed = verdicts.rows, verdicts.feed
    keys = validation_keys(rows["hash"], seed, feed.source.name)
    wanted = verdicts.having(TRAIN) & ~verdicts.earlier["in_training"] & (keys / 2**64 <= shares[verdicts.feed_number])
    numbers = (wanted if feed.validation is None else wanted & (rows["units"] > 0)).nonzero()[0]
    order = ranks(rows["identity"][numbers], seed)
    columns = {"key": keys[numbers], "rank": order, "original": verdicts.originals[numbers]}
    return _distinct(verdicts.to_send(numbers, _CANDIDATE, feed=verdicts.feed_number, **columns))


def _groups(verdicts: Verdicts) -> np.ndarray:
    return np.unique(verdicts.rows["group"][verdicts.having(TRAIN)])


class Validation(Rule, frozen=True):
    reasons = {
        VALIDATION_COPY: "Same text as a validation document",
        VALIDATION_GROUP: "In a group that validation has",
    }

    seed: int
    chosen: str = ""  # where the ranks of its documents are, sorted
    barred: str = ""  # and the hashes that training must not have
    cuts: dict[int, Cut] = {}  # by feed
    short: dict[int, int] = {}  # what feeds have that have too little

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls(settings.seed) if settings.has_validation else None

    def settle(self, ledgers: Ledgers) -> Self:
        """Only the lowest keys are looked at: as many as should do, and more if they do not."""
        budgets = {number: feed.validation for number, feed in enumerate(ledgers.feeds) if feed.validation != 0}
        shares, counted = dict.fromkeys(budgets, 1.0), {}
        for number, (documents, _, units, counted[number], _) in ledgers.totals(list(budgets)).items():
            if (budget := budgets[number]) and units:
                shares[number] = 1.25 * counted[number] * budget / units + _SPARE_DOCUMENTS / documents
        while True:
            settled = self._choose(ledgers, budgets, shares)
            if not (narrow := [number for number in settled.short if shares[number] < counted[number]]):
                break
            shares |= {number: 4 * shares[number] for number in narrow}
        if settled.short and not ledgers.widen(settled.short) and ledgers.settings.on_short == "fail":
            raise TooSmall("\n".join(_shortfall(ledgers, *each) for each in settled.short.items()))
        return settled

    def _choose(self, ledgers: Ledgers, budgets: dict[int, int | None], shares: dict[int, float]) -> Self:
        taken, cuts = dict.fromkeys(budgets, 0), dict[int, Cut]()
        chosen, barred = [np.empty(0, _RANK)], [np.empty(0, HASH)]
        send = partial(_candidates, self.seed, shares)
        with_groups = [number for number in budgets if ledgers.feeds[number].source.group_by]
        if whole := [number for number in with_groups if budgets[number] is None]:
            barred += ledgers.collect("Choosing validation", whole, _groups, HASH).values()
        by_groups = {number: budget for number in with_groups if (budget := budgets[number])}
        for number, choice in choose_groups(ledgers, by_groups, shares).items():
            taken[number] = choice.units
            cuts |= {number: choice.cut} if choice.cut else {}
            chosen.append(np.array(choice.ranks, _RANK))
            barred.append(np.array(list(choice.barred), HASH))
        by_rows = [number for number in budgets if number not in by_groups]
        for part in ledgers.regroup(
            Regrouping("Choosing validation", by_rows, send, _CANDIDATE, partial(map, _distinct), _CANDIDATE)
        ):
            for number, members in grouped(part["feed"]):
                if number in cuts:
                    continue
                rows, budget, before = part[members], budgets[number], taken[number]
                taken[number] += int(rows["units"].sum())
                if budget and taken[number] >= budget:
                    last, units = reach(rows["units"], budget - before, ledgers.feeds[number].source.masked)
                    rows, cuts[number] = rows[: last + bool(units)], Cut(int(rows["rank"][last]), units)
                chosen.append(rows["rank"].copy())
                barred += [rows["hash"].copy(), rows["original"][rows["original"] != rows["hash"]]]
        short = {number: taken[number] for number, budget in budgets.items() if budget and taken[number] < budget}
        ranks_url, hashes_url = (ledgers.share(np.sort(np.concatenate(each))) for each in (chosen, barred))
        return replace(self, chosen=ranks_url, barred=hashes_url, cuts=dict(sorted(cuts.items())), short=short)

    def has(self, split: str, feed: int) -> list[int] | None:
        return [self.short[feed]] if split == VALIDATION and feed in self.short else None

    def judge(self, verdicts: Verdicts) -> None:
        feed, order = verdicts.feed, ranks(verdicts.rows["identity"], self.seed)
        barred = load_shared(self.barred, HASH, HashSet).contains(verdicts.rows["hash"])
        chosen = barred.copy()
        chosen[barred] = contains(load_shared(self.chosen, _RANK), order[barred])
        verdicts.give(VALIDATION, feed.validation is None or chosen)
        verdicts.give(VALIDATION_COPY, barred & (not feed.own_validation))
        # Now, or what will not be trained on could displace its copies in other sources.
        verdicts.give(OVER_BUDGET, feed.own_validation or feed.source.weight == 0)
        if feed.source.group_by:
            verdicts.give(VALIDATION_GROUP, load_shared(self.barred, HASH, HashSet).contains(verdicts.rows["group"]))
        if cut := self.cuts.get(verdicts.feed_number):
            verdicts.cap(verdicts.having(VALIDATION) & (order == cut.rank), cut.units)


def _shortfall(ledgers: Ledgers, number: int, has: int) -> str:
    feed = ledgers.feeds[number]
    assert feed.validation is not None
    return (
        f"{feed.source.name} has {plural(has, str(ledgers.settings.unit))} of distinct text for validation, "
        f"{feed.validation - has:,} short of the {feed.validation:,} asked. "
        + "Only texts that no earlier folder trains on count. " * bool(ledgers.indexed)
        + "Lower --validation-units, or use --on-short take-all."
    )
