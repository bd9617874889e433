"""Writing: each shard's examples stream from their spools into every format, and into the index."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from corpusio.columns import In, schema
from corpusio.errors import InputError, UsageError
from corpusio.field_types import FieldType
from corpusio.folders import index
from corpusio.folders.counts import MAX_GROUPS
from corpusio.folders.manifest import Counts, Layout, Shard
from corpusio.formats import FORMATS
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Records, Stage, Task, advance
from pipelines.shards.cut import ShardTask, Span, cut_streams, streams_of
from pipelines.shards.spools import Part, Spool, read_part
from transforms.hashing import grouped

_BATCH_BYTES = 2 << 20
_SPOOLED = schema(In.SPOOL | In.CARRIED).names


@dataclass(frozen=True)
class Writing:
    output: str
    layout: Layout
    spools: str  # their folder
    origins: dict[str, pa.RecordBatch]  # by split
    with_tokens: bool
    shuffled: bool
    tagged: bool = False  # whether documents have languages of their own
    fields: dict[str, FieldType] = field(default_factory=dict)  # the kept ones


def _ids_of(column: pa.Array, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """A binary column as ids, and where each row's start."""
    _, bounds, data = column.buffers()
    width = np.dtype(dtype).itemsize
    starts = np.frombuffer(bounds, np.int64, len(column) + 1, 8 * column.offset) // width
    return np.frombuffer(data, dtype, starts[-1] - starts[0], starts[0] * width), starts - starts[0]


def _evened(batches: Iterable[pa.RecordBatch], heavy: bool) -> Iterator[pa.RecordBatch]:
    """Batches that end where their rows alone decide, since Parquet's bytes show where they end."""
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


