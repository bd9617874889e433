"""Prepared folders' validation as evaluation sets: a set for each source, and an item for each document."""

import logging
from itertools import chain, count

from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import Counts, Shard
from pipelines.audit.training import read_shard
from transforms.overlap.evaluation import MAX_SET_BYTES, MAX_SET_ITEMS, Items
from transforms.overlap.rows import Row

PREFIX = "validation/"


def validation_sets(folders: list[PreparedFolder]) -> tuple[list[Items], dict[str, int]]:
    """The sets, and how many documents are omitted from those that are not whole.

    Together they get the room of one evaluation set. A larger validation gives the same share of each source.
    """
    streams = [(folder, shards) for folder in folders for shards in folder.streams("validation").values()]
    sizes = [sum((each for shard in shards for each in shard.counts.values()), Counts()) for _, shards in streams]
    total = sum(sizes, Counts())
    share = min(MAX_SET_BYTES / (total.bytes or 1), MAX_SET_ITEMS / (total.documents or 1))
    sets: dict[str, Items] = {}
    omitted = {}
    for (folder, shards), size in zip(streams, sizes, strict=True):
        wanted = PREFIX + shards[0].name
        name = next(each for each in chain([wanted], (f"{wanted}-{n}" for n in count(2))) if each not in sets)
        sets[name] = items = _read(name, folder, shards, share * size.bytes if share < 1 else float("inf"))
        documents = sum(shard.rows_of(source) for shard in shards for source in shard.counts)
        if share < 1 and (rest := documents - len(items.rows)):
            omitted[name] = rest
            message = "%s is too large to hold in memory, so only the first %d of its %d documents are checked."
            logging.getLogger("tokenloom").warning(message, name, len(items.rows), documents)
    return list(sets.values()), omitted


def _read(name: str, folder: PreparedFolder, shards: list[Shard], room: float) -> Items:
    items = Items(name, [], [], [])
    for texts, place_of in chain.from_iterable(read_shard(folder, shard) for shard in shards):
        for number, text in enumerate(texts):
            items.rows.append(Row([text], is_document=True))
            items.places.append(str(place_of(number)))
            if (room := room - len(text.encode())) <= 0:
                return items
    return items
