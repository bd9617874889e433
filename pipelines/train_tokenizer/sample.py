"""Drawing the sample: how much each source gives, and which of its excerpts."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from corpusio import tuning
from corpusio.manifests.manifest import SourceAccount
from corpusio.messages.errors import InputError
from corpusio.settings.jobs import PrepareSettings, TrainTokenizerSettings
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.inputs import Input, reads_by_input, source_account
from pipelines.sections import shared_out
from pipelines.train_tokenizer import candidates
from pipelines.train_tokenizer.candidates import Cutoff, Levels, Sampling, Sorted
from pipelines.train_tokenizer.excerpts import Excerpt, Histogram, Sizes, add_sizes, add_to, count_excerpts, measure
from transforms.feeds import share_out, training_budgets
from transforms.hashing import salt

log = logging.getLogger("tokenloom")

_HELD_OUT_SHARE = 0.05
_MOST_HELD_OUT = 1_000_000  # bytes, of each source
_BYTES_PER_TOKEN = 4  # a guess, as the tokenizer does not exist yet
_EVERYTHING = 1 << 62  # bytes
_OVERSAMPLING = 16  # bytes read of a huge source, for each byte that the sample may take


@dataclass
class Drawn:
    """One source's part of the sample, in scratch."""

    account: SourceAccount
    tasks: list[Task[Cutoff]]  # a piece's candidates each
    held_out: list[Excerpt]
    planned: int  # bytes
    taken: int  # bytes, to which whoever reads the candidates adds theirs


def mix(settings: TrainTokenizerSettings) -> list[float | None]:
    """Each source's amount in the recipe's unit. None is all that it has. Only the ratios matter."""
    sources = settings.sources
    unbudgeted = settings.train_units is None and all(source.train_units is None for source in sources)
    if unbudgeted and any(source.weight for source in sources):
        return [1 if source.weight is None else source.weight for source in sources]
    return list(training_budgets(PrepareSettings(sources=sources, train_units=settings.train_units)))


def draw(job: Sampling, inputs: list[Input], runner: Runner, cache: str | None) -> tuple[Sampling, list[Drawn]]:
    """Choose the sample in two passes: the first measures, the second sorts. Gives the job that can read it."""
    settings = job.settings
    size = settings.sample_size if isinstance(settings.sample_size, int) else _EVERYTHING
    tasks = [_spread(number, each, size, settings.seed) for number, each in enumerate(inputs)]
    pieces, count = [task for own in tasks for task in own], partial(count_excerpts, settings.model)
    every_task, _ = shared_out(runner, inputs, job.scratch, cache, pieces, count)
    folded = runner.map(
        Stage("Measuring", measure, dict[int, Sizes], (settings, job.stores), every_task, fold=add_sizes)
    )
    measured = [(folded[0] if folded else {}).get(number, Sizes()) for number in range(len(inputs))]
    reads = reads_by_input(len(inputs), every_task, (measured[task.group].reads[task.key] for task in every_task))
    accounts = [source_account([pair]) for pair in zip(inputs, reads, strict=True)]
    held_out = [held_out_level(sizes.by_text) for sizes in measured]
    totals = [sum(sizes.by_text.values()) for sizes in measured]
    if not any(totals):
        raise InputError("There is no text to train on. Check the input and --text-field.")
    wanted = [
        _wanted(settings, each, own, amount, total, sizes.units)
        for each, own, amount, total, sizes in zip(inputs, tasks, mix(settings), totals, measured, strict=True)
    ]
    budgets = _budgets(settings, size, wanted, [n - spared for n, (_, spared) in zip(totals, held_out, strict=True)])

    # The histograms by position hold the held-out text too, which may lie anywhere in them.
    levels = tuple(
        Levels(level, _reach(sizes.by_position, budget)[0] - 1, _reach(sizes.by_position, budget + spared)[0])
        for sizes, budget, (level, spared) in zip(measured, budgets, held_out, strict=True)
    )
    in_use = {n for sizes, own in zip(measured, levels, strict=True) for n in sizes.by_text if n <= own.held_out}
    job = replace(job, levels=levels, held_out_levels=tuple(sorted(in_use)))
    label = "Counting words" if settings.model == "bpe" else "Sampling"
    results = runner.map(Stage(label, candidates.sort_piece, Sorted, job, every_task))
    by_source: list[list[tuple[Task, Sorted]]] = [[] for _ in inputs]
    for task, result in zip(every_task, results, strict=True):
        by_source[task.group].append((task, result))
    drawn = list(map(partial(_drawn, job), accounts, by_source, budgets))
    job = replace(job, barred=frozenset(excerpt.text for each in drawn for excerpt in each.held_out))
    _share_last_levels(job, drawn, runner)
    return job, drawn


