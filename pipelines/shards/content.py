"""A shard's examples, read from their spools as the formats ask for them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from corpusio.batches.batch import INPUT_IDS, Batch
from corpusio.batches.columns import from_arrow
from corpusio.batches.field_types import FieldType
from corpusio.folders.parts import parts_in
from corpusio.manifests.counts import MAX_GROUPS
from corpusio.manifests.manifest import Counts, Layout, Shard
from corpusio.messages.errors import InputError
from pipelines.engine.stage import advance
from pipelines.shards.cut import Span
from pipelines.shards.gather import Gatherer
from pipelines.shards.spools import Part, read_part
from transforms.hashing import grouped

_BATCH_BYTES = 2 << 20


@dataclass(frozen=True)
class Writing:
    output: str
    layout: Layout
    spools: str  # their folder
    spooled: list[str]  # their columns
    slices: dict[str, Batch]  # by split: a row for each of the job's, with the columns that its examples share
    fields: dict[str, FieldType]  # the kept ones


def _evened(batches: Iterable[pa.RecordBatch], heavy: bool) -> Iterator[pa.RecordBatch]:
    """Batches that end where their rows alone decide. Parquet's bytes show that, and spools end where buckets do."""
    waiting, size, current = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        sizes = size + np.cumsum(100 + heavy * (batch["bytes"].to_numpy() + 4 * batch["tokens"].to_numpy()))
        size = int(sizes[-1])
        for number, members in grouped(sizes // _BATCH_BYTES):
            if waiting and number != current:
                yield pa.concat_batches(waiting)
                waiting = []
            waiting.append(batch.slice(members[0], len(members)))
            current = number
    yield pa.concat_batches(waiting)


class SpooledBatches:
    """Of consecutive examples of a stream."""

    def __init__(self, writing: Writing, shard: Shard, span: Span) -> None:
        self._writing, self._span, self._layout = writing, span, writing.layout
        self._slices = writing.slices[shard.split]
        self.columns = {*writing.spooled, *self._slices.columns, "row"}
        self.tagged, self.fields = "language" in writing.spooled, writing.fields
        self._units = ["bytes", "chars", "words", *["tokens"] * (INPUT_IDS in self.columns)]
        self._units += ["trained_tokens"] * self._layout.masks_text

    def _is_heavy(self, columns: list[str]) -> bool:
        return not {"text", *self._layout.token_types}.isdisjoint(columns)

    def _stored(self, parts: list[Part], columns: list[str]) -> Iterator[pa.RecordBatch]:
        for part in parts:
            rows = max(1, min(20_000, (part.stop - part.start) * _BATCH_BYTES // max(part.size, 1)))
            table, heavy = read_part(self._writing.spools, part, columns), self._is_heavy(columns)
            yield from table.to_batches(rows) if heavy else table.combine_chunks().to_batches(200_000)
            advance(part.size // len(self._layout.formats) if heavy else 0)

    def _own(self, columns: list[str], even: bool) -> Iterator[pa.RecordBatch]:
        stored = self._stored(self._span.parts, columns)
        return _evened(stored, self._is_heavy(columns)) if even else stored

    def _read(self, *columns: str, even: bool = False) -> Iterator[Batch]:
        return (from_arrow(rows, self._layout.token_types) for rows in self._own(list(columns), even))

    def batches(self, *columns: str) -> Iterator[Batch]:
        spooled = [name for name in self._writing.spooled if name in (*columns, "slice", "line", "bytes", "tokens")]
        shared = self._slices.only(name for name in (*columns, "lines_before") if name not in spooled)
        for batch in self._read(*spooled, even=True):
            batch = batch.add(**{name: values[batch["slice"]] for name, values in shared.columns.items()})
            batch = batch.compute("parts", self._placed, "parts") if "parts" in batch else batch
            yield batch.add(row=batch["lines_before"] + batch["line"])

    @cached_property
    def _places(self) -> list[tuple[int, int, int]]:
        return list(zip(*(self._slices[name].tolist() for name in ("file", "lines_before", "from_byte")), strict=True))

    def _placed(self, spooled: bytes | None) -> bytes | None:
        """With a file and row for each part, in place of a slice and line."""
        for part in (parts := parts_in(spooled)):
            part.file, before, part.from_byte = self._places[part.file]
            part.row += before
        return spooled and msgspec.json.encode(parts)

    def parts(self) -> dict[str, int]:
        """By source that is grouped: how many begin here."""
        found = Counter[str]()
        for batch in self._read("slice", "parts") if "parts" in self.columns else ():
            for source, own in zip(self._slices["source"][batch["slice"]], batch["parts"], strict=True):
                if own:
                    found[source] += sum(part.first for part in parts_in(own))
        return dict(sorted(found.items()))

    def lengths(self) -> np.ndarray:
        return np.concatenate([batch["tokens"].astype(np.int32) for batch in self._read("tokens")])

    def tokens(self, window: range, column: str = INPUT_IDS) -> Iterator[np.ndarray]:
        types, position = self._layout.token_types, self._span.start.tokens
        if (missing := position - window.start) > 0:
            before = np.array([id if column == INPUT_IDS else 0 for id in self._layout.suffix], types[column])
            for rows in self._stored(self._span.earlier, [column]):
                before = np.concatenate([before, from_arrow(rows, types).tokens[column]])[-missing:]
            yield before
        for batch in self._read(column):
            yield batch.tokens[column][: max(0, window.stop - position)]
            position += batch.bounds[-1]

    def _totals(self, batch: Batch, owners: np.ndarray, names: list[str], found: dict[str, Counts]) -> None:
        """Add to each owner's."""
        columns = None, batch["chunk"] == 0, *(batch[unit] for unit in self._units)
        totals = np.array([np.bincount(owners, column) for column in columns], np.int64)
        for number in totals[0].nonzero()[0].tolist():
            found[names[number]] = found.get(names[number], Counts()) + Counts(*totals[1:, number].tolist())

    def counts(self) -> dict[str, Counts]:
        """By source."""
        sources, found = pa.array(self._slices["source"]).dictionary_encode(), dict[str, Counts]()
        names = sources.dictionary.to_pylist()
        for batch in self._read("slice", "chunk", *self._units):
            self._totals(batch, sources.indices.to_numpy()[batch["slice"]], names, found)
        return {name: found[name] for name in names if name in found}

    def languages(self) -> dict[str, Counts]:
        found: dict[str, Counts] = {}
        for batch in self._read("language", "chunk", *self._units) if self.tagged else ():
            tags = pa.array(batch["language"], pa.string()).fill_null("").dictionary_encode()
            self._totals(batch, tags.indices.to_numpy(), tags.dictionary.to_pylist(), found)
            if len(found) > MAX_GROUPS:
                raise InputError(f"--language-field has more than {MAX_GROUPS:,} values. Name the field with the tags.")
        return {tag: found[tag] for tag in sorted(found) if tag}


class PackedBatches(SpooledBatches):
    """Of consecutive packed rows. `disk` is a local folder, if the spools are not in one."""

    def __init__(self, writing: Writing, shard: Shard, span: Span, disk: str | None) -> None:
        super().__init__(writing, shard, span)
        self._size, self._rows = writing.layout.pack or 0, shard.packed_rows
        self._gatherer = Gatherer(writing.spools, span, self._size, disk)
        self.columns |= {"position", "document"}

    def described(self, shard: Shard) -> Shard:
        """With what only its rows tell."""
        cut = sum(int(((batch["chunk"] == 0) & ~batch["last"]).sum()) for batch in self._read("chunk", "last"))
        return replace(shard, examples=len(self._gatherer.examples), cut_documents=cut, windows=self._gatherer.windows)

    def _own(self, columns: list[str], even: bool) -> Iterator[pa.RecordBatch]:
        for rows in self._gatherer.batches(columns, self._is_heavy(columns)):
            yield rows
            advance(rows[INPUT_IDS].nbytes // len(self._layout.formats) if INPUT_IDS in columns else 0)

    def lengths(self) -> np.ndarray:
        return np.full(self._rows, self._size, np.int32)

    def tokens(self, window: range, column: str = INPUT_IDS) -> Iterator[np.ndarray]:
        """Every format's window is the shard's extent."""
        is_stored = column in self._layout.token_types
        for batch in self._read("tokens", *[column] * is_stored):
            filled = np.add.reduceat(batch["tokens"], np.flatnonzero(batch["position"] % self._size == 0))
            step, at = max(1, _BATCH_BYTES // self._size), 0
            for first in range(0, len(filled), step):
                own = filled[first : first + step].astype(np.int32)
                block = real = np.arange(self._size, dtype=np.int32) < own[:, None]
                if is_stored:
                    values = batch.tokens[column][at : (at := at + int(own.sum()))]
                    block = np.full(real.shape, self._layout.pad_id if column == INPUT_IDS else 0, values.dtype)
                    block[real] = values
                yield block.ravel()
