"""An exported folder from rows that come in no order. They are put in the order of their hashes."""

import tempfile
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from corpusio import storage, tuning
from corpusio.batches.batch import lengths, offsets
from corpusio.batches.columns import HASH
from corpusio.batches.shapes import joined, shape_of
from corpusio.batches.values import decoded
from corpusio.folders.opening import find_manifest
from corpusio.manifests.manifest import FileVersion, Manifest, Rows, Shard, SourceAccount, to_json
from corpusio.messages.errors import InputError, TokenloomError, UsageError
from corpusio.settings.jobs import ExportSettings
from corpusio.settings.source import can_name_files
from corpusio.settings.storing import stored
from corpusio.storage import Written
from corpusio.storage.compression import compress
from corpusio.storage.local import explained
from pipelines.engine.exchange import Exchange
from pipelines.engine.scratch import WORK, discard, fingerprint, libraries, remove_scratch
from pipelines.engine.spill import stages_of
from pipelines.engine.stage import Stage, Task
from pipelines.export import waiting
from pipelines.export.job import DEFAULT_SHARD_SIZE, shard_path
from pipelines.shards.claim import Claim
from pipelines.shards.output_folder import OutputFolder
from transforms.hashing import grouped

_PIPELINE = "beam:documents"  # stands for the input in the manifest
_SENT = pa.schema({"place": pa.float64(), "line": pa.large_binary()})


@dataclass(frozen=True)
class Cuts:
    """Where each source's shards begin."""

    sources: list[SourceAccount]
    firsts: dict[str, list[int]]  # by source: each shard's first bucket

    def shards(self) -> list[Shard]:
        return [
            Shard(split="", name=name, number=number, of=len(firsts), examples=0, units=0)
            for name, firsts in self.firsts.items()
            for number in range(len(firsts))
        ]


def _send(job: tuple[str, Cuts], task: Task) -> tuple[None, Iterator[pa.RecordBatch]]:
    """Each shard is a bucket of the exchange."""
    folder, cuts = job
    bounds = offsets(lengths(list(cuts.firsts.values())))
    before = dict(zip(cuts.firsts, bounds, strict=False))

    def placed(batch: pa.RecordBatch) -> pa.RecordBatch:
        shards, buckets = np.empty(len(batch)), batch["bucket"].to_numpy()
        for source, own in waiting.by_source(batch):
            shards[own] = before[source] + np.searchsorted(cuts.firsts[source], buckets[own], "right") - 1
        return pa.record_batch([(shards + 0.5) / bounds[-1], batch["line"]], schema=_SENT)

    return None, (placed(waiting.get(folder, file)) for file in task.item)


def _place(batch: pa.RecordBatch) -> np.ndarray:
    return batch["place"].to_numpy()


