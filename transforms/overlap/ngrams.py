"""Hashes of runs of words."""

import numpy as np

from corpusio.batches.batch import offsets
from transforms.arrays import ranges
from transforms.overlap.words import Words

_ODD = np.uint64(0xD6E8FEB86659FD93)


def join(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The hash of one run followed by another. The shift makes it no polynomial, in which patterns could cancel."""
    joined = left * _ODD
    joined ^= joined >> np.uint64(29)
    joined += right
    return joined


def sliding(hashes: np.ndarray, n: int) -> np.ndarray:
    """The hash of every n words in a row, whatever texts they are of.

    Runs double while they can and then grow by a word, so from 8 to 15 words each is `join` of the last and a word.
    """
    grams, size = hashes, 1
    while size < n:
        step, right = (size, grams) if 2 * size <= n else (1, hashes)
        grams = join(grams[:-step], right[size:])
        size += step
    return grams


def hash_ngrams(words: Words, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Each text's n-grams in order, and their bounds. A text of fewer than n words has none."""
    counts = np.maximum(np.diff(words.bounds) - (n - 1), 0)
    return sliding(words.hashes, n)[ranges(words.bounds[:-1], counts)], offsets(counts)


def hash_whole(words: Words, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The places in `words.texts` of those with exactly n words, and the one n-gram of each."""
    owners = (np.diff(words.bounds) == n).nonzero()[0]
    return owners, sliding(words.hashes[ranges(words.bounds[owners], np.full(len(owners), n))], n)[::n]
