"""Writing: each shard's examples stream from their segments into every format, and into the index."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corpusio.folders import index
from corpusio.folders.manifest import Counts, Shard
from corpusio.formats import FORMATS
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Records, Stage, advance
from pipelines.ledger.documents import Job
from pipelines.prepare.plan import check_shard
from pipelines.shards.spools import Part, Segment, Span, Stream, cut_streams, read_part

# Per slice of the job: its source, its file among that source's, and how its lines are numbered.
ORIGIN = np.dtype([("source", "<i4"), ("file", "<i4"), ("base", "<i8"), ("from_byte", "<i8")])
_BATCH_BYTES = 2 << 20
_DERIVED = {
    "source": ["slice"],
    "language": ["slice"],
    "file": ["slice"],
    "from_byte": ["slice"],
    "row": ["slice", "line"],
}


@dataclass(frozen=True)
class Writing:
    job: Job
    segments: str  # their folder
    origins: np.ndarray


@dataclass(frozen=True)
class ShardTask:
    shard: Shard
    span: Span

    @property
    def key(self) -> str:
        return f"shard-{self.shard.split}-{self.shard.split_number}"

    @property
    def size(self) -> int:
        return sum(part.size for part in self.span.parts)


def _ids_of(column: pa.Array, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """A binary column as ids, and where each row's start."""
    _, bounds, data = column.buffers()
    width = np.dtype(dtype).itemsize
    starts = np.frombuffer(bounds, np.int64, len(column) + 1, 8 * column.offset) // width
    return np.frombuffer(data, dtype, starts[-1] - starts[0], starts[0] * width), starts - starts[0]


class _Content:
    def __init__(self, writing: Writing, task: ShardTask) -> None:
        self._writing, self._span, self._layout = writing, task.span, writing.job.plan.layout
        sources = writing.job.plan.settings.sources
        self._labels = {
            "source": pa.array([source.name for source in sources], pa.string()),
            "language": pa.array([source.language for source in sources], pa.string()),
        }
        self._passes = len(self._layout.formats)

    def _stored(self, parts: list[Part], columns: list[str]) -> Iterator[pa.RecordBatch]:
        for part in parts:
            rows = max(1, min(20_000, (part.stop - part.start) * _BATCH_BYTES // max(part.size, 1)))
            heavy = not {"ids", "text"}.isdisjoint(columns)
            table = read_part(self._writing.segments, part, columns)
            yield from table.to_batches(rows) if heavy else table.combine_chunks().to_batches(200_000)
            advance(part.size // self._passes if heavy else 0)

    def _column(self, batch: pa.RecordBatch, name: str) -> pa.Array:
        if name == "ids":
            ids, starts = _ids_of(batch["ids"], self._layout.dtype)
            return pa.LargeListArray.from_arrays(starts, ids)
        if name not in _DERIVED:
            return batch[name]
        origins = self._writing.origins[batch["slice"].to_numpy()]
        if name in self._labels:
            return self._labels[name].take(pa.array(origins["source"]))
        return pa.array(origins["base"] + batch["line"].to_numpy() if name == "row" else origins[name])

    def batches(self, *columns: str) -> Iterator[pa.RecordBatch]:
        stored = list(dict.fromkeys(name for column in columns for name in _DERIVED.get(column, [column])))
        for batch in self._stored(self._span.parts, stored):
            yield pa.record_batch([self._column(batch, name) for name in columns], names=columns)

    def lengths(self) -> np.ndarray:
        return np.concatenate([batch["tokens"].to_numpy().astype(np.int32) for batch in self.batches("tokens")])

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
        sources = self._writing.job.plan.settings.sources
        totals = np.zeros((5, len(sources)), np.int64)
        present = np.zeros(len(sources), bool)
        for batch in self.batches("slice", "chunk", "bytes", "chars", "words", "tokens"):
            slices, chunk, *units = (column.to_numpy() for column in batch.columns)
            owners = self._writing.origins["source"][slices]
            present[owners] = True
            totals += np.array([np.bincount(owners, column, len(sources)) for column in (chunk == 0, *units)], np.int64)
        units_known = 5 if self._writing.job.plan.shaping.tokenizer else 4
        return {sources[n].name: Counts(*totals[:units_known, n].tolist()) for n in present.nonzero()[0]}


def _write_shard(writing: Writing, task: ShardTask) -> Shard:
    shard, layout, content = task.shard, writing.job.plan.layout, _Content(writing, task)
    files = [
        file for name in layout.formats for file in FORMATS[name].write(writing.job.output, shard, layout, content)
    ]
    shard.files = [*files, index.write(writing.job.output, shard, content)]
    shard.counts = content.counts()
    return shard


def plan_shards(runner: Runner, writing: Writing, segments: list[Segment]) -> list[ShardTask]:
    plan = writing.job.plan
    numbers = sorted({segment.stream for segment in segments})
    streams = [Stream([segment for segment in segments if segment.stream == number]) for number in numbers]
    counts = [max(1, min(stream.end.rows, -(-stream.end.units // plan.units_per_shard))) for stream in streams]
    all_spans = cut_streams(runner, writing.segments, streams, counts, look_back=plan.layout.block_size or 1)
    tasks, per_split = [], Counter[str]()
    for stream, spans in zip(numbers, all_spans, strict=True):
        split, name = plan.describe_stream(stream)
        for number, span in enumerate(spans):
            examples, units, tokens = (stop - start for start, stop in zip(span.start, span.stop, strict=True))
            check_shard(plan.layout, examples, tokens)
            shard = Shard(split=split, name=name, number=number, of=len(spans), examples=examples, units=units)
            shard.tokens, shard.start, shard.split_number = tokens, span.start.tokens, per_split[split]
            per_split[split] += 1
            tasks.append(ShardTask(shard, span))
    for task in tasks:
        task.shard.split_of = per_split[task.shard.split]
    return tasks


def write_shards(runner: Runner, writing: Writing, tasks: list[ShardTask]) -> list[Shard]:
    records = Records(writing.job.scratch, writing.job.output)
    return runner.map(Stage("Writing", _write_shard, Shard, writing, tasks, records=records))
