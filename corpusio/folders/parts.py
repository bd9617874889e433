"""Under --group-by, an example holds parts: each is a row of the input, or a stretch of one."""

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from corpusio.batches.columns import HASH, to_numpy
from corpusio.messages.errors import InputError

PATH = "path"  # the field that heads a part


class Part(Struct, omit_defaults=True):
    """An item of the JSON list in an index's `parts`. This is stored format."""

    file: int  # these three as in the index. In a spool, the first two are a slice and its line
    row: int
    hash: str
    from_byte: int = 0
    path: str = ""
    id: str | int | None = None
    tokens: tuple[int, int] = (0, 0)  # its span of the example's ids
    header: int = 0  # how many ids from that start on are not yet its text
    chars: tuple[int, int] | None = None  # its text's span of the example's, if that holds it whole and in order
    newline: bool = False  # whether its ids end with one that its text lacks
    first: bool = True  # whether it begins in this example
    last: bool = True
    truncated: bool = False


_DECODER = msgspec.json.Decoder(list[Part])


def parts_in(value: bytes | None) -> list[Part]:
    try:
        return _DECODER.decode(value) if value else []
    except msgspec.DecodeError as error:
        raise InputError(
            f"An index's `parts` are damaged ({error}). Check the folder with `tokenloom verify`."
        ) from None


def with_ends(parts: list[Part], tokens: int) -> list[tuple[Part, int]]:
    """Each part of an example of so many tokens, and where the next takes over. Markers go with the nearest."""
    return list(zip(parts, [*(part.tokens[0] for part in parts[1:]), tokens], strict=False))


def as_hashes(parts: list[Part]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(part.hash for part in parts)), HASH)


def begun(entries: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of the input that begins in these of an index: its example, its first token there, and its hash."""
    hashes, opens = to_numpy(entries["hash"]), to_numpy(entries["chunk"]) == 0
    if "parts" not in entries.schema.names:
        return opens.nonzero()[0], np.zeros(int(opens.sum()), np.int64), hashes[opens]
    found = [(n, part) for n, own in enumerate(entries["parts"].to_pylist()) for part in parts_in(own) if part.first]
    plain = (opens & to_numpy(entries["parts"].is_null())).nonzero()[0]
    examples = np.array([*plain, *(number for number, _ in found)], np.int64)
    starts = np.array([*0 * plain, *(part.tokens[0] for _, part in found)], np.int64)
    order = np.argsort(examples, kind="stable")
    return examples[order], starts[order], np.concatenate([hashes[plain], as_hashes([p for _, p in found])])[order]


def continued(entries: pa.RecordBatch) -> np.ndarray:
    """The hash of the row of the input with which each of these of an index opens, whether or not it begins there."""
    hashes = to_numpy(entries["hash"]).copy()
    for number, own in enumerate(entries["parts"].to_pylist() if "parts" in entries.schema.names else ()):
        if parts := parts_in(own):
            hashes[number : number + 1] = as_hashes(parts[:1])
    return hashes


def all_hashes(entries: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """Those of some examples' documents, and of the parts that begin in them, each after its example's number."""
    if "parts" not in entries.schema.names:
        return np.arange(len(entries)), to_numpy(entries["hash"])
    examples, _, hashes = begun(entries)
    return np.append(np.arange(len(entries)), examples), np.append(to_numpy(entries["hash"]), hashes)
