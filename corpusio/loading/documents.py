"""The documents at some of a loader's offsets, from their folders' indexes."""

from typing import Self

import msgspec

from corpusio.loading.bounds import has_index, indexed
from corpusio.loading.order import Order
from corpusio.manifests.manifest import INDEX_FOLDER
from corpusio.messages.errors import InputError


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
    """Each once, in the order in which they come."""
    found: dict[str, Document] = {}
    for run, low, high in order.within(start, stop):
        folder, shards = run.stream.folder, run.stream.shards
        earlier = [each for each in order.runs[: order.runs.index(run)] if each.phase == run.phase]
        for number, first, end in run.stream.pieces(low, high):
            if not has_index(folder, shard := shards[number]):
                raise InputError(
                    f"{folder.url} lacks {shard.index_path}, which names the documents. "
                    f"Copy the hidden {INDEX_FOLDER}/ from the original folder."
                )
            before = sum(
                s.examples for own in (*(each.stream.shards for each in earlier), shards[:number]) for s in own
            )
            index = indexed(folder, shard, "hash", "source", "id")
            held = (index["position"] + index["tokens"]).clip(first, end) - index["position"].clip(first, end)
            for row in held.nonzero()[0].tolist():
                hash = index["hash"][row : row + 1].tobytes().hex()
                id = msgspec.json.decode(index["id"][row] or b"null") if "id" in index else None
                details = {"source": index["source"][row], "id": id, "folder": folder.url, "example": before + row}
                found.setdefault(hash, Document.of(hash, tokens=0, **details)).tokens += int(held[row])
    return list(found.values())
