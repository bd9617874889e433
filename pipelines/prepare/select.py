"""Selecting: validation first, then the rank at which each training budget ends. It reads only ledgers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from corpusio import storage
from corpusio.errors import InputError
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage
from pipelines.ledger.documents import Job, PieceTask
from pipelines.ledger.measure import Survey, read_ledger
from pipelines.prepare.dedup import Ledger, Mask, Masks, find_duplicates
from pipelines.prepare.plan import Feed
from transforms.select import CANDIDATE, LEDGER, RANK_BUCKETS, Cut, cut_at, lowest_candidates, reach, units_by_rank
from transforms.shuffle import HASH, buckets, contains, hash_numbers, ranks, salt

ByFeed = dict[int, bytes]
_LIGHT = 1 << 28  # bytes of ledgers that the driver reads sooner than a cluster starts


class TooSmall(InputError):
    """A source cannot meet its budget."""


@dataclass
class Share:
    """What a feed gives to each split."""

    held_out: np.ndarray | None = None  # the ranks of validation's documents, sorted; None is all
    held_out_cut: Cut | None = None
    held_out_pieces: frozenset[int] = frozenset()
    epochs: int = 1  # of training, whole
    cut: Cut | None = None  # where one more epoch ends
    available: dict[str, int] = field(default_factory=dict)  # by split, where a budget made it known


@dataclass(frozen=True)
class Selection:
    job: Job
    shares: list[Share]
    masks: Masks = field(default_factory=Masks)
    barred: np.ndarray = field(default_factory=lambda: np.empty(0, HASH))  # validation's hashes, sorted

    def mask(self, feed: int, piece: int) -> Mask:
        return Mask(None) if self.job.plan.feeds[feed].own_validation else self.masks.of(piece)


def everything(job: Job) -> Selection:
    return Selection(job, [Share(held_out=np.empty(0, np.uint64)) for _ in job.plan.feeds])


def _kept_rows(selection: Selection, ledger: Ledger) -> Iterator[np.ndarray]:
    mask = selection.mask(ledger.feed, ledger.id)
    for first, rows in read_ledger(selection.job, ledger.id):
        yield rows[mask.keeps(first, len(rows)) & ~contains(selection.barred, rows["hash"])]


def _lowest(selection: Selection, feed: int, *parts: np.ndarray) -> np.ndarray:
    budget = selection.job.plan.feeds[feed].validation
    return np.concatenate(parts) if budget is None else lowest_candidates(np.concatenate(parts), budget)


def _candidates(selection: Selection, ledger: Ledger) -> ByFeed:
    plan, best = selection.job.plan, np.empty(0, CANDIDATE)
    feed = plan.feeds[ledger.feed]
    for rows in _kept_rows(selection, ledger):
        rows = rows if feed.validation is None else rows[rows["units"] > 0]
        found = np.empty(len(rows), CANDIDATE)
        found["order"] = ranks(hash_numbers(rows["hash"]), salt(plan.settings.seed, "validation", feed.source.name))
        found["hash"], found["rank"], found["units"] = rows["hash"], rows["rank"], rows["units"]
        found["piece"] = ledger.id
        best = _lowest(selection, ledger.feed, best, found)
    return {ledger.feed: best.tobytes()}


def _merge_candidates(selection: Selection, ours: ByFeed, theirs: ByFeed) -> ByFeed:
    both = {
        feed: _lowest(selection, feed, *(np.frombuffer(side[feed], CANDIDATE) for side in (ours, theirs))).tobytes()
        for feed in ours.keys() & theirs.keys()
    }
    return ours | theirs | both


def _histogram(selection: Selection, ledger: Ledger) -> ByFeed:
    blocks = (units_by_rank(rows[rows["units"] > 0]) for rows in _kept_rows(selection, ledger))
    return {ledger.feed: sum(blocks, np.zeros(RANK_BUCKETS, np.int64)).tobytes()}


def _add_histograms(_: Selection, ours: ByFeed, theirs: ByFeed) -> ByFeed:
    both = {
        feed: (np.frombuffer(ours[feed], np.int64) + np.frombuffer(theirs[feed], np.int64)).tobytes()
        for feed in ours.keys() & theirs.keys()
    }
    return ours | theirs | both


def _last_bucket(context: tuple[Selection, dict[int, tuple[int, int]]], ledger: Ledger) -> bytes:
    selection, ends = context
    return b"".join(
        rows[(buckets(rows["rank"], RANK_BUCKETS) == ends[ledger.feed][0]) & (rows["units"] > 0)].tobytes()
        for rows in _kept_rows(selection, ledger)
    )


def _run(runner: Runner, stage: Stage) -> list:
    return runner.map(stage, light=sum(ledger.size for ledger in stage.tasks) < _LIGHT)


def _hold_out(runner: Runner, selection: Selection, ledgers: list[Ledger]) -> Selection:
    feeds = selection.job.plan.feeds
    tasks = [ledger for ledger in ledgers if feeds[ledger.feed].validation != 0]
    found = _run(runner, Stage("Choosing validation", _candidates, ByFeed, selection, tasks, _merge_candidates))
    barred = [selection.barred]
    for number, (feed, share) in enumerate(zip(feeds, selection.shares, strict=True)):
        rows = np.frombuffer(found[0].get(number, b"") if found else b"", CANDIDATE)
        barred.append(rows["hash"])
        share.held_out = None if feed.validation is None else np.sort(rows["rank"])
        share.held_out_pieces = frozenset(rows["piece"].tolist())
        if feed.validation:
            if (units := int(rows["units"].sum())) >= feed.validation:
                share.held_out_cut = cut_at(rows, feed.validation)
            else:
                share.available["validation"] = units
    return replace(selection, barred=np.sort(np.concatenate(barred)))


def allowed(feed: Feed, available: int) -> int:
    """The most that a feed may give to training."""
    return int(available * Fraction(str(feed.source.max_epochs)))


def _count_available(runner: Runner, selection: Selection, ledgers: list[Ledger]) -> dict[int, np.ndarray]:
    feeds = selection.job.plan.feeds
    tasks = [ledger for ledger in ledgers if feeds[ledger.feed].train]
    found = _run(runner, Stage("Selecting", _histogram, ByFeed, selection, tasks, _add_histograms))
    histograms = {feed: np.frombuffer(data, np.int64) for feed, data in (found[0] if found else {}).items()}
    for number, (feed, share) in enumerate(zip(feeds, selection.shares, strict=True)):
        if feed.train is not None:
            share.available["train"] = int(np.sum(histograms.get(number, 0)))
    return histograms


def _place_cuts(runner: Runner, selection: Selection, ledgers: list[Ledger], histograms: dict[int, np.ndarray]) -> None:
    ends = {}
    for number, (feed, share) in enumerate(zip(selection.job.plan.feeds, selection.shares, strict=True)):
        if feed.train is not None:
            available = share.available["train"]
            share.epochs, rest = divmod(min(feed.train, allowed(feed, available)), available or 1)
            if rest:
                ends[number] = reach(histograms[number], rest)
    tasks = [ledger for ledger in ledgers if ledger.feed in ends]
    found = _run(runner, Stage("Selecting", _last_bucket, bytes, (selection, ends), tasks))
    for number, (_, units) in ends.items():
        rows = np.frombuffer(b"".join(b for task, b in zip(tasks, found, strict=True) if task.feed == number), LEDGER)
        selection.shares[number].cut = cut_at(rows[np.argsort(rows["rank"])], units)


def _shortfall(feed: Feed, share: Share, unit: str) -> str | None:
    name = feed.source.name
    if feed.validation and (has := share.available.get("validation")) is not None:
        return (
            f"{name} has {has:,} {unit} of distinct text for validation, {feed.validation - has:,} short of the "
            f"{feed.validation:,} asked. Lower --validation-units, or use --on-short take-all."
        )
    available, epochs = share.available.get("train", 0), feed.source.max_epochs
    if feed.train and feed.train > allowed(feed, available):
        repeat = f"allow repeats with --max-epochs {-(-feed.train * 100 // available) / 100:g}, " if available else ""
        return (
            f"{name} has {available:,} {unit} for training, {feed.train - allowed(feed, available):,} short of the "
            f"{feed.train:,} asked{f' at {epochs:g} epochs' if epochs != 1 else ''}. "
            f"Lower its budget, {repeat}or take what there is with --on-short take-all."
        )
    return None


def select(runner: Runner, job: Job, survey: Survey) -> tuple[Selection, list[list[PieceTask]]]:
    """The selection, and per feed the pieces that it is from."""
    plan, attempt = job.plan, 0
    while True:
        sample = survey.sample()
        ledgers = [Ledger(task.feed, task.id, survey.measured[task.id].documents) for own in sample for task in own]
        selection = everything(job)
        if plan.settings.dedup:
            shared = [ledger for ledger in ledgers if not plan.feeds[ledger.feed].own_validation]
            folder = storage.join(job.scratch, f"duplicates-{attempt}")
            selection = replace(selection, masks=find_duplicates(runner, job, shared, folder))
        selection = _hold_out(runner, selection, ledgers)
        histograms = _count_available(runner, selection, ledgers)

        # Repeats are for a source that is too small, never for a sample that is.
        wanting = [
            number
            for number, (feed, share) in enumerate(zip(plan.feeds, selection.shares, strict=True))
            if "validation" in share.available
            or (feed.train or 0) > min(has := share.available.get("train", 0), allowed(feed, has))
        ]
        if not [number for number in wanting if survey.widen(number)]:
            break
        attempt += 1
    problems = [_shortfall(*pair, plan.layout.unit) for pair in zip(plan.feeds, selection.shares, strict=True)]
    if any(problems) and plan.settings.on_short == "fail":
        raise TooSmall("\n".join(filter(None, problems)))
    _place_cuts(runner, selection, ledgers, histograms)
    return selection, sample
