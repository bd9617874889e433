"""--step gopher_quality: appendix A.1.1 of Rae et al., "Scaling Language Models" (2021)."""

from typing import Annotated

import numpy as np

from corpusio.batches.batch import Batch
from corpusio.messages.errors import UsageError
from corpusio.settings.options import Group, option
from transforms.steps.named import NamedStep
from transforms.steps.quality.base import above, below, judge, threshold
from transforms.steps.quality.characters import CONTENT, LETTER, Characters
from transforms.steps.quality.lines import lines_of
from transforms.steps.quality.words import Words, measure

_STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")


def _count_marks(text: str) -> tuple[int, ...]:
    """Hashes, ellipses, lines, lines that start with a bullet, and lines that end in an ellipsis."""
    ellipses, total, bulleted, trailing = text.count("...") + text.count("…"), 0, 0, 0
    for lines in lines_of(text):
        total += len(lines)
        bulleted += len([line for line in map(str.lstrip, lines) if line and line[0] in "•-"])
        trailing += ellipses and len([line for line in map(str.rstrip, lines) if line.endswith(("...", "…"))])
    return text.count("#"), ellipses, total, bulleted, trailing


class GopherQuality(NamedStep, frozen=True):
    """Leaves out documents that do not look like English prose."""

    name = "gopher_quality"

    min_doc_words: Annotated[int, threshold("The fewest words, not counting punctuation.")] = 50
    max_doc_words: Annotated[int, threshold("The most words.")] = 100_000
    min_avg_word_length: Annotated[float, threshold("The least mean length of a word.")] = 3
    max_avg_word_length: Annotated[float, threshold("The greatest mean length of a word.")] = 10
    max_symbol_word_ratio: Annotated[float, threshold("The most hashes, or ellipses, for each word.")] = 0.1
    max_bullet_lines_ratio: Annotated[float, threshold("The largest share of lines that start with • or -.", 1)] = 0.9
    max_ellipsis_lines_ratio: Annotated[float, threshold("The largest share that end in an ellipsis.", 1)] = 0.3
    max_non_alpha_words_ratio: Annotated[float, threshold("The least share of words that have a letter.", 1)] = 0.8
    min_stop_words: Annotated[int, threshold("The fewest different stop words.")] = 2
    stop_words: Annotated[tuple[str, ...], option(Group.CLEANING, "The stop words.", kind="names")] = _STOP_WORDS

    def check(self) -> None:
        if (given := len(set(self.stop_words))) < self.min_stop_words:
            raise UsageError(
                f"--step gopher_quality would keep nothing: it asks for {self.min_stop_words} different stop words, "
                f"and the list has {given}. Lower min_stop_words, or add to stop_words."
            )

    def apply(self, batch: Batch) -> Batch:
        return judge(batch, self._failures)

    def _count_words(self, words: Words, _: np.ndarray) -> list[np.ndarray]:
        traits, stop_words = words.traits(), Characters(sorted(set(self.stop_words)))
        starts, ends = stop_words.bounds[:-1], stop_words.bounds[1:] - 1
        short = (words.sizes <= (ends - starts).max(initial=0)).nonzero()[0]
        hashes = words.characters.hashes(words.starts[short], words.ends[short])
        uses = (np.diff(short[hashes == each].searchsorted(words.bounds)) for each in stop_words.hashes(starts, ends))
        real = traits & CONTENT != 0
        return [words.counts, *map(words.totals, (real, words.sizes * real, traits & LETTER)), *uses]

    def _failures(self, texts: list[str]) -> dict[str, np.ndarray]:
        counts = measure(texts, self._count_words)
        words, real, characters, with_letter = counts[:4]
        hashes, ellipses, lines, bulleted, trailing = np.array(list(map(_count_marks, texts))).T
        return {
            "too_few_words": below(real, 1, self.min_doc_words),
            "too_many_words": above(real, 1, self.max_doc_words),
            "short_words": below(characters, real, self.min_avg_word_length) & (real > 0),
            "long_words": above(characters, real, self.max_avg_word_length),
            "too_many_hashes": above(hashes, words, self.max_symbol_word_ratio),
            "too_many_ellipses": above(ellipses, words, self.max_symbol_word_ratio),
            "bullet_lines": above(bulleted, lines, self.max_bullet_lines_ratio),
            "ellipsis_lines": above(trailing, lines, self.max_ellipsis_lines_ratio),
            "too_few_alphabetic_words": below(with_letter, words, self.max_non_alpha_words_ratio),
            "too_few_stop_words": below(np.count_nonzero(counts[4:], axis=0), 1, self.min_stop_words),
        }
