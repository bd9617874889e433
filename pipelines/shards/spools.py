"""Scratch segments, and cutting a stream of them into balanced shards.

A segment is an Arrow file of consecutive rows of one stream, with `units` and `tokens` among its columns. Shards
are cut from the stream as a whole, so how it was divided into segments does not show in them.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio import storage
from corpusio.storage import Written
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage

SEGMENT_BYTES = 32 << 20


class Segment(Struct, frozen=True):
    stream: int
    path: str
    size: int
    rows: int
    units: int
    tokens: int


class Segments(Struct):
    """A task's segments, in order."""

    segments: list[Segment] = []
    files: list[Written] = []


def write_segments(folder: str, prefix: str, batches: Iterable[tuple[int, pa.RecordBatch]]) -> Segments:
    """Store batches, each given with its stream."""
    result = Segments()
    waiting: dict[int, list[pa.RecordBatch]] = {}
    sizes: dict[int, int] = {}
    options = pa.ipc.IpcWriteOptions(compression=None if storage.is_local(folder) else "lz4", use_threads=False)

    def flush(stream: int) -> None:
        table = pa.Table.from_batches(waiting.pop(stream))
        path = f"{prefix}-{len(result.files)}.segment"
        with storage.create(folder, path) as sink, pa.ipc.new_file(sink, table.schema, options=options) as writer:
            writer.write_table(table)
        units, tokens = (int(table[name].to_numpy().sum()) for name in ("units", "tokens"))
        result.segments.append(Segment(stream, path, sizes.pop(stream), len(table), units, tokens))
        result.files.append(sink.written)

    for stream, batch in batches:
        if len(batch):
            waiting.setdefault(stream, []).append(batch)
            sizes[stream] = sizes.get(stream, 0) + batch.nbytes
            if sizes[stream] >= SEGMENT_BYTES:
                flush(stream)
    for stream in sorted(waiting):
        flush(stream)
    return result


class Part(NamedTuple):
    """Some rows of a segment."""

    path: str
    start: int
    stop: int
    size: int


def read_part(folder: str, part: Part, columns: list[str]) -> pa.Table:
    url = storage.join(folder, part.path)
    if storage.is_local(url):
        table = pa.ipc.open_file(pa.memory_map(url)).read_all()
    else:
        with storage.open(url) as stream:
            wanted = [pa.ipc.open_file(stream).schema.get_field_index(name) for name in columns]
            options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
            table = pa.ipc.open_file(stream, options=options).read_all()
    return table.select(columns).slice(part.start, part.stop - part.start)


class Point(NamedTuple):
    """A place between two rows of a stream, with what lies before it."""

    rows: int
    units: int
    tokens: int


@dataclass(frozen=True)
class Span:
    """A shard to be."""

    start: Point
    stop: Point
    parts: list[Part]
    earlier: list[Part]  # the rows just before it, as far back as was asked


class Stream:
    def __init__(self, segments: list[Segment]) -> None:
        self.segments = segments
        self.rows, self.units, self.tokens = (
            list(accumulate((getattr(segment, name) for segment in segments), initial=0)) for name in Point._fields
        )
        self.end = Point(self.rows[-1], self.units[-1], self.tokens[-1])

    def parts(self, start: int, stop: int) -> Iterator[Part]:
        for number in range(max(bisect_left(self.rows, start + 1) - 1, 0), bisect_left(self.rows, stop)):
            segment, first = self.segments[number], self.rows[number]
            low, high = max(start - first, 0), min(stop - first, segment.rows)
            yield Part(segment.path, low, high, segment.size * (high - low) // segment.rows)

    def span(self, start: Point, stop: Point, look_back: int) -> Span:
        reach = self.rows[max(bisect_left(self.tokens, start.tokens - look_back + 1) - 1, 0)]
        earlier = list(self.parts(reach, start.rows)) if look_back and reach < start.rows else []
        return Span(start, stop, list(self.parts(start.rows, stop.rows)), earlier)


@dataclass(frozen=True)
class _Search:
    stream: int
    part: Part
    before: Point
    targets: list[int]  # units, from the start of the stream

    @property
    def size(self) -> int:
        return 16 * self.part.stop


def _nearest_points(folder: str, search: _Search) -> list[Point]:
    table = read_part(folder, search.part, ["units", "tokens"])
    units, tokens = (
        np.concatenate([[0], np.cumsum(table[name].to_numpy())]) + getattr(search.before, name)
        for name in ("units", "tokens")
    )
    targets = np.array(search.targets)
    after = np.searchsorted(units, targets)
    rows = after - (targets - units[after - 1] < units[after] - targets)
    return [Point(search.before.rows + int(row), int(units[row]), int(tokens[row])) for row in rows]


def cut_streams(
    runner: Runner, folder: str, streams: list[Stream], shards: list[int], look_back: int = 0
) -> list[list[Span]]:
    """Cut each stream into so many even shards, or fewer where a huge row would leave one under half its share."""
    searches = []
    for number, (stream, count) in enumerate(zip(streams, shards, strict=True)):
        targets: dict[int, list[int]] = {}
        for target in (stream.end.units * n // count for n in range(1, count)):
            targets.setdefault(bisect_left(stream.units, target) - 1, []).append(target)
        for at, wanted in targets.items():
            (part,) = stream.parts(stream.rows[at], stream.rows[at + 1])
            searches.append(_Search(number, part, Point(stream.rows[at], stream.units[at], stream.tokens[at]), wanted))
    stage = Stage("Balancing shards", _nearest_points, list[Point], folder, searches)
    found = runner.map(stage, light=sum(search.size for search in searches) < 1 << 28)

    cuts = [[Point(0, 0, 0)] for _ in streams]
    for search, points in zip(searches, found, strict=True):
        kept, total = cuts[search.stream], streams[search.stream].end.units
        for point in points:
            if min(point.units - kept[-1].units, total - point.units) * 2 * shards[search.stream] >= total:
                kept.append(point)
    return [
        [stream.span(start, stop, look_back) for start, stop in pairwise([*kept, stream.end]) if stop.rows]
        for stream, kept in zip(streams, cuts, strict=True)
    ]
