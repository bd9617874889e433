"""The driver's time and memory in planning a huge job, against a stand-in listing. Nothing is read or written.

Usage: python -m benchmarks.scale [FILES] [MEGABYTES_EACH]
"""

import pickle
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import msgspec
import pyarrow as pa

from corpusio import storage, tuning
from corpusio.manifests.manifest import Rows
from corpusio.sources.files import Rejection
from corpusio.storage import Entry, Written
from pipelines.engine import spill
from pipelines.engine.exchange import Exchange, count_buckets
from pipelines.engine.stage import Done, Stage, decoded
from pipelines.execution import Execution
from pipelines.inputs import SliceRead
from pipelines.ledger.settle import open_ledgers
from pipelines.prepare import account
from pipelines.prepare.encode import Account, Encoded
from pipelines.prepare.listing import list_feeds
from pipelines.prepare.plan import make_plan, resolve
from pipelines.shards.cut import Point
from pipelines.shards.output_folder import check_apart
from pipelines.shards.spools import Spool, Spooled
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


def bundles(stage: Stage) -> Iterator[bytes]:
    """The files of results that the senders of a shuffle would deliver."""
    size = -(-len(stage.tasks) // tuning.MOST_BUNDLES)
    for first in range(0, len(stage.tasks), size):
        results = []
        for number, task in enumerate(stage.tasks[first : first + size], first):
            rejected = [Rejection(line, "not valid JSON. Mend the line.") for line in range(task.item.most_listed)]
            reads = [SliceRead(rows=Rows(read=10**4, rejected=10**3), rejected=rejected) for _ in task.item.slices]
            results.append(Done(number, spill.Spilled(Account(reads), [Written(f"{task.key}.spill", 0, "0" * 32)])))
        yield msgspec.msgpack.encode(results)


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
    scratch, ids = "gs://out/work", files * megabytes * 10**6 // BYTES_PER_TOKEN * 2
    with step(f"order {len(pieces):,} pieces"):
        (sample,) = open_ledgers(mock.Mock(), settings, feeds, inputs, plan.shaping, scratch, scratch, []).samples
        sample.aim(None, [], count_all=True)
        send = Stage("Encoding", max, Account, None, sample.pieces)
    with step("plan the shuffle, and pack its stages for the workers"):
        buckets = min(count_buckets(ids), spill.MOST_BUCKETS)
        exchange = Exchange(send, Stage("Shuffling", max, Spooled[None], None), pa.schema([]), (), max, ids)
        stages = spill.stages_of(replace(exchange, buckets=buckets), scratch, scratch)
        posted = max(len(pickle.dumps(stage)) for stage in stages)
    with step("take in the results, with every list of rejected rows full"):
        results = decoded(stages[0], bundles(send))
    with step("account for every piece"):
        encoded = Encoded(scratch, [], [{done.number: done.value.value for done in results}])
        account.source_accounts(plan, inputs, encoded)
        slices = {"train": account.slices(plan, inputs, encoded, encoded.accounts)}
    rows = tuning.SPOOL_BYTES // 2 // TOKENS_PER_DOCUMENT
    count = files * megabytes * 10**6 // BYTES_PER_TOKEN // (rows * TOKENS_PER_DOCUMENT)
    with step(f"cut {count:,} spools into shards"):
        tokens = rows * TOKENS_PER_DOCUMENT
        spools = [Spool(0, 0, f"bucket-{n}-0.spool", tuning.SPOOL_BYTES, rows, tokens, tokens) for n in range(count)]
        writing = Writing("gs://out", plan.layout, encoded.folder, plan.spool_schema.names, slices, {})
        shards = plan_shards(ExactCuts(), writing, spools, plan.units_per_shard, plan.describe_stream)
    print(f"\n{len(shards):,} shards, {count * tokens / 1e12:.1f}T tokens")
    senders, relays, _ = (len(stage.tasks) for stage in stages)
    print(f"{senders:,} senders, {relays:,} relays and {buckets:,} buckets; the largest stage is {posted / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