def _drawn(job: Sampling, account: SourceAccount, pieces: list[tuple[Task, Sorted]], budget: int) -> Drawn:
    """Each of its tasks still has the whole source's room."""
    sizes: Histogram = {}
    for _, result in pieces:
        add_to(sizes, result.sizes)
    level, below = _reach(sizes, budget)
    held_out: dict[str, Excerpt] = {}
    for task, result in pieces:
        for excerpt in candidates.read_excerpts(job, task, "held-out") if result.holds_out else ():
            held_out.setdefault(excerpt.text, excerpt)
    tasks = [task._replace(size=result.written, item=Cutoff(level, budget - below)) for task, result in pieces]
    return Drawn(account, tasks, list(held_out.values()), budget, sum(result.counted for _, result in pieces))


def _share_last_levels(job: Sampling, drawn: list[Drawn], runner: Runner) -> None:
    """A source's room in its last level goes to its pieces in order."""
    tasks = [
        Task(task.group, task.number, task.size, task.item.level, task.section) for each in drawn for task in each.tasks
    ]
    sizes = iter(runner.map(Stage("Ending the sample", candidates.size_at_level, int, job, tasks, light=True)))
    for each in drawn:
        used = 0
        for number, task in enumerate(each.tasks):
            each.tasks[number] = task._replace(item=task.item._replace(room=max(0, task.item.room - used)))
            used += next(sizes)


def texts_of(job: Sampling, drawn: list[Drawn]) -> Iterator[str]:
    """Unigram's sample, from scratch. It adds up each source's `taken` as it goes."""
    for each in drawn:
        for task in each.tasks:
            for text, size in candidates.chosen(job, task):
                each.taken += size
                yield text


def _spread(source: int, input: Input, size: int, seed: int) -> list[Task]:
    """A task for every piece or, of a source far larger than the sample, for one from each even stretch of them."""
    count, total = len(input.pieces), sum(piece.size for piece in input.pieces)
    wanted = min(count, max(tuning.FEWEST_TRAINER_PIECES, math.ceil(count * size * _OVERSAMPLING / (total or 1))))
    stretches = [range(n * count // wanted, (n + 1) * count // wanted) for n in range(wanted)]
    numbers = [each[salt(seed, "pieces", input.source.name, each.start) % len(each)] for each in stretches]
    if wanted < count:
        log.info(f"{input.source.name}: sampling from {wanted:,} of its {count:,} pieces, spread evenly over it.")
    return [Task(source, number, input.pieces[number].size, input.pieces[number]) for number in numbers]


def _reach(histogram: Histogram, size: float) -> tuple[int, int]:
    """The level at which the bytes reach `size`, or else the highest, and the bytes below it."""
    level, below, reached = -1, 0, 0
    for each in sorted(histogram):
        if reached >= size:
            break
        level, below, reached = each, reached, reached + histogram[each]
    return level, below


def held_out_level(by_text: Histogram) -> tuple[int, int]:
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
    available = [has if want else 0 for has, want in zip(available, wanted, strict=True)]
    if not any(mix(settings)):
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
