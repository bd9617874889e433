"""Drawing the sample: how much each source gives, and which of its excerpts."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from corpusio.errors import InputError
from corpusio.folders.manifest import SourceRecord
from corpusio.settings import PrepareSettings, TrainTokenizerSettings
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.inputs import Input, source_record
from pipelines.train_tokenizer.excerpts import Excerpt, Histogram, PieceSizes, Sampling, keep, measure, read_kept
from transforms.feeds import share_out, training_budgets
from transforms.hashing import salt

log = logging.getLogger("tokenloom")

_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 1_000_000  # bytes, of each source
_BYTES_PER_TOKEN = 4  # a guess, as the tokenizer does not exist yet
_FEWEST_PIECES = 256
_OVERSAMPLING = 16  # bytes read of a huge source, for each byte that the sample may take


@dataclass
class Drawn:
    """One source's part of the sample, in scratch."""

    record: SourceRecord
    tasks: list[Task]
    held_out: list[Excerpt]
    last_level: int  # lower levels are taken whole,
    last_bytes: int  # and so much of this one
    planned: int
    taken: int = 0


def mix(settings: TrainTokenizerSettings) -> list[float | None]:
    """Each source's amount in the recipe's unit. None is all that it has. Only the ratios matter."""
    sources = settings.sources
    unbudgeted = settings.train_units is None and all(source.train_units is None for source in sources)
    if unbudgeted and any(source.weight for source in sources):
        return [source.weight or 1 for source in sources]
    return list(training_budgets(PrepareSettings(sources=sources, train_units=settings.train_units)))


def draw(job: Sampling, inputs: list[Input], size: int, runner: Runner) -> list[Drawn]:
    """Choose at most `size` bytes in two passes: the first measures, the second keeps."""
    tasks = [_spread(number, each, size, job.settings.seed) for number, each in enumerate(inputs)]
    every_task = [task for own in tasks for task in own]
    results = iter(runner.map(Stage("Measuring", measure, PieceSizes, job, every_task)))
    measured = [[next(results) for _ in own] for own in tasks]
    records = [
        source_record([(each, {task.number: result.reads for task, result in zip(own, found, strict=True)})])
        for each, own, found in zip(inputs, tasks, measured, strict=True)
    ]
    by_text = [_added(result.by_text for result in found) for found in measured]
    held_out = [_held_out(histogram) for histogram in by_text]
    totals = [sum(histogram.values()) for histogram in by_text]
    if not any(totals):
        raise InputError("There is no text to train on. Check the input and --text-field.")
    wanted = [
        _wanted(job.settings, each, own, amount, total, sum(result.units for result in found))
        for each, own, amount, total, found in zip(inputs, tasks, mix(job.settings), totals, measured, strict=True)
    ]
    budgets = _budgets(
        job.settings, size, wanted, [n - spared for n, (_, spared) in zip(totals, held_out, strict=True)]
    )

    levels = tuple(
        (level, _reach(_added(result.by_position for result in found), budget + spared)[0])  # held out or not
        for found, budget, (level, spared) in zip(measured, budgets, held_out, strict=True)
    )
    kept = iter(runner.map(Stage("Sampling", keep, Histogram, replace(job, levels=levels), every_task)))
    drawn = []
    for record, own, budget in zip(records, tasks, budgets, strict=True):
        level, below = _reach(_added([next(kept) for _ in own]), budget)
        distinct = {excerpt.text: excerpt for task in own for excerpt in read_kept(job, task, "held-out")}
        drawn.append(Drawn(record, own, list(distinct.values()), level, budget - below, budget))
    return drawn


def excerpts_of(job: Sampling, drawn: list[Drawn]) -> Iterator[Excerpt]:
    """The sample, from scratch. It adds up each source's `taken` as it goes."""
    barred = {excerpt.text for each in drawn for excerpt in each.held_out}  # another source may hold a copy
    for each in drawn:
        room = each.last_bytes
        for excerpt in (excerpt for task in each.tasks for excerpt in read_kept(job, task, "sample")):
            if excerpt.level > each.last_level or excerpt.text in barred:
                continue
            data = excerpt.text.encode()
            if excerpt.level == each.last_level:
                excerpt = excerpt._replace(text=data[:room].decode(errors="ignore"))  # whole characters only
                room = max(0, room - len(data))
                data = excerpt.text.encode()
            each.taken += len(data)
            if data:
                yield excerpt


def _spread(source: int, input: Input, size: int, seed: int) -> list[Task]:
    """A task for every piece or, of a source far larger than the sample, for one from each even stretch of them."""
    count, total = len(input.pieces), sum(piece.size for piece in input.pieces)
    wanted = min(count, max(_FEWEST_PIECES, math.ceil(count * size * _OVERSAMPLING / (total or 1))))
    stretches = [range(n * count // wanted, (n + 1) * count // wanted) for n in range(wanted)]
    numbers = [each[salt(seed, "pieces", input.source.name, each.start) % len(each)] for each in stretches]
    if wanted < count:
        log.info(f"{input.source.name}: sampling from {wanted:,} of its {count:,} pieces, spread evenly over it.")
    return [Task(source, number, input.pieces[number].size, input.pieces[number]) for number in numbers]


def _added(histograms: Iterable[Histogram]) -> Histogram:
    total: Counter[int] = Counter()
    for histogram in histograms:
        total.update(histogram)
    return total


def _reach(histogram: Histogram, size: float) -> tuple[int, int]:
    """The level at which the bytes reach `size`, or else the highest, and the bytes below it."""
    level, below, reached = -1, 0, 0
    for each in sorted(histogram):
        if reached >= size:
            break
        level, below, reached = each, reached, reached + histogram[each]
    return level, below


def _held_out(by_text: Histogram) -> tuple[int, int]:
    """The highest level to hold out, and the bytes that this spares. They are never more than half."""
    total = sum(by_text.values())
    level, below = _reach(by_text, min(total * _HELD_OUT_SHARE, _MOST_HELD_OUT))
    spared = below + by_text.get(level, 0)
    return (level, spared) if 2 * spared <= total else (level - 1, below)


def _wanted(
    settings: TrainTokenizerSettings, input: Input, tasks: list[Task], amount: float | None, size: int, units: int
) -> float:
    """The bytes of a source in the model's mix, given the `size` and `units` of the pieces that were read."""
    if amount is None:
        return size * sum(piece.size for piece in input.pieces) / (sum(task.size for task in tasks) or 1)
    if amount and not size:
        raise InputError(f"Source {input.source.name} has a share of the mix, but no text. Check its path and fields.")
    if settings.unit in (None, "tokens"):
        return amount * _BYTES_PER_TOKEN
    return amount * size / units if units else amount


def _budgets(settings: TrainTokenizerSettings, size: int, wanted: list[float], available: list[int]) -> list[int]:
    """Bytes from each source. A stated mix is kept exactly, so its scarcest source bounds the whole sample."""
    if not any(wanted):
        raise InputError("Every source's budget is 0, so there is no text to train on. Raise train_units.")
    if all(amount is None for amount in mix(settings)):
        return available if sum(available) <= size else list(map(min, share_out(size, wanted), available))
    most, scarcest = min(
        (int(has * sum(wanted) / want), source.name)
        for source, want, has in zip(settings.sources, wanted, available, strict=True)
        if want
    )
    if most < min(size, 0.9 * sum(available)):
        log.warning(
            f"To keep the recipe's mix, the sample is only {most:,} bytes: {scarcest} has no more text. "
            "For a larger one, lower that source's share."
        )
    return list(map(min, share_out(min(size, most), wanted), available))
