"""Measuring: a file per piece or section, with a row per document of what the rules need to know."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, reduce

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.batches.columns import HASH, row_type
from corpusio.sources.files import Piece
from corpusio.storage import Written, downloads
from corpusio.storage.row_files import read_blocks
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Task
from pipelines.ledger.documents import FeedReader
from transforms.feeds import Feed
from transforms.identity import validation_keys
from transforms.rules.base import Rule
from transforms.steps import split_at_sizing, token_steps
from transforms.steps.base import Shaping, TokenStep, key_of
from transforms.steps.stored import stored, stored_path, write_frame
from transforms.steps.tokens import MakeIds

_COLUMNS = ("identity", "slice", "line", "hash", "units")  # `units` is -1 if it gives no example, and 0 if not counted


class StoreIds(Enum):
    """Tokenizing is costly or not, by its engine."""

    NEVER = auto()
    UNTIL_ENCODED = auto()  # gigatoken's repay no more than a short stay in this machine's page cache
    WITH_LEDGER = auto()


@dataclass(frozen=True)
class Ledger:
    """A feed's. Its key leaves out what its rows do not depend on, so that other budgets and formats can reuse it."""

    folder: str
    reader: FeedReader
    input: str  # the key of its documents
    first_slices: list[int]  # by piece, among the job's. This is also how the job knows a piece
    shaping: Shaping  # for its source
    seed: int
    rules: tuple[Rule, ...] = ()  # those that add columns
    counted: float = 0  # the share of its texts whose units are counted, from the lowest validation key up
    store_ids: StoreIds = StoreIds.WITH_LEDGER
    epochs: int = 1  # whose units are counted, where they differ. Those after the first are in `later`
    texts_folder: str = ""  # in scratch, if validation's texts will be read again

    @property
    def feed(self) -> Feed:
        return self.reader.feed

    @property
    def markers(self) -> int:
        """Units of each document that the files leave out, since the format decides them."""
        shaping = self.shaping
        they_decide = shaping.drop_remainder or shaping.is_code or (shaping.masked and shaping.max_length)  # what stays
        return shaping.markers if shaping.unit == "tokens" and not they_decide else 0

    @property
    def epochs_differ(self) -> bool:
        """In their units: by --fim, or since a later phase's epochs take different parts of a group."""
        return (bool(self.shaping.fim) and self.shaping.unit == "tokens") or self.shaping.grouped

    @property
    def later_epochs(self) -> range:
        """Those in which a row has units of its own."""
        return range(1, self.epochs if self.shaping.fim and self.shaping.unit == "tokens" else 0)

    @cached_property
    def _steps(self) -> list[TokenStep]:
        """Those that decide a document's units."""
        shaping = replace(self.shaping, prefix=(), suffix=()) if self.markers else self.shaping
        whole, rest = split_at_sizing(token_steps(shaping))
        return [*whole, rest[0]]

    @cached_property
    def key(self) -> str:
        units = self.counted and (self.counted, key_of("", self._steps), self.counted < 1 and self.seed)
        return checkpoint_key("ledger", self.input, self.feed.own_validation, self.rules, units, len(self.later_epochs))

    @cached_property
    def dtype(self) -> np.dtype:
        added = {name: kind for rule in self.rules for name, kind in rule.columns.items()}
        added |= {"later": ("<i8", (self.epochs - 1,))} if self.later_epochs else {}
        added |= {"group": HASH, "whole": "<u8", "saving": "<i8"} if self.shaping.grouped else {}
        return row_type(*_COLUMNS, **added, **({"original": HASH} if self.feed.own_validation else {}))

    @contextmanager
    def whole_steps(self, task: Task, last_use: bool) -> Iterator[Callable[[Batch], Batch]]:
        """The token steps that give the same for every use of a document, for one pass over a piece."""
        store, runs, spent = self.reader.store, list[Callable](), []
        with ExitStack() as stack:
            for number, step in enumerate(self._steps[:-1], 1):
                storing = self.store_ids if isinstance(step, MakeIds) else StoreIds.WITH_LEDGER
                if not (store and step.costly) or storing is StoreIds.NEVER:
                    runs.append(lambda batch, _, step=step: step(batch))
                    continue
                path = stored_path(key_of(self.input, self._steps[:number]), task.name)
                runs.append(stack.enter_context(stored(step, store.folder, path, write=not last_use)))
                spent += [storage.join(store.folder, path)] * (last_use and storing is StoreIds.UNTIL_ENCODED)
            yield lambda batch: reduce(lambda batch, run: run(batch, batch["document"]), runs, batch)
        storage.delete(spent)  # so that what the task writes can take their pages

    def are_counted(self, documents: Batch) -> np.ndarray:
        keys = validation_keys(documents["group" if self.shaping.grouped else "hash"], self.seed, self.feed.source.name)
        return keys / 2**64 <= self.counted

    def count(self, documents: Batch, whole_steps: Callable[[Batch], Batch], rows: np.ndarray) -> None:
        """Fills in the units of their rows."""
        counted = self.are_counted(documents)
        if self.shaping.unit == "documents" and not self.shaping.grouped:
            rows["units"] = counted
            return
        wholes = whole_steps(documents.take(counted.nonzero()[0]))
        if self.shaping.grouped:
            rows["saving"][counted] = wholes["saving"]
        for epoch in (0, *self.later_epochs):
            examples = self._steps[-1](wholes.add(use=np.full(len(wholes), epoch)))
            own = examples["document"] - documents["document"][0]
            found = np.bincount(own, examples["units"], len(rows)).astype(np.int64)
            units = rows["later"][:, epoch - 1] if epoch else rows["units"]
            units[:] = np.where(np.bincount(own, minlength=len(rows)) > 0, found, -1 * counted)

    def measure(self, documents: Batch, found: dict[str, set[int]]) -> np.ndarray:
        """Its rows, without units."""
        rows = np.zeros(len(documents), self.dtype)
        optional = ["original"] * self.feed.own_validation + ["group", "whole"] * self.shaping.grouped
        for name in ("identity", "slice", "line", "hash", *optional):
            rows[name] = documents[name]
        for rule in self.rules:
            for name, values in rule.measure(documents, found.setdefault(type(rule).__name__, set())).items():
                rows[name] = values
        return rows

    @property
    def exists(self) -> bool:
        """Whether any piece of it has been measured before."""
        return storage.is_folder(storage.join(self.folder, self.key))

    def path(self, task: Task) -> str:
        return f"{self.key}/{task.name}.ledger"

    def texts_path(self, task: Task) -> str | None:
        """Validation is among the counted texts. Where those are few, keeping them spares a pass over the input."""
        return f"texts-{self.key}/{task.name}.stored" if self.texts_folder and 0 < self.counted <= 1 / 4 else None

    def read(self, task: Task) -> Iterator[np.ndarray]:
        for rows in map(np.copy, read_blocks(storage.join(self.folder, self.path(task)), self.dtype)):
            rows["units"] += self.markers * (rows["units"] > 0)
            yield rows


