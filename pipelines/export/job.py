"""export: any input to JSONL shards, with every row exactly once and in order."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio import storage
from corpusio.batches.batch import Batch, lengths, offsets
from corpusio.batches.columns import from_arrow, schema, to_arrow
from corpusio.batches.shapes import Shape, joined
from corpusio.manifests.funnel import figures
from corpusio.manifests.manifest import Manifest, Rows, Shard, digits_for
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import ExportSettings
from corpusio.settings.storing import stored
from corpusio.sources.files import Piece
from corpusio.storage import Sink
from corpusio.storage.compression import SUFFIXES, compress
from pipelines.engine import scratch
from pipelines.engine.checkpoints import intact
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Checkpoint, Stage, Task, advance
from pipelines.execution import Execution
from pipelines.export.rows import json_lines
from pipelines.inputs import (
    Input,
    SliceRead,
    check_inputs,
    files_of,
    read,
    reads_by_input,
    rough_size,
    source_account,
    urls_of,
    written_before,
)
from pipelines.results import Exported
from pipelines.sections import shared_out
from pipelines.shards.cut import ShardTask, Span, cut_streams, streams_of
from pipelines.shards.output_folder import OutputFolder, check_apart
from pipelines.shards.spools import read_part, spool_in_order
from transforms.reading import Store

DEFAULT_SHARD_SIZE = 256_000_000


@dataclass(frozen=True)
class _Exporting:
    compression: str
    spools: str  # their folder
    output: str


class _Read(Struct):
    """What a task has read so far."""

    slices: list[SliceRead] = []
    shape: Shape | None = None


def shard_path(shard: Shard, compression: str) -> str:
    return (
        f"{shard.name}-{shard.number:0{max(5, digits_for(shard.of))}d}-of-{shard.of:05d}.jsonl{SUFFIXES[compression]}"
    )


def check_sharding(settings: ExportSettings) -> None:
    if settings.num_shards and settings.shard_size:
        raise UsageError("--num-shards and --shard-size both set the number of shards. Give one of them.")


def _rows(job: tuple[ExportSettings, list[Store | None]], task: Task[Piece]) -> tuple[_Read, Iterator[pa.RecordBatch]]:
    settings, stores = job
    source, found = settings.sources[task.group], _Read()

    def spooled(batch: Batch) -> pa.RecordBatch:
        lines, shape = json_lines(source, batch)
        sizes, found.shape = lengths(lines), joined([found.shape, shape])
        columns = {
            "stream": np.full(len(lines), task.group),
            "units": np.ones_like(sizes) if settings.num_shards else sizes,
            "tokens": np.zeros_like(sizes),
        }
        data = {"json": np.frombuffer(b"".join(lines), np.uint8)}
        return to_arrow(Batch(columns, data, offsets(sizes)), schema(columns, data))

    return found, map(spooled, read(source, task, found.slices, None, keep_empty=True, store=stores[task.group]))


def _stream_rows(writing: _Exporting, span: Span, sink: Sink) -> int:
    size = 0
    with compress(sink, writing.compression) as stream:
        for part in span.parts:
            for rows in read_part(writing.spools, part, ["json"]).to_batches():
                size += stream.write(from_arrow(rows, {"json": "u1"}).tokens["json"].data)
            advance(part.size)
    return size


def _write_shard(writing: _Exporting, task: ShardTask) -> Shard:
    shard, span = task.item
    with storage.create(writing.output, shard_path(shard, writing.compression)) as sink:
        shard.units = _stream_rows(writing, span, sink)
    shard.files = [sink.written]
    return shard


def _is_there_already(writing: _Exporting, task: ShardTask) -> bool:
    """Whether the file under a shard's name is that very shard, as when only the manifest was lost."""
    shard, span = task.item
    with open(os.devnull, "wb") as nowhere:
        _stream_rows(writing, span, sink := Sink(nowhere, shard_path(shard, writing.compression)))
    return intact(writing.output, [sink.written])


