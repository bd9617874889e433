"""Which of an index's n-grams the documents of a batch hold."""

from typing import NamedTuple

import numpy as np

from transforms.arrays import changes, distinct, ranges
from transforms.overlap.escapes import unescape
from transforms.overlap.items import ENOUGH, ItemIndex, N, needed
from transforms.overlap.ngrams import join, sliding
from transforms.overlap.questions import SHORTEST
from transforms.overlap.words import Words, hash_words


class Hits(NamedTuple):
    """One entry for each document and distinct n-gram, by document and then position."""

    documents: np.ndarray
    grams: np.ndarray  # numbers in the index: `held[hits.grams] = True` gathers what `ItemIndex.leaked` takes
    positions: np.ndarray  # the word of the document at which the n-gram first starts
    needs: np.ndarray  # the shared n-grams that are enough for this document, whatever the item
    questions: np.ndarray  # apart from those, a row of document and item for each short question that is found


def find_hits(index: ItemIndex, texts: list[str]) -> Hits:
    found = [np.empty((3, 0), np.int64)]
    sizes = np.zeros(len(texts), np.int64)
    questions = set[tuple[int, int]]()
    for words in hash_words(list(map(unescape, texts)), N - 1):
        questions.update(index.questions.find(words))
        openings = sliding(words.hashes, SHORTEST)
        owners, grams, places = _look_up(index, words, openings)
        if words.part is None:
            chosen = distinct(owners)
            counted = _distinct_ngrams(words, openings, chosen) >> np.uint64(48)
            sizes[words.texts] = np.bincount(counted.view(np.int64), minlength=len(words.texts))
        else:
            if words.part == 0:
                met, own = np.zeros(len(index.grams), bool), np.empty(0, np.uint64)
            new = ~met[grams]
            met[grams] = True
            owners, grams, places = owners[new], grams[new], places[new]
            if len(own) < 2 * ENOUGH:  # beyond which the number makes no difference
                own = distinct(np.concatenate([own, _distinct_ngrams(words, openings, np.array([0]))]))
                sizes[words.texts] = len(own)
        found.append(np.stack([words.texts[owners], grams, places - words.bounds[owners] + words.skipped]))
    documents, grams, positions = np.concatenate(found, axis=1)
    order = np.argsort(documents << 32 | positions, kind="stable")  # quick, since each block is in order
    pairs = np.array(sorted(questions), np.int64).reshape(-1, 2)
    return Hits(documents[order], grams[order], positions[order], needed(sizes)[documents[order]], pairs)


def _look_up(index: ItemIndex, words: Words, openings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The owner, number and first place of each known n-gram. One table rules out most places for all lengths."""
    possible = index.possible_lengths(openings)
    places = (possible != 0).nonzero()[0]
    possible, hashes = possible[places], openings[places]
    room = words.bounds[words.bounds.searchsorted(places, "right")] - places
    tried, starts = [], []
    for n in range(SHORTEST, N + 1):
        chosen = ((possible & 1 << n - SHORTEST != 0) & (room >= n)).nonzero()[0]
        if n > SHORTEST:
            hashes = join(hashes, words.hashes.take(places + (n - 1), mode="clip"))
        tried.append(hashes[chosen])
        starts.append(places[chosen])
    hashes, places = np.concatenate(tried), np.concatenate(starts)

    order = np.argsort(hashes)  # a search in order stays in the cache
    hashes, places = hashes[order], places[order]
    grams = np.searchsorted(index.grams, hashes)
    known = index.grams.take(grams, mode="clip") == hashes
    pairs = np.sort(grams[known] << 32 | places[known])
    grams, places = pairs >> 32, pairs & 0xFFFFFFFF
    firsts = changes(grams) | changes(words.bounds.searchsorted(places, "right"))
    pairs = np.sort(places[firsts] << 32 | grams[firsts])
    return words.bounds.searchsorted(pairs >> 32, "right") - 1, pairs & 0xFFFFFFFF, pairs >> 32


def _distinct_ngrams(words: Words, openings: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The owner in 16 bits and the hash in 48, which is plenty for counting to a few hundred."""
    counts = np.maximum(np.diff(words.bounds)[owners] - (N - 1), 0)
    places = ranges(words.bounds[owners], counts)
    hashes = openings[places]
    for n in range(SHORTEST, N):
        hashes = join(hashes, words.hashes[n:][places])
    return distinct(np.repeat(owners.astype(np.uint64) << np.uint64(48), counts) | hashes >> np.uint64(16))
