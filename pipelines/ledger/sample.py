"""Sampling: as few of a feed's pieces as its budget allows. The seed and the pieces' contents alone decide which."""

import logging
import math
import os
from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np

from corpusio import tuning
from corpusio.messages.phrases import plural
from corpusio.sources.files import Piece
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Checkpoint, Stage, Task
from pipelines.inputs import rough_size
from pipelines.ledger.measure import Ledger, Measured, StoreIds, measure_piece
from pipelines.sections import Splitter
from transforms.count import BYTES_PER_UNIT
from transforms.identity import piece_order
from transforms.rules.base import Rule, Totals

_FEWEST_PIECES = 4  # however large they are. This is stored format
SAFE_MULTIPLE = 2


def least_pieces(pieces: list[Piece], seed: int, source: str) -> int:
    """How many even the smallest budget draws from. Large ones end that early, or it would download far too much."""
    usual, enough = tuning.FEWEST_SAMPLED_PIECES, tuning.ENOUGH_SAMPLED_BYTES
    sizes = (pieces[number].size for number in piece_order(len(pieces), seed, source)[:usual])
    totals = enumerate(accumulate(size * (size > tuning.LARGE_PIECE) for size in sizes), 1)
    return next((count for count, total in totals if total >= enough and count >= _FEWEST_PIECES), usual)


class Sample:
    """A feed's: the shortest prefix of a seeded order of its pieces that holds twice what it must give."""

    def __init__(self, ledger: Ledger, pieces: list[Task[Piece]], full: bool) -> None:
        self.ledger, self._full = ledger, full
        self._order = [pieces[number] for number in piece_order(len(pieces), ledger.seed, ledger.feed.source.name)]
        self._fewest = least_pieces([task.item for task in pieces], ledger.seed, ledger.feed.source.name)
        self._wanted: int | None = 0
        self._least = 0  # pieces
        self._by_ledger: dict[str, dict[int, list[Measured]]] = {}

    @property
    def measured(self) -> dict[int, list[Measured]]:
        """By piece, with an entry for each of its sections."""
        return self._by_ledger.setdefault(self.ledger.key, {})

    @property
    def pieces(self) -> list[Task[Piece]]:
        """In input order. Until they are measured, this is only the next guess."""
        return sorted(self._order[: max(self._least, self._length())], key=lambda task: task.number)

    @property
    def share(self) -> float:
        """Of the feed's bytes."""
        return (sum(task.size for task in self.pieces) or 1) / (sum(task.size for task in self._order) or 1)

    def forecast(self) -> tuple[float, float]:
        """For a budget in tokens: about how many bytes of text it will measure, and how many of them it will use."""
        used = (self.ledger.feed.train or 0) * BYTES_PER_UNIT["tokens"].least
        sizes = [rough_size(task.item.slices) for task in self._order]
        least = sum(sizes if self._full else sizes[: self._fewest])
        return used and min(sum(sizes), max(least, SAFE_MULTIPLE * used)), used

    def units(self, piece: int) -> int:
        return sum(each.units + self.ledger.markers * each.with_units for each in self.measured[piece])

    def totals(self) -> Totals:
        numbers = [task.number for task in self.pieces]
        measured = [each for number in numbers for each in self.measured[number]]
        documents, size = sum(each.documents for each in measured), sum(each.bytes for each in measured)
        epochs = self.ledger.epochs * self.ledger.epochs_differ
        return Totals(documents, size, sum(map(self.units, numbers)), self.ledger.counted, epochs)

    def aim(self, budget: int | None, rules: list[Rule], count_all: bool) -> None:
        """Grow to serve a budget. Validation counts only its lowest texts, which spares encoding the rest."""
        self._least, self._wanted = len(self.pieces), budget and SAFE_MULTIPLE * budget
        whole = replace(self.ledger, rules=tuple(rule.measuring() for rule in rules if rule.columns), counted=1.0)
        if self._wanted:
            size = sum(rough_size(task.item.slices) for task in self.pieces)
            guess = max(self._wanted * BYTES_PER_UNIT[whole.shaping.unit].most, tuning.LEAST_COUNTED_BYTES) / (
                size or 1
            )
            counted = 1.0 if count_all or guess >= 1 or whole.exists else 2.0 ** math.ceil(math.log2(guess))
            self.ledger = replace(whole, counted=counted)
        elif budget is None and not whole.feed.own_validation and whole.exists:
            self.ledger = whole
        elif whole.rules != self.ledger.rules or (len(self.pieces) > self._least and self.ledger.counted > 1 / 4):
            self.ledger = replace(whole, counted=0.0)  # otherwise it is cheaper to go on with what was measured

    def widen(self) -> bool:
        """Ask for more, as duplicates or max_epochs left too little. False if there is no more."""
        if self.ledger.counted < 1:
            self.ledger = replace(self.ledger, counted=min(1.0, 8 * self.ledger.counted))
            return True
        more = len(self.pieces) < len(self._order)
        self._wanted = self._wanted and 4 * self._wanted
        return more

    def unmeasured(self) -> list[Task[Piece]]:
        if self._wanted and self.ledger.counted < 1 and len(self.pieces) > self._fewest and not self._full:
            self.widen()  # a part of the units can show that the fewest pieces will do, and nothing else
        return [task for task in self.pieces if task.number not in self.measured]

    def _length(self) -> int:
        if self._wanted is None or (self._wanted and self._full):
            return len(self._order)
        if self._wanted == 0:
            return 0
        known = takewhile(self.measured.__contains__, (task.number for task in self._order))
        totals = list(accumulate(map(self.units, known), initial=0))
        if totals[-1] >= self._wanted:
            return max(self._fewest, int(np.searchsorted(totals, self._wanted)))
        if len(totals) <= self._fewest:
            return self._fewest
        return math.ceil((len(totals) - 1) * (1.1 * self._wanted / totals[-1] if totals[-1] else 4))


def fits_in_page_cache(size: float) -> bool:
    return size <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 4


def choose_storing(samples: list[Sample], on_own_disk: bool) -> None:
    """gigatoken encodes a text again in a few times what it takes to store its ids. So most of them must be used."""
    if (spec := samples[0].ledger.shaping.tokenizer) is None or spec.engine != "gigatoken":
        return
    sizes = {sample: sample.forecast() for sample in samples if on_own_disk}
    chosen = {sample for sample, (size, used) in sizes.items() if 0 < size <= SAFE_MULTIPLE * used}
    fits = fits_in_page_cache(sum(sizes[sample][0] for sample in chosen))
    for sample in samples:
        storing = StoreIds.UNTIL_ENCODED if fits and sample in chosen else StoreIds.NEVER
        sample.ledger = replace(sample.ledger, store_ids=storing)


def measure(runner: Runner, splitter: Splitter, samples: list[Sample], feeds: list[int]) -> None:
    """Measure what some feeds' samples need."""
    while tasks := splitter.spread([task for feed in feeds for task in samples[feed].unmeasured()]):
        ledgers = [sample.ledger for sample in samples]
        checkpoint = Checkpoint(ledgers[0].folder, ledgers[0].folder, [ledger.key for ledger in ledgers])
        results = runner.map(Stage("Measuring", measure_piece, Measured, ledgers, tasks, checkpoint=checkpoint))
        for task, result in zip(tasks, results, strict=True):
            samples[task.group].measured.setdefault(task.number, []).append(result)
        if runner.reused:
            logging.getLogger("tokenloom").info(
                f"Reusing the measurements of {runner.reused:,} of {plural(len(tasks), 'pieces')}."
            )