class _Content:
    def __init__(self, writing: Writing, shard: Shard, span: Span) -> None:
        self._writing, self._span, self._layout = writing, span, writing.layout
        self._origins = writing.origins[shard.split]
        self.tagged, self.fields = writing.tagged, writing.fields

    def _stored(self, parts: list[Part], columns: list[str]) -> Iterator[pa.RecordBatch]:
        for part in parts:
            rows = max(1, min(20_000, (part.stop - part.start) * _BATCH_BYTES // max(part.size, 1)))
            table, heavy = read_part(self._writing.spools, part, columns), _is_heavy(columns)
            yield from table.to_batches(rows) if heavy else table.combine_chunks().to_batches(200_000)
            advance(part.size // len(self._layout.formats) if heavy else 0)

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name == "ids":
            ids, starts = _ids_of(batch["ids"], self._layout.dtype)
            return pa.LargeListArray.from_arrays(starts, ids)
        if name == "language" and self.tagged:
            return batch["own_language"]
        if name == "row":
            return pa.array(self._column(batch, "lines_before").to_numpy() + batch["line"].to_numpy())
        return batch[name] if name in _SPOOLED else self._origins[name].take(batch["slice"])

    def batches(self, *columns: str) -> Iterator[pa.RecordBatch]:
        own = ["own_language"] if self.tagged and "language" in columns else []
        wanted = [name for name in _SPOOLED if name in (*columns, *own, "slice", "line", "bytes", "tokens")]
        stored = self._stored(self._span.parts, wanted)
        # After a shuffle, spools end where buckets do, which is the runner's choice.
        for batch in _evened(stored, _is_heavy(wanted)) if self._writing.shuffled else stored:
            yield pa.record_batch([self._column(batch, name) for name in columns], names=columns)

    def lengths(self) -> np.ndarray:
        batches = self._stored(self._span.parts, ["tokens"])
        return np.concatenate([batch["tokens"].to_numpy().astype(np.int32) for batch in batches])

    def ids(self, window: range) -> Iterator[np.ndarray]:
        dtype, position = self._layout.dtype, self._span.start.tokens
        if (missing := position - window.start) > 0:
            before = np.array(self._layout.suffix, dtype)
            for batch in self._stored(self._span.earlier, ["ids"]):
                before = np.concatenate([before, _ids_of(batch["ids"], dtype)[0]])[-missing:]
            yield before
        for batch in self._stored(self._span.parts, ["ids"]):
            ids = _ids_of(batch["ids"], dtype)[0]
            yield ids[: max(0, window.stop - position)]
            position += len(ids)

    def counts(self) -> dict[str, Counts]:
        sources = self._origins["source"].dictionary_encode()
        units = ["bytes", "chars", "words", *(["tokens"] if self._writing.with_tokens else [])]
        totals = np.zeros((2 + len(units), len(sources.dictionary)), np.int64)
        for batch in self._stored(self._span.parts, ["slice", "chunk", *units]):
            slices, chunk, *sizes = (column.to_numpy() for column in batch.columns)
            owners = sources.indices.to_numpy()[slices]
            totals += np.array([np.bincount(owners, c, totals.shape[1]) for c in (None, chunk == 0, *sizes)], np.int64)
        return {sources.dictionary[n].as_py(): Counts(*totals[1:, n].tolist()) for n in totals[0].nonzero()[0]}

    def languages(self) -> dict[str, Counts]:
        units = ["bytes", "chars", "words", *(["tokens"] if self._writing.with_tokens else [])]
        found: dict[str, Counts] = {}
        for batch in self._stored(self._span.parts, ["own_language", "chunk", *units]):
            tags = batch["own_language"].fill_null("").dictionary_encode()
            columns = batch["chunk"].to_numpy() == 0, *(batch[unit].to_numpy() for unit in units)
            totals = np.array([np.bincount(tags.indices.to_numpy(), column) for column in columns], np.int64)
            for tag, own in zip(tags.dictionary.to_pylist(), totals.T.tolist(), strict=True):
                found[tag] = found.get(tag, Counts()) + Counts(*own)
            if len(found) > MAX_GROUPS:
                raise InputError(f"--language-field has more than {MAX_GROUPS:,} values. Name the field with the tags.")
        return {tag: found[tag] for tag in sorted(found) if tag}


def _is_heavy(columns: list[str]) -> bool:
    return not {"ids", "text"}.isdisjoint(columns)


def _write_shard(writing: Writing, task: ShardTask) -> Shard:
    shard, layout, content = task.item[0], writing.layout, _Content(writing, *task.item)
    files = [file for name in layout.formats for file in FORMATS[name].write(writing.output, shard, layout, content)]
    shard.files = [*files, index.write(writing.output, shard, content)]
    shard.counts = content.counts()
    shard.languages = content.languages() if writing.tagged else {}
    return shard


def check_shard(layout: Layout, examples: int, tokens: int) -> None:
    for name in layout.formats:
        if problem := FORMATS[name].check(layout, examples, tokens):
            raise UsageError(
                f"--format {name} cannot be written with shards of {tokens:,} tokens: {problem}. "
                "Lower --units-per-shard, or choose another format."
            )
        if FORMATS[name].holds_ids and not tokens:
            raise UsageError(f"A shard would hold no token, which {name} cannot take. Use --unit tokens.")


def plan_shards(
    runner: Runner, writing: Writing, spools: list[Spool], size: int, describe: Callable[[int], tuple[str, str]]
) -> list[ShardTask]:
    """Shards of about `size` units. `describe` gives a stream's split and name."""
    streams, look_back = streams_of(spools), writing.layout.block_size or 1
    counts = [max(1, min(stream.end.rows, -(-stream.end.units // size))) for stream in streams.values()]
    all_spans = cut_streams(runner, writing.spools, list(streams.values()), counts, look_back)
    tasks, per_split = [], Counter[str]()
    for stream, spans in zip(streams, all_spans, strict=True):
        split, name = describe(stream)
        for number, span in enumerate(spans):
            examples, units, tokens = (stop - start for start, stop in zip(span.start, span.stop, strict=True))
            check_shard(writing.layout, examples, tokens)
            shard = Shard(split=split, name=name, number=number, of=len(spans), examples=examples, units=units)
            shard.tokens, shard.start, shard.split_number = tokens, span.start.tokens, per_split[split]
            per_split[split] += 1
            tasks.append(Task(stream, number, span.size, (shard, span)))
    for shard, _ in (task.item for task in tasks):
        shard.split_of = per_split[shard.split]
    return tasks


def write_shards(runner: Runner, writing: Writing, tasks: list[ShardTask], records: str) -> list[Shard]:
    return runner.map(Stage("Writing", _write_shard, Shard, writing, tasks, records=Records(records, writing.output)))
