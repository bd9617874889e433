"""A piece's documents, each with the identity that decides its rank and its place in the shuffle."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from corpusio.sources.records import MAX_BATCH_ROWS, Piece
from pipelines.inputs import SliceRead, read
from pipelines.prepare.plan import Plan
from transforms.shuffle import ranks, salt

_BATCH_CHARS = 500_000


@dataclass(frozen=True)
class Job:
    """What every task of a prepare job knows."""

    plan: Plan
    scratch: str
    output: str


@dataclass(frozen=True)
class PieceTask:
    feed: int
    number: int  # among the feed's pieces
    id: int  # the job-wide number of its first slice
    piece: Piece
    epoch: int = 0

    @property
    def key(self) -> str:
        return f"piece-{self.id}-{self.epoch}"

    @property
    def size(self) -> int:
        return self.piece.size


@dataclass
class Documents:
    first: int  # how many of the piece's documents came before these
    texts: list[str]
    ids: list[str | int | None] | None
    slices: np.ndarray  # job-wide numbers
    lines: np.ndarray
    identities: np.ndarray  # from the source's name and the position, never from a URL

    def ranks(self, seed: int) -> np.ndarray:
        """A budget takes the lowest."""
        return ranks(self.identities, salt(seed, "select"))

    def shuffle_keys(self, seed: int, epoch: int) -> np.ndarray:
        """Independent of the ranks, or a source that gives all it has would spread wider than one that gives little."""
        return ranks(self.identities, salt(seed, "shuffle", epoch))


def read_documents(plan: Plan, task: PieceTask, tally: list[SliceRead]) -> Iterator[Documents]:
    """In batches of a useful size, however small the files are."""
    feed = plan.feeds[task.feed]
    positions = [0] * len(task.piece.slices)
    first = chars = 0
    texts: list[str] = []
    ids: list[str | int | None] = []
    columns: list[tuple[np.ndarray, ...]] = []

    def gathered() -> Documents:
        return Documents(first, texts, ids or None, *map(np.concatenate, zip(*columns, strict=True)))

    for number, batch in read(feed.source, task.piece, tally):
        lines = np.fromiter(compress(batch.lines, batch.texts), np.int64)
        where = salt(feed.source.name, feed.own_validation, batch.slice.ordinal, batch.slice.part)
        identities = ranks(np.arange(len(lines)) + positions[number], where)
        positions[number] += len(lines)
        columns.append((np.full(len(lines), task.id + number, np.int32), lines, identities))
        texts += filter(None, batch.texts)
        ids += compress(batch.ids or (), batch.texts)
        chars += sum(map(len, batch.texts))
        if chars >= _BATCH_CHARS or len(texts) >= MAX_BATCH_ROWS:
            yield gathered()
            first, chars, texts, ids, columns = first + len(texts), 0, [], [], []
    if texts:
        yield gathered()
