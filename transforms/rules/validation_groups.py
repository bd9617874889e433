"""Choosing the validation of a source with --group-by: whole groups, of which the last is cut to fit."""

import math
from collections.abc import Iterable, Iterator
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
    "hash", "units", key="<u8", rank="<u8", saving="<i8", original=HASH, group=HASH, trained=bool, **NUMBERS
)
_READ = ["key", "trained", "hash", "units", "saving", "rank", "original", "group"]


@dataclass
class Choice:
    units: int = 0
    ranks: list[int] = field(default_factory=list)
    barred: set[bytes] = field(default_factory=set)  # the hashes of its texts and groups
    cut: Cut | None = None


def _candidates(seed: int, share: float, verdicts: Verdicts) -> np.ndarray:
    rows, trained = verdicts.rows, verdicts.earlier["in_training"]
    keys = validation_keys(rows["group"], seed, verdicts.feed.source.name)
    numbers = (((verdicts.having(TRAIN) & (rows["units"] > 0)) | trained) & (keys / 2**64 <= share)).nonzero()[0]
    columns = {"key": without_low_bits(keys), "rank": ranks(rows["identity"], seed), "trained": trained}
    columns["original"] = verdicts.originals
    return verdicts.to_send(numbers, _PART, **{name: values[numbers] for name, values in columns.items()})


def _as_sent(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    return parts


def _of_group(parts: Iterator[tuple], taken: set[bytes], room: int, length: float, most_lost: float) -> Choice | None:
    """What a group adds, with one copy of each text. No more of the group is held than there is room for."""
    own, filling, lost = Choice(), Filling(length), 0
    for _, trained, hash, units, saving, rank, original, group in parts:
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


def _choice(parts: Iterable[tuple], budget: int, length: float, most_lost: float) -> Choice:
    choice = Choice()
    for _, group in groupby(parts, itemgetter(0)):
        if own := _of_group(group, choice.barred, budget - choice.units, length, most_lost):
            choice.units, choice.cut = choice.units + own.units, own.cut
            choice.ranks += own.ranks
            choice.barred |= own.barred
            if choice.units == budget:
                break
    return choice


def choose_groups(ledgers: Ledgers, feed: int, budget: int, share: float) -> Choice:
    """Among those whose keys are in the lowest `share`."""
    send, totals = partial(_candidates, ledgers.settings.seed, share), ledgers.totals([feed])[feed]
    how = Regrouping("Choosing validation", [feed], send, _PART, _as_sent, _PART, splits_keys=True)
    length = example_units(ledgers.settings, ledgers.feeds[feed].source)
    for most_lost in (_MOST_LOST * totals.documents, math.inf):
        parts = (part for rows in ledgers.regroup(how) for part in rows[_READ].tolist())
        if (choice := _choice(parts, budget, length, most_lost)).units == budget or min(share, totals.counted) < 1:
            break
    return choice
