"""Running the rules: each is settled over the ledgers, as those before it judge them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from corpusio import storage
from corpusio.folders.chain import IndexedShard
from corpusio.manifests.manifest import Manifest
from corpusio.settings.jobs import PrepareSettings
from corpusio.sources.files import Section
from corpusio.storage import Written
from corpusio.storage.row_files import read_blocks
from pipelines.engine.checkpoints import intact
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Stage, Task
from pipelines.inputs import Input, first_slices
from pipelines.ledger.documents import FeedReader
from pipelines.ledger.measure import Ledger, Measured
from pipelines.ledger.regroup import conclude, mark, regroup
from pipelines.ledger.sample import Sample, choose_storing, measure
from pipelines.ledger.texts import Digest, encoded, read_again
from pipelines.ledger.verdicts import Judge
from pipelines.sections import Splitter
from transforms.feeds import Feed
from transforms.rules import rules_of
from transforms.rules.base import Regrouping, Rule, Totals, Work
from transforms.rules.validation import Validation
from transforms.rules.verdicts import Marks
from transforms.steps.base import Shaping

ByFeed = dict[int, bytes]


def _sum(parts: Iterable[bytes]) -> bytes:
    arrays = [np.frombuffer(part, np.int64) for part in parts]
    total = np.zeros(max(map(len, arrays)), np.int64)
    for array in arrays:
        total[: len(array)] += array
    return total.tobytes()


def _collect(job: tuple[Judge, Work, bool], task: Task) -> ByFeed:
    judge, work, add = job
    parts = [work(verdicts).tobytes() for verdicts in judge.verdicts(task)]
    return {task.group: (_sum if add else b"".join)(parts)} if parts else {}


def _add(_: Any, ours: ByFeed, theirs: ByFeed) -> ByFeed:
    for feed, data in theirs.items():
        ours[feed] = _sum([ours[feed], data]) if feed in ours else data
    return ours


def _by_feed(feeds: list[int], dtype: np.dtype, results: list[ByFeed]) -> dict[int, np.ndarray]:
    found = {feed: bytearray() for feed in feeds}
    for result in results:
        for feed, data in result.items():
            found[feed] += data
    return {feed: np.frombuffer(data, dtype) for feed, data in found.items()}


class JobLedgers:
    """transforms.rules.base.Ledgers, on a runner. What it finds goes in the ledgers' own folder."""

    def __init__(
        self,
        runner: Runner,
        splitter: Splitter,
        settings: PrepareSettings,
        samples: list[Sample],
        indexed: list[IndexedShard],
    ) -> None:
        self._runner, self.splitter, self.settings, self.samples = runner, splitter, settings, samples
        self.feeds, self._folder = [sample.ledger.feed for sample in samples], samples[0].ledger.folder
        self.indexed = indexed
        self.rules: list[Rule] = []  # those settled so far
        self.validation_pieces: list[set[int]] = []  # by feed: those that validation was chosen from
        self._widened = False

    @property
    def judge(self) -> Judge:
        return Judge([s.ledger for s in self.samples], list(self.rules), [frozenset(s.measured) for s in self.samples])

    def key(self, name: str, feeds: Iterable[int], *settings: object) -> str:
        """Of a checkpoint that reads some feeds' verdicts."""
        samples = [(feed, self.samples[feed]) for feed in feeds]
        ledgers = [
            (feed, s.ledger.key, s.ledger.first_slices[:1], s.ledger.markers, s.ledger.feed.validation)
            for feed, s in samples
        ]
        return checkpoint_key(
            name, ledgers, [[task.number for task in s.pieces] for _, s in samples], self.rules, settings
        )

    def settle(self, rules: list[Rule], settled: Rule | None = None) -> None:
        """Until no rule asks for more of a feed. One of them may be `settled` for good."""
        self._widened = True
        while self._widened:
            self.rules, self._widened = [], False
            for rule in rules:
                self.rules.append(rule if rule is settled else rule.settle(self))

    def tasks(self, feeds: list[int]) -> list[Task]:
        """One for each file of their ledgers."""
        measure(self._runner, self.splitter, self.samples, feeds)
        tasks = self.splitter.spread([task for feed in feeds for task in self.samples[feed].pieces])
        firsts = (task.item.documents_before if isinstance(task.item, Section) else 0 for task in tasks)
        return [
            Task(task.group, task.number, self._measured(task).files[0].size, first, task.section)
            for task, first in zip(tasks, firsts, strict=True)
        ]

    def _measured(self, task: Task) -> Measured:
        return self.samples[task.group].measured[task.number][task.section or 0]

    def totals(self, feeds: list[int]) -> dict[int, Totals]:
        measure(self._runner, self.splitter, self.samples, feeds)
        return {feed: self.samples[feed].totals() for feed in feeds}

    def widen(self, feeds: Iterable[int]) -> bool:
        self._widened |= any([self.samples[feed].widen() for feed in feeds])  # noqa: C419 - each must be asked
        return self._widened

    def count_epochs(self, epochs: dict[int, int]) -> bool:
        for feed, count in epochs.items():
            if (ledger := self.samples[feed].ledger).epochs_differ and count > ledger.epochs:
                self.samples[feed].ledger, self._widened = replace(ledger, epochs=count), True
        return self._widened

    def add_up(self, label: str, feeds: list[int], work: Work) -> dict[int, np.ndarray]:
        return _by_feed(feeds, np.dtype(np.int64), self._collecting(label, feeds, work, add=True)())

    def collect(self, label: str, feeds: list[int], work: Work, dtype: np.dtype) -> dict[int, np.ndarray]:
        return _by_feed(feeds, dtype, self._collecting(label, feeds, work)())

    def _collecting(self, label: str, feeds: list[int], work: Work, add: bool = False) -> Callable[[], list[ByFeed]]:
        tasks, fold = self.tasks(feeds), _add if add else None
        return self._runner.later(Stage(label, _collect, ByFeed, (self.judge, work, add), tasks, fold, light=True))

    def begin_review(self) -> Callable[[Manifest], None]:
        """Gives the function that completes each rule's, so that a cluster can join its stages to later ones."""
        feeds, trains = list(range(len(self.feeds))), self.settings.only != "validation"
        rules = [rule for rule in self.rules if trains and rule.reviewed is not None]
        waits = [self._collecting("Counting matches", feeds, rule.to_review) for rule in rules]

        def review(manifest: Manifest) -> None:
            for rule, wait in zip(rules, waits, strict=True):
                data = b"".join(data for result in wait() for data in result.values())
                rule.review(self, manifest, np.frombuffer(data, rule.reviewed))

        return review

    def _senders(self, how: Regrouping) -> tuple[list[Task], int, str]:
        """An exchange's tasks, about how many rows they send, and its folder."""
        tasks = self.tasks(how.feeds)
        rows = how.copies * sum(each.documents for each in self.totals(how.feeds).values())
        indexed = self.indexed if tasks and how.send_indexed else []
        sizes = [each.shard.size if how.reads_shards else each.file.size for each in indexed]
        tasks += [Task(len(self.feeds), number, sizes[number], each) for number, each in enumerate(indexed)]
        rows += how.copies * sum(each.shard.examples for each in indexed)
        key = self.key("verdicts", how.feeds, how, [(each.file, each.shard.start, *each[2:]) for each in indexed])
        return tasks, rows, storage.join(self._folder, key)

    def regroup(self, how: Regrouping) -> Iterator[np.ndarray]:
        tasks, count, folder = self._senders(how)
        files = regroup(self._runner, how, self.judge, tasks, count, folder)
        return (rows for file in files for rows in read_blocks(storage.join(folder, file.path), how.received))

    def conclude(self, how: Regrouping, finish: Callable[[np.ndarray], np.ndarray]) -> str:
        return conclude(self._runner, how, self.judge, *self._senders(how), finish)

    def mark(self, how: Regrouping) -> Marks:
        pieces = 1 + max((first for sample in self.samples for first in sample.ledger.first_slices[-1:]), default=0)
        return mark(self._runner, how, self.judge, *self._senders(how), pieces)

    def found(self, rule: Rule, feeds: list[int]) -> set[int]:
        measured = map(self._measured, self.tasks(feeds))
        return {number for each in measured for number in each.found.get(type(rule).__name__, ())}

    def read(self, label: str, places: np.ndarray, digest: Digest) -> list[list[bytes]]:
        return read_again(self._runner, self.splitter, label, self.samples, places, digest)()

    def texts(self, label: str, places: np.ndarray) -> Callable[[], list[str]]:
        """Gives a function that waits for the documents at some PLACEs."""
        wanted, numbers = np.unique(places, return_inverse=True)
        wait = read_again(self._runner, self.splitter, label, self.samples, wanted, encoded)

        def texts() -> list[str]:
            found = [text.decode() for batch in wait() for text in batch]
            return [found[number] for number in numbers]

        return texts

    def share(self, rows: np.ndarray) -> str:
        data = rows.view(np.uint8).data
        file = Written(f"shared/{(checksum := xxhash.xxh3_128_hexdigest(data))}.rows", data.nbytes, checksum)
        if not intact(self._folder, [file]):  # another job may be reading it
            storage.write(self._folder, file.path, data)
        return storage.join(self._folder, file.path)


