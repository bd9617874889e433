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
    return np.dtype([*NUMBERS.items(), ("key", "<u8"), ("saving", "<i8"), ("units", "<i8", (epochs,))])


def _mark(epochs: int) -> np.dtype:
    """For each epoch, the units that come before the part and those that it saves. They are bytes, so as to sort."""
    return np.dtype([*NUMBERS.items(), ("joining", f"S{16 * epochs}")])


def _send(epochs: int, verdicts: Verdicts) -> np.ndarray:
    numbers = (verdicts.having(TRAIN) & verdicts.in_groups).nonzero()[0]
    units = np.column_stack([verdicts.units(each) * (verdicts.earlier["used"] <= each) for each in range(epochs)])
    return verdicts.to_send(numbers, _sent(epochs), key=verdicts.identities[numbers], units=units[numbers])


def _receive(epochs: int, length: float, parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    current, fillings, totals = None, list[Filling](), list[int]()
    for rows in parts:
        joining = list[int]()
        for key, saving, units in zip(*(rows[name].tolist() for name in ("key", "saving", "units")), strict=True):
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
    marks: dict[int, tuple[Marks, int]] = {}  # by feed, with how many epochs they cover

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls() if settings.has_groups else None

    def settle(self, ledgers: Ledgers) -> Self:
        marks, feeds = {}, [number for number, feed in enumerate(ledgers.feeds) if feed.source.group_by and feed.train]
        for number, (*_, epochs) in ledgers.totals(feeds).items():
            receive = partial(_receive, epochs, example_units(ledgers.settings, ledgers.feeds[number].source))
            how = Regrouping(
                "Adding up groups", [number], partial(_send, epochs), _sent(epochs), receive, _mark(epochs)
            )
            marks[number] = ledgers.mark(how._replace(splits_keys=True)), epochs
        return replace(self, marks=marks)

    def judge(self, verdicts: Verdicts) -> None:
        if verdicts.feed_number in self.marks:
            marks, epochs = self.marks[verdicts.feed_number]
            marked, found = marks.of(verdicts, _mark(epochs))
            verdicts.joining = np.zeros((len(marked), epochs, 2), np.int64)
            verdicts.joining[marked] = np.ascontiguousarray(found["joining"]).view("<i8").reshape(-1, epochs, 2)
