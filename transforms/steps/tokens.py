"""Making ids, and putting markers around each document."""

from typing import Self

import numpy as np

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK, Batch, lengths, offsets
from corpusio.manifests.manifest import Beside
from tokenizer.doubles import unmarked
from tokenizer.encode import get_encoder
from tokenizer.spec import TokenizerSpec
from transforms.hashing import grouped
from transforms.steps.base import Shaping, TokenStep

_AT_ONCE = 1 << 21  # characters. An engine's arrays may take many times the room of their ids


class MakeIds(TokenStep, frozen=True):
    costly = True

    tokenizer: TokenizerSpec

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        return cls(shaping.tokenizer) if shaping.tokenizer else None

    def __call__(self, batch: Batch) -> Batch:
        texts, kind = batch["text"], "<u2" if self.tokenizer.max_id < 2**16 else "<u4"
        sizes, data = np.empty(len(texts), np.int64), bytearray()
        for _, own in grouped(offsets(lengths(texts))[:-1] // _AT_ONCE):
            ids: list = get_encoder(self.tokenizer).encode(texts[own[0] : own[-1] + 1])
            # NumPy's own concatenate spends a microsecond on each part.
            joined = ids[0] if len(ids) == 1 else np.frombuffer(b"".join(ids), np.uint32)
            sizes[own] = lengths(ids)
            data += joined.astype(kind, copy=False).data
        empty = Batch(batch.columns, {}, offsets(sizes), batch.dropped)
        return empty.add_tokens(**{INPUT_IDS: np.frombuffer(data, kind)})


class Unmark(TokenStep, frozen=True):
    """Takes off the markers that a text begins or ends with itself. So every document gains as many as any other."""

    tokenizer: TokenizerSpec
    beside: Beside

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        is_needed = shaping.tokenizer and shaping.tokenizer.allow_special and shaping.beside != (None, None)
        return cls(shaping.tokenizer, shaping.beside) if shaping.tokenizer and is_needed else None

    def __call__(self, batch: Batch) -> Batch:
        spans, ids = np.column_stack([batch.bounds[:-1], batch.bounds[1:]]), batch.tokens[INPUT_IDS]
        places = np.isin(ids, [marker for marker in self.beside if marker is not None]).nonzero()[0]
        for row in np.unique(batch.bounds.searchsorted(places, "right") - 1).tolist():
            ends = (batch["chunk"][row] == 0, batch["last"][row]) if "chunk" in batch else (True, True)
            spans[row] = spans[row, 0] + np.array(unmarked(batch.tokens_of(row), self.beside, self.tokenizer, *ends))
        if "learns_end" in batch:  # the marker that takes the place of the text's own takes its loss too
            ends = places[(ids[places] == self.beside[1]) & (batch.tokens[LOSS_MASK][places] > 0)]
            had_loss = ends.searchsorted(spans[:, 1]) < ends.searchsorted(batch.bounds[1:])
            batch = batch.add(learns_end=batch["learns_end"] | had_loss)
        return batch.splice(spans[:, None])


class AddMarkers(TokenStep, frozen=True):
    """Before a document's first chunk, and after its last."""

    prefix: tuple[int, ...]
    suffix: tuple[int, ...]

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        return cls(shaping.prefix, shaping.suffix) if shaping.markers else None

    def __call__(self, batch: Batch) -> Batch:
        spans, prefix = np.empty((len(batch), 3, 2), np.int64), batch.bounds[-1]
        suffix = prefix + len(self.prefix)
        spans[:, 0, 0], spans[:, 0, 1] = prefix, prefix + len(self.prefix) * (batch["chunk"] == 0)
        spans[:, 1, 0], spans[:, 1, 1] = batch.bounds[:-1], batch.bounds[1:]
        spans[:, 2, 0], spans[:, 2, 1] = suffix, suffix + len(self.suffix) * batch["last"]
        return batch.splice(spans, self.prefix + self.suffix)
