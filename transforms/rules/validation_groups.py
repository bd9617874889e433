"""Choosing the validation of a source with --group-by: whole groups, of which the last is cut to fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from corpusio.batches.columns import HASH, row_type
from transforms.filling import Filling, example_units
from transforms.identity import ranks, validation_keys, without_low_bits
from transforms.rules.base import Cut, Ledgers, Regrouping
from transforms.rules.verdicts import NUMBERS, TRAIN, Verdicts

_MOST_LOST = 0.1  # of a source's rows. A group that would take more from training by being cut is passed over
_PART = row_type(
    "hash", "units", key="<u8", feed="<i4", rank="<u8", saving="<i8", original=HASH, group=HASH, trained=bool, **NUMBERS
)
_READ = ["key", "feed", "trained", "hash", "units", "saving", "rank", "original", "group"]


@dataclass
class Choice:
    units: int = 0
    ranks: list[int] = field(default_factory=list)
    barred: set[bytes] = field(default_factory=set)  # the hashes of its texts and groups
    cut: Cut | None = None


def _candidates(seed: int, shares: dict[int, float], verdicts: Verdicts) -> np.ndarray:
    rows, trained, share = verdicts.rows, verdicts.earlier["in_training"], shares[verdicts.feed_number]
    keys = validation_keys(rows["group"], seed, verdicts.feed.source.name)
    numbers = (((verdicts.having(TRAIN) & (rows["units"] > 0)) | trained) & (keys / 2**64 <= share)).nonzero()[0]
    columns = {"key": without_low_bits(keys), "rank": ranks(rows["identity"], seed), "trained": trained}
    columns["original"] = verdicts.originals
    own = {name: values[numbers] for name, values in columns.items()}
    return verdicts.to_send(numbers, _PART, feed=verdicts.feed_number, **own)


def _as_sent(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    return parts


def _of_group(parts: Iterator[tuple], taken: set[bytes], room: int, length: float, most_lost: float) -> Choice | None:
    """What a group adds, with one copy of each text. No more of the group is held than there is room for."""
    own, filling, lost = Choice(), Filling(length), 0
    for _, _, trained, hash, units, saving, rank, original, group in parts:
        is_new = not trained and hash not in taken and hash not in own.barred
        saved = saving if is_new and filling.joins(units, saving) else 0
        if is_new and not own.cut and (own.units < room or units == saved):
            if own.units + units - saved > room:
                own.cut = Cut(rank, room - own.units + saved)
            own.units = min(own.units + units - saved, room)
            own.ranks.append(rank)
            own.barred |= {hash, original, group}
        elif trained or (lost := lost + is_new) > most_lost:
            return None
    return own


def _choices(
    ledgers: Ledgers, how: Regrouping, budgets: dict[int, int], most_lost: dict[int, float]
) -> dict[int, Choice]:
    """For the feeds that have a `most_lost`."""
    choices = {feed: Choice() for feed in most_lost}
    parts = (part for rows in ledgers.regroup(how) for part in rows[_READ].tolist())
    for (_, feed), group in groupby(parts, itemgetter(0, 1)):
        if (choice := choices.get(feed)) and (room := budgets[feed] - choice.units):
            length = example_units(ledgers.settings, ledgers.feeds[feed].source)
            if own := _of_group(group, choice.barred, room, length, most_lost[feed]):
                choice.units, choice.cut = choice.units + own.units, own.cut
                choice.ranks += own.ranks
                choice.barred |= own.barred
    return choices


def choose_groups(ledgers: Ledgers, budgets: dict[int, int], shares: dict[int, float]) -> dict[int, Choice]:
    """By feed, among the groups whose keys are in its lowest share."""
    if not (totals := ledgers.totals(list(budgets))):
        return {}
    send = partial(_candidates, ledgers.settings.seed, shares)
    how = Regrouping("Choosing validation", list(budgets), send, _PART, _as_sent, _PART, splits_keys=True)
    choices = _choices(ledgers, how, budgets, {feed: _MOST_LOST * each.documents for feed, each in totals.items()})
    short = [n for n in budgets if choices[n].units < budgets[n] and min(shares[n], totals[n].counted) >= 1]
    return choices | (_choices(ledgers, how, budgets, dict.fromkeys(short, math.inf)) if short else {})
