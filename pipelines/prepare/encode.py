"""Encoding: the chosen documents become examples in scratch segments, in input order or shuffled."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio import storage
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Block, Records, Stage
from pipelines.inputs import SliceRead
from pipelines.ledger.documents import Documents, PieceTask, read_documents
from pipelines.ledger.measure import Measured
from pipelines.prepare.select import Selection
from pipelines.shards.spools import SEGMENT_BYTES, Segment, Segments, write_segments
from transforms.count import offsets
from transforms.examples import Shaping, make_examples
from transforms.select import Cut
from transforms.shuffle import buckets, contains, grouped, hash_texts

_SCHEMA = pa.schema(
    [
        ("key", pa.uint64()),
        ("slice", pa.int32()),
        ("line", pa.int64()),
        *((name, pa.int32()) for name in ("epoch", "chunk")),
        *((name, pa.bool_()) for name in ("last", "truncated", "exact")),
        ("hash", pa.binary(16)),
        *((name, pa.int64()) for name in ("bytes", "chars", "words", "tokens", "units")),
        ("ids", pa.large_binary()),  # Arrow reorders bytes many times faster than lists
        ("text", pa.large_string()),
        ("id", pa.large_binary()),  # as JSON, since it may be a number
    ]
)
_ROW_BYTES = 110  # of the columns above, without ids and text
_BUCKET_BYTES = 48 << 20


class Account(Struct):
    """What became of a piece's documents. The counters are by split."""

    tally: list[SliceRead] = []
    dropped: dict[str, dict[str, int]] = {}
    units_cut: dict[str, int] = {}

    def drop(self, split: str, reason: str, count: int) -> None:
        if count:
            reasons = self.dropped.setdefault(split, {})
            reasons[reason] = reasons.get(reason, 0) + int(count)


class _Encoded(Segments):
    account: Account = msgspec.field(default_factory=Account)


def _to_batch(
    documents: Documents, hashes: np.ndarray, chosen: np.ndarray, caps: dict[int, int], shaping: Shaping, **known: int
) -> tuple[pa.RecordBatch, int, int]:
    """The chosen documents' examples, how many of them gave none, and the units that --drop-remainder took."""
    texts = documents.texts if len(chosen) == len(hashes) else [documents.texts[n] for n in chosen.tolist()]
    examples = make_examples(texts, shaping, caps)
    source, count, chunk = chosen[examples.document], len(examples.document), examples.chunk
    truncated = examples.truncated[examples.document]
    exact = ~truncated & (shaping.max_length is None) if shaping.unit == "tokens" else np.ones(count, bool)
    bounds = offsets(examples.tokens * examples.ids.itemsize)
    names = [msgspec.json.encode(documents.ids[n]) for n in source.tolist()] if documents.ids else None
    columns = [
        documents.shuffle_keys(known["seed"], known["epoch"])[source],
        documents.slices[source],
        documents.lines[source],
        np.full(count, known["epoch"], np.int32),
        chunk.astype(np.int32),
        examples.last,
        truncated,
        exact,
        pa.Array.from_buffers(pa.binary(16), count, [None, pa.py_buffer(hashes[source].tobytes())]),
        *examples.text_units,
        examples.tokens,
        examples.units,
        pa.Array.from_buffers(pa.large_binary(), count, [None, pa.py_buffer(bounds), pa.py_buffer(examples.ids)]),
        examples.texts or pa.nulls(count, pa.large_string()),
        names or pa.nulls(count, pa.large_binary()),
    ]
    without_example = len(chosen) - int(np.count_nonzero(chunk == 0))
    return pa.record_batch(columns, schema=_SCHEMA), without_example, int(examples.remainder.sum())


def _examples(selection: Selection, task: PieceTask, account: Account) -> Iterator[tuple[int, pa.RecordBatch]]:
    """One epoch of a piece, as batches with their streams. Only the first epoch has validation and is accounted."""
    plan, share = selection.job.plan, selection.shares[task.feed]
    feed, seed, mask = plan.feeds[task.feed], plan.settings.seed, selection.mask(task.feed, task.id)
    for documents in read_documents(plan, task, account.tally):
        count = len(documents.texts)
        ranks, hashes = documents.ranks(seed), hash_texts(documents.texts)
        kept, barred = mask.keeps(documents.first, count), contains(selection.barred, hashes)
        held_out = kept if share.held_out is None else contains(share.held_out, ranks) & barred & kept
        eligible = kept & ~barred & (not feed.own_validation)
        cut = None if task.epoch < share.epochs else share.cut or Cut(0, 0)
        training = eligible if cut is None else eligible & (ranks <= cut.rank) & (cut.units > 0)

        wanted = [("train", training, cut)]
        if task.epoch == 0:
            wanted.append(("validation", held_out, share.held_out_cut))
            if feed.own_validation:
                account.drop("validation", "over_budget", count - held_out.sum())
            else:
                account.drop("train", "duplicate", count - kept.sum())
                account.drop("train", "validation_copy", (kept & barred & ~held_out).sum())
                account.drop("train", "over_budget", eligible.sum() - training.sum())
        for split, flags, end in wanted:
            if split in plan.splits and len(chosen := flags.nonzero()[0]):
                caps = dict.fromkeys((ranks[chosen] == end.rank).nonzero()[0].tolist(), end.units) if end else {}
                caps = {} if plan.layout.unit == "documents" else caps
                batch, short, cut_off = _to_batch(
                    documents, hashes, chosen, caps, plan.shaping, seed=seed, epoch=task.epoch
                )
                if task.epoch == 0:
                    account.drop(split, "too_short", short)
                    account.units_cut[split] = account.units_cut.get(split, 0) + cut_off
                yield plan.stream(split, feed.number), batch


