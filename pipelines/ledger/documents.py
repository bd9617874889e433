"""Reading a piece's documents, each with its identity."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from corpusio import tuning
from corpusio.batches.batch import Batch, lengths
from corpusio.batches.field_types import plain
from corpusio.batches.fields import picked
from corpusio.sources.files import Piece, Section
from pipelines.engine.stage import Task
from pipelines.inputs import SliceRead, read
from transforms.feeds import Feed
from transforms.hashing import hash_texts
from transforms.identity import group_hashes, group_identities, identities
from transforms.reading import Store
from transforms.steps.base import TextStep

_BATCH_CHARS = 500_000
_OF_ROWS = ("fields", "fields_as_read", "verbatim")


@dataclass(frozen=True)
class FeedReader:
    feed: Feed
    store: Store | None = None

    def steps(self, piece: Piece) -> list[TextStep] | None:
        """In place of the source's own."""
        return None

    def _identified(self, piece: Piece, batch: Batch, keep: tuple[str, ...]) -> Batch:
        feed, number, hashes = self.feed, batch.cursor.slice, hash_texts(batch["text"])
        fields = {"fields": [plain(picked(row, keep)) for row in batch["fields"]]} if keep else {}
        own, groups = identities(feed.source.name, feed.own_validation, piece.slices[number], batch["position"]), {}
        if feed.source.group_by:
            named, named_hashes = lengths(batch["group_name"]) > 0, group_hashes(batch["group_name"])
            shared = group_identities(feed.source.name, feed.own_validation, named_hashes)
            groups = {"group": np.where(named, named_hashes, hashes), "whole": np.where(named, shared, own)}
        return batch.only(name for name in batch.columns if name not in _OF_ROWS).add(
            identity=own,
            slice=np.full(len(batch), number, np.int32),
            line=np.asarray(batch["line"], np.int64),
            hash=hashes,
            original=batch["original"] if feed.own_validation and "original" in batch else hashes,
            **fields,
            **groups,
        )

    def documents(
        self, task: Task[Piece], reads: list[SliceRead], keep: tuple[str, ...] = ()
    ) -> Generator[Batch, None, None]:
        """In batches of a useful size, however small the files are. `keep` names the `fields` to give with them.

        `document` numbers them within the piece. `original` is the `hash` of a whole document, of which validation from
        a prepared folder may hold a part. Under --group-by, `group` and `whole` are the hash and the identity of a
        row's group, or its own if it has none.
        """
        first = task.item.documents_before if isinstance(task.item, Section) else 0
        waiting, count, chars = list[Batch](), 0, 0
        for batch in filter(
            len, read(self.feed.source, task, reads, keep, store=self.store, steps=self.steps(task.item))
        ):
            waiting.append(self._identified(task.item, batch, keep))
            count, chars = count + len(batch), chars + sum(map(len, batch["text"]))
            if chars >= _BATCH_CHARS or count >= tuning.MAX_BATCH_ROWS:
                yield Batch.join(waiting).add(document=first + np.arange(count))
                waiting, first, count, chars = [], first + count, 0, 0
        if waiting:
            yield Batch.join(waiting).add(document=first + np.arange(count))
