"""--step repeated_lines."""

from corpusio.batches.batch import Batch
from transforms.steps.named import NamedStep


def _without_repeats(text: str) -> str:
    lines, seen = [], set[str]()
    for line in text.split("\n"):
        if (words := line.strip()) not in seen:
            lines.append(line)
        if words:
            seen.add(words)
    return "\n".join(lines)


class RepeatedLines(NamedStep, frozen=True):
    """Removes a document's later copies of a line."""

    name = "repeated_lines"
    edits = True

    def apply(self, batch: Batch) -> Batch:
        return batch.compute("text", _without_repeats, "text")
