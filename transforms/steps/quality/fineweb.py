"""--step fineweb."""

from corpusio.batches.batch import Batch
from transforms.steps.language import Language
from transforms.steps.named import NamedStep
from transforms.steps.quality.c4 import C4
from transforms.steps.quality.fineweb_quality import FineWebQuality
from transforms.steps.quality.gopher_quality import GopherQuality
from transforms.steps.quality.gopher_repetition import GopherRepetition
from transforms.steps.quality.repeated_lines import RepeatedLines


class _RepeatedLabels(RepeatedLines, frozen=True):
    """FineWeb's extractor left out a page's recurring buttons and labels, and ours keeps them.

    With them, the rule on repeated lines would drop many good pages. Text from elsewhere is judged as it is.
    """

    def apply(self, batch: Batch) -> Batch:
        return super().apply(batch) if batch.cursor.kind in ("warc", "html") else batch


class FineWeb(NamedStep, frozen=True):
    """Keeps English documents that pass the four sets of quality rules, as FineWeb ran them."""

    name = "fineweb"
    edits = True

    def parts(self) -> list[NamedStep]:
        return [
            Language(keep=("en",)),
            GopherRepetition(),
            GopherQuality(),
            C4(terminal_punctuation=False),
            _RepeatedLabels(max_length=50),
            FineWebQuality(),
        ]
