"""Cutting documents into examples, to --max-length and to where a budget ends.

Either way an example gets `chunk`, `last`, `units`, its text's counts, and these:
`truncated`, whether its document's end is missing; `exact`, whether its text is more than a decoding of cut ids; and
`remainder`, the units that --drop-remainder took, which stand with a document's first example.

A masked source's documents are `uncut`: one that is too long is left out, and no budget ends inside one.
"""

from dataclasses import replace
from typing import Self

import numpy as np

from corpusio.batches.batch import Batch, lengths, offsets
from tokenizer.doubles import leading
from tokenizer.encode import get_encoder
from tokenizer.spec import TokenizerSpec
from transforms.chunk import chunk_text
from transforms.count import count_text
from transforms.segment import Segmenter
from transforms.steps.base import Shaping, TokenStep

TOO_SHORT, TOO_LONG = "too_short", "too_long"
NO_CAP = 2**62

Chunks = list[tuple[str, int]]  # each with its units


def _caps(batch: Batch) -> np.ndarray:
    return batch["cap"] if "cap" in batch else np.full(len(batch), NO_CAP)


def _in_chunks(batch: Batch, counts: np.ndarray) -> Batch:
    """So many rows for each document, without token columns."""
    owners = np.repeat(np.arange(len(batch)), counts)
    chunk, rows = np.arange(len(owners)) - offsets(counts)[owners], replace(batch, tokens={}).take(owners)
    return rows.add(chunk=chunk, last=chunk == counts[owners] - 1, remainder=rows["remainder"] * (chunk == 0))


class CutText(TokenStep, frozen=True):
    sizes = True

    unit: str
    segmenter: Segmenter
    max_length: int | None
    drop_remainder: bool
    uncut: bool = False

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        if shaping.unit == "tokens":
            return None
        return cls(shaping.unit, shaping.segmenter, shaping.max_length, shaping.drop_remainder, shaping.masked)

    def _chunks(self, text: str) -> tuple[Chunks, int]:
        """With the size of a remainder that was dropped."""
        length = self.max_length or NO_CAP
        chunks = list(chunk_text(text, self.unit, length, self.segmenter))
        if self.drop_remainder and chunks[-1][1] < length:
            return chunks[:-1], chunks[-1][1]
        return chunks, 0

    def _capped(self, chunks: Chunks, room: int) -> Chunks:
        for number, (text, size) in enumerate(chunks):
            if size > room:
                if room and not self.drop_remainder:
                    head = next(chunk_text(text, self.unit, room, self.segmenter))
                    if head[1] <= room:
                        return [*chunks[:number], head]
                return chunks[:number]
            room -= size
        return chunks

    def __call__(self, batch: Batch) -> Batch:
        if self.uncut and self.max_length:
            batch = batch.drop(
                getattr(count_text(batch["text"], self.segmenter), self.unit) > self.max_length, TOO_LONG
            )
        texts, caps, words = batch["text"], _caps(batch), None
        truncated, remainder = np.zeros(len(batch), bool), np.zeros(len(batch), np.int64)
        cut: dict[int, Chunks] = {}
        if self.unit != "documents" and not self.uncut:
            for number in range(len(batch)) if self.max_length else (caps < NO_CAP).nonzero()[0].tolist():
                chunks, remainder[number] = self._chunks(texts[number])
                cut[number] = chunks = self._capped(chunks, int(caps[number])) if caps[number] < NO_CAP else chunks
                truncated[number] = sum(len(chunk) for chunk, _ in chunks) < len(texts[number])
        batch, counts = batch.add(truncated=truncated, remainder=remainder), np.ones(len(batch), np.int64)
        if cut:
            counts = lengths(by_document := [cut.get(n, [(text, 0)]) for n, text in enumerate(texts)])
            texts = [chunk for chunks in by_document for chunk, _ in chunks]
            if self.max_length and self.unit == "words":
                words = np.array([size for chunks in by_document for _, size in chunks], np.int64)
        units = count_text(texts, self.segmenter, words)._asdict()
        examples = _in_chunks(batch.drop(counts == 0, TOO_SHORT), counts[counts > 0])
        own = units.get(self.unit, np.ones(len(texts), np.int64))
        return examples.add(text=texts, units=own, exact=np.ones(len(texts), bool), **units)


