"""WARC files: of pages as they were served, or of their text, as in WET. A row is placed by its record's number."""

import io
from collections.abc import Iterator
from typing import IO, Any

from msgspec.structs import replace

from corpusio import tuning
from corpusio.batches.batch import BadRow, Batch
from corpusio.readers import html
from corpusio.readers.gzip_members import next_record
from corpusio.readers.rows import Met, Wanted, gather, too_large, undecodable
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Slice
from corpusio.sources.opening import Opener
from corpusio.sources.unpacking import Expansion, Rationed, as_stream, between, unpacked
from corpusio.storage.compression import BLOCK
from corpusio.storage.downloads import open_input

_FIELDS = {
    "url": "WARC-Target-URI",
    "id": "WARC-Record-ID",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}
_RECORD_COST, _HEADER_COST, _BLANK_COST = 2048, 8, 128  # in bytes of text that take as long to read


def most_parts_unseen(source: Source, file: InputFile) -> int:
    """Any such file is read rightly in so many. But where it has no place to cut, the first gets all its rows."""
    can_cut = file.has_pages and file.compression == "gzip" and file.member is None
    return max(file.size // tuning.LEAST_WARC_SLICE, 1) if can_cut else 1


def most_parts(source: Source, file: InputFile) -> int:
    """Only a crawl is cut, not WET, and only if its records are packed one by one."""
    if (most := most_parts_unseen(source, file)) == 1:
        return 1
    with open_input(file.entry) as stream:
        if next_record(stream, 1, file.size // most) == file.size // most:
            return 1
        rows = (row for _, row, _, _ in _rows(source, file, *_between(file, stream, 0, file.size)) if row is not None)
        return most if isinstance(next(rows, None), html.Page) else 1


def read(source: Source, part: Slice, opener: Opener, wanted: Wanted) -> Iterator[Batch]:
    file = part.file
    if part.parts == 1:
        with opener.blocks(file) as blocks:
            yield from gather(_rows(source, file, as_stream(blocks), opener.expansion))
        return
    with open_input(file.entry) as stream:
        start, stop = (file.size * number // part.parts for number in (part.part, part.part + 1))
        if (start := start and next_record(stream, start, stop)) == stop:
            yield from gather([], start)
            return
        stop = next_record(stream, stop, file.size)
        yield from gather(_rows(source, file, *_between(file, stream, start, stop), whole=False), start)


def _between(file: InputFile, stream: IO[bytes], start: int, stop: int) -> tuple[io.BufferedReader, Expansion]:
    packed = as_stream(between(stream, start, stop))
    expansion = Expansion(file.label, packed.tell)
    return as_stream(expansion.watched(unpacked(packed, "gzip", file.label))), expansion


def records_before(file: InputFile, offset: int) -> int:
    with open_input(file.entry) as stream:
        rows = _rows(Source(), replace(file, kind="warc"), *_between(file, stream, 0, offset), whole=False)
        return max(last for *_, last in rows)


def _rows(
    source: Source, file: InputFile, stream: io.BufferedReader, expansion: Expansion, whole: bool = True
) -> Iterator[Met]:
    # warcio's own iterator reads a cut file short in silence, and holds a line of any length in memory.
    from warcio.exceptions import ArchiveLoadFailed
    from warcio.recordloader import ArcWarcRecordLoader

    loader, headers = ArcWarcRecordLoader(), Rationed(stream, html.LONGEST_HEADER)
    number, has_pages, has_others = 1, False, False
    try:
        while line := headers.readline():
            start = stream.tell()
            if line.isspace():
                expansion.spend(_BLANK_COST)
                continue
            record = loader.parse_record_stream(headers, line, "warc", no_record_parse=True)
            expansion.spend(_RECORD_COST + _HEADER_COST * (stream.tell() - start))
            if not (record.rec_type and record.rec_headers.get_header("Content-Length", "").isdecimal()):
                raise ValueError("a record lacks its type or length")
            page = _row(source, file, record, stream, expansion)
            if stream.readline(2) not in (b"\r\n", b"\n"):
                raise ValueError("a record does not end where its length says")
            has_pages |= page is not None
            has_others |= record.rec_type != "warcinfo"
            unpacked_size = len(page[source.text_field or "text"]) if isinstance(page, html.Page) else record.length
            yield number, page, unpacked_size, number
            number += 1
            headers.renew()
        if whole and has_others and not has_pages:
            raise BadRow("no record of this file holds a page. Read the crawl's WARC or WET files.", fatal=True)
    except (ArchiveLoadFailed, ValueError, OverflowError) as error:
        problem = error if isinstance(error, ValueError) else "no record begins here"
        yield number, BadRow(f"not WARC, or cut short or corrupt ({problem}). Fetch it again.", fatal=True), 0, number
    except BadRow as bad:
        yield number, bad, 0, number


def _skip(stream: io.BufferedReader, size: int, expansion: Expansion) -> None:
    """These bytes cost little, so no page that gzip can pack is taken for a bomb."""
    while size and (block := stream.read(min(size, BLOCK))):
        size -= len(block)
        expansion.spend(-len(block) * 7 // 8)


def _html(source: Source, record: Any, stream: io.BufferedReader, expansion: Expansion) -> str:
    header, most = record.rec_headers.get_header, html.largest_page(source)
    if record.length > most + html.LONGEST_HEADER:
        _skip(stream, record.length, expansion)
        raise html.Flaw("too_large")
    content, url = stream.read(record.length), header("WARC-Target-URI")
    if record.rec_type == "revisit":
        raise html.Flaw("revisit")
    if record.rec_type == "response" and (record.content_type or "application/http").startswith("application/http"):
        return html.html_of_response(content, header("WARC-Identified-Payload-Type"), url, most)
    html.check_type(record.content_type or "unknown")
    return html.decoded(content, record.content_type, url, most)


def _row(
    source: Source, file: InputFile, record: Any, stream: io.BufferedReader, expansion: Expansion
) -> dict[str, Any] | BadRow | None:
    """Takes the record's content from the stream. None for a record that only describes others."""
    fields = {field: record.rec_headers.get_header(name) for field, name in _FIELDS.items()}
    is_log = (fields["url"] or "").startswith(("metadata:", "urn:X-wpull:"))  # wget's and wpull's
    if is_log or record.rec_type in ("warcinfo", "metadata", "request"):
        stream.seek(stream.tell() + record.length)
        return None
    plain = (record.content_type or "text/plain").lower().startswith("text/plain")
    if not plain or record.rec_type not in ("conversion", "resource"):
        if not file.has_pages:
            raise BadRow("this record is not extracted text, as a WET file's are. End the name in .warc.", fatal=True)
        fields["truncated"] = record.rec_headers.get_header("WARC-Truncated")
        try:
            return html.page_of(source, _html(source, record, stream, expansion), fields)
        except html.Flaw as flaw:
            return html.page_of(source, flaw, fields)
    if record.length > source.max_document_size:
        raise too_large(source, "warc")
    try:
        return {"text": stream.read(record.length).decode(source.encoding)} | fields
    except UnicodeError:
        return undecodable(source)
