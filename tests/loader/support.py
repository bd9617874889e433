"""What a loader should give, worked out from a folder's Parquet files with no help from Tokenloom."""

import shutil

import numpy as np
import pyarrow.parquet as pq

import tokenloom
from tests.helpers import manifest_of

ID_FORMATS = ["llmc", "litdata", "megatron", "parquet", "datatrove", "mds", "olmo"]
ALL_COLUMNS = ["input_ids", "labels", "position_ids", "targets", "seq_lengths", "cu_seqlens", "max_seqlen"]


def expected(folder, length, split="train"):
    """The ids, labels and positions of whole rows. The folder has no --max-length."""
    layout, ids, labels, positions = manifest_of(folder)["layout"], [], [], []
    pad = layout["eos_id"] if layout["pad_id"] is None else layout["pad_id"]

    def add(own_ids, own_labels):
        for n in range(len(own_ids)):
            positions.append(positions[-1] + 1 if n and len(positions) % length else 0)
        ids.extend(own_ids)
        labels.extend(own_labels)

    for path in sorted(folder.glob(f"parquet/{split}-*")):
        for row in pq.read_table(path).to_pylist():
            at = 0
            for count in row.get("seq_lengths", [len(row["input_ids"])]):
                own = slice(at, at := at + count)
                add(row["input_ids"][own], row.get("labels", row["input_ids"])[own])
            if layout["pack"]:
                add([pad] * (length - at), [-100] * (length - at))
    add([pad] * (rest := -len(ids) % length), [-100] * rest)
    return {"input_ids": ids, "labels": labels, "position_ids": positions}


def flat(batches):
    batches = list(batches)
    names = [name for name, value in batches[0].items() if np.ndim(value) == 2]
    return {name: np.concatenate([batch[name] for batch in batches]).ravel().tolist() for name in names}


def everything(folders, length=None, split="train", **options):
    return flat(tokenloom.Loader(folders, split, sequence_length=length, batch_size=1, drop_last=False, **options))


def without_index(folder, copy):
    return shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".index"))
