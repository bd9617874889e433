"""A prepare job's account of itself: where each slice is from, and what became of each source."""

import logging
from collections import Counter

import numpy as np

from corpusio.errors import TokenloomError
from corpusio.folders.manifest import Counts, Shard, SourceRecord, SplitRecord
from pipelines.inputs import Input, SliceRead, line_bases, paired, source_record
from pipelines.ledger.documents import PieceTask
from pipelines.prepare import select
from pipelines.prepare.encode import Account
from pipelines.prepare.plan import Plan
from pipelines.shards.write import ORIGIN

Tallies = list[dict[int, list[SliceRead]]]  # per feed, by piece number


def origins(plan: Plan, inputs: list[Input], tasks: list[list[PieceTask]], tallies: Tallies) -> np.ndarray:
    table = np.zeros(sum(len(piece.slices) for each in inputs for piece in each.pieces), ORIGIN)
    for number, (feed, each) in enumerate(zip(plan.feeds, inputs, strict=True)):
        files_before = len(inputs[number - 1].listing.files) if feed.own_validation else 0
        slices = [tasks[number][n].id + k for n in sorted(tallies[number]) for k in range(len(each.pieces[n].slices))]
        reads = paired(each.pieces, tallies[number])
        table[slices] = [
            (feed.number, files_before + part.ordinal, base or 0, seen.start if base is None else 0)
            for (part, seen), base in zip(reads, line_bases(reads), strict=True)
        ]
    return table


def source_records(plan: Plan, inputs: list[Input], tallies: Tallies) -> list[SourceRecord]:
    return [
        source_record([(inputs[n], tallies[n]) for n, feed in enumerate(plan.feeds) if feed.number == source])
        for source in range(len(plan.settings.sources))
    ]


def add_splits(
    records: list[SourceRecord],
    selection: select.Selection,
    accounts: list[tuple[PieceTask, Account]],
    shards: list[Shard],
) -> None:
    """Enter what each split asked of each source and got, having checked that the shards agree with the plan."""
    plan = selection.job.plan
    for number, (feed, share) in enumerate(zip(plan.feeds, selection.shares, strict=True)):
        record, own = records[feed.number], [account for task, account in accounts if task.feed == number]
        for split, asked in (("train", feed.train), ("validation", feed.validation)):
            applies = asked != 0 if split == "validation" else not feed.own_validation
            if split not in plan.splits or not applies:
                continue
            counts = sum((s.counts.get(record.name, Counts()) for s in shards if s.split == split), Counts())
            got = getattr(counts, plan.layout.unit) or 0
            available = share.available.get(split, got)
            limit = select.allowed(feed, available) if split == "train" else share.available.get(split, asked or 0)
            if asked is not None:
                _check_budget(plan, f"{record.name}'s {split} split", got, min(asked, limit))
            record.splits[split] = SplitRecord(
                asked=asked,
                available=available,
                got=got,
                shortfall=0 if asked is None else asked - got,
                epochs=round(got / available, 4) if available else 0,
                dropped=dict(sorted(sum((Counter(each.dropped.get(split)) for each in own), Counter()).items())),
                units_cut=sum(each.units_cut.get(split, 0) for each in own),
            )
            if asked is not None and got < asked:
                why = "that is all there is" if limit < asked else "no cut meets it exactly"
                logging.getLogger("tokenloom").warning(
                    "%s gives %s %s to %s, %s under its budget: %s.",
                    *(record.name, f"{got:,}", plan.layout.unit, split, f"{asked - got:,}", why),
                )


def _check_budget(plan: Plan, what: str, got: int, planned: int) -> None:
    """A cut may miss by a chunk under --drop-remainder, by the markers, or by part of a character. No further."""
    slack = (plan.settings.max_length or 0) * plan.settings.drop_remainder + 4
    if not planned - slack <= got <= planned:
        raise TokenloomError(
            f"{what} came to {got:,} {plan.layout.unit} where {planned:,} were selected. An input must have changed "
            "during the run without its version changing. Run again with --overwrite."
        )
