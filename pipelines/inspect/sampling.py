"""A prepared split's document lengths and a few of its examples, at a cost that does not grow with the split."""

from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np

from corpusio import tuning
from corpusio.folders import index
from pipelines.inspect.view import IndexEntry, Run, SplitView

MOST_SHARDS = 256
_SHARDS_SAMPLED = 32
_SAMPLE_TOKENS = 1000

T = TypeVar("T")


@dataclass
class Lengths:
    unit: str
    bins: dict[str, np.ndarray] = field(default_factory=dict)  # by source: [n] counts lengths 2**n to 2**(n + 1) - 1
    shards_sampled: int = 0  # 0 if every document was measured


def spread(items: list[T], most: int) -> list[T]:
    """At most so many, evenly spaced from the first to the last."""
    return items if len(items) <= most else [items[n] for n in np.linspace(0, len(items) - 1, most).round().astype(int)]


def document_lengths(view: SplitView) -> Lengths:
    """Whole documents as they were written: their chunks are added up, also across shards."""
    lengths = Lengths("tokens" if view.manifest.tokenizer else "bytes")
    shards, rows_each = view.folder.shards(view.split), view.examples
    if view.examples > tuning.MOST_REPORTED_EXAMPLES or len(shards) > MOST_SHARDS:
        shards = spread(shards, _SHARDS_SAMPLED)
        lengths.shards_sampled, rows_each = len(shards), tuning.MOST_REPORTED_EXAMPLES // len(shards)
    unfinished = 0
    for shard in shards:
        seen = 0
        for batch in view.folder.index(shard, ["source", "chunk", "last", lengths.unit]):
            batch = batch.slice(0, rows_each - seen)
            ends = index.column(batch, "last").nonzero()[0]
            carried = unfinished if seen or not lengths.shards_sampled else 0
            totals = carried + np.cumsum(index.column(batch, lengths.unit))
            sizes = np.diff(totals[ends], prepend=0)
            unfinished = int(totals[-1] - sizes.sum())
            # A sampled shard may begin inside a document, which is then left out.
            whole = (index.column(batch, "chunk")[ends] <= seen + ends) | (not lengths.shards_sampled)
            if view.layout.pack:  # chunks lie apart, but each one before the last fills a row
                before = index.column(batch, "chunk") * np.int64(view.layout.pack)
                sizes = (before + index.column(batch, "tokens"))[ends]
                whole = np.ones(len(ends), bool)
            bins, sources = np.log2(np.maximum(sizes[whole], 1)).astype(int), index.column(batch, "source")[ends][whole]
            for name in set(sources):
                lengths.bins[name] = lengths.bins.get(name, 0) + np.bincount(bins[sources == name], minlength=64)
            if (seen := seen + len(batch)) == rows_each:
                break
    return lengths


def first_runs(view: SplitView, entry: IndexEntry) -> list[Run]:
    """Of an example's start, with loss and without. None if the folder has no mask."""
    positions = view.positions_of(entry)[: 100 * _SAMPLE_TOKENS]
    mask = view.mask(entry.shard.name, positions)
    return [] if mask is None else view.loss_runs(view.ids(entry.shard.name, positions), mask)


def first_examples(view: SplitView, source: str, count: int) -> list[tuple[IndexEntry, str]]:
    """A source's first examples, each with the start of its text."""
    shards = (shard for shard in view.shards if source in shard.counts)
    entries = islice((entry for shard in shards for entry in view.entries(shard, source=source)), count)
    return [(entry, view.text(entry, _SAMPLE_TOKENS)) for entry in entries]
