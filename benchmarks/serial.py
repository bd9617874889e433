"""The part of each job that no number of cores shortens, on a tenth of a corpus and on all of it.

Usage: python -m benchmarks.serial CORPUS [CORES]
"""

import atexit
import heapq
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import measure

_TRACED = "import sys; sys.path.append(sys.argv.pop(1)); from benchmarks.serial import traced; traced(sys.argv.pop(1))"
Span = tuple[float, float]
_STAGES = 40  # over which the cost of one is averaged


class Figures(NamedTuple):
    """In seconds."""

    whole: float
    serial: float  # in which no task ran
    driver: float  # of CPU, as are the tasks'
    stages: dict[tuple[str, str], list[float]]  # each one's tasks, by its label and key


def _timed(log, stage, work, job, task):
    start, cpu = time.monotonic(), time.process_time()  # the first is one clock for all processes
    result = work(job, task)
    with open(log, "a") as lines:
        lines.write(json.dumps([*stage, start, time.monotonic(), time.process_time() - cpu]) + "\n")
    return result


def traced(log: str) -> None:
    """The command, with each task noting when it ran, and the driver its CPU time."""
    from pipelines.engine.local.pool import Pool
    from tokenloom.cli import main

    def run(pool, stage, on_advance, run=Pool.run):
        return run(pool, replace(stage, work=partial(_timed, log, (stage.label, stage.key), stage.work)), on_advance)

    Pool.run = run
    atexit.register(lambda: Path(f"{log}.driver").write_text(str(time.process_time())))
    main()


def busy(spans: list[Span]) -> float:
    """For how long at least one of them runs."""
    total = reached = 0.0
    for start, stop in sorted(spans):
        total += max(0.0, stop - max(start, reached))
        reached = max(reached, stop)
    return total


def makespan(tasks: list[float], cores: int) -> float:
    """Of one stage, if each idle core takes the longest task that is left."""
    loads = [0.0] * cores
    for seconds in sorted(tasks, reverse=True):
        heapq.heapreplace(loads, loads[0] + seconds)
    return max(loads)


def _nothing(job, task) -> None:
    pass


def cost_of_a_worker(workers: int = 8) -> float:
    """The CPU time that the workers' one supervisor spends on each of them in a stage. This needs Linux."""
    from pipelines.engine.local.pool import Pool
    from pipelines.engine.stage import Stage, Task

    pool, work = Pool(workers), import_module("benchmarks.serial")._nothing  # by a name that workers can import
    stage, times = Stage("Idling", work, type(None), None, [Task(0, n, 0, None) for n in range(workers)]), []
    with closing(pool):
        for _ in range(1 + _STAGES):
            pool.run(stage, lambda _: None)
            times.append(sum(map(int, Path(f"/proc/{pool._process.pid}/stat").read_text().split()[13:15])))
    return (times[-1] - times[0]) / os.sysconf("SC_CLK_TCK") / _STAGES / workers


def figures_of(arguments: list[str]) -> Figures:
    with tempfile.TemporaryDirectory() as work:
        log, stages, spans = Path(work, "tasks"), defaultdict(list), []
        start = [sys.executable, "-P", "-c", _TRACED, str(Path(__file__).parents[1]), str(log)]
        seconds = measure([*start, *arguments, "--workers", "2", "--output", f"{work}/out", "--json"]).seconds
        for label, key, began, ended, cpu in map(json.loads, log.read_text().splitlines()):
            stages[label, key].append(cpu)
            spans.append((began, ended))
        return Figures(seconds, seconds - busy(spans), float(Path(f"{log}.driver").read_text()), stages)


def _jobs(files: list[str], tenths: int, tokenizer: str) -> dict[str, list[str]]:
    data, gpt2 = files[: len(files) * tenths // 10], ["--tokenizer", tokenizer]
    prepare = ["prepare", *data, *gpt2, "--format", "llmc"]
    size = sum(map(os.path.getsize, data))
    budgets = ["--validation-units", str(size // 250), "--train-units", str(size // 4)]
    return {
        "`count`": ["count", *data, *gpt2],
        "`prepare --no-shuffle`": [*prepare, "--no-shuffle"],
        "shuffled, with both budgets and `--near-dedup`": [*prepare, *budgets, "--near-dedup", "--on-short=take-all"],
        "`export`": ["export", *data],
        "`train-tokenizer`": ["train-tokenizer", *data, "--vocab-size", "32000"],
    }


def print_table(root: Path, cores: int = 64, repeats: int = 1) -> None:
    from huggingface_hub import hf_hub_download

    from benchmarks.corpus import ensure

    files = sorted(map(str, ensure(root, "code").iterdir()))
    by_size = {n: _jobs(files, n, hf_hub_download("openai-community/gpt2", "tokenizer.json")) for n in (1, 10)}
    each = cost_of_a_worker()
    print(f"Each worker adds {1000 * each:.1f} ms to each stage that it takes part in.\n")
    print(f"| Job | Size | Time | Serial | Driver's CPU | Tasks' CPU | Longest chain | On {cores} cores |\n{'|-' * 8}|")
    for name, tenths in product(by_size[1], by_size):
        whole, serial, driver, by_key = min(figures_of(by_size[tenths][name]) for _ in range(repeats))
        stages = by_key.values()
        shared = sum(makespan(own, cores) + each * max(0, min(len(own), cores) - 2) for own in stages)
        cells = whole, serial, driver, sum(map(sum, stages)), serial + sum(map(max, stages)), serial + shared
        print(f"| {name} | {tenths}× |", *(f"{seconds:.1f} s |" for seconds in cells), flush=True)


if __name__ == "__main__":
    print_table(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