def export(settings: ExportSettings, execution: Execution) -> Exported:
    """Rows go to scratch in parallel, then into even shards, whose number may depend on how many rows there were."""
    output = execution.output
    if output is None:
        raise UsageError("export needs a folder to write. Add --output DIR.")
    check_sharding(settings)
    root, ours = scratch.scratch_root(execution, output), written_before(output)
    inputs = [Input.of(source, ours) for source in settings.sources]
    check_apart(output, inputs)
    files, clean_up = files_of(inputs), partial(scratch.remove_scratch, root)
    folder, cache = OutputFolder(output, "export", execution.overwrite), scratch.cache_folder(execution)
    urls = urls_of(files, settings.sources, output, root, cache)
    with Runner(execution, rough_size(files), urls, root, [output, cache]) as runner, folder:
        manifest = folder.earlier(settings, inputs)
        if manifest is None or not folder.is_done(manifest, clean_up):
            whole = (each for each in inputs if each.source.limit is None and not each.source.filters)
            size = rough_size(file for file in files_of(whole) if not file.has_pages)
            scratch.check_space(root, size, output, size if settings.compression == "none" else size // 4)
            scratch.mention_earlier_work(root)
            folder.finish(manifest := _run(runner, settings, inputs, root, cache, folder), clean_up)
    return Exported(
        output=output,
        rows=sum((source.rows for source in manifest.sources), Rows()),
        funnel=figures((source.name, source.funnel) for source in manifest.sources),
        files=[file.path for file in manifest.all_files()],
        bytes=sum(file.size for file in manifest.all_files()),
        rejected_rows=[row for source in manifest.sources for row in source.rejected],
    )


def _run(
    runner: Runner, settings: ExportSettings, inputs: list[Input], root: str, cache: str | None, folder: OutputFolder
) -> Manifest:
    check_inputs(runner, inputs)
    key = scratch.checkpoint_key("rows", [each.key for each in inputs], bool(settings.num_shards))
    writing = _Exporting(settings.compression, storage.join(root, key), folder.claim)
    tasks, stores = shared_out(runner, inputs, root, cache)
    reading = Stage("Reading", _rows, _Read, (settings, stores), tasks)
    results, spools = spool_in_order(runner, reading, writing.spools)
    reads = reads_by_input(len(inputs), tasks, [each.slices for each in results])
    sources = [source_account([pair]) for pair in zip(inputs, reads, strict=True)]
    if empty := [source.name for source in sources if not source.rows.read]:
        raise InputError(f"{empty[0]} has no rows, so there is nothing to export. Check the input.")

    by_source = streams_of(spools)  # --where may leave a source none
    streams, size = list(by_source.values()), settings.shard_size or DEFAULT_SHARD_SIZE
    counts = [min(settings.num_shards or -(-stream.end.units // size), stream.end.rows) for stream in streams]
    writes: list[ShardTask] = []
    for group, spans in zip(by_source, cut_streams(runner, writing.spools, streams, counts), strict=True):
        for number, span in enumerate(spans):
            rows = span.stop.rows - span.start.rows
            shard = Shard(split="", name=sources[group].name, number=number, of=len(spans), examples=rows, units=0)
            writes.append(Task(group, number, span.size, (shard, span)))
    paths = {shard_path(task.item[0], settings.compression): task for task in writes}
    doubtful = folder.unlisted(list(paths))
    same = runner.map(Stage("Comparing", _is_there_already, bool, writing, [paths[path] for path in doubtful]))
    folder.refuse([path for path, is_ours in zip(doubtful, same, strict=True) if not is_ours])
    folder.begin(list(paths))
    checkpoint = Checkpoint(storage.join(root, scratch.checkpoint_key("shards", key, stored(settings))), folder.url)
    shards = runner.map(Stage("Writing", _write_shard, Shard, writing, writes, checkpoint=checkpoint))
    return Manifest(
        kind="export",
        settings=stored(settings),
        libraries=scratch.libraries(),
        sources=sources,
        shards=shards,
        shape=joined(each.shape for each in results),
    )
