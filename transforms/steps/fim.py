"""--fim: cutting examples in three, and writing the middle last.

Every chunk is an example in its own right. It ends between two characters, and has its own markers.
"""

from dataclasses import replace
from itertools import count, pairwise
from typing import Self

import numpy as np

from corpusio.batches.batch import INPUT_IDS, Batch, lengths, offsets
from corpusio.manifests.manifest import CodeTokens
from tokenizer.encode import get_encoder
from tokenizer.fragments import continuing, widths
from tokenizer.spec import TokenizerSpec
from transforms.count import count_text
from transforms.identity import PLAIN, SUFFIX_FIRST, fim_picks
from transforms.segment import Segmenter
from transforms.steps.base import Shaping, TokenStep
from transforms.steps.cuts import NO_CAP, TOO_LONG, TOO_SHORT
from transforms.steps.tokens import MakeIds

ADDED = 3  # tokens of a rearranged example
# Stored format, as they decide where chunks end.
_SPARE = 4  # tokens left free in a chunk, since text that is cut may take more of them
_TRIES_FOR_A_BUDGET = 6


def _per_owner(owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the total of its owner's."""
    return np.bincount(owners, values).astype(np.int64)[owners]


class CutMiddles(TokenStep, frozen=True):
    """Makes ids, in the order of the text. It needs each row's `identity` and `use`, which is its epoch in the chain.

    An example gets `order`, `cuts` in its text, and `fragments`: how many ids its prefix, middle and suffix have.
    """

    sizes = True

    rate: float
    seed: int
    tokenizer: TokenizerSpec
    markers: int
    max_length: int | None
    counts_tokens: bool  # if not, it gets chunks that have their units

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        if shaping.tokenizer is None:
            return None
        by_tokens = shaping.unit == "tokens"
        length = shaping.max_length if by_tokens else None
        return cls(shaping.fim, shaping.seed, shaping.tokenizer, shaping.markers, length, by_tokens)

    def _ids(self, texts: list[str], opens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """End to end, and how many each text has."""
        rows, sizes, onward = Batch({"text": texts}), lengths(texts), continuing(self.tokenizer)
        filled, opens = sizes.nonzero()[0], opens | (onward.sha256 == self.tokenizer.sha256)
        numbers = filled[opens[filled]], filled[~opens[filled]]
        parts = [MakeIds(spec)(rows.take(own)) for spec, own in zip((self.tokenizer, onward), numbers, strict=True)]
        encoded = Batch.join(parts).take(np.argsort(np.concatenate(numbers)))
        sizes[filled] = encoded.lengths
        return encoded.tokens[INPUT_IDS], sizes

    def _cut(self, chunks: Batch) -> Batch:
        orders, cuts = fim_picks(
            chunks["identity"], self.seed, chunks["use"], chunks["chunk"], lengths(chunks["text"]), self.rate
        )
        spans = zip(chunks["text"], cuts.tolist(), strict=True)
        texts = [fragment for text, (a, b) in spans for fragment in (text[:a], text[a:b], text[b:])]
        begins = (chunks["chunk"] == 0) | (not self.counts_tokens)
        opens = np.column_stack([begins, begins[:, None] & (cuts == 0)])
        ids, sizes = self._ids(texts, opens.ravel())
        own = (sizes := sizes.reshape(-1, 3)).sum(axis=1)
        return replace(chunks, tokens={INPUT_IDS: ids}, bounds=offsets(own)).add(
            order=orders, cuts=cuts, fragments=sizes, size=own + self.markers + ADDED * (orders != PLAIN)
        )

    def _chunks(self, documents: Batch, attempt: int) -> Batch:
        """Their ids say about where to cut. Each attempt leaves more room."""
        free, table, texts = (self.max_length or 0) - self.markers - ADDED, widths(self.tokenizer), []
        room = max(free - _SPARE * 2.0**attempt, max(free, 1) * 0.75 ** (attempt + 1))
        for row, text in enumerate(documents["text"]):
            ends = offsets(table[documents.tokens_of(row)])
            if room < 1:  # so that at last each character is alone
                places = np.arange(0, len(text), max(1, int(room * len(text) / len(ends))))
            else:
                places = ends[: -1 : int(room)] * len(text) // max(int(ends[-1]), 1)
            texts.append([text[a:b] for a, b in pairwise(sorted({0, *places.tolist(), len(text)}))])
        counts = lengths(texts)
        owners = np.repeat(np.arange(len(texts)), counts)
        chunk = np.arange(len(owners)) - offsets(counts)[owners]
        return replace(documents, tokens={}).take(owners).add(text=[t for own in texts for t in own], chunk=chunk)

    def _fitted(self, documents: Batch) -> Batch:
        """Chunks that fit, in order. A document gives none if even one of its characters does not."""
        pending, length = self._cut(documents), self.max_length or NO_CAP
        done = [pending.take((pending["size"] <= length).nonzero()[0])]
        pending = pending.take((pending["size"] > length).nonzero()[0])
        for attempt in count():
            if not len(pending):
                break
            chunks = self._cut(self._chunks(pending, attempt))
            owners, rooms = chunks["owner"], self._rooms(chunks)
            again = _per_owner(owners, over := chunks["size"] > length) > 0
            if attempt < _TRIES_FOR_A_BUDGET:  # which must not end among a chunk's markers, or after them all
                ends_well = (rooms > self.markers) & (rooms <= chunks["size"])
                again |= (
                    (self.markers < chunks["cap"]) & (chunks["cap"] < NO_CAP) & (_per_owner(owners, ends_well) == 0)
                )
            done.append(chunks.take((~again).nonzero()[0]))
            again &= _per_owner(owners, over & (lengths(chunks["text"]) == 1)) == 0
            pending = pending.take(np.isin(pending["owner"], owners[again]).nonzero()[0])
        return (joined := Batch.join(done)).take(np.argsort(joined["owner"], kind="stable"))

    @staticmethod
    def _rooms(chunks: Batch) -> np.ndarray:
        """What its document's cap leaves for each."""
        before = offsets(chunks["size"])[:-1]
        return chunks["cap"] - before + before[np.arange(len(chunks)) - chunks["chunk"]]

    def _capped(self, chunks: Batch) -> Batch:
        """A budget takes the end of the text, so what is left is still a whole example."""
        rooms = self._rooms(chunks)
        chunks = chunks.add(
            truncated=_per_owner(chunks["owner"], rooms < chunks["size"]) > 0, room=rooms - self.markers
        )
        chunks = chunks.take((chunks["room"] > 0).nonzero()[0])
        if not len(cut := (chunks["room"] + self.markers < chunks["size"]).nonzero()[0]):
            return chunks
        orders = np.where((chunks["room"] > ADDED), chunks["order"], PLAIN)
        ends = np.minimum(chunks["fragments"].cumsum(axis=1), (chunks["room"] - ADDED * (orders != PLAIN))[:, None])
        starts, texts = chunks.bounds[:-1], list(chunks["text"])
        chunks = chunks.splice(np.column_stack([starts, starts + ends[:, -1]])[:, None])
        for row in cut.tolist():
            texts[row] = get_encoder(self.tokenizer).decode(chunks.tokens_of(row))
        size = ends[:, -1] + self.markers + ADDED * (orders != PLAIN)
        return chunks.add(order=orders, fragments=np.diff(ends, prepend=0), text=texts, size=size)

    def __call__(self, batch: Batch) -> Batch:
        if not self.counts_tokens:
            return self._cut(batch)
        rows, zeros = np.arange(len(batch)), np.zeros(len(batch), np.int64)
        batch = batch.add(owner=rows, chunk=zeros, remainder=zeros, cap=batch.columns.get("cap", zeros + NO_CAP))
        chunks = self._fitted(replace(batch, dropped=()))
        batch = batch.drop(~np.isin(rows, chunks["owner"]), TOO_LONG)
        chunks = self._capped(chunks.take((_per_owner(chunks["owner"], chunks.lengths) > 0).nonzero()[0]))
        batch = batch.drop(~np.isin(batch["owner"], chunks["owner"]), TOO_SHORT)
        last = np.diff(chunks["owner"], append=-1) != 0
        return replace(chunks, dropped=batch.dropped).add(units=chunks["size"], last=last)


class Rearrange(TokenStep, frozen=True):
    """Puts the fragments in their order, among the three tokens and the markers."""

    tokens: CodeTokens
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    segmenter: Segmenter | None  # if the text is still to be counted
    keep_text: bool
    always_ids: bool  # whether every row of text holds its ids too

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        if shaping.tokenizer is None:
            return None
        segmenter = shaping.segmenter if shaping.unit == "tokens" else None
        always_ids = bool(segmenter and shaping.max_length and not shaping.packs)
        return cls(shaping.code_tokens, shaping.prefix, shaping.suffix, segmenter, shaping.keep_text, always_ids)

    def _counted(self, batch: Batch, segmenter: Segmenter) -> Batch:
        """A document's text is counted whole, with its first example."""
        firsts, texts = (batch["chunk"] == 0).nonzero()[0], batch["text"]
        wholes = ["".join(texts[a:b]) for a, b in pairwise([*firsts.tolist(), len(batch)])]
        counts = {name: np.zeros(len(batch), np.int64) for name in ("bytes", "chars", "words")}
        for name, values in count_text(wholes, segmenter)._asdict().items():
            counts[name][firsts] = values
        exact = (batch["chunk"] == 0) & batch["last"] & ~batch["truncated"] & (not self.always_ids)
        return batch.add(exact=exact, **counts)

    def _spelled(self, text: str, order: int, cuts: list[int]) -> str:
        if order == PLAIN:
            return text
        (pre, _), (suf, _), (mid, _) = self.tokens.fim
        start = cuts[0] * (order != SUFFIX_FIRST)
        return f"{pre}{text[:start]}{suf}{text[cuts[1] :]}{mid}{text[start : cuts[1]]}"

    def __call__(self, batch: Batch) -> Batch:
        batch = self._counted(batch, self.segmenter) if self.segmenter else batch
        moved, starts, stops = batch["order"] != PLAIN, batch.bounds[:-1], batch.bounds[1:]
        middles = starts + batch["fragments"][:, 0] * (batch["order"] != SUFFIX_FIRST)
        suffixes = stops - batch["fragments"][:, 2]
        inserted = [self.prefix, *([id] for _, id in self.tokens.fim), self.suffix]
        opening, pre, suf, mid, closing = pairwise(batch.bounds[-1] + offsets(lengths(inserted)))
        spans = np.empty((len(batch), 8, 2), np.int64)
        places = opening, pre, (starts, middles), suf, (suffixes, stops), mid, (middles, suffixes), closing
        for number, (start, stop) in enumerate(places):
            spans[:, number, 0], spans[:, number, 1] = start, stop
        spans[~moved, 1:-1] = 0
        spans[~moved, 1] = np.column_stack([starts, stops])[~moved]
        batch = batch.splice(spans, [id for own in inserted for id in own]).add(exact=batch["exact"] & ~moved)
        if not self.keep_text:
            return batch
        return batch.add(text=list(map(self._spelled, batch["text"], batch["order"].tolist(), batch["cuts"].tolist())))
