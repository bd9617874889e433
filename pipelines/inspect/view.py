"""A prepared split as one format's reader meets it.

A *position* is a token's number in its stream (see corpusio.formats.base). An *offset* is its number in what a trainer
reads: the format's files of the whole split, sorted by name. The two differ where a split has several streams, where
llmc has moved the markers, and where LitData skips a stream's tail. Padding counts only in a format that stores it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, takewhile

import numpy as np
import pyarrow as pa
from msgspec import UNSET, Struct, UnsetType
from msgspec.json import encode
from msgspec.structs import replace

from corpusio.batches.batch import LOSS_MASK
from corpusio.folders import index
from corpusio.folders.ids import IdReader
from corpusio.folders.parts import parts_in, with_ends
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats import FORMATS
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import FormatName
from tokenizer.encode import Encoder, get_encoder
from tokenizer.load import spec_of_folder
from tokenizer.rows import encode_rows
from tokenizer.spec import TokenizerSpec

_NO_END = 2**62  # padding and a moved marker lie beyond an example's own tokens


class IndexEntry(Struct, frozen=True):
    """An example's row of the index, and where the example lies."""

    shard: Shard
    number: int  # within the shard
    position: int  # of its first token
    source: str
    file: int
    row: int
    from_byte: int
    epoch: int
    chunk: int
    last: bool
    truncated: bool
    hash: bytes
    tokens: int
    packed_row: int | None = None  # within the shard
    id: bytes | UnsetType | None = UNSET  # as JSON, if the index has that column
    group: str | None = None
    parts: bytes | None = None
    path: str = ""  # if it stands for one part

    def by_parts(self) -> list[tuple["IndexEntry", int]]:
        """As from each part's own row of the input, with the position at which the next part takes over."""
        found = []
        for part, end in with_ends(parts_in(self.parts), _NO_END):
            place = replace(self, file=part.file, row=part.row, from_byte=part.from_byte, path=part.path)
            found.append((replace(place, hash=bytes.fromhex(part.hash), id=encode(part.id)), self.position + end))
        return found or [(self, _NO_END)]


_COLUMNS = [*(name for name in index.COLUMNS if name in IndexEntry.__struct_fields__ and name != "id"), "id"]


@dataclass(frozen=True)
class ServedRange:
    """The positions that one file hands to a trainer."""

    shard: Shard
    offset: int  # of the first
    positions: range


class Run(Struct, frozen=True):
    """Consecutive tokens that all carry loss, or all do not."""

    start: int  # among the tokens that were asked for
    stop: int
    loss: bool
    text: str


