"""An MDS sample with a loss mask: its ids in `input_ids`, and the JSON column `turns` that llm-foundry fine-tunes on.

A turn is some ids without loss and then some with it. llm-foundry fails on a last turn that has none of those, so the
turns end with the last id that has loss. No column is called `tokens`, or its loader for text would ignore the mask.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import numpy as np

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK, offsets
from corpusio.formats.base import ShardBatches

_SIZES = struct.Struct("<II")


class _Turn(msgspec.Struct, gc=False):
    input_ids: list[int]
    labels: list[int]


def _array(ids: np.ndarray) -> bytes:
    kind = (len(ids) >= 1 << 8) + (len(ids) >= 1 << 16)
    return struct.pack(f"<B{'BHI'[kind]}", 4 + kind, len(ids)) + ids.tobytes()


def _sample(ids: np.ndarray, mask: np.ndarray) -> bytes:
    edges, values = np.diff(mask, prepend=False, append=False).nonzero()[0].tolist(), ids.tolist()
    runs = zip([0, *edges[1::2]], edges[::2], edges[1::2], strict=False)
    turns = msgspec.json.encode([_Turn(values[first:start], values[start:stop]) for first, start, stop in runs])
    return _SIZES.pack(len(array := _array(ids)), len(turns)) + array + turns


def turn_samples(content: ShardBatches, window: range) -> Iterator[bytes]:
    left = iter(content.lengths())
    for ids, mask in zip(content.tokens(window), content.tokens(window, LOSS_MASK), strict=True):
        at, mask = 0, mask.astype(bool)
        while at < len(ids):
            own = slice(at, at := at + int(next(left)))
            yield _sample(ids[own], mask[own])


def read_turn_samples(stream: BinaryIO, sizes: np.ndarray, dtype: str, column: str) -> Iterator[np.ndarray]:
    """A token column of the next samples, which have these sizes. Raises ValueError if one is malformed."""
    decode = msgspec.json.Decoder(list[_Turn]).decode
    for size in sizes.tolist():
        if len(data := stream.read(size)) <= _SIZES.size:
            raise ValueError("a sample is cut short")
        (array_size, turns_size), rest = _SIZES.unpack_from(data), data[_SIZES.size :]
        ids = np.frombuffer(rest[1 + (1 << (rest[0] & 3)) : array_size], dtype)
        if array_size + turns_size != len(rest) or _array(ids) != rest[:array_size]:
            raise ValueError("a sample's sizes are wrong")
        if column == INPUT_IDS:
            yield ids
            continue
        runs = [run for turn in decode(rest[array_size:]) for run in (turn.input_ids, turn.labels)]
        bounds, mask, values = offsets(np.array([len(run) for run in runs])), np.zeros(len(ids), "u1"), ids.tolist()
        for number, run in enumerate(runs):
            if run != values[(own := slice(bounds[number], bounds[number + 1]))]:
                raise ValueError("a sample's turns are not its ids")
            mask[own] = number % 2
        yield mask
