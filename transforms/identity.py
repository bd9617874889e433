"""What a seed picks. This is stored format: no later release may change a result of these functions.

An identity rests on how a source is cut into slices, so the piece sizes in corpusio.tuning and each reader's
`most_parts` are stored format too.
"""

import numpy as np
import xxhash

from corpusio.batches.columns import HASH
from corpusio.sources.files import Slice
from transforms.hashing import grouped, hash_numbers, mixed, salt, scramble

PLAIN, PREFIX_FIRST, SUFFIX_FIRST = range(3)  # the orders in which --fim writes an example


def identities(source: str, own_validation: bool, part: Slice, positions: np.ndarray) -> np.ndarray:
    """Of the documents at some positions among a slice's, from 0. No URL, store, filter or rule has a say in it."""
    return mixed(positions, salt(source, own_validation, part.ordinal, part.part))


def group_hashes(values: list[str]) -> np.ndarray:
    """A group's stands where a document's would. It is the same in every source, and no text has it."""
    return np.frombuffer(b"".join(xxhash.xxh3_128_digest(b"\xff" + value.encode()) for value in values), HASH)


def without_low_bits(keys: np.ndarray) -> np.ndarray:
    """As an exchange needs them, if one key may have more rows than fit in memory."""
    return keys >> np.uint64(11) << np.uint64(11)


def group_identities(source: str, own_validation: bool, hashes: np.ndarray) -> np.ndarray:
    """Budgets and the shuffle pick by these, in place of the identities of the groups' rows."""
    return without_low_bits(mixed(hash_numbers(hashes), salt(source, own_validation, "group")))


def ranks(identities: np.ndarray, seed: int) -> np.ndarray:
    """A training budget takes the lowest."""
    return mixed(identities, salt(seed, "select"))


def shuffle_keys(identities: np.ndarray, seed: int, epochs: np.ndarray) -> np.ndarray:
    """Independent of the ranks, or a source that gives all it has would spread wider than one that gives little.

    Each document's epoch counts over the whole chain.
    """
    keys = np.empty(len(identities), np.uint64)
    for epoch, own in grouped(epochs):
        keys[own] = mixed(identities[own], salt(seed, "shuffle", epoch))
    return keys


def validation_keys(hashes: np.ndarray, seed: int, source: str) -> np.ndarray:
    """Validation takes the lowest. They follow from the text, so that copies stand side by side."""
    return mixed(hash_numbers(hashes), salt(seed, "validation", source))


def piece_order(pieces: int, seed: int, source: str) -> list[int]:
    """A sample is a prefix of this."""
    return sorted(range(pieces), key=lambda number: salt(seed, "pieces", source, number))


def packed_row_keys(rows: int, seed: int, first: int) -> np.ndarray:
    """A packing window's rows are written in their order. It begins with example number `first` of its stream."""
    return mixed(np.arange(rows), salt(seed, "pack", first))


def fim_picks(
    identities: np.ndarray, seed: int, epochs: np.ndarray, chunks: np.ndarray, chars: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each example's order, and two cuts from 0 to its `chars`, ascending. Those of a PLAIN one are at its end.

    Epochs count over the whole chain. A higher rate rearranges the same examples in the same way, and more.
    """
    own = scramble(mixed(identities, salt(seed, "fim")) ^ mixed(epochs.astype(np.int64) << 32 | chunks, salt("use")))
    choice, order, *cuts = (mixed(own, salt("fim", number)) for number in range(4))
    orders = np.where((choice >> np.uint64(11)) / 2**53 < rate, np.where(order % 2, SUFFIX_FIRST, PREFIX_FIRST), PLAIN)
    places = np.sort(np.column_stack(cuts) % (chars.astype(np.uint64) + 1)[:, None]).astype(np.int64)
    return orders, np.where(orders[:, None] == PLAIN, chars[:, None], places)
