"""Spools: Arrow files in scratch, each with consecutive rows of one stream.

A stage's `work(job, task)` gives its result, and the batches that fill that in as they are taken. Their rows have at
least `stream`, `units` and `tokens`. Any other column is carried along unread.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import pyarrow as pa
from msgspec import Struct

from corpusio import storage, tuning
from corpusio.storage import Written
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Checkpoint, R, Stage, Task
from transforms.hashing import grouped


class Spool(Struct, frozen=True):
    stream: int
    epoch: int
    path: str
    size: int
    rows: int
    units: int
    tokens: int
    continues: bool = False  # whether it begins inside a document


class Spooled(Struct, Generic[R]):
    """A task's result, with its spools in order."""

    value: R
    spools: list[Spool] = []
    files: list[Written] = []


def write_spools(
    folder: str, prefix: str, value: R, batches: Iterable[pa.RecordBatch], by_epoch: bool = False
) -> Spooled[R]:
    """In a batch, the rows of each stream follow one another. `by_epoch` gives each epoch spools of its own."""
    result, size = Spooled(value), 0
    waiting: dict[tuple[int, int], list[pa.RecordBatch]] = {}
    options = pa.ipc.IpcWriteOptions(compression=None if storage.is_local(folder) else "lz4", use_threads=False)

    def flush() -> None:
        for label in sorted(waiting):
            table = pa.Table.from_batches(waiting.pop(label))
            path = f"{prefix}-{len(result.files)}.spool"
            with storage.create(folder, path) as sink, pa.ipc.new_file(sink, table.schema, options=options) as writer:
                writer.write_table(table)
            units, tokens = (int(table[name].to_numpy().sum()) for name in ("units", "tokens"))
            continues = "chunk" in table.column_names and table["chunk"][0].as_py() > 0
            result.spools.append(Spool(*label, path, table.nbytes, len(table), units, tokens, continues))
            result.files.append(sink.written)

    for batch in filter(len, batches):
        epoch = batch["epoch"][0].as_py() if by_epoch and "epoch" in batch.schema.names else 0
        for stream, members in grouped(batch["stream"].to_numpy()):
            waiting.setdefault((stream, epoch), []).append(batch.slice(members[0], len(members)))
        if (size := size + batch.nbytes) >= tuning.SPOOL_BYTES:
            flush()
            size = 0
    flush()
    return result


def _spool(job: tuple[Stage, str], task: Task) -> Spooled:
    stage, folder = job
    result, batches = stage.work(stage.job, task)
    return write_spools(folder, task.key, result, batches, by_epoch=True)


def spool_in_order(runner: Runner, stage: Stage[R], folder: str) -> tuple[list[R], list[Spool]]:
    """The tasks' results, and their spools: input by input, and within each, epoch by epoch."""
    spooled: Any = Spooled[stage.returns]  # type: ignore[name-defined]
    job = replace(stage, tasks=()), folder
    results: list[Any] = runner.map(
        replace(stage, work=_spool, returns=spooled, job=job, checkpoint=Checkpoint(folder, folder))
    )
    spools = [(task.group, spool) for task, each in zip(stage.tasks, results, strict=True) for spool in each.spools]
    return [each.value for each in results], [spool for _, spool in sorted(spools, key=lambda s: (s[0], s[1].epoch))]


class Part(NamedTuple):
    """Some rows of a spool."""

    path: str
    start: int
    stop: int
    size: int


def read_part(folder: str, part: Part, columns: list[str] | None) -> pa.Table:
    """None stands for every column."""
    url = storage.join(folder, part.path)
    if storage.is_local(url):
        table = pa.ipc.open_file(pa.memory_map(url)).read_all()
    else:
        with storage.open(url) as stream:
            wanted = [pa.ipc.open_file(stream).schema.get_field_index(name) for name in columns or ()]
            options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
            table = pa.ipc.open_file(stream, options=options).read_all()
    return table.select(columns or table.column_names).slice(part.start, part.stop - part.start)
