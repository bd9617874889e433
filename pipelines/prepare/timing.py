"""How long a job would take, from the time that each task of its dry run took."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec

from pipelines.engine.runner import Runner
from pipelines.engine.stage import R, Stage, Task

_MEASURING, _ENCODING, _WRITING = "Measuring", "Encoding", "Writing"
_OF_EXAMPLES = ("Shuffling", "Packing", "Balancing shards", _WRITING)


class Timed(NamedTuple):
    start: float
    end: float
    process: int
    label: str
    group: int


class Growth(NamedTuple):
    """How many times its sample the job would take of a feed."""

    read: float
    written: float
    size: float  # of the sample's text
    tasks: int  # that would read it
    is_measured: bool  # before it is encoded


def _timed(log: str, label: str, work: Callable[..., Any], job: Any, task: Task) -> Any:
    start, result = time.monotonic(), work(job, task)
    with open(log, "ab") as lines:
        lines.write(msgspec.json.encode(Timed(start, time.monotonic(), os.getpid(), label, task.group)) + b"\n")
    return result


class TimedRunner(Runner):
    """A local one, whose tasks note their times in scratch."""

    def later(self, stage: Stage[R], then: Callable[[list[R]], None] = lambda _: None) -> Callable[[], list[R]]:
        return super().later(
            replace(stage, work=partial(_timed, f"{self._scratch}/times", stage.label, stage.work)), then
        )

    def times(self) -> list[Timed]:
        with open(f"{self._scratch}/times", "a+b") as lines:
            lines.seek(0)
            return sorted(msgspec.json.Decoder(Timed).decode_lines(lines.read()))


def _steady(times: list[Timed]) -> tuple[dict[tuple[str, int], float], float]:
    """The seconds of work by stage and feed, and those that a worker spent only once, as on loading a model.

    The latter show in a worker's first task of a stage, as the time by which it is slower than the stage's later ones.
    """
    first, later = dict[tuple[int, str], Timed](), defaultdict[tuple[str, int], list[float]](list)
    for each in times:
        if first.setdefault((each.process, each.label), each) is not each:
            later[each.label, each.group].append(each.end - each.start)
    work, loading = defaultdict(float, {key: sum(own) for key, own in later.items()}), defaultdict[int, float](float)
    for each in first.values():
        seconds = each.end - each.start
        usual = min(seconds, statistics.mean(later.get((each.label, each.group)) or [seconds]))
        work[each.label, each.group] += usual
        loading[each.process] += seconds - usual
    return work, max(loading.values(), default=0)


def _busy(times: list[Timed]) -> float:
    """The seconds in which some task was running."""
    total = reached = 0.0
    for each in times:
        total, reached = total + max(0, each.end - max(each.start, reached)), max(each.end, reached)
    return total


def estimate(times: list[Timed], elapsed: float, feeds: list[Growth], shards: int, workers: int) -> float:
    """Each stage's work grows as its data does, and is shared among the workers. The rest takes as long as it did."""
    (work, loading), by_stage = _steady(times), defaultdict[str, float](float)
    size = sum(feed.size for feed in feeds) or 1
    read, written = (sum(getattr(feed, name) * feed.size for feed in feeds) / size for name in ("read", "written"))
    for number, feed in enumerate(feeds):
        measuring, encoding = (work.pop((label, number), 0) for label in (_MEASURING, _ENCODING))
        if feed.is_measured:  # encoding then reads it all again, and tokenizes what is chosen
            by_stage[_MEASURING] += measuring * feed.read
            by_stage[_ENCODING] += encoding * (feed.read + feed.written) / 2
        else:  # one pass does the work of both, of which most is the same
            by_stage[_ENCODING] += max(measuring, encoding) * feed.read
    for (label, _), seconds in work.items():
        by_stage[label] += seconds * (written if label in _OF_EXAMPLES else read)
    tasks = dict.fromkeys((_MEASURING, _ENCODING), sum(feed.tasks for feed in feeds)) | {_WRITING: shards}
    shared = (seconds / max(1, min(workers, tasks.get(label, workers))) for label, seconds in by_stage.items())
    return elapsed - _busy(times) + loading + sum(shared)
