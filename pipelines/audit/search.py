"""Searching training documents for items. What tasks find folds into one result, of about the index's size."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby, islice
from operator import attrgetter

import numpy as np
from msgspec import Struct

from corpusio.folders.places import Place
from corpusio.folders.prepared import PreparedFolder
from corpusio.settings.source import Source
from pipelines.audit.training import read_input, read_shard
from pipelines.engine.stage import Task
from pipelines.inputs import SliceRead
from transforms.overlap.hits import find_hits
from transforms.overlap.items import ItemIndex
from transforms.overlap.matches import match_items
from transforms.reading import Store

MOST_EXAMPLES = 5  # for each set


@dataclass(frozen=True)
class Search:
    index: ItemIndex
    readers: list[Source | PreparedFolder]  # by group
    stores: list[Store | None]  # of the sources among those


class Contaminated(Struct, frozen=True):
    """A contaminated document, and the first item of a set that makes it so."""

    set: int
    group: int  # of its task
    number: int
    section: int
    item: int
    place: Place


class Found(Struct):
    documents: int
    held: bytes  # a bit for each n-gram of the index, and then for each item's short question
    contaminated: dict[int, int]  # documents, by set
    pairs: list[Contaminated]  # the first few of each set
    reads: list[tuple[str, list[SliceRead]]]  # after their task's key

    def leaked(self, index: ItemIndex) -> np.ndarray:
        held = np.unpackbits(np.frombuffer(self.held, np.uint8), count=len(index.grams) + len(index.sets)).view(bool)
        return index.leaked(held[: len(index.grams)]) | held[len(index.grams) :]


def search(job: Search, task: Task) -> Found:
    """Safe to retry: it writes nothing."""
    index, reader, reads = job.index, job.readers[task.group], list[SliceRead]()
    if isinstance(reader, Source):
        batches = read_input(reader, task, reads, job.stores[task.group])
    else:
        batches = read_shard(reader, task.item)
    held, documents, contaminated, pairs = np.zeros(len(index.grams) + len(index.sets), bool), 0, Counter[int](), []
    for texts, place_of in batches:
        documents += len(texts) - texts.count("")
        hits = find_hits(index, texts)
        held[hits.grams] = True
        held[len(index.grams) + hits.questions[:, 1]] = True
        matches = match_items(index, hits)
        sets = index.sets[matches.items]
        for row in np.unique(matches.documents << 32 | sets, return_index=True)[1].tolist():
            contaminated[own := int(sets[row])] += 1
            if contaminated[own] <= MOST_EXAMPLES:
                item, place = int(matches.items[row]), place_of(int(matches.documents[row]))
                pairs.append(Contaminated(own, task.group, task.number, task.section or 0, item, place))
    by_task = [(task.key, reads)] if reads else []
    return Found(documents, np.packbits(held).tobytes(), dict(contaminated), _first(pairs), by_task)


def fold(_: Search, one: Found, other: Found) -> Found:
    return Found(
        documents=one.documents + other.documents,
        held=(np.frombuffer(one.held, np.uint8) | np.frombuffer(other.held, np.uint8)).tobytes(),
        contaminated=dict(Counter(one.contaminated) + Counter(other.contaminated)),
        pairs=_first(one.pairs + other.pairs),
        reads=one.reads + other.reads,
    )


def _first(pairs: list[Contaminated]) -> list[Contaminated]:
    """In the order of the data, so that they do not depend on which task ends first."""
    ordered = sorted(pairs, key=attrgetter("set", "group", "number", "section"))
    return [pair for _, own in groupby(ordered, attrgetter("set")) for pair in islice(own, MOST_EXAMPLES)]
