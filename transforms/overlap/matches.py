"""The pairs of a document and an item that share enough n-grams for the document to be contaminated."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from transforms.overlap.arrays import changes, ranges, spans
from transforms.overlap.hits import Hits
from transforms.overlap.items import ENOUGH, ItemIndex, needed

_POSTINGS = 1 << 17  # visited at once, unless one document has more


class Matches(NamedTuple):
    """One entry a pair, by document and then item."""

    documents: np.ndarray
    items: np.ndarray
    shared: np.ndarray  # distinct n-grams; 1 for an item that must appear whole
    document_words: np.ndarray  # where the document's first shared n-gram starts
    item_words: np.ndarray  # where the same one starts in the item


def match_items(index: ItemIndex, hits: Hits) -> Iterator[Matches]:
    """Every pair, in order. Each document can match thousands of items, so they come a few documents at a time."""
    # A group's n-grams are in the same items, so its first hit stands for all of them.
    _, firsts, weights = np.unique(
        hits.documents << 32 | index.groups[hits.grams], return_index=True, return_counts=True
    )
    order = np.argsort(firsts)
    firsts, weights = firsts[order], weights[order]
    documents, grams, positions, needs = (column[firsts] for column in hits)

    # A document with few hits in all can only match the items that need as few.
    totals = np.bincount(hits.documents)[documents]
    starts = index.bounds[grams].astype(np.int64)
    counts = _reach(index, starts, index.bounds[grams + 1], np.where(totals >= needs, ENOUGH, totals)) - starts

    begins = changes(documents)
    bounds, owners = np.append(begins.nonzero()[0], len(documents)), np.cumsum(begins) - 1
    for span in spans(np.add.reduceat(counts, bounds[:-1]), _POSTINGS):
        rows = np.arange(bounds[span.start], bounds[span.stop])
        postings = ranges(starts[rows], counts[rows])
        pairs = np.repeat((owners[rows] - span.start) * len(index.sizes), counts[rows]) + index.items[postings]
        rows = np.repeat(rows, counts[rows])
        earliest, shared = _add_up(pairs, weights[rows], (span.stop - span.start) * len(index.sizes))
        rows, postings = rows[earliest], postings[earliest]
        met = shared >= np.minimum(needs[rows], needed(index.sizes[index.items[postings]]))
        if met.any():
            rows, postings = rows[met], postings[met]
            items, item_words = index.items[postings].astype(np.int64), index.positions[postings].astype(np.int64)
            yield Matches(documents[rows], items, shared[met], positions[rows], item_words)


def _reach(index: ItemIndex, low: np.ndarray, high: np.ndarray, most: np.ndarray) -> np.ndarray:
    """By bisection, the first posting from `low` to `high` whose item needs more than `most`."""
    low, high = low.copy(), high.astype(np.int64)
    while len(rows := (low < high).nonzero()[0]):
        middle = (low[rows] + high[rows]) // 2
        within = needed(index.sizes[index.items[middle]]) <= most[rows]
        low[rows[within]] = middle[within] + 1
        high[rows[~within]] = middle[~within]
    return low


def _add_up(keys: np.ndarray, weights: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """For each distinct key, ascending: its first place and its total weight. Keys are below `limit`."""
    if limit > 4 * len(keys):
        _, keys = np.unique(keys, return_inverse=True)
        limit = len(keys)
    firsts, totals = np.full(limit, len(keys)), np.zeros(limit, np.int64)
    np.minimum.at(firsts, keys, np.arange(len(keys)))
    np.add.at(totals, keys, weights)
    used = (totals > 0).nonzero()[0]
    return firsts[used], totals[used]
