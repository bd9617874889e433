"""A prepare job's account of itself: where each slice is from, and what became of each source."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import Counts, Manifest, SourceAccount, SplitAccount
from corpusio.messages.errors import TokenloomError
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import MixSource
from pipelines.inputs import Input, SliceRead, first_slices, line_bases, paired, source_account
from pipelines.ledger.settle import JobLedgers
from pipelines.prepare.encode import Account, Encoded
from pipelines.prepare.kept_fields import Types
from pipelines.prepare.plan import Plan
from transforms.rules.base import Rule
from transforms.rules.budget import Budget
from transforms.rules.seen import SEEN
from transforms.rules.verdicts import TRAIN, VALIDATION


def _reads(accounts: dict[int, Account], pieces: Collection[int]) -> dict[int, list[SliceRead]]:
    return {number: accounts[number].reads for number in sorted(pieces)}


def slices(plan: Plan, inputs: list[Input], encoded: Encoded, pieces: Sequence[Collection[int]]) -> Batch:
    """A row per slice of the job, with lines numbered as far as these `pieces` of each feed tell."""
    sizes = [sum(len(piece.slices) for piece in each.pieces) for each in inputs]
    table = np.zeros((sum(sizes), 3), np.int64)
    for number, (feed, each, firsts) in enumerate(zip(plan.feeds, inputs, first_slices(inputs), strict=True)):
        files_before = len(inputs[number - 1].listing.files) if feed.own_validation else 0
        reads = paired(each.pieces, _reads(encoded.accounts[number], pieces[number]))
        slices = (firsts[n] + k for n in sorted(pieces[number]) for k in range(len(each.pieces[n].slices)))
        for row, (part, seen), base in zip(slices, reads, line_bases(reads), strict=True):
            table[row] = files_before + part.ordinal, base or 0, seen.start if base is None else 0
    columns = dict(zip(("file", "lines_before", "from_byte"), table.T, strict=True))
    columns["source"] = np.repeat(np.array([feed.source.name for feed in plan.feeds], object), sizes)
    columns["language"] = np.repeat(np.array([feed.source.language for feed in plan.feeds], object), sizes)
    return Batch(columns)


def source_accounts(plan: Plan, inputs: list[Input], encoded: Encoded) -> list[SourceAccount]:
    parts = defaultdict(list)
    for feed, each, accounts in zip(plan.feeds, inputs, encoded.accounts, strict=True):
        parts[feed.source_number].append((each, _reads(accounts, accounts)))
    return list(map(source_account, parts.values()))


def field_types(plan: Plan, encoded: Encoded) -> list[tuple[str, Types]]:
    """Each piece's source, and the types of its kept fields."""
    feeds = zip(plan.feeds, encoded.accounts, strict=True)
    return [(feed.source.name, types) for feed, own in feeds for each in own.values() for types in each.types]


