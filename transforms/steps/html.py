"""--step html, which the pages of WARC and .html files get without asking."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from msgspec.structs import asdict

from corpusio import tuning
from corpusio.batches.batch import Batch
from corpusio.messages.errors import UsageError
from corpusio.messages.extras import how_to_install
from corpusio.readers.html import Flaw, Page
from corpusio.settings.options import Group, option
from corpusio.settings.source import Source
from corpusio.sources.files import Piece
from transforms.steps.base import TextStep
from transforms.steps.named import NamedStep
from transforms.steps.numbering import Number
from transforms.steps.text import FillTemplate
from transforms.web.extraction import main_text

_OF_PAGES = ("warc", "html")  # the kinds of file whose reader knows which rows are HTML
_BATCH_CHARS = 500_000


class Html(NamedStep, frozen=True):
    """Keeps a page's main text."""

    name = "html"
    edits = True

    extractor: Annotated[
        Literal["resiliparse", "trafilatura"], option(Group.CLEANING, "The library that finds the main text.")
    ] = "resiliparse"

    def check(self) -> None:
        if self.extractor == "trafilatura" and not find_spec("trafilatura"):
            raise UsageError(f"--step html:extractor=trafilatura needs that library. {how_to_install('trafilatura')}")

    def key(self, before: str) -> str:
        from importlib.metadata import version

        self.check()
        return super().key(before + version(self.extractor) if self.extractor == "trafilatura" else before)

    def _extracted(self, html: str) -> tuple[str, str]:
        """Its text, or else the reason for which it has none."""
        try:
            text = main_text(html, self.extractor)
        except Flaw as flaw:
            return "", str(flaw)
        return text, "" if text else "no_text"

    def apply(self, batch: Batch) -> Batch:
        if batch.cursor.kind in _OF_PAGES:
            return batch
        return _kept(batch, list(map(self._extracted, batch["text"])))


def _kept(batch: Batch, results: list[tuple[str, str]]) -> Batch:
    flawed = batch.add(text=[text for text, _ in results], flaw=[flaw for _, flaw in results])
    for reason in sorted(set(flawed["flaw"]) - {""}):
        flawed = flawed.drop([flaw == reason for flaw in flawed["flaw"]], reason)
    return flawed.only(batch.columns)


class Pages(Html, frozen=True):
    """The same for the rows that a reader knows to be pages. It leaves any other as it is, even an empty one."""

    field: str = "text"  # where a page has its HTML, and then its text

    def _row(self, text: str, row: dict[str, Any]) -> tuple[str, str]:
        if not isinstance(row, Page):
            return text, ""
        return ("", row.flaw) if row.flaw else self._extracted(row[self.field])

    def __call__(self, batch: Batch) -> Batch:
        if batch.cursor.kind not in _OF_PAGES:
            return batch
        results = list(map(self._row, batch["text"], rows := batch["fields"]))
        pairs = zip(rows, results, strict=True)
        fields = [row | {self.field: text} if isinstance(row, Page) else row for row, (text, _) in pairs]
        output = _kept(replace(batch, dropped=()).add(fields=fields), results)
        own = ((f"{self.name}/{reason}", rows) for reason, rows in output.dropped)
        return replace(output, dropped=(*batch.dropped, *own))

    def run(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """A megabyte of HTML leaves too little text for the next steps to be quick, so a slice's batches are joined."""
        waiting, chars, rows = list[Batch](), 0, 0
        for batch in batches:
            is_full = chars >= _BATCH_CHARS or rows >= tuning.MAX_BATCH_ROWS
            if waiting and (is_full or batch.cursor.slice != waiting[0].cursor.slice):
                yield Batch.join(waiting)
                waiting, chars, rows = [], 0, 0
            waiting.append(output := self(batch))
            chars += sum(map(len, output["text"])) + _BATCH_CHARS * any(map(_has_problem, output.dropped))
            rows += len(batch)
        if waiting:
            yield Batch.join(waiting)


def _has_problem(dropped: tuple[str, Batch]) -> bool:
    """A bad row still holds its HTML, and may stop the job."""
    return "problem" in dropped[1]


def with_pages(steps: list[TextStep], source: Source, piece: Piece) -> list[TextStep]:
    """A source's steps for one piece. Pages have their positions first, so no extractor moves a seed's picks."""
    if not any(part.file.has_pages for part in piece.slices):
        return steps
    asked = next((asdict(step) for step in steps if isinstance(step, Html)), {})
    if all(part.file.kind in _OF_PAGES for part in piece.slices):
        steps = [step for step in steps if not isinstance(step, Html)]
    at = 1 + next(number for number, step in enumerate(steps) if isinstance(step, Number))
    again = [step for step in steps if isinstance(step, FillTemplate)]  # now with the text in place of the HTML
    return [*steps[:at], Pages(**asked, field=source.text_field or "text"), *again, *steps[at:]]
