"""Fetching the texts of a funnel's examples, of which a folder holds only the places."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress

from msgspec.structs import replace

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.manifests.funnel import Removed
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import TokenloomError
from corpusio.settings.jobs import MixSource
from corpusio.settings.source import Source
from corpusio.sources.files import Piece, Slice
from corpusio.sources.hub import unpinned
from pipelines.inspect.matches import listed_again
from transforms.reading import read_piece
from transforms.steps import text_steps
from transforms.steps.base import TextStep, through
from transforms.steps.html import with_pages
from transforms.steps.named import NamedStep
from transforms.steps.stock import STOCK_STEPS
from transforms.steps.text import FillTemplate
from transforms.watching import check_of, is_watched


def _named(steps: list[TextStep], *names: str) -> list[TextStep]:
    return [step for step in steps if isinstance(step, NamedStep) and step.name in names]


def _quoted(example: Removed, row: Batch, edits: list[TextStep]) -> str | None:
    """Its text as the step that removed it got it, less what `pii` would have replaced.

    None if no stock step leads to that text: one of the user's changed it, perhaps to hide something.
    """
    if example.blank:  # a page that has no text is known by its address
        url = storage.redact(row["fields"][0].get("url") or "")
        return next(iter(through(_named(edits, "pii"), row.add(text=[url]))["text"]), None) if url else None
    for number in range(len(edits) + 1):
        if len(row) and check_of(row["text"][0]) == example.check:
            hiding = _named(edits[number:], "html", "pii") if _named(edits[number:], "pii") else []
            return next(iter(through(hiding, row)["text"]), None)  # HTML has spellings that `pii` does not know
        row = through(edits[number : number + 1], row)
    return None


def _read_again(source: Source, part: Slice, examples: set[Removed]) -> Iterator[tuple[Removed, str | None]]:
    """No step runs on any other row, and none of the user's runs at all."""
    source, piece = replace(source, steps=tuple(c for c in source.steps if c.name in STOCK_STEPS)), Piece((part,))
    steps = with_pages(text_steps(source), source, piece)
    first = next((number for number, step in enumerate(steps) if is_watched(step)), len(steps))
    edits = [step for step in steps[first:] if isinstance(step, FillTemplate) or getattr(step, "edits", False)]
    with closing(read_piece(source, piece, None, keep_empty=True, steps=steps[:first])) as batches:
        parts = (each for batch in batches for each in (batch, *(lost for _, lost in batch.dropped)))
        for batch in (each for each in parts if "position" in each):
            for example in sorted(examples):
                column, value = ("line", example.line) if example.position < 0 else ("position", example.position)
                if value in (values := list(batch[column])):
                    examples.remove(example)
                    yield example, _quoted(example, batch.take([values.index(value)]), edits)
            if not examples:
                return


def removed_texts(
    source: MixSource, commit: str | None, inputs: list[FileVersion], examples: list[Removed]
) -> dict[Removed, str]:
    """Of those that are within reach, and as they were."""
    wanted, texts = defaultdict[tuple[str, int, int], set[Removed]](set), dict[Removed, str]()
    for example in examples:
        wanted[unpinned(example.file), example.part, example.parts].add(example)
    as_read = {replace(file, url=unpinned(file.url)) for file in inputs}
    for validation in (False, True):
        listed = listed_again(source, commit, validation) if wanted else None
        files = {unpinned(file.label): file for file in listed.listing.files} if listed else {}
        for label, part, parts in [key for key in wanted if key[0] in files]:
            file, own = files[label], wanted.pop((label, part, parts))
            if not (file.has_pages and replace(file.pinned, url=label) in as_read):
                own = {example for example in own if not example.blank}
            with suppress(TokenloomError):
                found = _read_again(listed.source, Slice(file, 0, part, parts), own) if listed and own else ()
                texts.update((example, text) for example, text in found if text)
    return texts
