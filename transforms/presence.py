"""Refusing a field that no row of a source has. Where a row lacks one it is null, so a typo would pass unseen."""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from corpusio.batches.batch import Batch
from corpusio.batches.fields import absent, has, names_in
from corpusio.messages.errors import InputError
from corpusio.messages.phrases import did_you_mean, plural
from corpusio.settings.source import Source
from corpusio.sources.files import Piece
from transforms.reading import read_piece
from transforms.steps import text_steps
from transforms.steps.base import TextStep
from transforms.steps.numbering import Limit, Number
from transforms.steps.text import MakeText

_MOST_NAMES = 200
_GROWTH = 16


class Sighting(Struct):
    """What the rows of a piece showed."""

    found: set[str] = set()
    names: list[str] = []  # some of their fields, for a message


Search = Callable[[Piece], Sighting]


class _Seek(MakeText, frozen=True):
    """Asks the readers for the fields that the source's steps would, and makes no text."""

    needed: dict[str, str]  # by these, a CSV's header is found
    paths: tuple[str, ...]

    def needs(self) -> dict[str, str]:
        return self.needed

    def looks_for(self) -> dict[str, str]:
        return dict.fromkeys(self.paths, "")

    def text(self, row: dict[str, Any]) -> str:
        return " "


def _search(
    source: Source, needed: dict[str, str], paths: tuple[str, ...], piece: Piece, glance: bool = False
) -> Sighting:
    """Until it has met them all. A glance ends with the first rows, and reads no other column of a table."""
    seek, found, names = _Seek(needed, paths, max_document_size=source.max_document_size), set[str](), dict[str, None]()
    steps: list[TextStep] = [step for step in (Limit.of(source), seek, Number()) if step]
    with closing(read_piece(source, piece, () if glance else None, steps=steps)) as batches:
        for rows in (batch["fields"] for batch in batches if len(batch)):
            found |= {path for path in paths if path not in found and any(has(row, path) for row in rows)}
            if glance or len(found) == len(paths):
                break
            if len(names) < _MOST_NAMES:
                names |= dict.fromkeys(name for row in rows for name in names_in(row))
    return Sighting(found, list(names)[:_MOST_NAMES])


def _sought(source: Source, more: dict[str, str] | None) -> dict[str, str]:
    return {path: remedy for step in text_steps(source) for path, remedy in step.looks_for().items()} | (more or {})


def _refusal(source: Source, rows: str, path: str, names: list[str], remedy: str) -> InputError:
    return InputError(
        f"In the {rows} of {source.name} there is {absent(path, names)}{did_you_mean(path, names)} {remedy}"
    )


def sought_late(source: Source, others: tuple[str, ...] | None) -> tuple[str, ...]:
    """What the user's own step adds shows only as it runs, and it runs once. So these are sought as the job reads."""
    return (*_sought(source, None), *(others or ())) if any(step.opens_rows for step in text_steps(source)) else ()


def look(batch: Batch, paths: tuple[str, ...]) -> Sighting:
    """At the rows that came as far as --where."""
    parts = (batch, *(part for reason, part in batch.dropped if reason == "where"))
    rows = [row for part in parts for row in part["fields"]]
    found = {path for path in paths if any(has(row, path) for row in rows)}
    return Sighting(found, (names_in(rows[0]) or ["text"])[:_MOST_NAMES] if rows else [])


def joined(sightings: Iterable[Sighting | None]) -> Sighting | None:
    """None if none met a row."""
    seen = [each for each in sightings if each and each.names]
    return Sighting({path for each in seen for path in each.found}, seen[0].names) if seen else None


def check_sightings(source: Source, sightings: Iterable[Sighting | None], more: dict[str, str] | None = None) -> None:
    """Of the fields that were `sought_late`."""
    if seen := joined(sightings):
        for path, remedy in _sought(source, more).items():
            if path not in seen.found:
                raise _refusal(source, "rows that came out of the steps", path, seen.names, remedy)


def first_rows(source: Source, piece: Piece) -> list[dict[str, Any]]:
    """The first good ones, with the fields from which its text is made."""
    source = replace(source, steps=(), on_bad_row="skip")
    needed = next(step.needs() for step in text_steps(source) if isinstance(step, MakeText))
    steps = [_Seek(needed, (), max_document_size=source.max_document_size), Number()]
    with closing(read_piece(source, piece, steps=steps)) as batches:
        return next((batch["fields"] for batch in batches if len(batch)), [])


def check_fields(
    source: Source,
    pieces: list[Piece],
    more: dict[str, str] | None = None,
    spread: Callable[[Search, list[Piece]], Iterable[Sighting]] = map,
    has_text: bool = True,
) -> None:
    """Of those that its steps look for, and `more`, with their remedies. `spread` searches pieces, in any process.

    The first rows nearly always have them all. Otherwise ever more pieces are searched, also beyond a job's sample.
    """
    steps, sought = text_steps(source), _sought(source, more)
    if any(step.opens_rows for step in steps):
        return
    added = {name for step in steps for name in step.adds}
    if not (missing := [path for path in sought if path.split(".")[0] not in added]) or not pieces:
        return
    needed = next(step.needs() for step in steps if isinstance(step, MakeText)) if has_text else {}
    seen: Iterable[Sighting] = [_search(source, needed, tuple(missing), pieces[0], glance=True)]
    names, done = dict[str, None](), 0
    while True:
        for each in seen:
            names |= dict.fromkeys(each.names if len(names) < _MOST_NAMES else ())
            if not (missing := [path for path in missing if path not in each.found]):
                return
        if done >= len(pieces):
            break
        start, done = done, _GROWTH * (done + 1)
        seen = spread(partial(_search, source, needed, tuple(missing)), pieces[start:done])
    if names:  # or else it has no good row, which the job explains
        rows = f"first {plural(source.limit, 'rows')}" if source.limit else "rows"
        raise _refusal(source, rows, missing[0], list(names), sought[missing[0]])
