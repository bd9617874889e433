"""What a batch can hold, and how each is made of a share's tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK, NO_LOSS
from corpusio.loading.streams import OPENS, Tokens

LAST_TARGETS = "last_targets"  # beside the token columns: the target of each row's last token
_LONG = 150  # tokens. Documents of this mean length repay a step of Python each

# Each column, and the token column that it needs.
COLUMNS = {
    INPUT_IDS: INPUT_IDS,
    "labels": LOSS_MASK,
    "position_ids": OPENS,
    "targets": LOSS_MASK,
    "seq_lengths": OPENS,
    "cu_seqlens": OPENS,
    "max_seqlen": OPENS,
}


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones. Otherwise every batch faults in new pages."""
    np.empty(30 << 20, np.uint8)


def labels_of(tokens: Tokens, part: slice = slice(None)) -> np.ndarray:
    labels = tokens[INPUT_IDS][part].astype(np.int64)
    labels[~tokens[LOSS_MASK][part]] = NO_LOSS
    return labels


def make_batch(tokens: Tokens, columns: Sequence[str], row: int) -> dict[str, Any]:
    if OPENS in tokens:
        tokens[OPENS][::row] = True
        bounds = np.append(tokens[OPENS].nonzero()[0], len(tokens[OPENS]))
        lengths = np.diff(bounds)

    def positions() -> np.ndarray:
        if bounds[-1] > _LONG * len(lengths):
            counting = np.arange(row)
            return np.concatenate([counting[:length] for length in lengths.tolist()]).reshape(-1, row)
        found = np.arange(bounds[-1])
        found -= np.repeat(bounds[:-1], lengths)
        return found.reshape(-1, row)

    def targets() -> np.ndarray:
        found = np.roll(labels_of(tokens), -1).reshape(-1, row)
        found[:, -1] = tokens[LAST_TARGETS]
        return found

    makers = {
        INPUT_IDS: lambda: tokens[INPUT_IDS].astype(np.int64).reshape(-1, row),
        "labels": lambda: labels_of(tokens).reshape(-1, row),
        "position_ids": positions,
        "targets": targets,
        "seq_lengths": lambda: lengths.astype(np.int32),
        "cu_seqlens": lambda: bounds.astype(np.int32),
        "max_seqlen": lambda: int(lengths.max()),
    }
    return {name: makers[name]() for name in columns}
