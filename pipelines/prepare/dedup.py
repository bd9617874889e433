"""--dedup: find the first copy of every text, and give each piece a mask of the documents that it keeps.

Two exchanges do it: hashes meet in buckets, then each bucket's first copies go back to their pieces.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.storage import Written
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Block, Stage
from pipelines.ledger.documents import Job
from pipelines.ledger.measure import read_ledger
from transforms.select import LEDGER
from transforms.shuffle import HASH, buckets, grouped, hash_numbers

_COPY = np.dtype([("hash", HASH), ("piece", "<u4"), ("document", "<u4")])
_DOCUMENTS_PER_BUCKET = 1_000_000


@dataclass(frozen=True)
class Ledger:
    """A measured piece, as a task."""

    feed: int
    id: int
    documents: int

    @property
    def key(self) -> str:
        return f"piece-{self.id}"

    @property
    def size(self) -> int:
        return self.documents * LEDGER.itemsize


class _File(Struct):
    files: list[Written]

    @property
    def key(self) -> str:
        return self.files[0].path

    @property
    def size(self) -> int:
        return self.files[0].size


def _first_copies(copies: np.ndarray) -> np.ndarray:
    """Of rows in input order, the first with each hash."""
    halves = np.ascontiguousarray(copies["hash"]).view("<u8").reshape(-1, 2)
    order = np.lexsort(halves.T)
    first = np.ones(len(order), bool)
    first[1:] = (halves[order[1:]] != halves[order[:-1]]).any(axis=1)
    return copies[np.sort(order[first])]


def _send_hashes(context: tuple[Job, int], ledger: Ledger) -> Iterator[Block | int]:
    job, count = context
    for first, rows in read_ledger(job, ledger.id):
        copies = np.empty(len(rows), _COPY)
        copies["hash"], copies["piece"], copies["document"] = rows["hash"], ledger.id, np.arange(len(rows)) + first
        copies = _first_copies(copies)  # so that a text repeated a million times cannot flood one bucket
        for bucket, members in grouped(buckets(hash_numbers(copies["hash"]), count)):
            yield bucket, copies[members].tobytes()
    yield ledger.documents


def _keep_first(folder: str, bucket: int, blocks: list[bytes]) -> _File:
    kept = _first_copies(np.frombuffer(b"".join(blocks), _COPY))
    return _File([storage.write(folder, f"{bucket}.kept", np.stack([kept["piece"], kept["document"]], 1).tobytes())])


def _send_back(folder: str, file: _File) -> Iterator[Block | int]:
    kept = np.frombuffer(storage.read(storage.join(folder, file.key)), "<u4").reshape(-1, 2)
    for piece, members in grouped(kept[:, 0]):
        yield piece, kept[members, 1].tobytes()
    yield len(kept)


def _write_mask(folder: str, piece: int, blocks: list[bytes]) -> _File:
    kept = np.frombuffer(b"".join(blocks), "<u4")
    mask = np.zeros(int(kept.max()) + 1, bool)
    mask[kept] = True
    return _File([storage.write(folder, f"{piece}.mask", np.packbits(mask).tobytes())])


@dataclass(frozen=True)
class Masks:
    """Which documents --dedup keeps. Without a folder, all."""

    folder: str | None = None
    pieces: frozenset[int] = frozenset()  # those that keep any

    def of(self, piece: int) -> "Mask":
        if self.folder is None:
            return Mask(None)
        data = storage.read(storage.join(self.folder, f"{piece}.mask")) if piece in self.pieces else b""
        return Mask(np.unpackbits(np.frombuffer(data, np.uint8)).view(bool))


@dataclass(frozen=True)
class Mask:
    bits: np.ndarray | None

    def keeps(self, first: int, count: int) -> np.ndarray:
        if self.bits is None:
            return np.ones(count, bool)
        stored = self.bits[first : first + count]
        return np.pad(stored, (0, count - len(stored)))


def find_duplicates(runner: Runner, job: Job, ledgers: list[Ledger], folder: str) -> Masks:
    """`ledgers` are in input order, which decides the copy that stays."""
    count = sum(ledger.documents for ledger in ledgers) // _DOCUMENTS_PER_BUCKET + 1
    by_hash, by_piece = storage.join(folder, "by-hash"), storage.join(folder, "by-piece")
    _, kept = runner.exchange(
        Stage("Finding duplicates", _send_hashes, int, (job, count), ledgers),
        Stage("Finding duplicates", _keep_first, _File, by_hash),
        count,
        by_hash,
    )
    _, masks = runner.exchange(
        Stage("Marking duplicates", _send_back, int, by_hash, kept),
        Stage("Marking duplicates", _write_mask, _File, by_piece),
        max((ledger.id for ledger in ledgers), default=0) + 1,
        by_piece,
    )
    return Masks(by_piece, frozenset(int(mask.key.removesuffix(".mask")) for mask in masks))