def _encode_in_order(selection: Selection, task: PieceTask) -> _Encoded:
    account = Account()
    written = write_segments(segments_folder(selection), task.key, _examples(selection, task, account))
    return _Encoded(written.segments, written.files, account)


@dataclass(frozen=True)
class _Shuffle:
    selection: Selection
    first_buckets: list[int]  # per stream, and then the number of buckets


def _scatter(shuffle: _Shuffle, task: PieceTask) -> Iterator[Block | Account]:
    account, size = Account(), 0
    waiting: list[tuple[np.ndarray, pa.RecordBatch]] = []  # batches, with each row's bucket

    def blocks() -> Iterator[Block]:
        groups = list(grouped(np.concatenate([numbers for numbers, _ in waiting])))
        order = np.concatenate([members for _, members in groups])
        rows, start = pa.concat_batches([batch for _, batch in waiting]).take(order), 0
        waiting.clear()
        for bucket, members in groups:
            yield bucket, rows.slice(start, len(members)).serialize().to_pybytes()
            start += len(members)

    for stream, batch in _examples(shuffle.selection, task, account):
        if len(batch):
            first, after = shuffle.first_buckets[stream : stream + 2]
            waiting.append((first + buckets(batch["key"].to_numpy(), after - first), batch))
            if (size := size + batch.nbytes) >= SEGMENT_BYTES:
                yield from blocks()
                size = 0
    if waiting:
        yield from blocks()
    yield account


def _gather(shuffle: _Shuffle, bucket: int, blocks: list[bytes]) -> Segments:
    rows = pa.concat_batches([pa.ipc.read_record_batch(pa.py_buffer(block), _SCHEMA) for block in blocks])
    blocks.clear()
    rows = rows.take(np.argsort(rows["key"].to_numpy(), kind="stable"))  # stable: chunks stay in order
    stream = int(np.searchsorted(shuffle.first_buckets, bucket, "right")) - 1
    return write_segments(segments_folder(shuffle.selection), f"bucket-{bucket}", [(stream, rows)])


def _first_buckets(selection: Selection, sample: list[list[PieceTask]], measured: dict[int, Measured]) -> list[int]:
    """Enough buckets per stream that each fits in memory, and that every core has some."""
    plan, shaping = selection.job.plan, selection.job.plan.shaping
    sizes: Counter[int] = Counter()
    for feed, share, tasks in zip(plan.feeds, selection.shares, sample, strict=True):
        documents, size, units = (sum(getattr(measured[t.id], name) for t in tasks) for name in _MEASURES)
        examples = documents + (size / 3 / shaping.max_length if shaping.max_length else 0)
        whole = examples * _ROW_BYTES + size * (
            shaping.keep_text + (0.5 * int(shaping.dtype[-1]) if shaping.tokenizer else 0)
        )
        epochs = share.epochs + (share.cut.rank / 2**64 if share.cut else 0)
        held_out = 1 if feed.validation is None else min(1, feed.validation / (units or 1))
        sizes[plan.stream("train", feed.number)] += int(whole * epochs)
        sizes[plan.stream("validation", feed.number)] += int(whole * held_out)
    bucket = min(_BUCKET_BYTES, max(sizes.total() // 16, 1 << 20))
    counts = [max(1, math.ceil(sizes[stream] / bucket)) for stream in range(2 * len(plan.settings.sources))]
    return offsets(np.array(counts)).tolist()


_MEASURES = ("documents", "bytes", "units")


def segments_folder(selection: Selection) -> str:
    return storage.join(selection.job.scratch, "segments")


def encode(
    runner: Runner, selection: Selection, sample: list[list[PieceTask]], measured: dict[int, Measured]
) -> tuple[list[Segment], list[tuple[PieceTask, Account]]]:
    """The segments in order, and what became of each piece that was read."""
    plan, folder = selection.job.plan, segments_folder(selection)
    tasks = []
    for feed, share, pieces in zip(plan.feeds, selection.shares, sample, strict=True):
        if feed.own_validation:
            tasks += pieces if "validation" in plan.splits else []
        elif "train" in plan.splits:
            epochs = max(1, share.epochs + (share.cut is not None))
            tasks += [replace(task, epoch=epoch) for epoch in range(epochs) for task in pieces]
        else:
            tasks += [task for task in pieces if task.id in share.held_out_pieces]
    if plan.settings.no_shuffle:
        stage = Stage("Encoding", _encode_in_order, _Encoded, selection, tasks, records=Records(folder, folder))
        encoded = runner.map(stage)
        accounts, stored = [each.account for each in encoded], [each.segments for each in encoded]
    else:
        shuffle = _Shuffle(selection, _first_buckets(selection, sample, measured))
        scatter, gather = (
            Stage("Encoding", _scatter, Account, shuffle, tasks),
            Stage("Shuffling", _gather, Segments, shuffle),
        )
        accounts, gathered = runner.exchange(scatter, gather, shuffle.first_buckets[-1], folder)
        stored = [each.segments for each in gathered]
    return [segment for own in stored for segment in own], list(zip(tasks, accounts, strict=True))
