"""--dry-run: what a prepare job would find and write. Its own rules run on a sample, in a temporary folder."""

import tempfile
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET

from corpusio import tuning
from corpusio.batches.batch import Batch
from corpusio.folders.chain import Phase
from corpusio.settings.jobs import PrepareSettings
from corpusio.sources.files import Piece
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Task
from pipelines.execution import Execution
from pipelines.inputs import Input, SliceRead, check_inputs, files_of, rough_size
from pipelines.ledger.documents import FeedReader
from pipelines.ledger.sample import Sample
from pipelines.ledger.settle import JobLedgers, open_ledgers, settle_rules
from pipelines.prepare.checks import disk_needed
from pipelines.prepare.listing import indexed_shards, list_feeds, training_inputs
from pipelines.prepare.phases import open_chain
from pipelines.prepare.plan import Plan, make_plan, resolve
from pipelines.results import Forecast, SourceForecast
from pipelines.sections import Splitter
from transforms.count import BYTES_PER_UNIT
from transforms.rules.verdicts import TRAIN, VALIDATION, Verdicts

_MIN_PIECES = 4
_MIN_PIECES_AFTER = 16  # an earlier sample took some pieces and left others
_EVERYTHING = 1 << 60  # as a budget, it has every unit counted


class _HeadReader(FeedReader):
    def documents(
        self, task: Task[Piece], reads: list[SliceRead], keep: tuple[str, ...] = ()
    ) -> Generator[Batch, None, None]:
        size = 0
        with closing(super().documents(task, reads, keep)) as batches:
            for batch in batches:
                yield batch
                size += sum(len(text.encode()) for text in batch["text"])
                if size > tuning.DRY_RUN_PIECE_BYTES and self.feed.source.limit is None:
                    return


class _Outcome(NamedTuple):
    """What the rules made of a feed's sample, in units."""

    scale: float  # from the sample to the feed
    clean: int  # what cleaning left
    held_out: int
    by_use: list[int]  # what training may take, by how often the chain used it
    lacks_validation: bool
    bytes_per_unit: float