class Trim(TokenStep, frozen=True):
    """Takes ids off a document's end, and leaves room for its markers."""

    sizes = True

    markers: int
    multiple: int  # of which its length must be one
    tokenizer: TokenizerSpec
    closing: int | None  # a marker that follows the cut, and that the text may hold too
    longest: int = NO_CAP  # of an uncut document

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        if shaping.unit != "tokens" or shaping.tokenizer is None:
            return None
        multiple = shaping.max_length if shaping.drop_remainder and shaping.max_length else 1
        longest = shaping.max_length if shaping.masked and shaping.max_length else NO_CAP
        return cls(shaping.markers, multiple, shaping.tokenizer, shaping.beside[1], longest)

    def _fitted(self, sizes: np.ndarray) -> np.ndarray:
        """0 where nothing but markers would be left."""
        sizes = sizes - sizes % self.multiple
        return np.where(sizes > self.markers, sizes, 0)

    def __call__(self, batch: Batch) -> Batch:
        batch = batch.drop(batch.lengths + self.markers > self.longest, TOO_LONG)
        whole = batch.lengths + self.markers
        units = self._fitted(np.minimum(whole, _caps(batch)))
        batch = batch.add(
            units=units,
            truncated=units < whole,
            remainder=np.where(whole > self.markers, whole - self._fitted(whole), 0),
            chunk=np.zeros(len(batch), np.int64),
            last=np.ones(len(batch), bool),
        ).drop(units == 0, TOO_SHORT)
        starts, content = batch.bounds[:-1], batch["units"] - self.markers
        spans = np.column_stack([starts, *[starts + content] * 3])
        for row in batch["truncated"].nonzero()[0].tolist() if self.closing is not None else ():
            if own := leading(batch.tokens_of(row)[: content[row]][::-1], self.closing, self.tokenizer):
                spans[row, 1:] += -own, 1 - own, 1  # the next id takes the room of a marker that would be doubled
        return batch.splice(spans.reshape(-1, 2, 2))


class CutIds(TokenStep, frozen=True):
    """Markers count towards a chunk's length. A document's text is counted whole, with its first example."""

    tokenizer: TokenizerSpec
    segmenter: Segmenter
    max_length: int | None
    packs: bool
    markers: tuple[int, int]  # how many stand before a document, and after it
    keep_text: bool

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        if shaping.unit != "tokens" or shaping.tokenizer is None:
            return None
        markers = len(shaping.prefix), len(shaping.suffix)
        return cls(shaping.tokenizer, shaping.segmenter, shaping.max_length, shaping.packs, markers, shaping.keep_text)

    def _decoded(self, batch: Batch, where: np.ndarray) -> Batch:
        """With the text of some rows made from their ids."""
        texts, decode = list(batch["text"]), get_encoder(self.tokenizer).decode
        before, after = self.markers[0] * (batch["chunk"] == 0), self.markers[1] * batch["last"]
        for row in where.nonzero()[0].tolist():
            ids = batch.tokens_of(row)
            texts[row] = decode(ids[before[row] : len(ids) - after[row]])
        return batch.add(text=texts)

    def __call__(self, batch: Batch) -> Batch:
        batch, length = self._decoded(batch, batch["truncated"]), self.max_length or NO_CAP
        counts = count_text(batch["text"], self.segmenter)._asdict()
        examples = _in_chunks(batch.add(**counts), -(-batch.lengths // length))
        sizes = np.minimum(examples["units"] - examples["chunk"] * length, length)
        first = examples["chunk"] == 0
        whole = first & examples["last"]
        examples = replace(examples, tokens=batch.tokens, bounds=offsets(sizes)).add(
            units=sizes,
            exact=whole & ~examples["truncated"] & (self.packs or self.max_length is None),
            **{name: examples[name] * first for name in counts},
        )
        return self._decoded(examples, ~whole) if self.keep_text else examples
