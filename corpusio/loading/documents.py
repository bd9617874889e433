"""The documents at some of a loader's offsets, from their folders' indexes."""

from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from corpusio.folders.parts import parts_in, with_ends
from corpusio.loading.bounds import indexed
from corpusio.loading.order import Order


class Document(str):
    """A document's hash, which is a line for --exclude. Its attributes say more."""

    tokens: int  # that it has in the batch
    source: str
    id: str | int | None  # its --id-field
    folder: str
    example: int  # the first of its examples there, as `tokenloom inspect FOLDER --example` numbers them

    @classmethod
    def of(cls, hash: str, **details: object) -> Self:
        document = cls(hash)
        vars(document).update(details)
        return document


def _texts(index: dict[str, np.ndarray], row: int) -> Iterator[tuple[str, str | int | None, range]]:
    """The hash, id and positions of an example's document, or of each of its parts."""
    position, size = int(index["position"][row]), int(index["tokens"][row])
    if "parts" in index and (parts := parts_in(index["parts"][row])):
        start = 0
        for part, stop in with_ends(parts, size):
            yield part.hash, part.id, range(position + start, position + stop)
            start = stop
    else:
        id = msgspec.json.decode(index["id"][row] or b"null") if "id" in index else None
        yield index["hash"][row : row + 1].tobytes().hex(), id, range(position, position + size)


def documents_within(order: Order, start: int, stop: int) -> list[Document]:
    """Each once, in the order in which they come. A group gives its parts."""
    found: dict[str, Document] = {}
    for run, low, high in order.within(start, stop):
        folder, shards = run.stream.folder, run.stream.shards
        earlier = [s for each in order.before(run) for s in each.stream.shards]
        for number, first, end in run.stream.pieces(low, high):
            before = sum(shard.examples for shard in earlier + shards[:number])
            index = indexed(folder, shards[number], "hash", "source", "id", "parts")
            held = (index["position"] + index["tokens"]).clip(first, end) - index["position"].clip(first, end)
            for row in held.nonzero()[0].tolist():
                details = {"source": index["source"][row], "folder": folder.url, "example": before + row}
                for hash, id, span in _texts(index, row):
                    if (tokens := min(span.stop, end) - max(span.start, first)) > 0:
                        found.setdefault(hash, Document.of(hash, tokens=0, id=id, **details)).tokens += tokens
    return list(found.values())