def _spread(whole: Input, least: int) -> Input:
    pieces = whole.pieces
    count = min(len(pieces), max(least, len(pieces) * tuning.DRY_RUN_BYTES // max(_size(pieces), 1)))
    return replace(whole, pieces=[pieces[(2 * n + 1) * len(pieces) // (2 * count)] for n in range(count)])


def _size(pieces: list[Piece]) -> int:
    return sum(piece.size for piece in pieces)


def _scale(whole: Input, sample: Sample) -> float:
    read = 0.0
    for task in sample.pieces:
        text = sum(each.bytes for each in sample.measured[task.number])
        is_cut = text > tuning.DRY_RUN_PIECE_BYTES and whole.source.limit is None
        read += task.size * (min(0.99, text / rough_size(task.item.slices)) if is_cut else 1)
    return _size(whole.pieces) / read if read else 1


def _units(cleaned: tuple[str, ...], verdicts: Verdicts) -> np.ndarray:
    units = verdicts.rows["units"].clip(0)
    return np.array([units[~verdicts.having(*cleaned)].sum(), units[verdicts.having(VALIDATION)].sum()], np.int64)


def _try_rules(runner: Runner, plan: Plan, inputs: list[Input], chain: list[Phase], folder: str) -> JobLedgers:
    """Training asks for all there is, and validation for the sample's share of its budget."""
    sampled = [_spread(each, _MIN_PIECES_AFTER if chain else _MIN_PIECES) for each in inputs]
    feeds = []
    for feed, whole, part in zip(plan.feeds, inputs, sampled, strict=True):
        share = (_size(part.pieces) or 1) / (_size(whole.pieces) or 1)
        validation = feed.validation and max(1, round(feed.validation * share))
        feeds.append(replace(feed, train=_EVERYTHING, validation=validation))
    settings = msgspec.structs.replace(plan.settings, on_short="take-all", only=None)
    indexed = indexed_shards(chain, plan.feeds, inputs)
    ledgers = open_ledgers(runner, settings, feeds, sampled, plan.shaping, folder, folder, indexed)
    ledgers.splitter = Splitter(runner, sampled, [], folder, whole=range(len(feeds)))
    for sample in ledgers.samples:
        sample.ledger = replace(sample.ledger, reader=_HeadReader(sample.ledger.feed, sample.ledger.reader.store))
    settle_rules(ledgers)
    return ledgers


def _findings(ledgers: JobLedgers, inputs: list[Input]) -> list[_Outcome]:
    cleaned = tuple(reason for rule in ledgers.rules if rule.flag for reason in rule.reasons)
    sums, found = ledgers.add_up("Adding up", list(range(len(inputs))), partial(_units, cleaned)), []
    for number, (whole, sample) in enumerate(zip(inputs, ledgers.samples, strict=True)):
        clean, held_out = sums[number].tolist() or (0, 0)
        by_use, too_little = (
            next((has for rule in ledgers.rules if (has := rule.has(split, number)) is not None), [])
            for split in (TRAIN, VALIDATION)
        )
        density = (totals := sample.totals()).bytes / (totals.units or 1)
        found.append(_Outcome(_scale(whole, sample), clean, held_out, by_use or [0], bool(too_little), density))
    return found


def forecast(settings: PrepareSettings, execution: Execution) -> Forecast:
    settings, chain = open_chain(resolve(settings), execution)
    feeds, inputs = list_feeds(settings, chain, execution)
    here = msgspec.structs.replace(execution, runner="DirectRunner", beam_options=())
    with tempfile.TemporaryDirectory() as folder, Runner(here, rough_size(files_of(inputs)), [], folder) as runner:
        plan = make_plan(settings, feeds)
        check_inputs(runner, training_inputs(feeds, inputs))
        findings = _findings(ledgers := _try_rules(runner, plan, inputs, chain, folder), inputs)

    # A copy of a document may lie in any source, so one that was sampled leaves all in doubt.
    unsure = [rule.flag for rule in ledgers.rules if rule.flag and any(found.scale != 1 for found in findings)]
    sources, streams, text = [], Counter[int](), 0.0
    for feed, found in zip(feeds, findings, strict=True):
        uses = [round(each * found.scale) for each in found.by_use]
        has_held_out = round(found.held_out * found.scale)
        held_out = has_held_out if feed.validation is None or found.lacks_validation else feed.validation
        train = feed.allowed(uses) if feed.train is None else min(feed.train, feed.allowed(uses))
        lacking = {TRAIN: feed.train != 0 and train < (feed.train or 1), VALIDATION: found.lacks_validation}
        for split, amount in ((TRAIN, train), (VALIDATION, held_out)):
            if split in plan.splits and amount:
                streams[plan.stream(split, feed.source_number)] += amount
                text += amount * found.bytes_per_unit
        # An estimate promises nothing. Only a sample that meets both budgets by itself does.
        spare = [found.by_use[0] + found.held_out - (feed.validation or 0), *found.by_use[1:]]
        suffices = found.scale == 1 or (spare[0] >= 0 and feed.allowed(spare) >= (feed.train or 0))
        is_sure = (suffices and not unsure) or not (feed.train or feed.validation)
        sources.append(
            SourceForecast(
                name=feed.source.name + (" (own validation)" if feed.own_validation else ""),
                available=round(found.clean * found.scale),
                estimated=found.scale != 1 or bool(unsure),
                train=feed.train,
                validation=feed.validation,
                epochs=round((train if feed.train is None else feed.train) / sum(uses), 4) if sum(uses) else 0,
                short=any(lacking[split] for split in plan.splits) or (False if is_sure else None),
                left=uses[0] + held_out if chain else UNSET,
            )
        )
    shards = dict.fromkeys(plan.splits, 0)
    for stream, amount in streams.items():
        shards[plan.describe_stream(stream)[0]] += -(-amount // plan.units_per_shard)
    tokens = streams.total() if plan.layout.unit == "tokens" else text / BYTES_PER_UNIT["tokens"].least
    scratch, written = disk_needed(plan, text, tokens)
    return Forecast(plan.layout.unit, sources, shards, written, scratch, unsure)
