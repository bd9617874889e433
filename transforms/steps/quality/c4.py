"""--step c4: section 2.2 of Raffel et al., "Exploring the Limits of Transfer Learning" (2020), less its word list."""

import re
from itertools import compress
from typing import Annotated

import numpy as np
from msgspec import Meta

from corpusio.batches.batch import Batch, offsets
from corpusio.settings.options import Group, option
from transforms.steps.named import NamedStep
from transforms.steps.quality.base import drop_failures, threshold
from transforms.steps.quality.characters import PROSE, SENTENCE_ENDS
from transforms.steps.quality.lines import lines_of
from transforms.steps.quality.words import Words, measure

_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)\]")
_POLICY = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")
_LINE_ENDS, _SPACE = set(".?!\"'"), re.compile(r"\s")
_LOREM_IPSUM, _CURLY_BRACKET = "lorem_ipsum", "curly_bracket"


def _switch(help: str) -> Meta:
    return option(Group.CLEANING, help)


def _has_longer_word(line: str, longest: int) -> bool:
    """Such a word covers one of the places that are looked at, so the line need not be split."""
    for place in range(longest, len(line), longest):
        found = _SPACE.search(line, place)
        end = found.start() if found else len(line)
        if end > longest and not _SPACE.search(line, end - longest - 1, end):
            return True
    return False


def _ends_sentence(character: str) -> int:
    return character in SENTENCE_ENDS


def _count_breaks(words: Words, _: np.ndarray) -> list[np.ndarray]:
    """A new sentence begins at the first word after a full stop, or its like, that is not punctuation."""
    stops = words.characters.map(_ends_sentence)[words.starts].view(bool) & (words.sizes == 1)
    places = (stops | (words.traits() & PROSE != 0)).nonzero()[0]
    owners, stops = words.bounds.searchsorted(places, "right") - 1, stops[places]
    return [np.bincount(owners[1:][stops[:-1] & ~stops[1:] & (owners[:-1] == owners[1:])], minlength=len(words.counts))]


class C4(NamedStep, frozen=True):
    """Removes lines that are not sentences, and leaves out documents with code, filler or few sentences."""

    name = "c4"
    edits = True

    max_word_length: Annotated[int, threshold("Remove lines with a longer word.")] = 1000
    min_words_per_line: Annotated[int, threshold("Remove lines with fewer words.")] = 3
    remove_citations: Annotated[bool, _switch("Remove [1], [edit] and [citation needed].")] = True
    terminal_punctuation: Annotated[bool, _switch("Remove lines that do not end in . ? ! or a quotation mark.")] = True
    filter_javascript: Annotated[bool, _switch("Remove lines that mention JavaScript.")] = True
    filter_policy: Annotated[bool, _switch("Remove lines about cookies, privacy policies and terms of use.")] = True
    filter_lorem_ipsum: Annotated[bool, _switch("Leave out documents with lorem ipsum.")] = True
    filter_curly_bracket: Annotated[bool, _switch("Leave out documents with a {.")] = True
    min_num_sentences: Annotated[int, threshold("The fewest sentences in the lines that stay.")] = 5

    def apply(self, batch: Batch) -> Batch:
        if not len(batch):
            return batch
        texts, reasons, counts = map(list, zip(*map(self._clean, batch["text"]), strict=True))
        reason, sentences = np.array(reasons), np.array(counts)
        # Each line is a sentence at least, so few texts need a closer look.
        if len(short := ((reason == "") & (sentences > 0) & (sentences < self.min_num_sentences)).nonzero()[0]):
            lines = [line for row in short for line in texts[row].split("\n")]
            sentences[short] += np.add.reduceat(measure(lines, _count_breaks)[0], offsets(sentences[short])[:-1])
        failures = {each: reason == each for each in (_LOREM_IPSUM, _CURLY_BRACKET)}
        failures["too_few_sentences"] = sentences < self.min_num_sentences
        # Rows are dropped before they are edited, so that their text shows why.
        staying = compress(texts, ~np.any(list(failures.values()), axis=0))
        return drop_failures(batch, failures).add(text=list(map(str.strip, staying)))

    def _clean(self, text: str) -> tuple[str, str, int]:
        """What stays of a text, the reason if it is to be left out, and the number of lines that stay."""
        unwanted = ("javascript",) * self.filter_javascript + _POLICY * self.filter_policy
        parts, count = [], 0
        for lines in map(self._well_formed, lines_of(text)):
            lower = "\n".join(lines).lower()
            if ("{" in lower or "lorem ipsum" in lower) and (reason := self._reason(lower.split("\n"))):
                return "", reason, 0
            if phrases := [each for each in unwanted if each in lower]:
                pairs = zip(lines, lower.split("\n"), strict=True)
                lines = [line for line, low in pairs if not any(map(low.__contains__, phrases))]
            if lines:
                parts.append("\n".join(lines))
                count += len(lines)
        return "\n".join(parts), "", count

    def _reason(self, lower_lines: list[str]) -> str:
        for line in lower_lines:
            if self.filter_lorem_ipsum and "lorem ipsum" in line:
                return _LOREM_IPSUM
            if self.filter_curly_bracket and "{" in line and not (self.filter_javascript and "javascript" in line):
                return _CURLY_BRACKET
        return ""

    def _well_formed(self, lines: list[str]) -> list[str]:
        least, longest, kept = self.min_words_per_line, self.max_word_length, []
        for line in map(str.strip, lines):
            edited = _CITATION.sub("", line) if "[" in line and self.remove_citations else line
            if self.terminal_punctuation and (edited[-1:] not in _LINE_ENDS or edited.endswith("...")):
                continue
            if least and len(line.split(None, least - 1)) < least:
                continue
            if not (0 < longest < len(line) and _has_longer_word(line, longest)):
                kept.append(edited)
        return kept
