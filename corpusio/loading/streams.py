"""Any run of a stream's tokens, the same from every format: markers follow documents, and packed rows are padded."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format
from corpusio.loading.bounds import Markers, filled_by_ids, unknown_bounds
from corpusio.loading.cache import Cache
from corpusio.loading.shards import Request
from corpusio.manifests.manifest import Shard

OPENS = "opens"  # a token column: whether a document, or a run of padding, begins here
Tokens = dict[str, np.ndarray]  # INPUT_IDS, and any of LOSS_MASK and OPENS, which are flags


def joined(parts: list[Tokens]) -> Tokens:
    return parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Stream:
    """It gives the token columns `names`."""

    def __init__(
        self, folder: PreparedFolder, format: Format, shards: list[Shard], names: set[str], cache: Cache
    ) -> None:
        self.folder, self.shards, self._format, self._names, self._cache = folder, shards, format, names, cache
        layout = self._layout = folder.layout
        self.size, self.pad_id = layout.extent(shards[-1]).stop, layout.pad_id
        if self.pad_id is None:
            self.pad_id = layout.eos_id or 0
        self._markers = Markers(folder)
        self._columns = (INPUT_IDS, *[LOSS_MASK] * (LOSS_MASK in names and LOSS_MASK in layout.token_columns))
        if layout.pack:
            self._needs_bounds = names != {INPUT_IDS} or not format.pads
        else:
            self._needs_bounds = OPENS in names and not self._markers.part_documents

    @cached_property
    def _stops(self) -> list[int]:
        return [self._layout.extent(shard).stop for shard in self.shards]

    def number_at(self, position: int) -> int:
        return bisect_right(self._stops, position)

    def request(self, number: int) -> Request:
        return Request(self.folder, self._format, self.shards[number], self._columns, self._needs_bounds)

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """The number of each shard whose examples have some of these positions, and which of them."""
        for number in range(self.number_at(start), self.number_at(stop - 1) + 1):
            if start < (end := min(stop, self._stops[number])):
                yield number, start, end
                start = end

    def read(self, start: int, stop: int) -> Tokens:
        """Under --pack, these are whole rows."""
        if self._layout.pack:
            return joined([self._packed(*piece) for piece in self.pieces(start, stop)])
        tokens = {name: self._stored(name, self.number_at(start), start, stop) for name in self._columns}
        if LOSS_MASK in self._names:
            tokens[LOSS_MASK] = tokens[LOSS_MASK] != 0 if LOSS_MASK in tokens else np.ones(stop - start, bool)
        if OPENS in self._names:
            if self._needs_bounds:
                tokens[OPENS] = np.concatenate([self._listed(*piece) for piece in self.pieces(start, stop)])
            else:
                tokens[OPENS] = self._markers.opens(tokens[INPUT_IDS])
            tokens[OPENS][0] = True
        return tokens

    def _stored(self, column: str, number: int, start: int, stop: int) -> np.ndarray:
        """At the format's own positions, which it keeps in shard `number` or later ones."""
        blocks = [np.empty(0, self._layout.token_types[column])] * (start == stop)
        while start < stop and number < len(self.shards):
            window = self._format.window(self.shards[number], self._layout)
            if (count := min(stop, window.stop) - start) > 0:
                blocks.append(self._cache.get(self.request(number)).read(column, start - window.start, count))
                start += count
            number += 1
        if start < stop:  # this format stores the last marker before the first document
            blocks.append(np.array(self._layout.suffix, self._layout.dtype))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def _listed(self, number: int, start: int, stop: int) -> np.ndarray:
        if (bounds := self._cache.get(self.request(number)).open().bounds) is None:
            raise unknown_bounds(self.folder)
        opens, (low, high) = np.zeros(stop - start, bool), bounds.starts.searchsorted([start, stop])
        opens[bounds.starts[low:high] - start] = True
        return opens

    def _packed(self, number: int, start: int, stop: int) -> Tokens:
        shard, size = self.shards[number], self._layout.pack or 1
        if not self._needs_bounds:
            return {INPUT_IDS: self._stored(INPUT_IDS, number, start, stop)}
        bounds = self._cache.get(self.request(number)).open().bounds
        rows = slice(start // size - shard.packed_before, stop // size - shard.packed_before)
        if self._format.pads:
            tokens = {name: self._stored(name, number, start, stop) for name in self._columns}
        filled = bounds.filled[rows] if bounds else filled_by_ids(tokens[INPUT_IDS].reshape(-1, size), self._layout)
        real = (np.arange(size, dtype=np.int32) < filled[:, None].astype(np.int32)).ravel()
        if bounds and not self._format.pads:
            first, tokens = shard.start + int(bounds.filled[: rows.start].sum()), {}
            for name in self._columns:
                values = self._stored(name, number, first, first + int(filled.sum()))
                tokens[name] = np.full(stop - start, self.pad_id if name == INPUT_IDS else 0, values.dtype)
                tokens[name][real] = values
        if LOSS_MASK in self._names:
            tokens[LOSS_MASK] = real & (tokens[LOSS_MASK] != 0) if LOSS_MASK in tokens else real
        if OPENS in self._names:
            is_marked = bounds is None and self._markers.part_documents
            opens = self._markers.opens(tokens[INPUT_IDS]) if is_marked else self._listed(number, start, stop)
            tokens[OPENS] = opens & real
            tokens[OPENS][(np.arange(0, stop - start, size) + filled)[filled < size]] = True
        return tokens

    def tokens_before(self, position: int) -> int:
        """Without padding. Under --pack, the position is that of a row."""
        if not (size := self._layout.pack):
            return position
        if position >= self.size:
            return self.shards[-1].start + self.shards[-1].tokens
        shard = self.shards[number := self.number_at(position)]
        if not (rows := position // size - shard.packed_before):
            return shard.start
        if bounds := self._cache.get(self.request(number)._replace(bounds=True)).open().bounds:
            return shard.start + int(bounds.filled[:rows].sum())
        ids = self._stored(INPUT_IDS, number, position, self._stops[number]).reshape(-1, size)
        return shard.start + shard.tokens - int(filled_by_ids(ids, self._layout).sum())