def add_splits(manifest: Manifest, plan: Plan, ledgers: JobLedgers, encoded: Encoded) -> None:
    """Enter what each split asked of each source and got, and what the rules found."""
    held: dict[tuple[str, str], Counts] = defaultdict(Counts)
    rows = Counter[tuple[str, str]]()
    for shard in manifest.shards:
        for name, counts in shard.counts.items():
            held[shard.split, name] += counts
            rows[shard.split, name] += shard.rows_of(name)
    allowed = next((rule.allowed for rule in ledgers.rules if isinstance(rule, Budget)), {})
    for number, feed in enumerate(plan.feeds):
        entry, accounts = manifest.sources[feed.source_number], encoded.accounts[number].values()
        verdicts = sum((Counter(each.verdicts) for each in accounts), Counter())
        reasons = Counter({reason: n for reason, n in verdicts.items() if reason not in (TRAIN, VALIDATION)})
        _warn_of_heavy_losses(entry.name, ledgers.rules if TRAIN in plan.splits else [], verdicts)
        for split, asked in ((TRAIN, feed.train), (VALIDATION, feed.validation)):
            if split not in plan.splits or (feed.own_validation if split == TRAIN else asked == 0):
                continue
            dropped = sum((Counter(each.dropped.get(split)) for each in accounts), Counter())
            by_steps = dropped.total()
            dropped += reasons if feed.own_validation == (split == VALIDATION) else Counter()
            got = getattr(held[split, entry.name], plan.layout.unit) or 0
            known = next((has for rule in ledgers.rules if (has := rule.has(split, number)) is not None), None)
            available = got if known is None else sum(known)
            if asked is not None:
                limit = asked if known is None else allowed[number] if split == TRAIN else available
                _check_budget(plan, feed.source, split, asked, min(asked, limit), got)
            # The unread pieces are taken to be like the sample, before validation took its part of that.
            share, held_out = ledgers.samples[number].share if split == TRAIN and asked else 1, feed.validation or 0
            if split == TRAIN and asked is None and (documents := rows[split, entry.name]):
                # No units were counted, so the documents that it did not take are taken to be like those it did.
                taken = verdicts[TRAIN] - by_steps
                available, share, held_out = got * taken // documents, taken / (taken + verdicts[SEEN]), 0
            entry.splits[split] = SplitAccount(
                asked=asked,
                available=available,
                got=got,
                shortfall=0 if asked is None else asked - got,
                epochs=_rounded(got / ((available + held_out) / share - held_out)) if available else 0,
                epochs_estimated=share < 1,
                dropped=dict(sorted(dropped.items())),
                units_cut=sum(each.units_cut.get(split, 0) for each in accounts),
            )
            _warn_of_remainders(entry.name, split, entry.splits[split], plan.layout.unit)
        entry.splits = dict(sorted(entry.splits.items()))


def _warn_of_remainders(source: str, split: str, entry: SplitAccount, unit: str) -> None:
    if entry.units_cut > entry.got:
        logging.getLogger("tokenloom").warning(
            f"--drop-remainder discarded {plural(entry.units_cut, unit)} of {source} and kept {entry.got:,} "
            f"for {split}. For rows of one length that keep every token, use --pack in place of it and --max-length."
        )


def _warn_of_heavy_losses(source: str, rules: list[Rule], verdicts: Counter[str]) -> None:
    cleaning = [rule for rule in rules if rule.flag]
    for number, rule in enumerate(cleaning):
        taken = sum(
            verdicts[reason] for reason in rule.reasons if not any(reason in r.reasons for r in cleaning[:number])
        )
        if 5 * taken > verdicts.total():
            logging.getLogger("tokenloom").warning(
                f"{rule.flag} left out {taken / verdicts.total():.0%} of {source}'s documents ({taken:,} of "
                f"{verdicts.total():,}). If you did not expect that, see `tokenloom report`."
            )


def _rounded(epochs: float) -> float:
    """A small budget from a huge source must not come to 0."""
    return round(epochs, 4) if epochs >= 0.01 else float(f"{epochs:.3g}")


def _check_budget(plan: Plan, own: MixSource, split: str, asked: int, planned: int, got: int) -> None:
    """A cut may miss by a chunk under --drop-remainder, by the markers, or by part of a character. No further.

    A masked source is not cut, so it may miss by an example.
    """
    unit, slack = plan.layout.unit, (plan.settings.max_length or 0) * plan.settings.drop_remainder + 4
    source, slack = own.name, plan.settings.max_length or plan.settings.pack or planned if own.masked else slack
    if not planned - slack <= got <= planned:
        raise TokenloomError(
            f"{source}'s {split} split came to {plural(got, unit)} where {planned:,} were selected. An input must "
            "have changed during the run without its version changing. Run again with --overwrite."
        )
    if got < asked:
        why = "its examples are never cut" if own.masked else "no cut meets it exactly"
        why = "that is all there is" if planned < asked else why
        message = f"{source} gives {plural(got, unit)} to {split}, {asked - got:,} under its budget: {why}."
        logging.getLogger("tokenloom").warning(message)
