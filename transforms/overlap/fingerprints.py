"""Sparse fingerprints: hashes of WINDOW letters, at about one place in 16, which the letters there choose.

So two texts have the same fingerprints in any stretch that they share, wherever it stands in each.
"""

import numpy as np
import xxhash

from transforms.hashing import scramble
from transforms.overlap.letters import letters

WINDOW = 40
BYTES_EACH = 20  # of text, for a fingerprint
_SHORTEST = 32  # letters of a text that has any
_BLOCK = 1 << 18
_FACTORS = scramble(np.arange(1, WINDOW // 8 + 1, dtype=np.uint64)) | np.uint64(1)


def fingerprints(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each one's text and hash, with repeats. A short text that has no place, or one in much else, is hashed whole."""
    joined, bounds = letters(texts)
    blocks = [_in_block(joined, start) for start in range(0, len(joined) - WINDOW + 1, _BLOCK)]
    places, prints = map(np.concatenate, zip((np.empty(0, np.int64), np.empty(0, np.uint64)), *blocks, strict=True))
    sizes, counts = np.diff(bounds), np.diff(places.searchsorted(bounds))
    owners = np.repeat(np.arange(len(texts)), counts)
    counts = (places.searchsorted(bounds[1:] - WINDOW, "right") - places.searchsorted(bounds[:-1])).clip(0)
    whole = (sizes >= _SHORTEST) & (counts <= (sizes > 2 * WINDOW))
    kept = places <= np.where(whole, -1, bounds[1:] - WINDOW)[owners]
    others = whole.nonzero()[0]
    hashes = np.array([xxhash.xxh3_64_intdigest(joined[bounds[n] : bounds[n + 1]]) for n in others.tolist()], np.uint64)
    return np.append(owners[kept], others), np.append(prints[kept], hashes)


def _in_block(joined: bytes, start: int) -> tuple[np.ndarray, np.ndarray]:
    size = min(_BLOCK, len(joined) - WINDOW + 1 - start)
    data = np.frombuffer(joined, np.uint8, size + 3, start)
    mixed = data[:-3] + data[1:-2]
    mixed ^= data[2:-1]
    mixed += data[3:]
    places = (mixed < 16).nonzero()[0]
    windows = np.ndarray(size, f"V{WINDOW}", joined, start, (1,))[places].view("<u8").reshape(-1, WINDOW // 8)
    prints = windows @ _FACTORS
    prints ^= prints >> np.uint64(32)
    prints *= _FACTORS[0]
    return places + start, prints
