"""Measuring: a ledger per piece, with a row per document, over as few pieces as the budgets allow."""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.storage import Written
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Records, Stage
from pipelines.inputs import SliceRead
from pipelines.ledger.documents import Job, PieceTask, read_documents
from transforms.examples import document_units
from transforms.select import LEDGER
from transforms.shuffle import hash_texts, salt

MIN_PIECES = 64  # so that a small budget still draws from all over its source
SAFE_MULTIPLE = 2
_LEDGER_BLOCK = 500_000 * LEDGER.itemsize


class Measured(Struct):
    documents: int
    bytes: int
    units: int  # 0 where no budget depends on them
    tally: list[SliceRead]
    files: list[Written]


def _measure_piece(job: Job, task: PieceTask) -> Measured:
    plan, result = job.plan, Measured(0, 0, 0, [], [])
    feed = plan.feeds[task.feed]
    with storage.create(job.scratch, f"{task.id}.ledger") as sink:
        for documents in read_documents(plan, task, result.tally):
            result.documents += len(documents.texts)
            result.bytes += sum(len(text) if text.isascii() else len(text.encode()) for text in documents.texts)
            if plan.selects:
                rows = np.zeros(len(documents.texts), LEDGER)
                rows["rank"], rows["hash"] = documents.ranks(plan.settings.seed), hash_texts(documents.texts)
                if feed.train or feed.validation:
                    rows["units"] = document_units(documents.texts, plan.shaping)
                    result.units += int(rows["units"].clip(0).sum())
                sink.write(rows.view(np.uint8))
    result.files = [sink.written]
    return result


def read_ledger(job: Job, piece: int) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of a piece's ledger, each with the number of its first document."""
    with storage.open(storage.join(job.scratch, f"{piece}.ledger")) as stream:
        first = 0
        while block := stream.read(_LEDGER_BLOCK):
            yield first, np.frombuffer(block, LEDGER)
            first += len(block) // LEDGER.itemsize


class Survey:
    """Measures pieces as they are needed. What it settles on depends on their contents and the seed alone."""

    def __init__(self, runner: Runner, job: Job, tasks: list[list[PieceTask]]) -> None:
        self._runner, self._job, self._tasks = runner, job, tasks
        seed = job.plan.settings.seed
        self._orders = [
            sorted(pieces, key=lambda task: salt(seed, "pieces", feed.source.name, task.number))
            for feed, pieces in zip(job.plan.feeds, tasks, strict=True)
        ]
        self._multiples = [SAFE_MULTIPLE] * len(tasks)
        self.measured: dict[int, Measured] = {}  # by piece

    def sample(self) -> list[list[PieceTask]]:
        """Per feed, in input order: the shortest prefix of its seeded order that holds enough."""
        while True:
            prefixes = [self._prefix(feed) for feed in range(len(self._tasks))]
            todo = [task for prefix in prefixes for task in prefix if task.id not in self.measured]
            if not todo:
                return [sorted(prefix, key=lambda task: task.number) for prefix in prefixes]
            records = Records(storage.join(self._job.scratch, "measured"), self._job.scratch)
            results = self._runner.map(Stage("Measuring", _measure_piece, Measured, self._job, todo, records=records))
            self.measured.update(zip((task.id for task in todo), results, strict=True))

    def widen(self, feed: int) -> bool:
        """Ask for more of a feed, as duplicates or max_epochs left too little. False if it is all in the sample."""
        more = len(self._prefix(feed)) < len(self._tasks[feed])
        self._multiples[feed] *= 4
        return more

    def _prefix(self, feed: int) -> list[PieceTask]:
        """The prefix that holds enough or, while that is unknown, the next guess at it."""
        order, needs = self._orders[feed], self._job.plan.feeds[feed].needs
        if needs is None or self._job.plan.settings.sample == "full":
            return order
        if needs == 0:
            return []
        known = next((n for n, task in enumerate(order) if task.id not in self.measured), len(order))
        totals = list(accumulate((self.measured[task.id].units for task in order[:known]), initial=0))
        wanted = needs * self._multiples[feed]
        if known < MIN_PIECES or totals[-1] >= wanted:
            return order[: max(MIN_PIECES, int(np.searchsorted(totals, wanted)) if totals[-1] >= wanted else 0)]
        return order[: math.ceil(known * (1.1 * wanted / totals[-1] if totals[-1] else 4))]
