"""What the first rows of each split's text must show, for `datasets` to open all of it."""

import numpy as np
import pyarrow as pa

from corpusio.columns import to_numpy
from corpusio.field_types import FieldType
from corpusio.folders.manifest import Shard
from corpusio.formats import FORMATS, TEXT_FORMAT
from corpusio.json_columns import Shape
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.prepare.encode import Encoded
from pipelines.prepare.plan import Plan
from pipelines.shards.spools import Part, Spool, read_part

_IDS = ["integer"]  # as a kept field's type


def _of_type(kind: FieldType) -> Shape:
    if isinstance(kind, list):
        return Shape({"list"}, items=_of_type(kind[0]))
    if isinstance(kind, dict) and kind:
        return Shape({"object"}, {key: _of_type(each) for key, each in kind.items()})
    return Shape(set() if kind in ("null", {}) else {kind})


def _initials(column: pa.Array) -> set[int]:
    _, bounds, data = (column := column.drop_null()).buffers()
    starts = np.frombuffer(bounds, np.int64, len(column), 8 * column.offset)
    return set(np.unique(np.frombuffer(data, np.uint8)[starts]).tolist()) if len(column) else set()


def _survey(folder: str, task: Task[Spool]) -> Shape:
    shape = Shape()
    for batch in read_part(folder, Part(task.item.path, 0, task.item.rows, 0), ["id", "exact"]).to_batches():
        for initial in _initials(batch["id"]) - {ord("n")}:
            shape.add(_of_type({"id": "string" if initial == ord('"') else "integer"}))
        if not to_numpy(batch["exact"]).all():
            shape.add(_of_type({"input_ids": _IDS}))
    return shape


def first_shapes(
    runner: Runner, plan: Plan, encoded: Encoded, fields: dict[str, FieldType]
) -> dict[tuple[str, str], Shape]:
    """By the split and name of the stream whose files sort first.

    Training is opened before validation, so its rows show validation's columns too. They follow from the settings,
    since --only may keep the two apart. Validation's rows owe nothing to training.
    """
    settings, shapes = plan.settings, {}
    if TEXT_FORMAT not in settings.format:
        return {}
    cuts = settings.unit == "tokens" and not settings.max_length  # the ids of only some examples
    held_out = cuts and any(feed.validation for feed in plan.feeds)
    doubtful = held_out or (cuts and (settings.pack or any(feed.train for feed in plan.feeds)))
    spools = encoded.spools if doubtful or any(source.id_field for source in settings.sources) else []
    tasks = [Task(spool.stream, number, 16 * spool.rows, spool) for number, spool in enumerate(spools)]
    found = runner.map(Stage("Listing columns", _survey, Shape, encoded.folder, tasks, light=True))
    streams = [plan.describe_stream(stream) for stream in {spool.stream for spool in encoded.spools}]
    for split in {split for split, _ in streams}:
        shape = _of_type(fields)
        for task, own in zip(tasks, found, strict=True):
            if plan.describe_stream(task.group)[0] == split:
                shape.add(own)
        sources = [feed.source for feed in plan.feeds if split == "train" or feed.validation != 0]
        if any(source.language or source.language_field for source in sources):
            shape.add(_of_type({"language": "string"}))
        if split == "train" and plan.has_validation:
            if "id" not in shape.keys and any(feed.source.id_field for feed in plan.feeds if feed.validation != 0):
                shape.add(_of_type({"id": "string"}))
            if held_out or settings.pack:
                shape.add(_of_type({"input_ids": _IDS}))
        if shape.keys:
            firsts = [Shard(split=s, name=n, number=0, of=1, examples=0, units=0) for s, n in streams if s == split]
            shapes[split, min(firsts, key=lambda shard: FORMATS[TEXT_FORMAT].paths(shard, plan.layout)).name] = shape
    return shapes
