"""The driver's time and memory in planning a huge job, against a stand-in listing. Nothing is read or written.

Usage: python -m benchmarks.scale [FILES] [MEGABYTES_EACH]
"""

import pickle
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from corpusio.folders.manifest import Rows
from corpusio.storage import Entry, gcs
from pipelines.inputs import Input, SliceRead
from pipelines.ledger.documents import Job
from pipelines.ledger.measure import Survey
from pipelines.prepare import account
from pipelines.prepare.job import piece_tasks
from pipelines.prepare.plan import make_feeds, make_plan, resolve
from pipelines.shards.output_folder import check_apart
from pipelines.shards.spools import SEGMENT_BYTES, Point, Segment
from pipelines.shards.write import Writing, plan_shards
from tokenloom.api import PREPARE

BYTES_PER_TOKEN, TOKENS_PER_DOCUMENT = 4, 1000


@contextmanager
def step(name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"| {name} | {time.process_time() - start:.1f} s | {peak:,.0f} MB |", flush=True)


class ExactCuts:
    """Answers the one stage that balancing shards runs, as if every cut fell between two documents."""

    def map(self, stage, light):
        return [[Point(units // TOKENS_PER_DOCUMENT, units, units) for units in task.targets] for task in stage.tasks]


def main(files: int = 100_000, megabytes: int = 600) -> None:
    listing = (Entry(f"gs://corpus/web/{n:06d}.parquet", megabytes * 10**6, str(n)) for n in range(files))
    settings = resolve(PREPARE.configure({"path": "gs://corpus/web", "units_per_shard": "100M"})[0])
    plan = make_plan(settings, make_feeds(settings), None)
    job = Job(plan, "gs://out/work", "gs://out")
    print("| Step | Time | Peak so far |\n|-|-|-|")
    with step(f"list {files:,} files and cut them into pieces"):
        with mock.patch.object(gcs, "stat", return_value=None), mock.patch.object(gcs, "walk", return_value=listing):
            inputs = [Input.of(plan.feeds[0].source)]
        check_apart(job.output, inputs)
        tasks = piece_tasks(inputs)
    with step(f"order {len(tasks[0]):,} pieces, and pack them for the workers"):
        Survey(mock.Mock(), job, tasks)
        pickle.dumps(tasks)
    with step("account for every piece"):
        tallies = [{task.number: [SliceRead(rows=Rows(read=1)) for _ in task.piece.slices] for task in tasks[0]}]
        account.source_records(plan, inputs, tallies)
        writing = Writing(job, job.scratch, account.origins(plan, inputs, tasks, tallies))
    rows = SEGMENT_BYTES // 2 // TOKENS_PER_DOCUMENT
    count = files * megabytes * 10**6 // BYTES_PER_TOKEN // (rows * TOKENS_PER_DOCUMENT)
    with step(f"cut {count:,} segments into shards"):
        tokens = rows * TOKENS_PER_DOCUMENT
        segments = [Segment(0, f"bucket-{n}-0.segment", SEGMENT_BYTES, rows, tokens, tokens) for n in range(count)]
        shards = plan_shards(ExactCuts(), writing, segments)
    print(f"\n{len(shards):,} shards, {count * tokens / 1e12:.1f}T tokens")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
