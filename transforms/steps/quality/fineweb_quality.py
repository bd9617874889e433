"""--step fineweb_quality: section 3 of Penedo et al., "The FineWeb Datasets" (2024)."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from corpusio.batches.batch import Batch, lengths
from corpusio.settings.options import Group, option
from transforms.steps.named import NamedStep
from transforms.steps.quality.base import above, below, judge, threshold
from transforms.steps.quality.characters import SENTENCE_ENDS
from transforms.steps.quality.lines import NEWLINE, count_copies, stretches
from transforms.steps.quality.words import measure

_GLANCE = 10_000  # the most words that are split off to look


class FineWebQuality(NamedStep, frozen=True):
    """Leaves out documents whose lines are short, unpunctuated or repeated."""

    name = "fineweb_quality"

    line_punct_thr: Annotated[float, threshold("The least share of lines that end as a sentence does.", 1)] = 0.12
    line_punct_exclude_zero: Annotated[bool, option(Group.CLEANING, "Spare documents with no such line.")] = False
    short_line_thr: Annotated[float, threshold("The largest share of lines that are short.", 1)] = 0.67
    short_line_length: Annotated[int, option(Group.CLEANING, "The most characters of a short line.")] = 30
    char_duplicates_ratio: Annotated[float, threshold("The largest share of the text in repeated lines.", 1)] = 0.01
    new_line_ratio: Annotated[float, threshold("The most line breaks for each word.")] = 0.3

    def apply(self, batch: Batch) -> Batch:
        return judge(judge(batch, self._by_lines), self._by_words)

    def _count_lines(self, text: str) -> tuple[int, ...]:
        breaks, punctuated, short, longest = -1, 0, 0, self.short_line_length

        def parts() -> Iterator[list[str]]:
            nonlocal breaks, punctuated, short
            for stretch in stretches(text, NEWLINE):
                lines = list(filter(str.strip, every := stretch.split("\n")))
                breaks += len(every)
                punctuated += len([line for line in lines if line[-1] in SENTENCE_ENDS])
                short += len([line for line in lines if len(line) <= longest])
                yield lines

        total, _, copied = count_copies(parts())
        return total, punctuated, short, copied, breaks

    def _by_lines(self, texts: list[str]) -> dict[str, np.ndarray]:
        lines, punctuated, short, copied, breaks = np.array(list(map(self._count_lines, texts))).T
        spared = (punctuated == 0) & self.line_punct_exclude_zero
        return {
            "no_text": lines == 0,
            "too_few_punctuated_lines": below(punctuated, lines, self.line_punct_thr) & ~spared,
            "short_lines": above(short, lines, self.short_line_thr),
            "text_in_repeated_lines": above(copied, lengths(texts) - breaks, self.char_duplicates_ratio),
        }

    def _by_words(self, texts: list[str]) -> dict[str, np.ndarray]:
        if not (limit := self.new_line_ratio):
            return {}
        breaks = np.array([text.count("\n") for text in texts])
        # Nearly every text shows enough words at its first spaces. Only the others have theirs counted.
        enough = np.minimum(breaks / limit + 1, _GLANCE).astype(int).tolist()
        words = np.array([len(text.split(None, most)) for text, most in zip(texts, enough, strict=True)])
        if len(unsure := above(breaks, words, limit).nonzero()[0]):
            words[unsure] = measure([texts[row] for row in unsure], lambda own, _: [own.counts])[0]
        return {"list_like": above(breaks, words, limit)}
