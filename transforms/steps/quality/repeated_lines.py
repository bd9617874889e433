"""--step repeated_lines."""

from typing import Annotated

from corpusio.batches.batch import Batch
from transforms.steps.named import NamedStep
from transforms.steps.quality.base import threshold
from transforms.steps.quality.lines import NEWLINE, Seen, stretches


def _without_repeats(text: str, longest: int) -> str:
    """Spaces around a line do not make it another. A paragraph that goes takes the blank lines after it along."""
    seen, parts, after_blank, emptied = Seen(), [], False, False
    for stretch in stretches(text, NEWLINE):
        lines, kept = stretch.split("\n"), []
        new = seen.new(bare := list(map(str.strip, lines))).copy()
        for line, words in zip(lines, bare, strict=True):
            if words and words not in new and not 0 < longest < len(words):
                emptied = after_blank
            elif words or not emptied:
                new.discard(words)
                kept.append(line)
                after_blank, emptied = not words, False
        if kept:
            parts.append("\n".join(kept))
    return "\n".join(parts)


class RepeatedLines(NamedStep, frozen=True):
    """Removes a document's later copies of a line."""

    name = "repeated_lines"
    edits = True

    max_length: Annotated[int, threshold("Spare lines of more characters.")] = 0

    def apply(self, batch: Batch) -> Batch:
        return batch.add(text=[_without_repeats(text, self.max_length) for text in batch["text"]])
