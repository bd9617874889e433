"""Cutting a piece's documents into excerpts, and measuring them.

An excerpt has two seeded levels. One follows from its position, and the sample takes the lowest. The other follows
from its text, and the lowest are held out, so that all copies of a text fall on one side. Levels are spaced
geometrically: a histogram of a few thousand entries then resolves a share of the input, however small, to 1%.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from corpusio.batches.batch import Cursor
from corpusio.settings.jobs import TrainTokenizerSettings
from corpusio.sources.files import Piece, Section
from pipelines.engine.stage import Task
from pipelines.inputs import SliceRead, read
from tokenizer.train import shortened
from transforms.count import count_text
from transforms.hashing import hash_numbers, hash_texts, mixed, salt
from transforms.reading import Store
from transforms.segment import Segmenter

_LENGTH = 1024  # characters, so that even one long book is sampled from end to end
_LEVELS_PER_DOUBLING = 128
_LONE_SPACE = re.compile(r" (?<=\S )(?=\S)")

Histogram = dict[int, int]  # bytes by level


class Excerpt(NamedTuple):
    text: str
    continues: bool  # whether it follows another in its document
    level: int = 0  # by position


@dataclass(frozen=True)
class Excerpts:
    """Those of a batch of documents, by column."""

    documents: list[str]
    texts: list[str]
    continues: np.ndarray
    sizes: np.ndarray  # in bytes
    by_position: np.ndarray
    by_text: np.ndarray

    def rows(self, wanted: np.ndarray) -> Iterator[tuple[str, bool, int]]:
        """The fields of an Excerpt, for each that is wanted."""
        texts = map(self.texts.__getitem__, np.flatnonzero(wanted).tolist())
        return zip(texts, self.continues[wanted].tolist(), self.by_position[wanted].tolist(), strict=True)


class Sizes(Struct):
    """Of some pieces of a source."""

    by_position: Histogram = {}
    by_text: Histogram = {}
    units: int = 0  # in the recipe's unit, unless that is bytes or tokens
    reads: dict[str, list[SliceRead]] = {}  # by the task's key


def cut(text: str) -> list[str]:
    """Excerpts that join back to the text. Each ends before a lone space, if one is near."""
    excerpts, start = [], 0
    while len(text) - start > 2 * _LENGTH:
        space = _LONE_SPACE.search(text, start + _LENGTH, start + 2 * _LENGTH)
        end = space.start() if space else start + _LENGTH
        excerpts.append(text[start:end])
        start = end
    return [*excerpts, text[start:]] if text else []


def as_given(settings: TrainTokenizerSettings, text: str, continues: bool) -> str:
    """The tokenizer's prefix space stands in for the one at which an excerpt was cut from its document."""
    return text.removeprefix(" ") if continues and not settings.no_prefix_space else text


def _levels(keys: np.ndarray) -> np.ndarray:
    return (np.log2(keys.astype(np.float64) + 1) * _LEVELS_PER_DOUBLING).astype(np.int64)


def histogram(levels: np.ndarray, sizes: np.ndarray) -> Histogram:
    distinct, numbers = np.unique(levels, return_inverse=True)
    return dict(zip(distinct.tolist(), np.bincount(numbers, sizes).astype(np.int64).tolist(), strict=True))


def add_to(total: Histogram, more: Histogram) -> None:
    for level, size in more.items():
        total[level] = total.get(level, 0) + size


def _documents(model: str, texts: list[str]) -> list[str]:
    """Once cut into excerpts, an endless run could no longer be told from ordinary unspaced text."""
    return list(shortened(texts)) if model == "unigram" else texts


def count_excerpts(model: str, texts: list[str]) -> int:
    return sum(len(cut(text)) for text in _documents(model, texts))


def excerpts_in(
    settings: TrainTokenizerSettings, task: Task[Piece], reads: list[SliceRead], store: Store | None = None
) -> Iterator[Excerpts]:
    """A section's `documents_before` must be by `count_excerpts`."""
    source, cursor = settings.sources[task.group], Cursor()
    filters = source.filters or any(part.file.has_pages for part in task.item.slices)
    passed = task.item.documents_before if isinstance(task.item, Section) and not filters else 0
    for batch in read(source, task, reads, store=store):
        documents = _documents(settings.model, batch["text"])
        by_document = list(map(cut, documents))
        texts = [text for own in by_document for text in own]
        counts = np.fromiter(map(len, by_document), np.int64, len(documents))
        within = np.arange(len(texts)) - np.repeat(counts.cumsum() - counts, counts)
        if filters:  # a document that is left out is never cut, so only its position can be counted
            passed += cursor.positions * (cursor.slice != batch.cursor.slice)
            positions, cursor = passed + np.repeat(batch["position"], counts) + (within << 40), batch.cursor
        else:
            positions = passed + np.arange(len(texts))
            passed += len(texts)
        yield Excerpts(
            documents,
            texts,
            continues=within > 0,
            sizes=np.fromiter(map(len, map(str.encode, texts)), np.int64, len(texts)),
            by_position=_levels(mixed(positions, salt(settings.seed, "sample", source.name, task.number))),
            by_text=_levels(mixed(hash_numbers(hash_texts(texts)), salt(settings.seed, "held out"))),
        )


def measure(job: tuple[TrainTokenizerSettings, list[Store]], task: Task[Piece]) -> dict[int, Sizes]:
    """By the source's number."""
    (settings, stores), result = job, Sizes(reads={task.key: []})
    for excerpts in excerpts_in(settings, task, result.reads[task.key], stores[task.group]):
        add_to(result.by_position, histogram(excerpts.by_position, excerpts.sizes))
        add_to(result.by_text, histogram(excerpts.by_text, excerpts.sizes))
        if settings.unit == "documents":
            result.units += len(excerpts.documents)
        elif settings.unit in ("chars", "words"):
            result.units += int(getattr(count_text(excerpts.documents, Segmenter()), settings.unit).sum())
    return {task.group: result}


def add_sizes(_: TrainTokenizerSettings, totals: dict[int, Sizes], more: dict[int, Sizes]) -> dict[int, Sizes]:
    for source, sizes in more.items():
        total = totals.setdefault(source, Sizes())
        add_to(total.by_position, sizes.by_position)
        add_to(total.by_text, sizes.by_text)
        total.units += sizes.units
        total.reads |= sizes.reads
    return totals
