"""Encoding: documents become examples as their verdicts say, in spools that are in input order or shuffled."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio import storage
from corpusio.batches.batch import LOSS_MASK, Batch
from corpusio.batches.columns import to_arrow
from corpusio.settings.storing import stored
from corpusio.sources.files import Piece
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.inputs import SliceRead, joined_reads, rough_size
from pipelines.ledger.sample import Sample
from pipelines.ledger.settle import JobLedgers
from pipelines.ledger.verdicts import Judge
from pipelines.prepare.input_order import InputOrder
from pipelines.prepare.kept_fields import Types, note_types
from pipelines.prepare.plan import Plan
from pipelines.shards.joining import Joining
from pipelines.shards.shuffle import spool_shuffled
from pipelines.shards.spools import Spool, spool_in_order
from tokenizer.spellings import Spellings, warn_of_spellings
from transforms.count import BYTES_PER_UNIT
from transforms.filling import example_tokens
from transforms.hashing import grouped
from transforms.identity import shuffle_keys
from transforms.rules.verdicts import TRAIN, VALIDATION, Verdicts
from transforms.steps import split_at_sizing, token_steps
from transforms.steps.base import key_of, through
from transforms.steps.cuts import NO_CAP

_ROW_BYTES = 110  # of a spool's columns, without ids and text


class Account(Struct):
    """What became of a piece's documents."""

    reads: list[SliceRead] = []
    verdicts: dict[str, int] = {}
    dropped: dict[str, dict[str, int]] = {}  # by token steps: by split, and then by reason
    units_cut: dict[str, int] = {}  # by split
    types: list[Types] = []  # of the kept fields, by section
    spellings: Spellings = msgspec.field(default_factory=Spellings)


@dataclass(frozen=True)
class Encoded:
    folder: str
    spools: list[Spool]
    accounts: list[dict[int, Account]]  # by feed and piece


@dataclass(frozen=True)
class _Encoding:
    plan: Plan
    judge: Judge
    order: InputOrder | None


def _epochs(documents: Batch, each_differs: bool) -> Iterator[tuple[range, Batch]]:
    """Runs of epochs that take the same documents. A document's cap holds only in its last."""
    epochs, caps = documents["epochs"], documents["cap"]
    ends = sorted({0, *np.unique(epochs).tolist(), *(epochs[caps < NO_CAP] - 1).tolist()})
    for start, stop in pairwise(range(ends[-1] + 1) if each_differs else ends):
        capped = documents.add(cap=np.where(epochs == stop, caps, NO_CAP), use=start + documents["used"])
        yield range(start, stop), capped.take((epochs >= stop).nonzero()[0])


def _chosen(documents: Batch, verdicts: Verdicts, plan: Plan) -> Batch:
    """Those that are written, with what their verdicts say."""
    caps, epochs = np.full(len(documents), NO_CAP), verdicts.epochs * verdicts.having(*plan.splits)
    caps[list(verdicts.caps)] = list(verdicts.caps.values())
    return documents.add(
        epochs=epochs,
        cap=caps,
        used=verdicts.earlier["used"],
        held_out=verdicts.having(VALIDATION),
        slice=documents["slice"] + verdicts.piece,
    ).take(epochs.nonzero()[0])


def _as_spooled(examples: Batch, schema: pa.Schema, language: str | None) -> Batch:
    """`language` is their source's."""
    spelled = {name: list(map(msgspec.json.encode, examples[name])) for name in ("id", "fields") if name in examples}
    if "group_name" in examples:
        examples = examples.add(group=[name or None for name in examples["group_name"]])
    labels = {"id": None, "language": language, "group": None, "parts": None}  # which another source's rows may have
    absent = {name: [labels[name]] * len(examples) for name in labels if name in schema.names and name not in examples}
    trained = {"trained_tokens": examples.totals(LOSS_MASK)} if LOSS_MASK in examples.tokens else {}
    return examples.add(
        **trained,
        number=examples["document"],
        hash=examples["original"],
        truncated=examples["truncated"] | (examples["original"] != examples["hash"]),
        tokens=examples.lengths if examples.tokens else np.zeros(len(examples), np.int64),
        **absent,
        **spelled,
    )


