"""--fim: cutting examples in three, and writing the middle last.

Every chunk is an example in its own right. It ends between two characters, and has its own markers and header.
The parts of --group-by come this way too, at a rate of 0 if they are not to be rearranged.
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
    `uncapped` is the tokens that all its document's examples had, before a budget took any.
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
        length = shaping.max_length if by_tokens and shaping.fim else None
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
        chars, headers = (lengths(chunks["text"]) - chunks["head"]).clip(0), lengths(chunks["header"])
        orders, cuts = fim_picks(chunks["identity"], self.seed, chunks["use"], chunks["chunk"], chars, self.rate)
        cuts = np.column_stack([0 * chars, cuts]) + chunks["head"][:, None]
        spans = zip(chunks["text"], cuts.tolist(), strict=True)
        texts = [fragment for text, (a, b, c) in spans for fragment in (text[a:b], text[b:c], text[c:])]
        opens = (((chunks["chunk"] == 0) | (not self.counts_tokens)) & (headers == 0))[:, None] & (cuts == 0)
        ids, sizes = self._ids(texts, opens.ravel())
        own = (sizes := sizes.reshape(-1, 3)).sum(axis=1)
        return replace(chunks, tokens={INPUT_IDS: ids}, bounds=offsets(own)).add(
            order=orders, cuts=cuts, fragments=sizes, size=own + headers + self.markers + ADDED * (orders != PLAIN)
        )

    def _chunks(self, documents: Batch, attempt: int) -> Batch:
        """Their ids say about where to cut. Each attempt leaves more room."""
        free, table = (
            (self.max_length or 0) - self.markers - ADDED - lengths(documents["header"]),
            widths(self.tokenizer),
        )
        rooms, texts = np.maximum(free - _SPARE * 2.0**attempt, free.clip(1) * 0.75 ** (attempt + 1)), []
        for row, (whole, at, room) in enumerate(zip(documents["text"], documents["head"], rooms, strict=True)):
            head, text, ends = whole[:at], whole[at:], offsets(table[documents.tokens_of(row)])
            if room < 1:  # so that at last each character is alone
                places = np.arange(0, len(text), max(1, int(room * len(text) / len(ends))))
            else:
                places = ends[: -1 : int(room)] * len(text) // max(int(ends[-1]), 1)
            texts.append([head + text[a:b] for a, b in pairwise(sorted({0, *places.tolist(), len(text)}))])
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
            again &= _per_owner(owners, over & (lengths(chunks["text"]) == chunks["head"] + 1)) == 0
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
            truncated=_per_owner(chunks["owner"], rooms < chunks["size"]) > 0,
            room=rooms - self.markers,
            uncapped=_per_owner(chunks["owner"], chunks["size"]),
        )
        chunks = chunks.take((chunks["room"] > 0).nonzero()[0])
        if not len(cut := (chunks["room"] + self.markers < chunks["size"]).nonzero()[0]):
            return chunks
        rooms, starts = chunks["room"] - lengths(chunks["header"]), chunks.bounds[:-1]
        orders = np.where((rooms > ADDED) | (chunks["room"] + self.markers >= chunks["size"]), chunks["order"], PLAIN)
        ends = np.minimum(chunks["fragments"].cumsum(axis=1), (rooms - ADDED * (orders != PLAIN)).clip(0)[:, None])
        chunks = chunks.splice(np.column_stack([starts, starts + ends[:, -1]])[:, None])
        texts, headers, spelled = (list(chunks[name]) for name in ("text", "header", "spelled"))
        decode, leads = get_encoder(self.tokenizer).decode, np.minimum(chunks["lead"], chunks["room"])
        for row in cut.tolist():
            texts[row] = texts[row][: chunks["head"][row]] + decode(chunks.tokens_of(row))
            if rooms[row] < 0:
                texts[row], headers[row] = "", headers[row][: chunks["room"][row]]
                spelled[row] = tuple(map(decode, np.split(np.array(headers[row]), [leads[row]])))
        size = ends[:, -1] + lengths(headers) + self.markers + ADDED * (orders != PLAIN)
        chunks = chunks.add(text=texts, header=headers, spelled=spelled, lead=leads)
        return chunks.add(order=orders, fragments=np.diff(ends, prepend=0), size=size)

    def __call__(self, batch: Batch) -> Batch:
        if not self.counts_tokens:
            return (chunks := self._cut(batch)).add(uncapped=chunks["size"])
        rows, zeros = np.arange(len(batch)), np.zeros(len(batch), np.int64)
        batch = batch.add(owner=rows, chunk=zeros, remainder=zeros, cap=batch.columns.get("cap", zeros + NO_CAP))
        chunks = self._fitted(replace(batch, dropped=()))
        batch = batch.drop(~np.isin(rows, chunks["owner"]), TOO_LONG)
        chunks = self._capped(chunks.take((_per_owner(chunks["owner"], chunks.lengths) > 0).nonzero()[0]))
        batch = batch.drop(~np.isin(batch["owner"], chunks["owner"]), TOO_SHORT)
        last = np.diff(chunks["owner"], append=-1) != 0
        return replace(chunks, dropped=batch.dropped).add(units=chunks["size"], last=last)


class Rearrange(TokenStep, frozen=True):
    """Puts the fragments in their order, among the header, the three tokens and the markers."""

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
        spans, heads = pairwise([*firsts.tolist(), len(batch)]), batch["head"].tolist()
        wholes = [texts[a] + "".join([text[heads[a] :] for text in texts[a + 1 : b]]) for a, b in spans]
        counts = {name: np.zeros(len(batch), np.int64) for name in ("bytes", "chars", "words")}
        for name, values in count_text(wholes, segmenter)._asdict().items():
            counts[name][firsts] = values
        exact = (batch["chunk"] == 0) & batch["last"] & ~batch["truncated"] & (not self.always_ids)
        return batch.add(exact=exact, **counts)

    def _spelled(self, header: tuple[str, str], text: str, order: int, cuts: list[int]) -> str:
        if order == PLAIN:
            return "".join((*header, text))
        ((pre, _), (suf, _), (mid, _)), (head, middle, suffix) = self.tokens.fim, cuts
        middle = head if order == SUFFIX_FIRST else middle
        return "".join((*header, text[:head], pre, text[head:middle], suf, text[suffix:], mid, text[middle:suffix]))

    def __call__(self, batch: Batch) -> Batch:
        batch = self._counted(batch, self.segmenter) if self.segmenter else batch
        moved, starts, stops = batch["order"] != PLAIN, batch.bounds[:-1], batch.bounds[1:]
        middles = starts + batch["fragments"][:, 0] * (batch["order"] != SUFFIX_FIRST)
        suffixes = stops - batch["fragments"][:, 2]
        inserted = [self.prefix, *([[id] for _, id in self.tokens.fim] or [[]] * ADDED), self.suffix, *batch["header"]]
        bounds = batch.bounds[-1] + offsets(lengths(inserted))
        (opening, pre, suf, mid, closing), header = pairwise(bounds[:6]), (bounds[5:-1], bounds[6:])
        spans = np.empty((len(batch), 9, 2), np.int64)
        places = opening, header, pre, (starts, middles), suf, (suffixes, stops), mid, (middles, suffixes), closing
        for number, (start, stop) in enumerate(places):
            spans[:, number, 0], spans[:, number, 1] = start, stop
        spans[~moved, 2:-1] = 0
        spans[~moved, 2] = np.column_stack([starts, stops])[~moved]
        batch = batch.splice(spans, [id for own in inserted for id in own])
        in_group = lengths(batch["group_name"]) > 0 if "group_name" in batch else False
        batch = batch.add(exact=batch["exact"] & ~(moved | in_group))
        if not self.keep_text:
            return batch
        texts = map(self._spelled, batch["spelled"], batch["text"], batch["order"].tolist(), batch["cuts"].tolist())
        return batch.add(text=list(texts))
