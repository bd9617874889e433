"""The pairs of a document and an item that share enough n-grams for the document to be contaminated."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from transforms.arrays import changes, ranges, spans
from transforms.overlap.hits import Hits
from transforms.overlap.items import ItemIndex, needed
from transforms.overlap.rows import MANY

_POSTINGS = 1 << 17  # visited at once, unless one document has more
_MOST_TEXTS = 2 * MANY  # of one n-gram. Only near copies exceed it, and pairing them all would take quadratic time


class Matches(NamedTuple):
    """One entry a pair, by document and then item."""

    documents: np.ndarray
    items: np.ndarray
    shared: np.ndarray  # distinct n-grams of the item's text that shares the most; 1 for what must appear whole


def match_items(index: ItemIndex, hits: Hits) -> Matches:
    asked = np.column_stack([hits.questions, np.ones(len(hits.questions), np.int64)])
    pairs = np.concatenate([asked, *_match_texts(index, hits)])
    pairs = pairs[np.lexsort((-pairs[:, 2], pairs[:, 1], pairs[:, 0]))]
    return Matches(*pairs[changes(pairs[:, 0]) | changes(pairs[:, 1])].T)


def _match_texts(index: ItemIndex, hits: Hits) -> Iterator[np.ndarray]:
    # A group's n-grams are in the same texts, so its first hit stands for all of them.
    _, firsts, weights = np.unique(
        hits.documents << 32 | index.groups[hits.grams], return_index=True, return_counts=True
    )
    documents, grams, needs = hits.documents[firsts], hits.grams[firsts], hits.needs[firsts]
    starts = index.bounds[grams].astype(np.int64)
    counts = np.minimum(index.bounds[grams + 1] - starts, _MOST_TEXTS)

    begins = changes(documents)
    bounds, owners = np.append(begins.nonzero()[0], len(documents)), np.cumsum(begins) - 1
    for span in spans(np.add.reduceat(counts, bounds[:-1]), _POSTINGS):
        rows = np.arange(bounds[span.start], bounds[span.stop])
        texts = index.texts[ranges(starts[rows], counts[rows])]
        rows = np.repeat(rows, counts[rows])
        _, earliest, pairs = np.unique(owners[rows] << 32 | texts, return_index=True, return_inverse=True)
        shared = np.bincount(pairs, weights[rows]).astype(np.int64)
        rows, texts = rows[earliest], texts[earliest]
        met = shared >= np.minimum(needs[rows], needed(index.sizes[texts]))
        yield np.column_stack([documents[rows], index.items[texts], shared])[met]
