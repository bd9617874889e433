"""--step gopher_repetition: table A1 of Rae et al., "Scaling Language Models" (2021)."""

import re
from typing import Annotated

import numpy as np

from corpusio.batches.batch import Batch, lengths, offsets
from transforms.arrays import changes
from transforms.hashing import scramble
from transforms.steps.named import NamedStep
from transforms.steps.quality.base import above, judge, threshold
from transforms.steps.quality.lines import NEWLINE, count_copies, stretches
from transforms.steps.quality.words import Words, measure

_TOP, _REPEATED = range(2, 5), range(5, 11)
_BLANK_LINES = re.compile("\n\n(?<!\n\n\n)\n*")  # all of a run, wherever the search starts
_ODD = np.uint64(0x9E3779B97F4A7C15)

Top = Annotated[float, threshold("The largest share of the characters in the commonest run of so many words.")]
Repeated = Annotated[float, threshold("The largest share of the characters in repeated runs of so many words.", 1)]


def _count_paragraphs(text: str) -> tuple[int, int, int]:
    parts = stretches(text.strip(), _BLANK_LINES)
    return count_copies(_BLANK_LINES.split(part) if "\n\n\n" in part else part.split("\n\n") for part in parts)


def _count_lines(text: str) -> tuple[int, int, int]:
    """An empty line counts only at the very start and the very end."""
    lines, copies, characters = count_copies([*filter(None, part.split("\n"))] for part in stretches(text, NEWLINE))
    first, last = text.startswith("\n"), text.endswith("\n")
    return lines + first + last, copies + (first and last), characters


def _walk(places: np.ndarray, grams: np.ndarray, sizes: np.ndarray, n: int) -> int:
    """The characters in n-grams that were met before, for a reader who skips each of those whole."""
    met, total, resume = set(), 0, 0
    for place, gram, size in zip(places.tolist(), grams.tolist(), sizes.tolist(), strict=True):
        if place < resume:
            continue
        if gram in met:
            total, resume = total + size, place + n
        else:
            met.add(gram)
    return total


def _ngram_characters(words: Words, allowed: dict[int, np.ndarray]) -> list[np.ndarray]:
    """For each n and text, the characters in the commonest n-gram, or from 5 on in all repeated ones.

    A count is spared, and 0 is given, where it cannot pass what is `allowed` or the text has failed already.
    """
    hashes, before = words.characters.hashes(words.starts, words.ends), offsets(words.sizes)
    texts, heads = np.arange(len(words.counts)), words.bounds[:-1]
    owners = np.repeat(texts, words.counts)
    places, grams = np.arange(len(hashes)), hashes + scramble(texts.astype(np.uint64))[owners]
    results, failed = [], np.zeros(len(texts), bool)
    for n in (*_TOP, *_REPEATED):
        # An n-gram can only be repeated if both the shorter ones in it are, so few places are left after n = 2.
        own = owners[places]
        keep = ((places[1:] == places[:-1] + 1) & (own[1:] == own[:-1]) & ~failed[own[1:]]).nonzero()[0]
        places = places[keep]
        grams = grams[keep] * _ODD + hashes[places + (n - 1)]
        order = np.argsort(grams)
        begins = changes(grams[order])
        shared = (~(begins & np.append(begins[1:], True))).nonzero()[0]
        order, groups = order[shared], begins[shared].nonzero()[0]
        firsts, counts = places[np.minimum.reduceat(order, groups)], np.diff(groups, append=len(order))
        order.sort()
        places, grams = places[order], grams[order]

        if n in _TOP:  # the earliest of the commonest, with the spaces between its words
            best = len(hashes) - heads + (scale := len(hashes) + 1)
            np.maximum.at(best, owners[firsts], len(hashes) - firsts + counts * scale)
            times, first = best // scale, len(hashes) - best % scale
            result = (before.take(first + n, mode="clip") - before[first] + n - 1) * times * (words.counts >= n)
        else:
            later = np.delete(places, places.searchsorted(np.sort(firsts)))
            covered = before[np.minimum(later + n, np.append(later[1:], len(hashes)))] - before[later]
            result, bounds = np.zeros(len(texts), np.int64), places.searchsorted(words.bounds)
            for text in (np.bincount(owners[later], covered, len(texts)) > allowed[n]).nonzero()[0]:
                at = places[span := slice(bounds[text], bounds[text + 1])]
                result[text] = _walk(at, grams[span], before[at + n] - before[at], n)
        results.append(result)
        failed |= (result > allowed[n] + 1) & (allowed[n] > 0)
    return results


class GopherRepetition(NamedStep, frozen=True):
    """Leaves out documents that repeat their lines, paragraphs or phrases."""

    name = "gopher_repetition"

    dup_para_frac: Annotated[float, threshold("The largest share of paragraphs that repeat an earlier one.", 1)] = 0.3
    dup_para_char_frac: Annotated[float, threshold("The largest share of the characters in those.", 1)] = 0.2
    dup_line_frac: Annotated[float, threshold("The largest share of lines that repeat an earlier one.", 1)] = 0.3
    dup_line_char_frac: Annotated[float, threshold("The largest share of the characters in those.", 1)] = 0.2
    top_2_gram: Top = 0.2
    top_3_gram: Top = 0.18
    top_4_gram: Top = 0.16
    dup_5_gram: Repeated = 0.15
    dup_6_gram: Repeated = 0.14
    dup_7_gram: Repeated = 0.13
    dup_8_gram: Repeated = 0.12
    dup_9_gram: Repeated = 0.11
    dup_10_gram: Repeated = 0.1

    def apply(self, batch: Batch) -> Batch:
        return judge(judge(batch, self._by_lines), self._by_ngrams)

    def _by_lines(self, texts: list[str]) -> dict[str, np.ndarray]:
        paragraphs, copied_paragraphs, in_paragraphs = np.array(list(map(_count_paragraphs, texts))).T
        lines, copied_lines, in_lines = np.array(list(map(_count_lines, texts))).T
        return {
            "repeated_paragraphs": above(copied_paragraphs, paragraphs, self.dup_para_frac),
            "text_in_repeated_paragraphs": above(in_paragraphs, lengths(texts), self.dup_para_char_frac),
            "repeated_lines": above(copied_lines, lines, self.dup_line_frac),
            "text_in_repeated_lines": above(in_lines, lengths(texts), self.dup_line_char_frac),
        }

    def _by_ngrams(self, texts: list[str]) -> dict[str, np.ndarray]:
        sizes = lengths(texts)
        limits = {n: getattr(self, f"{'top' if n in _TOP else 'dup'}_{n}_gram") for n in (*_TOP, *_REPEATED)}

        def count(words: Words, numbers: np.ndarray) -> list[np.ndarray]:
            # A part of a long text is allowed nothing, so that its counts are exact and can be added up.
            whole = sizes[numbers] * (np.diff(words.characters.bounds) > sizes[numbers])
            allowed = {n: whole * limit if limit else np.full(len(whole), np.inf) for n, limit in limits.items()}
            return _ngram_characters(words, allowed)

        return {
            f"top_{n}_gram" if n in _TOP else f"repeated_{n}_grams": above(characters, sizes, limit)
            for (n, limit), characters in zip(limits.items(), measure(texts, count), strict=True)
        }
