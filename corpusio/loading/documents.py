"""The documents at some of a loader's offsets, from their folders' indexes."""

from typing import Self

import msgspec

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
                hash = index["hash"][row : row + 1].tobytes().hex()
                id = msgspec.json.decode(index["id"][row] or b"null") if "id" in index else None
                details = {"source": index["source"][row], "folder": folder.url, "example": before + row}
                at, size = int(index["position"][row]), int(index["tokens"][row])
                parts, begin = (
                    with_ends(parts_in(index["parts"][row]) if "parts" in index else [], size),
                    max(at, first),
                )
                for own, own_id, length in [(part.hash, part.id, length) for part, length in parts] or [
                    (hash, id, size)
                ]:
                    if (tokens := min(at + length, end) - begin) > 0:
                        found.setdefault(own, Document.of(own, tokens=0, id=own_id, **details)).tokens += tokens
                        begin += tokens
    return list(found.values())
