"""export: any input to JSONL shards, with every row exactly once and in order."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corpusio import storage
from corpusio.compression import SUFFIXES, compress
from corpusio.errors import InputError, UsageError
from corpusio.folders.manifest import Manifest, Rows, Shard
from corpusio.settings import ExportSettings, stored
from corpusio.sources.records import Piece
from corpusio.sources.source import Source
from corpusio.storage import Sink
from pipelines.engine import scratch
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Records, Stage, advance, intact
from pipelines.execution import Execution
from pipelines.inputs import Input, SliceRead, files_of, read, rough_size, source_record, urls_of
from pipelines.results import Exported
from pipelines.shards.output_folder import OutputFolder, check_apart
from pipelines.shards.spools import Part, Segments, Stream, cut_streams, read_part, write_segments
from transforms.count import lengths, offsets

DEFAULT_SHARD_SIZE = 256_000_000


@dataclass(frozen=True)
class _Job:
    settings: ExportSettings
    scratch: str
    output: str


@dataclass(frozen=True)
class _Read:
    source: int
    number: int
    piece: Piece

    @property
    def key(self) -> str:
        return f"rows-{self.source}-{self.number}"

    @property
    def size(self) -> int:
        return self.piece.size


class _Stored(Segments):
    tally: list[SliceRead] = []  # noqa: RUF012 - msgspec copies it


def _store_rows(job: _Job, task: _Read) -> _Stored:
    source: Source = job.settings.sources[task.source]
    tally: list[SliceRead] = []

    def batches() -> Iterator[tuple[int, pa.RecordBatch]]:
        for _, batch in read(source, task.piece, tally, keep_rows=True):
            sizes = lengths(rows := batch.rows or [])
            buffers = [None, pa.py_buffer(offsets(sizes)), pa.py_buffer(b"".join(rows))]
            columns = {
                "line": pa.Array.from_buffers(pa.large_binary(), len(rows), buffers),
                "units": np.ones_like(sizes) if job.settings.num_shards else sizes,
                "tokens": np.zeros_like(sizes),
            }
            yield task.source, pa.record_batch(columns)

    written = write_segments(job.scratch, task.key, batches())
    return _Stored(written.segments, written.files, tally)


@dataclass(frozen=True)
class _Write:
    shard: Shard
    key: str  # its path
    parts: list[Part]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


def _stream_rows(job: _Job, task: _Write, sink: Sink) -> int:
    size = 0
    with compress(sink, job.settings.compression) as stream:
        for part in task.parts:
            for lines in read_part(job.scratch, part, ["line"])["line"].chunks:
                _, bounds, data = lines.buffers()
                start, stop = np.frombuffer(bounds, np.int64)[[lines.offset, lines.offset + len(lines)]].tolist()
                stream.write(memoryview(data)[start:stop])
                size += stop - start
            advance(part.size)
    return size


def _write_shard(job: _Job, task: _Write) -> Shard:
    with storage.create(job.output, task.key) as sink:
        task.shard.units = _stream_rows(job, task, sink)
    task.shard.files = [sink.written]
    return task.shard


def _is_there_already(job: _Job, task: _Write) -> bool:
    """Whether the file under a shard's name is that very shard, as when only the manifest was lost."""
    with open(os.devnull, "wb") as nowhere:
        _stream_rows(job, task, sink := Sink(nowhere, task.key))
    return intact(job.output, [sink.written])


def export(settings: ExportSettings, execution: Execution) -> Exported:
    """Rows go to scratch in parallel, then into even shards, whose number may depend on how many rows there were."""
    output = execution.output
    if output is None:
        raise UsageError("export needs a folder to write. Add --output DIR.")
    if settings.num_shards and settings.shard_size:
        raise UsageError("--num-shards and --shard-size both set the number of shards. Give one of them.")
    root = scratch.scratch_root(execution, output)
    inputs = [Input.of(source, output) for source in settings.sources]
    check_apart(output, inputs)
    files = files_of(inputs)
    folder = OutputFolder(output, "export", execution.overwrite)
    with Runner(execution, rough_size(files), urls_of(files, output, root), root) as runner, folder:
        manifest = folder.earlier(settings, inputs)
        if manifest is None or not folder.is_done(manifest):
            size = sum(rough_size(each.listing.files) for each in inputs if each.source.limit is None)
            scratch.check_space(root, size, output, size if settings.compression == "none" else size // 4)
            work = scratch.open_scratch(root, stored(settings), [each.records for each in inputs])
            manifest = _run(runner, _Job(settings, work, output), inputs, folder)
        scratch.remove_scratch(root)
    return Exported(
        output=output,
        rows=sum((source.rows for source in manifest.sources), Rows()),
        files=[file.path for file in manifest.all_files()],
        bytes=sum(file.size for file in manifest.all_files()),
        rejected_rows=[row for source in manifest.sources for row in source.rejected],
    )


def _run(runner: Runner, job: _Job, inputs: list[Input], folder: OutputFolder) -> Manifest:
    settings = job.settings
    reads = [_Read(i, n, piece) for i, each in enumerate(inputs) for n, piece in enumerate(each.pieces)]
    results = runner.map(Stage("Reading", _store_rows, _Stored, job, reads, records=Records(job.scratch, job.scratch)))
    by_source = [[r for task, r in zip(reads, results, strict=True) if task.source == i] for i in range(len(inputs))]
    sources = [
        source_record([(each, {number: result.tally for number, result in enumerate(own)})])
        for each, own in zip(inputs, by_source, strict=True)
    ]
    if empty := [source.name for source in sources if not source.rows.read]:
        raise InputError(f"{empty[0]} has no rows, so there is nothing to export. Check the input.")

    streams = [Stream([segment for result in own for segment in result.segments]) for own in by_source]
    wanted = [settings.num_shards or -(-s.end.units // (settings.shard_size or DEFAULT_SHARD_SIZE)) for s in streams]
    counts = [min(count, stream.end.rows) for count, stream in zip(wanted, streams, strict=True)]
    writes = [
        _Write(
            Shard(split="", name=source.name, number=n, of=len(spans), examples=s.stop.rows - s.start.rows, units=0),
            f"{source.name}-{n:05d}-of-{len(spans):05d}.jsonl{SUFFIXES[settings.compression]}",
            s.parts,
        )
        for source, spans in zip(sources, cut_streams(runner, job.scratch, streams, counts), strict=True)
        for n, s in enumerate(spans)
    ]
    paths = [task.key for task in writes]
    unlisted = set(folder.unlisted(paths))
    doubtful = [task for task in writes if task.key in unlisted]
    same = runner.map(Stage("Comparing", _is_there_already, bool, job, doubtful))
    folder.refuse([task.key for task, is_ours in zip(doubtful, same, strict=True) if not is_ours])
    folder.begin(paths)
    shards = runner.map(Stage("Writing", _write_shard, Shard, job, writes, records=Records(job.scratch, job.output)))
    manifest = Manifest(
        kind="export", settings=stored(settings), libraries=scratch.libraries(), sources=sources, shards=shards
    )
    folder.finish(manifest)
    return manifest
