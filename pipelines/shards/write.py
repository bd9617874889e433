"""Writing: each shard's examples stream from their spools into every format, and into the index."""

import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack

from corpusio import storage
from corpusio.folders import index
from corpusio.formats import FORMATS
from corpusio.formats.jsonl import shape_of_rows
from corpusio.manifests.manifest import Layout, Shard, digits_for
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import TEXT_FORMAT
from corpusio.storage.local import explained
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Checkpoint, Stage, Task
from pipelines.shards.content import PackedBatches, SpooledBatches, Writing
from pipelines.shards.cut import ShardTask, cut_streams, streams_of
from pipelines.shards.spools import Spool


def _write_shard(writing: Writing, task: ShardTask) -> Shard:
    shard, span = task.item
    if not writing.layout.pack:
        return _write(writing, shard, SpooledBatches(writing, shard, span))
    with ExitStack() as stack:
        disk = None
        if not storage.is_local(writing.spools):
            stack.enter_context(explained("write to", tempfile.gettempdir()))
            disk = stack.enter_context(tempfile.TemporaryDirectory(prefix="tokenloom-"))
        content = PackedBatches(writing, shard, span, disk)
        return _write(writing, content.described(shard), content)


def _write(writing: Writing, shard: Shard, content: SpooledBatches) -> Shard:
    layout = writing.layout
    files = [file for name in layout.formats for file in FORMATS[name].write(writing.output, shard, layout, content)]
    shard.files = [*files, index.write(writing.output, shard, content)]
    shard.counts = content.counts()
    shard.parts = content.parts()
    shard.languages = content.languages()
    shard.shape = shape_of_rows(content) if TEXT_FORMAT in layout.formats else None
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
    """Shards of about `size` units. `describe` gives a stream's split and name.

    Under --pack, `spools` are those of the packed rows, and a shard's examples are counted when it is written.
    """
    streams, look_back = streams_of(spools), writing.layout.block_size or 1
    counts = [max(1, min(stream.end.rows, -(-stream.end.units // size))) for stream in streams.values()]
    all_spans = cut_streams(runner, writing.spools, list(streams.values()), counts, look_back)
    tasks, per_split = [], Counter[str]()
    for stream, spans in zip(streams, all_spans, strict=True):
        split, name = describe(stream)
        for number, span in enumerate(spans):
            examples, units, tokens = (stop - start for start, stop in zip(span.start, span.stop, strict=True))
            check_shard(writing.layout, examples, examples * pack if (pack := writing.layout.pack) else tokens)
            shard = Shard(split=split, name=name, number=number, of=len(spans), examples=examples, units=units)
            shard.tokens, shard.start, shard.split_number = tokens, span.start.tokens, per_split[split]
            if pack:
                shard.packed_rows, shard.packed_before = examples, span.start.rows
                shard.padding_tokens = examples * pack - tokens
            per_split[split] += 1
            tasks.append(Task(stream, number, tokens * writing.layout.id_bytes if pack else span.size, (shard, span)))
    for shard, _ in (task.item for task in tasks):
        shard.split_of, shard.digits = per_split[shard.split], digits_for(per_split[shard.split])
    return tasks


def write_shards(runner: Runner, writing: Writing, tasks: list[ShardTask], checkpoint: str) -> tuple[list[Shard], int]:
    """The shards, and how many of them an earlier run had written."""
    shards = runner.map(
        Stage("Writing", _write_shard, Shard, writing, tasks, checkpoint=Checkpoint(checkpoint, writing.output))
    )
    return shards, runner.reused