class Measured(Struct):
    documents: int = 0
    bytes: int = 0
    units: int = 0  # as the file has them
    with_units: int = 0  # documents
    found: dict[str, set[int]] = {}  # by rule
    files: list[Written] = []


def measure_piece(ledgers: list[Ledger], task: Task[Piece]) -> Measured:
    ledger, result = ledgers[task.group], Measured()
    with downloads.adding(), ExitStack() as stack:  # since encoding reads the piece again
        sink = stack.enter_context(storage.create(ledger.folder, ledger.path(task)))
        whole_steps = stack.enter_context(ledger.whole_steps(task, last_use=False)) if ledger.counted else None
        texts = (path := ledger.texts_path(task)) and stack.enter_context(storage.create(ledger.texts_folder, path))
        for documents in ledger.reader.documents(task, []):
            rows = ledger.measure(documents, result.found)
            if whole_steps:
                ledger.count(documents, whole_steps, rows)
            if texts and len(counted := ledger.are_counted(documents).nonzero()[0]):
                write_frame(texts, Batch({name: documents[name] for name in ("document", "text")}).take(counted))
            sink.write(rows.view(np.uint8))
            result.documents += len(rows)
            result.bytes += sum(len(text) if text.isascii() else len(text.encode()) for text in documents["text"])
            result.units += int(rows["units"].clip(0).sum())
            result.with_units += int(np.count_nonzero(rows["units"] > 0))
    result.files = [sink.written]
    return result
