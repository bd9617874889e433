"""A dry run's trial: the job's own stages on a sample, in a temporary folder."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from corpusio import tuning
from corpusio.folders.chain import Phase
from corpusio.manifests.funnel import tally_of
from corpusio.manifests.manifest import SourceAccount
from corpusio.messages.errors import UsageError
from corpusio.sources.files import Piece
from corpusio.sources.unpacking import unpacked
from corpusio.storage.downloads import open_input
from pipelines.engine.runner import Runner
from pipelines.inputs import Input, rough_size
from pipelines.ledger.documents import FeedReader
from pipelines.ledger.sample import Sample
from pipelines.ledger.settle import JobLedgers, open_ledgers, settle_rules
from pipelines.prepare.account import source_accounts
from pipelines.prepare.encode import Account, Encoded, encode
from pipelines.prepare.listing import indexed_shards
from pipelines.prepare.plan import Plan
from pipelines.prepare.run import Run
from pipelines.prepare.writing import describe_writing, packed_if_asked
from pipelines.sections import Splitter
from pipelines.shards.output_folder import OutputFolder
from pipelines.shards.write import plan_shards, write_shards
from transforms.rules.budget import Budget
from transforms.rules.verdicts import OVER_BUDGET, TRAIN, VALIDATION, Verdicts
from transforms.steps import text_steps
from transforms.steps.base import TextStep
from transforms.steps.html import with_pages
from transforms.steps.numbering import Head, Number

_MIN_PIECES = 4
_MIN_PIECES_AFTER = 16  # an earlier sample took some pieces and left others
_EVERYTHING = 1 << 60  # as a budget, it has every unit counted
_UNPACKED_BYTES = 16 << 20  # of a file, to see how well it is packed


class _HeadReader(FeedReader):
    def steps(self, piece: Piece) -> list[TextStep] | None:
        if (source := self.feed.source).limit is not None:
            return None
        steps = with_pages(text_steps(source), source, piece)
        steps.insert(steps.index(Number()), Head(tuning.DRY_RUN_PIECE_BYTES))
        return steps


class Outcome(NamedTuple):
    """What the job made of a feed's sample, in units."""

    scale: float  # from the sample to the feed
    clean: int  # what cleaning left
    held_out: int
    by_use: list[int]  # what training may take, by how often the chain used it
    lacks_validation: bool
    bytes_per_unit: float
    left_out: Counter[str]  # documents, by reason


class Trial(NamedTuple):
    outcomes: list[Outcome]  # by feed
    sources: list[SourceAccount]
    flags: list[str]  # of the rules that clean