def open_ledgers(
    runner: Runner,
    settings: PrepareSettings,
    feeds: list[Feed],
    inputs: list[Input],
    shaping: Shaping,
    folder: str,
    scratch: str,
    indexed: list[IndexedShard],
) -> JobLedgers:
    """Nothing is measured yet."""
    samples, stores = [], [each.store(scratch, folder) for each in inputs]
    for number, (feed, each, firsts) in enumerate(zip(feeds, inputs, first_slices(inputs), strict=True)):
        reader = FeedReader(feed, stores[number])
        ledger = Ledger(folder, reader, each.key, firsts, shaping.for_source(feed.source), settings.seed)
        ledger = replace(ledger, texts_folder=scratch if settings.protects_validation else "")
        full = settings.sample == "full" or ledger.shaping.grouped  # a group's rows may lie in any piece
        samples.append(Sample(ledger, each.tasks(number), full))
    choose_storing(samples, on_own_disk=folder == scratch and runner.on_own_disk)
    splitter = Splitter(
        runner, inputs, stores, scratch, [number for number, feed in enumerate(feeds) if feed.own_validation]
    )
    return JobLedgers(runner, splitter, settings, samples, indexed)


def settle_rules(ledgers: JobLedgers) -> None:
    """Validation comes first, from a sample that its own budget decides. Only then does it grow for training."""
    rules = rules_of(ledgers.settings)
    trains, validation = ledgers.settings.only != "validation", None
    early = next((n + 1 for n, rule in enumerate(rules) if isinstance(rule, Validation)), 0)
    rules[:early] = [rule.load(ledgers) for rule in rules[:early]]
    if early:
        same_ledger = trains and not any(rule.columns for rule in rules[early:])
        for sample, feed in zip(ledgers.samples, ledgers.feeds, strict=True):
            sample.aim(feed.validation, rules[:early], count_all=same_ledger and bool(feed.train))
        ledgers.settle(rules[:early])
        rules[:early], validation = ledgers.rules, ledgers.rules[-1]
    ledgers.validation_pieces = [{task.number for task in sample.pieces} for sample in ledgers.samples]
    if trains:
        rules[early:] = [rule.load(ledgers) for rule in rules[early:]]
        for sample, feed in zip(ledgers.samples, ledgers.feeds, strict=True):
            sample.aim(feed.train and feed.train + (feed.validation or 0), rules, count_all=True)
        ledgers.settle(rules, validation)
