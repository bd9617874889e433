"""Parquet for `datasets`: a row per example, with its token columns, `source` and any kept fields.

A packed row has its token columns and `seq_lengths`, and each kept field as a list with a value per example.
A loss mask is stored as `labels`: the ids, unshifted, with -100 where there is no loss.
"""

import glob
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK, NO_LOSS, Batch
from corpusio.batches.field_types import FieldType, arrow_type, fitted_rows
from corpusio.formats.base import Format, ShardBatches, skipping
from corpusio.manifests.manifest import Layout, Shard
from corpusio.messages.errors import DamagedFile
from corpusio.storage import Written
from corpusio.storage.parquet_files import read_parquet, write_parquet

LABELS = "labels"


def _stored(token_column: str) -> str:
    return LABELS if token_column == LOSS_MASK else token_column


def _lists(bounds: np.ndarray, values: np.ndarray | pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), values)


def _rows(batch: Batch, layout: Layout, fields: dict[str, FieldType]) -> pa.RecordBatch:
    values = fitted_rows(batch["fields"], fields) if fields else []
    each = {name: pa.array([row[name] for row in values], arrow_type(kind)) for name, kind in fields.items()}
    if layout.pack:
        firsts = np.append(batch["position"] % layout.pack == 0, True).nonzero()[0]
        each = {"seq_lengths": pa.array(batch.lengths, pa.int32())} | each
        bounds, others = batch.bounds[firsts], {name: _lists(firsts, own) for name, own in each.items()}
    else:
        bounds, others = batch.bounds, {"source": pa.array(batch["source"], pa.string())} | each
    tokens = {name: batch.tokens[name] for name in layout.token_types}
    if layout.masks_text:
        tokens[LOSS_MASK] = np.where(tokens[LOSS_MASK], tokens[INPUT_IDS].astype(np.int32), NO_LOSS)
    return pa.record_batch({_stored(name): _lists(bounds, own) for name, own in tokens.items()} | others)


def _read_mask(folder: str, path: str) -> Iterator[np.ndarray]:
    for batch in read_parquet(folder, path, [INPUT_IDS, LABELS]):
        ids, labels = (batch[name].flatten().to_numpy() for name in (INPUT_IDS, LABELS))
        if len(ids) != len(labels) or ((mask := labels != NO_LOSS) & (labels != ids)).any():
            raise DamagedFile(path, "its labels are not its ids")
        yield mask.view("u1")


class Parquet(Format):
    name = "parquet"
    keeps_apart = True
    readers = "datasets, Arrow"
    holds_fields = True
    pads = is_bare = False

    def holds(self, token_column: str) -> bool:
        return True

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        # No source's name here: `datasets` takes words such as "test" or "dev" in a file's name for its split.
        return [f"parquet/{shard.split}-{shard.spelled(shard.split_number)}-of-{shard.split_of:05d}.parquet"]

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        columns = [name for name in ("source", "fields", "position", *layout.token_types) if name in content.columns]
        first = next(batches := (_rows(batch, layout, content.fields) for batch in content.batches(*columns)))
        (path,) = self.paths(shard, layout)
        return [write_parquet(folder, path, first.schema, chain([first], batches), compression="zstd")]

    def read_ids(self, folder: str, shard: Shard, layout: Layout, skip: int = 0) -> Iterator[np.ndarray]:
        return skipping(self.read_tokens(folder, shard, layout, INPUT_IDS), skip)

    def read_tokens(self, folder: str, shard: Shard, layout: Layout, column: str) -> Iterator[np.ndarray]:
        (path,) = self.paths(shard, layout)
        if column == LOSS_MASK:
            return _read_mask(folder, path)
        return (batch[column].flatten().to_numpy() for batch in read_parquet(folder, path, [column]))

    def lists_examples(self, layout: Layout) -> bool:
        return True

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        batches = read_parquet(folder, self.paths(shard, layout)[0], [INPUT_IDS])
        return np.concatenate([batch[INPUT_IDS].value_lengths().to_numpy() for batch in batches])

    def read_examples(self, folder: str, shard: Shard, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        if not layout.pack:
            return super().read_examples(folder, shard, layout)
        batches = read_parquet(folder, self.paths(shard, layout)[0], ["seq_lengths"])
        rows = pa.concat_arrays([batch["seq_lengths"] for batch in batches])
        lengths, firsts = rows.flatten().to_numpy().astype(np.int64), rows.offsets.to_numpy()
        before = np.cumsum(lengths) - lengths
        shifts = layout.pack * (shard.packed_before + np.arange(len(rows))) - before[firsts[:-1]]
        return before + np.repeat(shifts, np.diff(firsts)), lengths

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        (path,) = self.paths(shard, layout)
        for name in map(_stored, layout.token_types):
            found = [batch[name].value_lengths().to_numpy() for batch in read_parquet(folder, path, [name])]
            if not found or not np.array_equal(np.concatenate(found), lengths):
                raise DamagedFile(path, "its rows are not the examples that the index lists")

    def check_packing(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray, opens: np.ndarray) -> None:
        (path,), starts = self.paths(shard, layout), opens.nonzero()[0]
        self.check_lengths(folder, shard, layout, np.add.reduceat(lengths, starts))
        found = pa.concat_arrays([batch["seq_lengths"] for batch in read_parquet(folder, path, ["seq_lengths"])])
        if not found.equals(pa.ListArray.from_arrays(np.append(starts, len(opens)), lengths).cast(found.type)):
            raise DamagedFile(path, "its seq_lengths are not those of the examples that the index lists")

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return (
            "from datasets import load_dataset\n\n"
            f"files = {{{split!r}: {f'{glob.escape(folder)}/parquet/{split}-*.parquet'!r}}}\n"
            f"dataset = load_dataset('parquet', data_files=files, split={split!r})"
        )


FORMAT = Parquet()
