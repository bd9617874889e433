"""A step that users ask for by name, with --step."""

from dataclasses import replace
from typing import ClassVar

from corpusio.batches.batch import REJECTED, Batch
from transforms.steps.base import TextStep


class NamedStep(TextStep, frozen=True, kw_only=True):
    """Its fields that are annotated with `option` are its options. It never gets an empty text, nor gives one."""

    name: ClassVar[str]
    costly: ClassVar[bool] = True
    edits: ClassVar[bool] = False  # whether it may change a text

    version: str = ""  # of the files that it consults, as the driver found them

    def parts(self) -> list["NamedStep"]:
        """The steps that run for it."""
        return [self]

    def check(self) -> None:
        """On the driver, before any work."""

    def apply(self, batch: Batch) -> Batch:
        """The reasons for which it drops rows are counted under its name, as `c4/curly_bracket`."""
        raise NotImplementedError

    def __call__(self, batch: Batch) -> Batch:
        output = self.apply(replace(batch, dropped=()))
        output = output.drop([not text for text in output["text"]], "no_text")
        own = ((reason if reason == REJECTED else f"{self.name}/{reason}", rows) for reason, rows in output.dropped)
        return replace(output, dropped=(*batch.dropped, *own))
