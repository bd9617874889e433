"""Finding the chunks of a packed folder's cut documents, which lie anywhere in their packing window."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from corpusio import tuning
from corpusio.folders import index
from corpusio.folders.ids import example_ids
from corpusio.folders.parts import parts_in
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import DamagedFile

_COLUMNS = ["source", "document", "chunk", "last", "tokens", "parts"]

Entry = dict[str, Any]  # a row of an index
Key = tuple[int, int]  # a document and a chunk


def _keys(folder: PreparedFolder, shard: Shard) -> Iterator[Key]:
    for batch in folder.index(shard, ["document", "chunk"]):
        yield from zip(batch["document"].to_pylist(), batch["chunk"].to_pylist(), strict=True)


def _cut(folder: PreparedFolder, shard: Shard, documents: list[int] | None = None) -> Iterator[tuple[Key, Entry]]:
    """The chunks of some documents, or else those that are not the last of theirs."""
    for batch in folder.index(shard, _COLUMNS):
        own = np.isin(index.column(batch, "document"), documents) if documents else ~index.column(batch, "last")
        yield from (((entry["document"], entry["chunk"]), entry) for entry in batch.filter(own).to_pylist())


def _begins_a_cut_text(entry: Entry) -> bool:
    """Of a chunk that is not the last. Under --group-by, a text is a part."""
    if entry.get("parts") is None:
        return not entry["chunk"]
    return any(part.first and not part.last for part in parts_in(entry["parts"]))


def later_chunks(folder: PreparedFolder, shard: Shard) -> Iterator[tuple[Entry, np.ndarray]]:
    """For each text that begins in the shard and is cut, in that order: its other chunks, with their ids."""
    near = folder.packed_with(shard)
    begun = [key for key, entry in _cut(folder, shard) if _begins_a_cut_text(entry)]
    documents = [document for document, _ in begun]
    entries, wanted = {key: entry for each in near for key, entry in _cut(folder, each, documents)}, list[Key]()
    for document, first in begun:
        for chunk in count(first + 1):
            if (entry := entries.get((document, chunk))) is None:
                raise DamagedFile(shard.index_path, "a document lacks one of its chunks")
            wanted.append((document, chunk))
            if next((part.last for part in parts_in(entry.get("parts"))), entry["last"]):
                break
    turns = np.cumsum([entries[key]["tokens"] for key in wanted]) // tuning.MOST_JOINED_TOKENS
    for turn in np.unique(turns):
        keys = [wanted[number] for number in (turns == turn).nonzero()[0].tolist()]
        ids: dict[Key, Any] = dict.fromkeys(keys)
        for each in near:
            pairs = zip(_keys(folder, each), example_ids(folder, each), strict=False)
            ids |= {key: own.copy() for key, own in pairs if key in ids}
        yield from ((entries[key], ids[key]) for key in keys)
