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

from corpusio import storage
from corpusio.folders.manifest import Rows
from corpusio.storage import Entry
from pipelines.execution import Execution
from pipelines.inputs import SliceRead
from pipelines.ledger.settle import open_ledgers
from pipelines.prepare import account
from pipelines.prepare.encode import Account, Encoded
from pipelines.prepare.listing import list_feeds
from pipelines.prepare.plan import make_plan, resolve
from pipelines.shards.cut import Point
from pipelines.shards.output_folder import check_apart
from pipelines.shards.spools import SPOOL_BYTES, Spool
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

    def map(self, stage):
        return [[Point(n // TOKENS_PER_DOCUMENT, n, n) for n in task.item.targets] for task in stage.tasks]


def main(files: int = 100_000, megabytes: int = 600) -> None:
    """The stand-in takes the place of every store throughout, so that no step can reach a real one."""
    listing = (Entry(f"gs://corpus/web/{n:06d}.parquet", megabytes * 10**6, str(n)) for n in range(files))
    store = mock.Mock(spec=["stat", "walk"], stat=lambda url: None)
    store.walk = lambda folder: listing if folder.startswith("gs://corpus") else iter(())
    with mock.patch.object(storage, "_store", lambda url: store):
        plan_job(files, megabytes)


def plan_job(files: int, megabytes: int) -> None:
    settings = resolve(PREPARE.configure({"path": "gs://corpus/web", "units_per_shard": "100M"})[0])
    print("| Step | Time | Peak so far |\n|-|-|-|")
    with step(f"list {files:,} files and cut them into pieces"):
        feeds, inputs = list_feeds(settings, [], Execution())
        check_apart("gs://out", inputs)
    plan, pieces = make_plan(settings, feeds), inputs[0].pieces
    with step(f"order {len(pieces):,} pieces, and pack them for the workers"):
        (sample,) = open_ledgers(mock.Mock(), settings, feeds, inputs, plan.shaping, "gs://out/work", [], None).samples
        sample.aim(None, [], count_all=True)
        pickle.dumps(sample.pieces)
    with step("account for every piece"):
        accounts = {n: Account([SliceRead(rows=Rows(read=1)) for _ in each.slices]) for n, each in enumerate(pieces)}
        encoded = Encoded("gs://out/work", [], [accounts])
        account.source_records(plan, inputs, encoded)
        origins = {"train": account.origins(plan, inputs, encoded, encoded.accounts)}
    rows = SPOOL_BYTES // 2 // TOKENS_PER_DOCUMENT
    count = files * megabytes * 10**6 // BYTES_PER_TOKEN // (rows * TOKENS_PER_DOCUMENT)
    with step(f"cut {count:,} spools into shards"):
        tokens = rows * TOKENS_PER_DOCUMENT
        spools = [Spool(0, 0, f"bucket-{n}-0.spool", SPOOL_BYTES, rows, tokens, tokens) for n in range(count)]
        writing = Writing("gs://out", plan.layout, encoded.folder, origins, with_tokens=True, shuffled=True)
        shards = plan_shards(ExactCuts(), writing, spools, plan.units_per_shard, plan.describe_stream)
    print(f"\n{len(shards):,} shards, {count * tokens / 1e12:.1f}T tokens")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
