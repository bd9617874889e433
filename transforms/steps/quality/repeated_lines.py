"""--step repeated_lines."""

from typing import Annotated

from corpusio.batches.batch import Batch
from transforms.steps.named import NamedStep
from transforms.steps.quality.base import threshold
from transforms.steps.quality.lines import NEWLINE, Seen, stretches


def _without_repeats(text: str, longest: int) -> str:
    """Spaces around a line do not make it another, and blank lines stay."""
    seen, parts = Seen(), []
    for stretch in stretches(text, NEWLINE):
        lines, kept = stretch.split("\n"), []
        new = set(seen.new(bare := list(map(str.strip, lines))))
        for line, words in zip(lines, bare, strict=True):
            if words in new or not words or 0 < longest < len(words):
                new.discard(words)
                kept.append(line)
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
