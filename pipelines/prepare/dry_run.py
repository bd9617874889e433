"""--dry-run: what a prepare job would find and write, from a sample of its input. Nothing is written."""

from collections import Counter
from dataclasses import replace

import msgspec
from msgspec import Struct

from corpusio.settings import PrepareSettings
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage
from pipelines.execution import Execution
from pipelines.inputs import files_of, rough_size
from pipelines.ledger.documents import PieceTask, read_documents
from pipelines.prepare.job import list_feeds, piece_tasks, tokenizer_for
from pipelines.prepare.plan import Plan, disk_needed, make_feeds, make_plan, resolve
from pipelines.prepare.select import allowed
from pipelines.results import Forecast, SourceForecast
from transforms.examples import make_examples

_SAMPLE_BYTES = 32_000_000  # per source, and at most per piece
_MIN_PIECES = 4


class _Seen(Struct):
    units: int = 0
    bytes: int = 0
    tokens: int = 0
    share: float = 1.0  # of the piece


def _look(plan: Plan, task: PieceTask) -> _Seen:
    seen, shaping = _Seen(), replace(plan.shaping, keep_text=False)
    for documents in read_documents(plan, task, []):
        examples = make_examples(documents.texts, shaping)
        seen.units += int(examples.units.sum())
        seen.tokens += int(examples.tokens.sum())
        seen.bytes += int(examples.text_units.bytes.sum())
        if seen.bytes > 4 * _SAMPLE_BYTES and plan.feeds[task.feed].source.limit is None:
            whole = sum(rough_size([part.file]) // part.parts for part in task.piece.slices)
            seen.share = min(0.99, seen.bytes / whole)
            break
    return seen


def _spread(tasks: list[PieceTask]) -> list[PieceTask]:
    size = sum(task.size for task in tasks)
    count = min(len(tasks), max(_MIN_PIECES, len(tasks) * _SAMPLE_BYTES // max(size, 1)))
    return [tasks[(2 * n + 1) * len(tasks) // (2 * count)] for n in range(count)]


def forecast(settings: PrepareSettings, execution: Execution) -> Forecast:
    settings = resolve(settings)
    feeds = make_feeds(settings)
    inputs = list_feeds(feeds, execution.output)
    all_tasks = piece_tasks(inputs)
    tasks = [task for own in all_tasks for task in _spread(own)]
    here = msgspec.structs.replace(execution, runner="DirectRunner", beam_options=())
    with Runner(here, rough_size(files_of(inputs)), []) as runner:
        plan = make_plan(settings, feeds, tokenizer_for(settings))
        looks = runner.map(Stage("Sampling", _look, _Seen, plan, tasks))

    sources, streams, text, tokens = [], Counter[int](), 0.0, 0.0
    for number, feed in enumerate(feeds):
        own = [(task, seen) for task, seen in zip(tasks, looks, strict=True) if task.feed == number]
        read = sum(task.size * seen.share for task, seen in own)
        scale = sum(task.size for task in all_tasks[number]) / read if read else 1
        units = sum(seen.units for _, seen in own)
        has = round(units * scale)
        held_out = has if feed.validation is None else min(has, feed.validation)
        left = has - held_out
        train = left if feed.train is None else min(feed.train, allowed(feed, left))
        for split, amount in (("train", train), ("validation", held_out)):
            if split in plan.splits and amount:
                streams[plan.stream(split, feed.number)] += amount
                text += amount * sum(seen.bytes for _, seen in own) / units
                tokens += amount * sum(seen.tokens for _, seen in own) / units
        sources.append(
            SourceForecast(
                name=feed.source.name + (" (own validation)" if feed.own_validation else ""),
                available=has,
                estimated=scale != 1 or settings.dedup,
                train=feed.train,
                validation=feed.validation,
                epochs=round((train if feed.train is None else feed.train) / left, 4) if left else 0,
                short=train < (feed.train or 0) or held_out < (feed.validation or 0),
            )
        )
    shards = dict.fromkeys(plan.splits, 0)
    for stream, amount in streams.items():
        shards[plan.describe_stream(stream)[0]] += -(-amount // plan.units_per_shard)
    scratch, written = disk_needed(plan, text, tokens)
    return Forecast(plan.layout.unit, sources, shards, written, scratch)