def sampled(whole: Input, has_chain: bool) -> Input:
    pieces, least = whole.pieces, _MIN_PIECES_AFTER if has_chain else _MIN_PIECES
    count = min(len(pieces), max(least, len(pieces) * tuning.DRY_RUN_BYTES // max(_size(pieces), 1)))
    return replace(whole, pieces=[pieces[(2 * n + 1) * len(pieces) // (2 * count)] for n in range(count)])


def _size(pieces: list[Piece]) -> int:
    return sum(piece.size for piece in pieces)


def _unpacked_size(piece: Piece) -> float:
    """Pages pack far better than prose, so the start of a compressed file is tried."""
    file = piece.slices[0].file
    if not file.compression or file.member or file.shard or file.kind in ("parquet", "datasets"):
        return rough_size(piece.slices)
    with open_input(file.entry) as stream:
        size, blocks = 0, unpacked(stream, file.compression, file.label)
        while size < _UNPACKED_BYTES and (block := next(blocks, None)) is not None:
            size += len(block)
        return piece.size * size / stream.tell()


def _scale(whole: Input, sample: Sample, accounts: dict[int, Account]) -> float:
    read = 0.0
    for task in sample.pieces:
        tallies = [tally_of(seen.tally) for seen in accounts[task.number].reads if seen.tally]
        text = sum(each.bytes for each in [own[0] for own in tallies] or sample.measured[task.number])  # before steps
        is_cut = text > tuning.DRY_RUN_PIECE_BYTES and whole.source.limit is None
        read += task.size * (min(0.99, text / _unpacked_size(task.item)) if is_cut else 1)
    return _size(whole.pieces) / read if read else 1


def _units(cleaned: tuple[str, ...], verdicts: Verdicts) -> np.ndarray:
    units = verdicts.rows["units"].clip(0)
    return np.array([units[~verdicts.having(*cleaned)].sum(), units[verdicts.having(VALIDATION)].sum()], np.int64)


def _left_out(accounts: dict[int, Account]) -> Counter[str]:
    counts = (own for each in accounts.values() for own in (each.verdicts, *each.dropped.values()))
    total = sum(map(Counter, counts), Counter[str]())
    return Counter({reason: n for reason, n in total.items() if reason not in (TRAIN, VALIDATION, OVER_BUDGET)})


def _outcomes(ledgers: JobLedgers, inputs: list[Input], encoded: Encoded) -> list[Outcome]:
    cleaned = tuple(reason for rule in ledgers.rules if rule.flag for reason in rule.reasons)
    sums, found = ledgers.add_up("Adding up", list(range(len(inputs))), partial(_units, cleaned)), []
    for number, (whole, sample, accounts) in enumerate(zip(inputs, ledgers.samples, encoded.accounts, strict=True)):
        clean, held_out = sums[number].tolist() or (0, 0)
        by_use, too_little = (
            next((has for rule in ledgers.rules if (has := rule.has(split, number)) is not None), [])
            for split in (TRAIN, VALIDATION)
        )
        density, scale = (totals := sample.totals()).bytes / (totals.units or 1), _scale(whole, sample, accounts)
        found.append(Outcome(scale, clean, held_out, by_use or [0], bool(too_little), density, _left_out(accounts)))
    return found


def _taking_each_once(rule: Budget) -> Budget:
    """Further epochs would show nothing new."""
    epochs = {number: min(count, len(rule.by_use[number])) for number, count in rule.epochs.items()}
    cuts = {number: cut for number, cut in rule.cuts.items() if rule.epochs[number] < len(rule.by_use[number])}
    return msgspec.structs.replace(rule, epochs=epochs, cuts=cuts)


def try_job(
    runner: Runner, plan: Plan, inputs: list[Input], samples: list[Input], chain: list[Phase], folder: str
) -> Trial:
    """Training asks for all there is, and validation for the sample's share of its budget."""
    feeds, indexed = [], indexed_shards(chain, plan.feeds, inputs)
    for feed, whole, part in zip(plan.feeds, inputs, samples, strict=True):
        share = (_size(part.pieces) or 1) / (_size(whole.pieces) or 1)
        validation = feed.validation and max(1, round(feed.validation * share))
        feeds.append(replace(feed, train=_EVERYTHING, validation=validation))
    plan = replace(plan, feeds=feeds, settings=msgspec.structs.replace(plan.settings, on_short="take-all", only=None))
    ledgers = open_ledgers(runner, plan.settings, feeds, samples, plan.shaping, folder, folder, indexed)
    ledgers.splitter = Splitter(runner, samples, [], folder, whole=range(len(feeds)))
    for sample in ledgers.samples:
        sample.ledger = replace(sample.ledger, reader=_HeadReader(sample.ledger.feed, sample.ledger.reader.store))
    settle_rules(ledgers)
    ledgers.rules = [_taking_each_once(rule) if isinstance(rule, Budget) else rule for rule in ledgers.rules]
    encoded = encode(runner, plan, ledgers, folder)
    sources = source_accounts(plan, samples, encoded)

    # The shards are written only to be timed.
    run = Run(runner, plan, samples, chain, OutputFolder(folder, "prepare"), folder, folder)
    writing, spools = replace(describe_writing(run, ledgers, encoded), output=folder), packed_if_asked(run, encoded)
    with suppress(UsageError):  # a format may refuse a sample's shards, and take the job's
        tasks = plan_shards(runner, writing, spools, plan.units_per_shard, plan.describe_stream)
        write_shards(runner, writing, tasks, run.checkpoint_of(encoded.folder))
    return Trial(_outcomes(ledgers, inputs, encoded), sources, [rule.flag for rule in ledgers.rules if rule.flag])
