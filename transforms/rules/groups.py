"""--group-by: what each part adds to its group, in each epoch, so that a budget can count and cut the whole."""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from corpusio.settings.jobs import PrepareSettings
from transforms.filling import Filling, example_units
from transforms.rules.base import Ledgers, Regrouping, Rule
from transforms.rules.verdicts import NUMBERS, TRAIN, Marks, Verdicts


def _sent(epochs: int) -> np.dtype:
    columns = [("key", "<u8"), ("length", "<f8"), ("saving", "<i8"), ("units", "<i8", (epochs,))]
    return np.dtype([*NUMBERS.items(), *columns])


def _mark(epochs: int) -> np.dtype:
    """For each epoch, the units that come before the part and those that it saves. They are bytes, so as to sort."""
    return np.dtype([*NUMBERS.items(), ("joining", f"S{16 * epochs}")])


def _send(feeds: dict[int, tuple[int, float]], epochs: int, verdicts: Verdicts) -> np.ndarray:
    """`feeds` has the epochs that each has counted, and the length of its Filling."""
    (counted, length), units = feeds[verdicts.feed_number], np.zeros((len(verdicts.rows), epochs), np.int64)
    for epoch in range(counted):
        units[:, epoch] = verdicts.units(epoch) * (verdicts.earlier["used"] <= epoch)
    numbers = (verdicts.having(TRAIN) & verdicts.in_groups).nonzero()[0]
    return verdicts.to_send(
        numbers, _sent(epochs), key=verdicts.identities[numbers], length=length, units=units[numbers]
    )


def _receive(epochs: int, parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    current, fillings, totals = None, list[Filling](), list[int]()
    for rows in parts:
        joining = list[int]()
        for key, length, saving, units in zip(
            *(rows[name].tolist() for name in ("key", "length", "saving", "units")), strict=True
        ):
            if key != current:
                current, fillings, totals = key, [Filling(length) for _ in units], [0] * epochs
            for epoch, own in enumerate(units):
                saved = saving if own and fillings[epoch].joins(own, saving) else 0
                joining += totals[epoch], saved
                totals[epoch] += own - saved
        marks = np.empty(len(rows), _mark(epochs))
        marks[list(NUMBERS)], marks["joining"] = rows[list(NUMBERS)], np.array(joining, "<i8").view(f"S{16 * epochs}")
        yield marks


class Groups(Rule, frozen=True):
    marks: Marks = Marks()
    epochs: int = 0  # that they cover

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls() if settings.has_groups else None

    def settle(self, ledgers: Ledgers) -> Self:
        sources = {n: feed.source for n, feed in enumerate(ledgers.feeds) if feed.source.group_by and feed.train}
        if not (totals := ledgers.totals(list(sources))):
            return self
        feeds = {n: (totals[n].epochs, example_units(ledgers.settings, source)) for n, source in sources.items()}
        epochs = max(each.epochs for each in totals.values())
        send, receive = partial(_send, feeds, epochs), partial(_receive, epochs)
        how = Regrouping("Adding up groups", list(feeds), send, _sent(epochs), receive, _mark(epochs), splits_keys=True)
        return replace(self, marks=ledgers.mark(how), epochs=epochs)

    def judge(self, verdicts: Verdicts) -> None:
        if self.epochs and verdicts.feed.source.group_by:
            marked, found = self.marks.of(verdicts, _mark(self.epochs))
            verdicts.joining = np.zeros((len(marked), self.epochs, 2), np.int64)
            verdicts.joining[marked] = np.ascontiguousarray(found["joining"]).view("<i8").reshape(-1, self.epochs, 2)