def _encode_piece(job: _Encoding, task: Task[Piece]) -> tuple[Account, Iterator[pa.RecordBatch]]:
    plan, ledger = job.plan, job.judge.ledgers[task.group]
    account = Account([], Counter(), {split: Counter() for split in plan.splits}, Counter(), [{}])
    feed, (_, each_use) = ledger.feed, split_at_sizing(token_steps(ledger.shaping))

    def count_dropped(batch: Batch) -> None:
        for reason, part in batch.dropped:
            for held_out, members in grouped(part["held_out"].astype(int)):
                account.dropped[split := VALIDATION if held_out else TRAIN][reason] += len(members)
                account.units_cut[split] += int(part["remainder"][members].sum()) if "remainder" in part else 0

    def spooled(documents: Batch, split: str) -> Iterator[pa.RecordBatch]:
        for epochs, chosen in _epochs(documents, each_differs=bool(feed.source.fim)):
            examples = _as_spooled(through(each_use, chosen), plan.spool_schema, feed.source.language)
            if 0 in epochs:
                count_dropped(examples)
                account.units_cut[split] += int(examples["remainder"].sum())
            examples = examples.add(stream=np.full(len(examples), plan.stream(split, feed.source_number)))
            for epoch in epochs:
                grouping, uses = ledger.shaping.grouped, epoch + examples["used"]
                if job.order:
                    keys = job.order.keys(task.group, examples["place"], uses if grouping else epoch)
                else:
                    keys = shuffle_keys(examples["whole" if grouping else "identity"], plan.settings.seed, uses)
                yield to_arrow(examples.add(key=keys, epoch=np.full(len(examples), epoch)), plan.spool_schema)

    def batches() -> Iterator[pa.RecordBatch]:
        with ledger.whole_steps(task, last_use=True) as whole_steps:
            for documents, verdicts in job.judge.documents(task, account.reads, plan.settings.keep_fields):
                note_types(account.types[0], documents, task.item)
                account.spellings.look(documents["text"], ledger.shaping.tokenizer)
                for verdict, count in verdicts.counts().items():
                    account.verdicts[verdict] += count
                documents = documents.add(place=job.order.places(verdicts)) if job.order else documents
                count_dropped(documents := whole_steps(_chosen(documents, verdicts, plan)))
                for split in plan.splits:
                    own = (documents["held_out"] == (split == VALIDATION)).nonzero()[0]
                    yield from spooled(replace(documents, dropped=()).take(own), split)

    return account, batches()


def _joined(sections: list[tuple[Task[Piece], Account]]) -> Account:
    accounts = [account for _, account in sections]
    if len(accounts) == 1:
        return accounts[0]
    total = Account(joined_reads([each.reads for each in accounts], sections[0][0].item))
    for each in accounts:
        for name in ("verdicts", "units_cut"):
            setattr(total, name, dict(Counter(getattr(total, name)) + Counter(getattr(each, name))))
        for split, reasons in each.dropped.items():
            total.dropped[split] = dict(Counter(total.dropped.get(split)) + Counter(reasons))
        total.types += each.types
        total.spellings.add(each.spellings)
    return total


def _stream_sizes(plan: Plan, samples: list[Sample]) -> np.ndarray:
    """About how many bytes of spools each stream has: by the ledgers where there are any, else by the files' sizes."""
    shaping, sizes = plan.shaping, np.zeros(2 * len(plan.settings.sources))
    per_byte = shaping.keep_text + (0.5 * plan.layout.id_bytes if shaping.tokenizer else 0)
    for feed, sample in zip(plan.feeds, samples, strict=True):
        text = documents = 0.0
        for task in sample.pieces:
            known = sample.measured.get(task.number)
            text += (size := sum(each.bytes for each in known) if known else rough_size(task.item.slices))
            documents += sum(each.documents for each in known) if known else size / 1000
        examples = documents + (text / 3 / shaping.max_length if shaping.max_length else 0)
        units = (
            sample.totals().units
            if feed.train and "train" in plan.splits
            else text / BYTES_PER_UNIT[shaping.unit].least
        )
        for split, budget in (("train", feed.train), ("validation", feed.validation)):
            share = (
                (feed.most_epochs if split == "train" else 1)
                if budget is None
                else min(budget / (units or 1), max(feed.source.max_epochs, 1))
            )
            sizes[plan.stream(split, feed.source_number)] += share * (examples * _ROW_BYTES + text * per_byte)
    return sizes * [plan.describe_stream(stream)[0] in plan.splits for stream in range(len(sizes))]


def encode(runner: Runner, plan: Plan, ledgers: JobLedgers, scratch: str) -> Encoded:
    settings, joining = plan.settings, None
    order = InputOrder.of(ledgers) if settings.no_shuffle and settings.has_groups else None
    job = _Encoding(plan, ledgers.judge, order)
    steps = [key_of("", token_steps(sample.ledger.shaping)) for sample in ledgers.samples]
    unwritten = msgspec.structs.replace(settings, format=(), units_per_shard=None, block_size=None, pad_token=None)
    key = ledgers.key("examples", range(len(plan.feeds)), steps, plan.spool_schema.names, stored(unwritten))
    folder = storage.join(scratch, key)
    tasks = ledgers.splitter.spread([task for sample in ledgers.samples for task in sample.pieces])
    stage = Stage("Encoding", _encode_piece, Account, job, tasks)
    if settings.has_groups:
        shapings = [(s.ledger.first_slices[0], s.ledger.shaping) for s in ledgers.samples if s.ledger.first_slices]
        joining = Joining(shapings, plan.layout.token_types if plan.shaping.tokenizer else {}, example_tokens(settings))
    if settings.no_shuffle and not joining:
        accounts, spools = spool_in_order(runner, stage, folder)
    else:
        accounts, spools = spool_shuffled(
            runner, stage, folder, _stream_sizes(plan, ledgers.samples), plan.spool_schema, joining
        )
    by_feed: list[dict[int, Account]] = [{} for _ in plan.feeds]
    for (feed_number, number), own in groupby(zip(tasks, accounts, strict=True), lambda pair: pair[0][:2]):
        by_feed[feed_number][number] = _joined(list(own))
    for feed, pieces in zip(plan.feeds, by_feed, strict=True):
        warn_of_spellings(feed.source.name, (each.spellings for each in pieces.values()))
    return Encoded(folder, spools, by_feed)
