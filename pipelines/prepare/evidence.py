"""Recording what each document matched that was left out for resembling something."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice

import msgspec
import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.folders.evidence import PAIRS, Pair, Removal, Spot, removals_path
from corpusio.folders.places import Place
from corpusio.manifests.manifest import SourceAccount, to_json
from corpusio.storage import Written
from corpusio.storage.compression import compress
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.ledger.settle import JobLedgers
from pipelines.ledger.verdicts import Judge
from pipelines.shards.content import Writing
from transforms.hashing import hash_texts
from transforms.rules.base import Match
from transforms.rules.verdicts import MARK, Verdicts

_PAIRS_EACH = 3  # of a reason
_REMOVALS_EACH = 500_000  # about so many in a file, at most
_BYTES_EACH = 2048  # of a ledger take as long as a removal. Or where removals are few, one task would read all ledgers


class _Matched(Struct):
    rule: int
    reason: str
    hash: bytes
    document: tuple[int, int, int, int]  # as in a Match
    match: Match


Survey = Callable[[], Iterable[tuple[Task, tuple[int, list[_Matched]]]]]  # waits for `_survey` of each ledger file


class _Places:
    """From a slice and a line to a source, file and row."""

    def __init__(self, slices: Batch, sources: list[SourceAccount]) -> None:
        self._slices, self._files = slices, {source.name: source.inputs for source in sources}

    def _place(self, piece: int, _: int, slice: int, line: int) -> Place:
        columns = ("source", "file", "lines_before", "from_byte")
        source, file, before, from_byte = (self._slices[name][piece + slice] for name in columns)
        return Place(source, self._files[source][file].url, int(before) + line, int(from_byte))

    def removal(self, found: _Matched) -> Removal:
        match = found.match
        matched = self._place(*match.document) if match.document else Place(set=match.set, item=match.item)
        return Removal(found.reason, found.hash.hex(), self._place(*found.document), matched, match.shared_ngrams)


@dataclass(frozen=True)
class Evidence:
    output: str
    job: tuple[Judge, _Places, str] | None = None
    files: list[Task[list[Task]]] = field(default_factory=list)
    pairs: Callable[[], list[Pair]] = list  # waits for them

    @property
    def paths(self) -> list[str]:
        return [*(removals_path(task.number) for task in self.files), PAIRS] if self.files else []


def _left_out(judge: Judge, verdicts: Verdicts) -> Iterator[tuple[int, str, np.ndarray]]:
    for number, rule in enumerate(judge.rules):
        for reason in rule.reasons if rule.has_matches else ():
            if len(rows := (verdicts.having(reason) & (verdicts.given_by == number)).nonzero()[0]):
                yield number, reason, rows


def _describe(judge: Judge, verdicts: Verdicts, rule: int, reason: str, numbers: np.ndarray) -> Iterator[_Matched]:
    rows, matches = (
        verdicts.rows[numbers][["hash", "slice", "line"]].tolist(),
        judge.rules[rule].matches(verdicts, numbers),
    )
    for number, (hash, slice, line), match in zip(numbers.tolist(), rows, matches, strict=True):
        yield _Matched(
            rule, reason, hash.ljust(16, b"\0"), (verdicts.piece, verdicts.first + number, slice, line), match
        )


def _survey(judge: Judge, task: Task) -> tuple[int, list[_Matched]]:
    """How many documents of a piece need evidence, and the first few of each reason."""
    counts, firsts = Counter[str](), list[_Matched]()
    for verdicts in judge.verdicts(task):
        for rule, reason, numbers in _left_out(judge, verdicts):
            firsts += _describe(judge, verdicts, rule, reason, numbers[: max(0, _PAIRS_EACH - counts[reason])])
            counts[reason] += len(numbers)
    return counts.total(), firsts


def _firsts(found: Iterable[_Matched]) -> list[_Matched]:
    ordered = sorted(found, key=lambda each: (each.reason, each.document))
    return [each for _, own in groupby(ordered, lambda each: each.reason) for each in islice(own, _PAIRS_EACH)]


def _pairs(ledgers: JobLedgers, places: _Places, by_piece: list[list[_Matched]]) -> Callable[[], list[Pair]]:
    """From different pieces where that can be, since neighbours are often alike."""
    ranked: dict[str, list[tuple[int, _Matched]]] = {}
    for own in by_piece:
        for number, found in enumerate(own):
            ranked.setdefault(found.reason, []).append((sum(f.reason == found.reason for f in own[:number]), found))
    chosen = [found for own in ranked.values() for _, found in sorted(own, key=lambda pair: pair[0])[:_PAIRS_EACH]]
    wanted = [[place for place in (found.document, found.match.document) if place] for found in chosen]
    pieces = {s.ledger.first_slices[task.number]: task.item for s in ledgers.samples for task in s.pieces}
    texts = ledgers.texts("Reading matches", np.array([place[:2] for own in wanted for place in own], MARK))

    def spot(place: tuple[int, int, int, int], hash: bytes) -> Spot:
        part = pieces[place[0]].slices[place[2]]
        return Spot(hash.ljust(16, b"\0").hex(), part.part, part.parts)

    def pairs() -> list[Pair]:
        hashes = iter(hash_texts(texts()).tolist())
        spots = (tuple(spot(place, next(hashes)) for place in own) for own in wanted)
        return list(map(Pair, map(places.removal, chosen), spots))

    return pairs


def begin_survey(runner: Runner, ledgers: JobLedgers) -> Survey | None:
    """A run that writes only validation leaves the evidence to the other."""
    if ledgers.settings.only == "validation" or not any(rule.has_matches for rule in ledgers.rules):
        return None
    tasks = ledgers.tasks(list(range(len(ledgers.feeds))))
    stage = Stage("Finding evidence", _survey, tuple[int, list[_Matched]], ledgers.judge, tasks, light=True)
    wait = runner.later(stage)
    return lambda: zip(tasks, wait(), strict=True)


def find_evidence(
    survey: Survey | None, ledgers: JobLedgers, sources: list[SourceAccount], writing: Writing
) -> Evidence:
    if survey is None:
        return Evidence(writing.output)
    places, output = _Places(writing.slices["train"], sources), writing.output
    groups: dict[int, list[Task]] = {}
    before, by_piece = 0, []
    for _, sections in groupby(survey(), lambda pair: pair[0][:2]):  # these must not show
        own, surveys = zip(*sections, strict=True)
        by_piece.append(_firsts(found for _, firsts in surveys for found in firsts))
        if count := sum(count for count, _ in surveys):
            groups.setdefault(before // _REMOVALS_EACH, []).extend(own)
            before += count + sum(task.size for task in own) // _BYTES_EACH
    files = [Task(0, number, sum(task.size for task in own), own) for number, own in enumerate(groups.values())]
    pairs = _pairs(ledgers, places, by_piece)
    return Evidence(output, (ledgers.judge, places, output), files, pairs)


def _write(job: tuple[Judge, _Places, str], task: Task[list[Task]]) -> Written:
    (judge, places, output), encoder = job, msgspec.json.Encoder()
    with storage.create(output, removals_path(task.number)) as sink, compress(sink, "gzip") as stream:
        for verdicts in (verdicts for ledger in task.item for verdicts in judge.verdicts(ledger)):
            found = [each for group in _left_out(judge, verdicts) for each in _describe(judge, verdicts, *group)]
            stream.write(encoder.encode_lines(map(places.removal, sorted(found, key=lambda each: each.document))))
    return sink.written


def write_evidence(runner: Runner, evidence: Evidence) -> Callable[[], list[Written]]:
    """Gives a function that waits for the files."""
    wait = runner.later(Stage("Recording evidence", _write, Written, evidence.job, evidence.files, light=True))
    if not evidence.files:
        return list
    return lambda: [*wait(), storage.write(evidence.output, PAIRS, to_json(evidence.pairs()))]