class UnorderedExport:
    """Each step may run again, and then does the same."""

    def __init__(self, output: str, settings: ExportSettings, overwrite: bool) -> None:
        self.output, self.settings, self.overwrite = output, settings, overwrite
        self.claim = Claim.of(output, has_driver=False)
        self.scratch = storage.join(output, WORK, self.claim.run)  # the one place that every worker can reach

    def _folder(self) -> OutputFolder:
        return OutputFolder(self.output, "export", self.overwrite, self.claim)

    def check(self, sources: list[SourceAccount] | None = None) -> None:
        """Refuse a folder that holds another job, as far as can be told without the `sources`, or with them."""
        with self._folder():
            if self.overwrite or (earlier := find_manifest(self.output)) is None:
                return
        ours = all(file.url == _PIPELINE for source in earlier.sources for file in source.inputs)
        same = all(earlier.settings.get(key) == value for key, value in stored(self.settings).items())
        if not (ours and same and sources in (None, earlier.sources)):
            raise UsageError(
                f"{self.output} holds a finished job with other documents or settings. "
                "Add overwrite=True to replace it, or choose another folder."
            )

    def begin(self, tallies: dict[str, np.ndarray], files: list[Written]) -> tuple[Cuts, list[Stage]]:
        """Given all that waits: the stages that send the rows to their shards. The last one writes those."""
        try:
            cuts = self._cut(dict(sorted(tallies.items())))
        except UsageError:
            discard(self.scratch)
            raise
        files = sorted(files, key=lambda file: file.path)
        bounds = offsets(np.array([file.size for file in files]))
        groups = ([files[n] for n in own] for _, own in grouped(bounds[:-1] // tuning.WAITING_TASK_BYTES))
        tasks = [Task(0, number, 0, group) for number, group in enumerate(groups)]
        send = Stage("Sending", _send, type(None), (self.scratch, cuts), tasks)
        receive = Stage("Writing", self._write, Shard, shards := cuts.shards())
        exchange = Exchange(send, receive, _SENT, (), _place, int(bounds[-1]), buckets=len(shards))
        return cuts, stages_of(exchange, storage.join(self.scratch, fingerprint(files)), self.output)

    def _cut(self, by_source: dict[str, np.ndarray]) -> Cuts:
        """Cut the buckets into shards, and take over their paths."""
        if not by_source:
            raise InputError(f"No document reached Write, so {self.output} was not written. Check the steps before it.")
        for name in by_source:
            clashes = sum(other.lower() == name.lower() for other in by_source) > 1
            if clashes or not can_name_files(name):
                raise UsageError(f"The source {name!r} cannot give files a name of their own. Give Write a name=.")
        cuts = Cuts(
            [_account(name, own) for name, own in by_source.items()],
            {name: self._firsts(own) for name, own in by_source.items()},
        )
        paths = [shard_path(shard, self.settings.compression) for shard in cuts.shards()]
        self.check(cuts.sources)
        with self._folder() as folder:
            folder.refuse(folder.unlisted(paths))
            folder.claim.job = fingerprint(stored(self.settings), cuts.sources, libraries())
            folder.begin(paths)
        return cuts

    def _firsts(self, tally: np.ndarray) -> list[int]:
        wanted = self.settings.num_shards
        sizes = tally["rows" if wanted else "size"].astype(np.int64)
        count = min(wanted or -(-int(sizes.sum()) // (self.settings.shard_size or DEFAULT_SHARD_SIZE)), len(sizes))
        steps = np.arange(count)
        even = np.searchsorted(sizes.cumsum() - sizes, steps * (sizes.sum() / count))
        starts = np.maximum.accumulate(even - steps).clip(max=len(sizes) - count) + steps  # so that none is empty
        return tally["bucket"][starts].tolist()

    def _write(self, shards: list[Shard], name: str, parts: Iterable[pa.RecordBatch]) -> Shard:
        """The lines wait on a local disk, and only their hashes are sorted in memory."""
        shard, hashes, bounds = shards[int(name.rpartition("-")[2])], bytearray(), array("q", [0])
        with explained("write to", tempfile.gettempdir()), tempfile.TemporaryFile() as unsorted:
            shape = None
            for lines in (part["line"].to_pylist() for part in parts):
                shape = joined([shape, shape_of(list(map(decoded, lines)))])
                for line in lines:
                    hashes += xxhash.xxh3_128_digest(line)
                    bounds.append(bounds[-1] + unsorted.write(line))
            path = shard_path(shard, self.settings.compression)
            with storage.create(self.claim, path) as sink, compress(sink, self.settings.compression) as stream:
                for number in np.frombuffer(hashes, HASH).argsort():
                    unsorted.seek(bounds[number])
                    stream.write(unsorted.read(bounds[number + 1] - bounds[number]))
        return replace(shard, examples=len(bounds) - 1, units=bounds[-1], shape=shape, files=[sink.written])

    def finish(self, cuts: Cuts, shards: Iterable[Shard]) -> str:
        shards = sorted(map(replace, shards), key=lambda shard: (shard.name, shard.number))
        for source in cuts.sources:
            own = [shard for shard in shards if shard.name == source.name]
            if (sum(s.examples for s in own), sum(s.units for s in own)) != (source.rows.read, source.bytes_read):
                raise TokenloomError(
                    f"{self.output}: the documents of {source.name} changed while they were written. "
                    "Make the steps before Write give the same on every attempt, and run again."
                )
        manifest = Manifest(
            kind="export", settings=stored(self.settings), libraries=libraries(), sources=cuts.sources, shards=shards
        ).gather_shapes()
        with self._folder() as folder:
            if self.claim.is_held() or to_json(find_manifest(self.output)) != to_json(manifest):
                folder.finish(manifest, partial(remove_scratch, storage.join(self.output, WORK)))
        return self.output


def _account(name: str, tally: np.ndarray) -> SourceAccount:
    rows, empty, size, digest = (int(tally[column].sum()) for column in ("rows", "empty", "size", "digest"))
    return SourceAccount(
        name=name,
        language=None,
        commit=None,
        inputs=[FileVersion(_PIPELINE, size, f"{digest % 2**63:016x}")],
        rows=Rows(rows, empty),
        rejected=[],
        pieces=1,
        pieces_read=1,
        bytes_read=size,
    )
