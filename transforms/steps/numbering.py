"""The steps that count rows: --limit, and each document's position."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from corpusio.batches.batch import EMPTY, Batch
from transforms.steps.base import TextStep


class Limit(TextStep, frozen=True):
    """Rows of every kind count. Those after the last are not read, so they can stop no job."""

    limit: int

    def run(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        room = self.limit
        for batch in batches:
            if len(batch) > room:
                last = batch["line"][room - 1] if room else 0
                batch = replace(batch.take(range(room)), cursor=batch.cursor._replace(last_line=last))
            yield batch
            if not (room := room - len(batch)):
                return


class Head(TextStep, frozen=True):
    """For a dry run: ends a piece with the row that takes its text past a size. Later steps then end as usual."""

    size: int

    def run(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        room = self.size
        for batch in batches:
            totals = np.cumsum([0, *(len(text.encode()) for text in batch["text"])])
            yield batch.take(range(np.count_nonzero(totals[:-1] <= room)))
            if (room := room - totals[-1]) < 0:
                return


class Number(TextStep, frozen=True):
    """Gives `position`: how many of the slice's rows with text come before a row, or -1 if it has none itself.

    A document that a later step drops has had its position, so no other's identity moves.
    """

    def run(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        current, given = 0, 0
        for batch in batches:
            if batch.cursor.slice != current:
                current, given = batch.cursor.slice, 0
            has_text = np.ones(len(batch), bool) if all(batch["text"]) else np.fromiter(map(bool, batch["text"]), bool)
            positions = np.where(has_text, given + np.cumsum(has_text) - 1, -1)
            given += int(np.count_nonzero(has_text))
            yield replace(batch.add(position=positions), cursor=batch.cursor._replace(positions=given))


class DropEmpty(TextStep, frozen=True):
    """So that no named step meets a row without text, or is blamed for it."""

    @classmethod
    def switch(cls) -> str:
        return "steps"

    def __call__(self, batch: Batch) -> Batch:
        return batch.drop(batch["position"] < 0, EMPTY)
