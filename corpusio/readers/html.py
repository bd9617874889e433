"""Web pages, as .html files and as a crawler stored them. The `html` step takes their text."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from corpusio import tuning
from corpusio.batches.batch import Batch
from corpusio.readers.rows import Wanted, batch_of
from corpusio.settings.source import Source
from corpusio.sources import signatures
from corpusio.sources.files import InputFile, Slice
from corpusio.sources.opening import Opener
from corpusio.sources.unpacking import peek

LONGEST_HEADER = 1 << 18
_HTML = re.compile(r"\s*(text/html|application/xhtml\+xml)", re.IGNORECASE)
_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")


class Page(dict[str, Any]):
    """A row whose text is still HTML."""

    flaw = ""  # the reason for which it has none


class Flaw(Exception):
    """Why something is no page to take text from. That is usual on the web, so it is counted and stops nothing."""


def largest_page(source: Source) -> int:
    return min(source.max_document_size, tuning.MOST_PAGE_BYTES)


def page_of(source: Source, html: str | Flaw, fields: dict[str, Any]) -> Page:
    page = Page({source.text_field or "text": "" if isinstance(html, Flaw) else html})
    page |= {name: value for name, value in fields.items() if name not in page}
    page.flaw = str(html) if isinstance(html, Flaw) else ""
    return page


def decoded(body: bytes, content_type: str | None, url: str | None, most: int) -> str:
    """As a browser would."""
    from w3lib.encoding import html_to_unicode

    if len(body) > most:
        raise Flaw("too_large")
    if signatures.identify(body[: signatures.HEAD]):
        raise Flaw("not_html")
    _, html = html_to_unicode(content_type, body, url=url)
    if "\0" in html[: signatures.HEAD]:  # such as an image
        raise Flaw("not_html")
    return html


def check_type(content_type: str | None) -> None:
    if content_type and not _HTML.match(content_type):
        raise Flaw("not_html")


def _undone(body: bytes, codings: list[str], most: int) -> bytes:
    """A crawler may undo a coding and keep its header. Browsers pass over one that they do not know."""
    from fastwarc import stream_io

    readers: dict[str, Any] = {
        "chunked": stream_io.ChunkedReader,
        "gzip": stream_io.GzipReader,
        "x-gzip": stream_io.GzipReader,
        "deflate": partial(stream_io.GzipReader, zlib=True),
        "br": stream_io.BrotliReader,
        "zstd": stream_io.ZstdReader,
    }
    for coding in reversed([coding for coding in codings if coding in readers][-3:]):
        if 0 < len(body) <= most and not _MARKUP.match(body):
            body = readers[coding](io.BytesIO(body)).read(most + 1)
    return body


def html_of_response(message: bytes, identified: str | None, url: str | None, most: int) -> str:
    """`identified` is the type that the crawler found, which counts for more than the one that the server gave."""
    from fastwarc.warc import WarcRecord

    record = WarcRecord()
    record.is_http = True
    record.set_bytes_content(message)
    try:
        record.parse_http("none", LONGEST_HEADER, quirks_mode=True)
        headers = record.http_headers
        if headers is None or (status := headers.status_code) is None:
            raise Flaw("bad_response")
        if status // 100 != 2:
            raise Flaw("redirect" if status // 100 == 3 else "http_error")
        check_type(identified or headers.get("Content-Type"))
        codings = ",".join((*headers.get_multiple("Content-Encoding"), *headers.get_multiple("Transfer-Encoding")))
        body = _undone(record.reader.read(), re.findall(r"[\w-]+", codings.lower()), most)
    except OSError:
        raise Flaw("bad_response") from None
    if not (identified or headers.get("Content-Type") or _MARKUP.match(body)):
        raise Flaw("not_html")
    return decoded(body, headers.get("Content-Type"), url, most)


def most_parts(source: Source, file: InputFile) -> int:
    return 1


def read(source: Source, part: Slice, opener: Opener, wanted: Wanted) -> Iterator[Batch]:
    with opener.blocks(part.file) as blocks:
        body, _ = peek(blocks, largest_page(source) + 1)
    given = None if source.encoding == "utf-8" else f"text/html; charset={source.encoding}"
    try:
        page = page_of(source, decoded(body, given, None, largest_page(source)), {})
    except Flaw as flaw:
        page = page_of(source, flaw, {})
    yield batch_of([page], [1], 1)
