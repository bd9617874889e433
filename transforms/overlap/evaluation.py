"""An evaluation set, read into memory as items."""

import logging
import posixpath
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import InputError
from corpusio.readers.pieces import plan_pieces
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Piece, Slice
from corpusio.sources.listing import list_source
from transforms.overlap.rows import Row, sort_fields, sort_text
from transforms.presence import check_fields
from transforms.reading import read_piece, rejected, rows_of
from transforms.steps import text_steps
from transforms.steps.html import with_pages
from transforms.steps.text import MakeText

# A set is held in memory, and its n-grams are sent to every worker.
MAX_SET_BYTES = 32 * 10**6
MAX_SET_ITEMS = 1_000_000

_WIDEST_WRAPPED = 160  # characters of a line
_ENDED = re.compile(r"[.?!。？！][\"'”’)\s]*$")
_WORD = re.compile(r"[\u0e00-\u9fff]|[^\W_\u0e00-\u9fff]+")  # roughly: each character of an unspaced script is one
_MOST_WORDS_IN_NAME = 7


@dataclass(frozen=True)
class Items:
    name: str
    rows: list[Row]
    places: list[str]  # one for each, like "gsm8k-test.jsonl.gz, row 12"
    inputs: list[FileVersion]


def read_items(source: Source) -> Items:
    """Each row, and each paragraph of plain text. If the source says where its text is, a row is only that."""
    files = list_source(source).files
    items = Items(source.name, [], [], [file.pinned for file in files])
    check_fields(source, plan_pieces(source, files), has_text=bool(source.text_field or source.text_template))
    size = 0
    with closing(_items(source, files)) as found:
        for place, row in found:
            if not (strings := {*row.texts, *row.choices, *row.hints}):
                continue
            size += sum(len(text.encode()) for text in strings)
            if size > MAX_SET_BYTES or len(items.rows) == MAX_SET_ITEMS:
                raise InputError(
                    f"{_label(source, files)}: an evaluation set may have at most {MAX_SET_BYTES // 10**6} MB of text "
                    f"and {MAX_SET_ITEMS:,} items, since every worker holds it in memory. Name only its test files, "
                    "or give it a `text_field` or a `limit` in a recipe."
                )
            items.rows.append(row)
            items.places.append(place)
    if not items.rows:
        raise InputError(f"{_label(source, files)}: this evaluation set has no text, so no item. Check the path.")
    return items


def _label(source: Source, files: list[InputFile]) -> str:
    return files[0].label if len(files) == 1 else source.name


class _NoText(MakeText, frozen=True):
    """For rows that have no one text field."""

    def text(self, row: dict[str, Any]) -> str:
        return " "


def _items(source: Source, files: list[InputFile]) -> Generator[tuple[str, Row], None, None]:
    folder = posixpath.commonprefix([file.label.partition("::")[0] for file in files]).rfind("/") + 1
    skipped, begun = 0, None
    for file, by_field, batch in _batches(source, files):
        skipped += len(rejected(batch))
        if file != begun and len(batch):
            begun = file
            if by_field and file.kind in ("csv", "tsv"):
                # MMLU's files have no header, so their first row arrives as the columns' names.
                names = list(batch["fields"][0])
                if any(len(_WORD.findall(name)) > _MOST_WORDS_IN_NAME for name in names) or names[0].endswith("?"):
                    yield f"{file.label[folder:]}, header", sort_fields({name: name for name in names})
        for line, text, row in zip(batch["line"], batch["text"], batch["fields"], strict=True):
            place = f"{file.label[folder:]}, {'line' if file.kind == 'text' else 'row'}"
            if by_field:
                yield f"{place} {line}", sort_fields(row)
            else:
                parts = _paragraphs(text) if file.kind == "text" and not _says_where(source) else [text]
                yield from ((f"{place} {line + n}", sort_text(part)) for n, part in enumerate(parts))
    if skipped:
        logging.getLogger("tokenloom").warning("%s: bad rows skipped, and so not checked: %d.", source.name, skipped)


def _paragraphs(block: str) -> list[str]:
    """Each line is one, unless the lines were wrapped."""
    lines = block.split("\n")
    return lines if max(map(len, lines)) > _WIDEST_WRAPPED or all(map(_ENDED.search, lines)) else [block]


def _says_where(source: Source) -> bool:
    return bool(source.text_field or source.text_template or source.separator or source.documents != "file")


def _batches(source: Source, files: list[InputFile]) -> Iterator[tuple[InputFile, bool, Batch]]:
    """Whole files, so that lines count from their start. Each batch follows whether all its fields count."""
    room = source.limit
    says_where = _says_where(source)
    for is_text, group in groupby(enumerate(files), lambda pair: pair[1].kind == "text"):
        piece, by_field = Piece(tuple(Slice(file, ordinal) for ordinal, file in group)), not (says_where or is_text)
        reading = replace(source, limit=room, documents=source.documents if says_where or by_field else "paragraph")
        steps = text_steps(replace(reading, id_field=None) if by_field else reading)
        if by_field:
            no_text = _NoText(max_document_size=source.max_document_size)
            steps = [no_text if isinstance(step, MakeText) else step for step in steps]
        for batch in read_piece(reading, piece, None if by_field else (), steps=with_pages(steps, reading, piece)):
            yield piece.slices[batch.cursor.slice].file, by_field, batch
            if room is not None and (room := room - rows_of(source, batch).read) <= 0:
                return