class SplitView:
    def __init__(self, folder: PreparedFolder, split: str, format: FormatName | None = None) -> None:
        self.folder, self.manifest, self.layout, self.split = folder, folder.manifest, folder.layout, split
        self._streams = folder.streams(split)
        if not self._streams:
            held = ", ".join(dict.fromkeys(shard.split for shard in self.manifest.shards))
            raise UsageError(f"{folder.url} has no {split!r} split. It has: {held}.")
        if format and format not in self.layout.formats:
            written = " or ".join(self.layout.formats)
            raise UsageError(f"{folder.url} was not written as {format}. Set --format to {written}.")
        self.format = FORMATS[format] if format else folder.default_format
        self.shards = sorted(folder.shards(split), key=self._sort_key)
        served = [self.format.served(shard, self.layout) for shard in self.shards]
        *offsets, self.tokens = accumulate(map(len, served), initial=0)
        self._runs = [ServedRange(*run) for run in zip(self.shards, offsets, served, strict=True) if run[2]]
        self.examples, rows, self._before = 0, 0, {}  # the examples and packed rows before each shard
        for shard in self.shards:
            self._before[shard.name, shard.number] = self.examples, rows
            self.examples, rows = self.examples + shard.examples, rows + shard.packed_rows
        self.markers_lead = any(self.format.window(shard, self.layout).start < 0 for shard in self.shards)

    def _sort_key(self, shard: Shard) -> tuple[str, int]:
        """A shard smaller than a LitData block may have no file, and then goes before the next that has."""
        onward = (self._streams[shard.name][number] for number in range(shard.number, shard.of))
        return next(path for each in onward for path in self.format.paths(each, self.layout)), shard.number

    @cached_property
    def encoder(self) -> Encoder:
        return get_encoder(self.tokenizer)

    @cached_property
    def tokenizer(self) -> TokenizerSpec:
        return spec_of_folder(self.folder, engine="tokenizers")

    def runs(self, start: int, stop: int) -> Iterator[ServedRange]:
        """Where the tokens at these offsets are."""
        for run in self._runs:
            if part := run.positions[max(0, start - run.offset) : max(0, stop - run.offset)]:
                yield ServedRange(run.shard, max(start, run.offset), part)

    def offset_of(self, stream: str, position: int) -> int | None:
        """None for a token that the reader skips."""
        runs = (run for run in self._runs if run.shard.name == stream and position in run.positions)
        return next((run.offset + position - run.positions.start for run in runs), None)

    def number_of(self, entry: IndexEntry) -> int:
        """The example's number in the split."""
        return self._before[entry.shard.name, entry.shard.number][0] + entry.number

    def positions_of(self, entry: IndexEntry) -> range:
        """The example's tokens, with its document's marker where this format puts it."""
        start, stop = entry.position, entry.position + entry.tokens
        opens, closes = (True, True) if entry.source in self.folder.with_fim else (entry.chunk == 0, entry.last)
        return range(start - opens, stop - closes) if self.markers_lead else range(start, stop)

    def packed_row_of(self, entry: IndexEntry) -> int | None:
        """The number of the example's packed row in the split."""
        before = self._before[entry.shard.name, entry.shard.number][1]
        return None if entry.packed_row is None else before + entry.packed_row

    def _batches(self, shard: Shard) -> Iterator[tuple[int, np.ndarray, pa.RecordBatch]]:
        """The shard's index, with each batch's first example number, and each example's first position."""
        number, size = 0, self.layout.pack
        batches = self.folder.index(shard, [*_COLUMNS, "position"] if size else _COLUMNS)
        for batch, starts in zip(batches, self.folder.positions(shard, self.format), strict=True):
            if size:
                rows = index.column(batch, "position") // size - shard.packed_before
                batch = batch.append_column("packed_row", pa.array(rows)).drop_columns("position")
            yield number, starts, batch
            number += len(batch)

    def entries(
        self, shard: Shard, number: int = 0, position: int = -1, source: str | None = None, packed_row: int = 0
    ) -> Iterator[IndexEntry]:
        """The shard's examples from this number and packed row on, that end after this position, of this source."""
        for first, starts, batch in self._batches(shard):
            ends = starts + index.column(batch, "tokens")
            wanted = (np.arange(first, first + len(batch)) >= number) & (ends > position)
            if source is not None:
                wanted &= index.column(batch, "source") == source
            if packed_row:
                wanted &= index.column(batch, "packed_row") >= packed_row
            for n in wanted.nonzero()[0].tolist():
                (row,) = batch.slice(n, 1).to_pylist()
                yield IndexEntry(shard, first + n, int(starts[n]), **row)

    def packed_entries(self, shard: Shard, row: int) -> list[IndexEntry]:
        """The examples of one of the shard's packed rows."""
        return list(takewhile(lambda entry: entry.packed_row == row, self.entries(shard, packed_row=row)))

    def entries_within(self, stream: str, positions: range) -> Iterator[IndexEntry]:
        """The examples that have a token at one of these positions."""
        for shard in self._streams[stream]:
            extent = self.format.extent(shard, self.layout)
            if extent.start <= positions.stop and positions.start < extent.stop:
                for entry in self.entries(shard, position=positions.start):
                    if (own := self.positions_of(entry)).start >= positions.stop:
                        return
                    if own and own.stop > positions.start:
                        yield entry

    def entry_numbered(self, number: int) -> IndexEntry:
        for shard in self.shards:
            if number < shard.examples:
                return next(self.entries(shard, number=number))
            number -= shard.examples
        raise IndexError(number)

    def entry_at(self, stream: str, position: int) -> IndexEntry:
        """The example that a token belongs to: for a marker that leads, the next, and for padding, the last."""
        if entry := next(self.entries_within(stream, range(position, position + 1)), None):
            return entry
        shard = next(shard for shard in self._streams[stream] if position in self.layout.extent(shard))
        return self.packed_entries(shard, position // (self.layout.pack or 1) - shard.packed_before)[-1]

    def ids(self, stream: str, positions: range) -> np.ndarray:
        shards = self._streams[stream]
        if self.format.holds_ids:
            return IdReader(self.folder, self.format, shards, positions.start).take(len(positions))
        blocks = [np.empty(0, self.layout.dtype)]
        for shard in shards:
            if shard.start < positions.stop and positions.start < shard.start + shard.tokens:
                blocks += self._encoded(shard, positions)
        return np.concatenate(blocks)

    def mask(self, stream: str, positions: range) -> np.ndarray | None:
        """Which tokens carry loss, if a mask in this format says."""
        if not (self.layout.masks_text and self.format.holds_ids):
            return None
        reader = IdReader(self.folder, self.format, self._streams[stream], positions.start, LOSS_MASK)
        return reader.take(len(positions))

    def loss_runs(self, ids: np.ndarray, mask: np.ndarray) -> list[Run]:
        """Each is decoded after the token before it, since a decoder may drop the space that a text starts with."""
        decode, runs = self.encoder.decode, []
        for start, stop in pairwise([0, *(np.diff(mask).nonzero()[0] + 1).tolist(), len(ids)]):
            text = decode(ids[(before := max(start - 1, 0)) : stop])[len(decode(ids[before:start])) :]
            runs.append(Run(start, stop, bool(mask[start]), text))
        return runs

    def _encoded(self, shard: Shard, positions: range) -> Iterator[np.ndarray]:
        """The tokens of a format that holds text are found by encoding that again."""
        rows = None
        for entry in self.entries(shard, position=positions.start):
            if entry.position >= positions.stop:
                return
            rows = rows or self.folder.rows_from(shard, entry.number)
            (ids,) = encode_rows(self.tokenizer, self.folder, [next(rows)], [entry.chunk == 0], [entry.last])
            part = ids[max(0, positions.start - entry.position) : positions.stop - entry.position]
            yield np.array(part, self.layout.dtype)

    def text(self, entry: IndexEntry, most_tokens: int | None = None) -> str:
        """The example's text, or the decoding of its first tokens."""
        if not self.format.holds_ids:
            return next(self.folder.rows_from(entry.shard, entry.number)).text
        return self.encoder.decode(self.ids(entry.shard.name, self.positions_of(entry)[:most_tokens]))
