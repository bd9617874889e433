"""A piece's documents: its rows, through its source's text steps. Every job reads its input here."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from corpusio.batches.batch import EMPTY, REJECTED, BadRow, Batch
from corpusio.manifests.funnel import Tally
from corpusio.manifests.manifest import Rows
from corpusio.messages.errors import InputError
from corpusio.readers import KINDS, read_rows
from corpusio.readers.pieces import lines_before
from corpusio.readers.rows import Wanted
from corpusio.settings.source import Source
from corpusio.sources.files import Piece, PreparedShard
from corpusio.sources.outputs import folder_of
from transforms.steps import text_steps
from transforms.steps.base import TextStep, key_of
from transforms.steps.html import Pages, with_pages
from transforms.steps.stored import replayed, stored, stored_path
from transforms.steps.text import parse_template
from transforms.watching import Watch


class Store(NamedTuple):
    """Where costly steps' output goes, for a job that reads a piece more than once."""

    folder: str
    files: str  # the key of the source's files
    name: str = ""  # the piece's


def _reader_key(source: Source, steps: list[TextStep]) -> str:
    """Of every setting but those that turn a step on, so that a change to one step spares the work before it."""
    switches = {step.switch() for step in steps}
    settings = {
        name: value
        for name, value in source.content_options.items()
        if value not in (None, False, ()) and name not in switches
    }
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(settings))


def reading_key(source: Source) -> str:
    """Of all that decides which documents a file gives."""
    return key_of(_reader_key(source, steps := text_steps(source)), steps)


def _wanted(steps: list[TextStep], others: tuple[str, ...] | None) -> Wanted:
    needed, added = dict[str, str](), set[str]()
    for step in steps:
        if step.opens_rows:
            others = None
            break
        new = step.needs().items()
        needed |= {path: remedy for path, remedy in new if path not in needed and path.split(".")[0] not in added}
        added.update(step.adds)
    others = None if others is None else (*others, *(path for step in steps for path in step.wants()))
    return Wanted(needed, others, tuple(path for step in steps for path in step.looks_for()))


def _once(step: TextStep, batches: Iterator[Batch], folder: str, path: str) -> Iterator[Batch]:
    before = 0
    with stored(step, folder, path) as run:
        for batch in batches:
            yield run(batch, before + np.arange(len(batch)))
            before += len(batch)


def rejected(batch: Batch) -> list[tuple[int, BadRow]]:
    """Each bad row, after its line."""
    parts = (part for reason, part in batch.dropped if reason == REJECTED)
    pairs = (pair for part in parts for pair in zip(part["line"], part["problem"], strict=True))
    return sorted(pairs, key=lambda pair: pair[0])


def rows_of(source: Source, batch: Batch, of_pages: bool = False) -> Rows:
    """What became of a batch's rows."""
    lost = Counter[str]()
    for reason, part in batch.dropped:
        lost[reason] += len(part)
    rows = len(batch) + lost.total(), lost.pop(EMPTY, 0) + batch["text"].count(""), lost.pop(REJECTED, 0)
    return Rows(*rows, lost.total(), lost) if lost or of_pages or source.filters else Rows(*rows)


def text_field(source: Source) -> str:
    """The field that a document's text stands for. Empty if there is none, as when a template joins several."""
    if source.prompt_field:
        return ""
    if source.text_template is None:
        return source.chat_field or source.text_field or "text"
    return "text" if any(name == "text" for _, name in parse_template(source.text_template)) else ""


def other_fields(row: dict[str, Any], text_field: str) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name != text_field or not text_field}


def _failure(piece: Piece, batch: Batch, line: int, bad: BadRow, others_are_good: bool) -> InputError:
    """Where every row in sight is bad, the settings are wrong, and skipping is no remedy."""
    file = piece.slices[batch.cursor.slice].file
    place = f"{file.label}, {KINDS[file.kind][1]} {lines_before(file, batch.cursor.start) + line}"
    skip = " To leave out such rows: --on-bad-row skip." if others_are_good and not bad.fatal else ""
    return InputError(f"{place}: {bad.reason}{skip}")


def _read_shard(shard: PreparedShard) -> Generator[Batch, None, None]:
    from corpusio.folders.documents import read_documents  # brings Arrow, which most readers do without
    from tokenizer.load import decoder_of

    folder = folder_of(shard)
    for batch in read_documents(folder, folder.manifest.shards[shard.number], decoder_of(folder)):
        yield batch.only(["fields", "line", "original"])


def read_piece(
    source: Source,
    piece: Piece,
    others: tuple[str, ...] | None = (),
    *,
    keep_empty: bool = False,
    store: Store | None = None,
    steps: list[TextStep] | None = None,
    tallies: list[Tally] | None = None,
) -> Generator[Batch, None, None]:
    """In order, with `text`, `line`, `position` and `fields`. `others` names fields to read besides the steps' own.

    `tallies` gains what the steps did to each batch, by the time that it is given.
    """
    steps, met_good = steps or with_pages(text_steps(source), source, piece), False
    watch = Watch(tallies)
    with closing(read_rows(source, piece, _wanted(steps, others), _read_shard)) as rows:
        batches: Iterator[Batch] = rows
        for number, step in enumerate(steps, 1):
            batches = watch.before(step, batches)
            if store and step.costly:
                key = key_of(store.files + _reader_key(source, steps), steps[:number])
                place = store.folder, stored_path(key, store.name)
                whole = isinstance(step, Pages) and all(part.file.has_pages for part in piece.slices)
                batches = replayed(step.run(batches), *place) if whole else _once(step, batches, *place)
            else:
                batches = step.run(batches)
        for batch in watch.before(None, batches):
            met_good = met_good or bool(len(batch)) or any(reason != REJECTED for reason, _ in batch.dropped)
            for line, bad in rejected(batch):
                if bad.fatal or source.on_bad_row == "fail":
                    raise _failure(piece, batch, line, bad, met_good)
            if (unnumbered := batch["position"] < 0).any():  # no step can make a document of an empty row
                batch = batch.add(text=["" if no else text for text, no in zip(batch["text"], unnumbered, strict=True)])
            yield batch if keep_empty or all(batch["text"]) else batch.drop([not text for text in batch["text"]], EMPTY)
