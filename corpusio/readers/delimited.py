"""CSV and TSV with a header. Every cell is text, exactly as typed."""

import csv
import re
from collections.abc import Iterator
from typing import Any

from corpusio.compression import BLOCK
from corpusio.readers.decoding import open_text, split_lines
from corpusio.readers.fields import Fields, distinct
from corpusio.readers.opening import Opener, peek
from corpusio.readers.raw_rows import BadRow, Extra, RawRows, Row, gather, too_large, undecodable
from corpusio.sources.records import InputFile, Slice
from corpusio.sources.source import Source

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_HEADER_SEARCH = 30  # lines
_QUOTED_CELL = re.compile(rb'"(?:[^"]++|"")*+"')
_QUOTING = "Put the cell in double quotes, and double each quote inside it."


def most_parts(source: Source, file: InputFile) -> int:
    return 1  # only reading from the start tells whether a newline is inside quotes


def read(source: Source, part: Slice, opener: Opener, extra: Extra) -> Iterator[RawRows]:
    csv.field_size_limit(2**31 - 1)  # _Lines holds rows to the source's own limit
    with open_text(source, part, opener) as (_, blocks):
        yield from gather(_rows(source, part.file.kind, blocks))


class _Lines:
    """Feeds the csv module, and watches the row that it is building."""

    def __init__(self, source: Source, blocks: Iterator[bytes]) -> None:
        self._source, self._blocks = source, blocks
        self.number, self.ended = 0, False
        self.begin_row()

    def begin_row(self) -> None:
        self.first, self.size, self.decodable = self.number + 1, 0, True

    def __iter__(self) -> Iterator[str]:
        limit = self._source.max_document_size + len(b"\r\n")
        for run in split_lines(self._blocks, limit):
            if len(run[-1]) > limit and not run[-1].endswith(b"\n"):  # split_lines gave up on it
                self.size = limit
            for line in b"".join(run).splitlines(keepends=True):  # spreadsheets also end lines with a lone CR
                self.number += 1
                self.size += len(line)
                if self.size > limit:
                    hint = " If a quote is left open here, close it." if self.number > self.first else ""
                    raise BadRow(too_large(self._source).reason + hint, fatal=True)
                try:
                    yield line.decode()
                except UnicodeDecodeError:
                    self.decodable = False
                    yield line.decode(errors="replace")
        self.ended = True


def _rows(source: Source, kind: str, blocks: Iterator[bytes]) -> Iterator[Row]:
    fields = Fields(source)
    head, blocks = peek(blocks, BLOCK)
    sample = head.splitlines()[: -1 if len(head) == BLOCK else None]
    header_line, delimiter = _find_header(fields, sample, _DELIMITERS[kind])
    lines = _Lines(source, blocks)
    literal = delimiter == "\t" and _has_bare_quotes(sample)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, quoting=csv.QUOTE_NONE if literal else 0)
    header: list[str] = []
    names: list[str] = []
    while True:
        lines.begin_row()
        record: Any = None
        try:
            if (cells := next(reader, None)) is None:
                break
            if not lines.decodable:
                record = BadRow(undecodable(source).reason, fatal=not header)
            elif header:
                record = _record(header, names, cells)
            elif "".join(cells).strip() and not re.fullmatch("sep=.", delimiter.join(cells)):
                if lines.number < header_line:
                    problem = f"a title or note stands above the header, which is on line {header_line}."
                    raise BadRow(f"{problem} Remove the lines above the header.", fatal=True)
                fields.columns(cells)
                header, names = cells, distinct(cells)
        except BadRow as bad:
            record = bad
        except csv.Error:
            # After a quote that ran over several lines, nothing tells where the next row begins.
            unclosed = lines.ended or lines.number > lines.first
            problem = "a quote opened in this row is not closed." if unclosed else "text follows a closing quote."
            record = BadRow(f"{problem} {_QUOTING}", fatal=unclosed or not header)
        yield lines.first, record, lines.size, lines.number


def _record(header: list[str], names: list[str], cells: list[str]) -> dict[str, str] | BadRow | None:
    if len(cells) != len(names):
        if len(cells) < 2 and not "".join(cells).strip():
            return None
        return BadRow(f"the row has {len(cells)} cells and the header has {len(names)}. {_QUOTING}")
    if len(cells) > 1 and cells[1:] == header[1:] and cells[0].removeprefix("\ufeff") == header[0]:
        return BadRow("the header is repeated, as when files are joined. Remove this line.")
    return dict(zip(names, cells, strict=True))


def _find_header(fields: Fields, sample: list[bytes], delimiters: str) -> tuple[int, str]:
    """The first line, and the delimiter, that give the wanted columns. Failing that, 0 and the likeliest one."""
    lines = [line.decode(errors="replace") for line in sample[:_HEADER_SEARCH]]
    for number, line in enumerate([] if fields.every_string else lines, 1):
        for delimiter in delimiters:
            try:
                fields.columns(next(csv.reader([line], delimiter=delimiter)))
            except BadRow:
                continue
            return number, delimiter
    return 0, max(delimiters, key="".join(lines[:1]).count)


def _has_bare_quotes(sample: list[bytes]) -> bool:
    """Whether a TSV was written with no quoting: each line is a whole row, and some quote encloses no cell."""
    rows = [line.split(b"\t") for line in sample if line]
    if {len(row) for row in rows} == {1} or any(len(row) != len(rows[0]) for row in rows):
        return False
    return any(b'"' in cell and not _QUOTED_CELL.fullmatch(cell) for row in rows for cell in row)
