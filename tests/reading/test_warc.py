import gzip
import io
import json

import pytest
from warcio.warcwriter import WARCWriter

from corpusio.messages.errors import InputError
from tests.reading.support import read_path

PAGES = {"https://a.example/é": "One\r\n\r\nWARC/1.0\r\n", "https://b.example/": "", "https://c.example/": "ไทย"}


def wet(pages=PAGES, kind="conversion", content_type="text/plain", packed=False):
    writer = WARCWriter(out := io.BytesIO(), gzip=packed)
    writer.write_record(writer.create_warcinfo_record("x", {"software": "test"}))
    for url, text in pages.items():
        data = text.encode(errors="surrogateescape")
        writer.write_record(writer.create_warc_record(url, kind, io.BytesIO(data), len(data), content_type))
    return out.getvalue()


def test_a_row_is_a_page_with_its_url(read, put, tmp_path):
    result = read("a.warc", wet(), keep_rows=True)
    assert {row["url"]: row["text"] for row in map(json.loads, result.rows)} == PAGES
    assert result.lines == [2, 3, 4]
    put("a.warc.wet.gz", wet(packed=True))
    put("b.wet.gz", gzip.compress(wet()))
    assert read_path(tmp_path, where="'c.example' in url") == ["ไทย"] * 2  # a.warc is passed over for its WET file


def test_a_file_cut_inside_a_record_is_refused(read):
    whole = wet({"https://a.example/": "text"})
    for size in range(whole.rindex(b"WARC/1.0") + 1, len(whole) - 2, 3):
        with pytest.raises(InputError, match="record 2: not WARC, or cut short"):
            read("x.warc", whole[:size], on_bad_row="skip")


@pytest.mark.parametrize("length", [b"2", b"9", b"-1", b"x"])
def test_a_wrong_length_is_refused(read, length):
    content = wet({"https://a.example/": "text"}).replace(b"Length: 4\r", b"Length: %b\r" % length) + wet()
    with pytest.raises(InputError, match="corrupt"):
        read("x.warc", content, on_bad_row="skip")


def test_an_undecodable_page_is_a_bad_row(read):
    result = read("x.warc", wet({"https://a/": "\udcff", "https://b/": "b"}), on_bad_row="skip")
    assert (result.texts, [line for line, _ in result.rejected]) == (["b"], [2])


def test_a_file_that_only_describes_pages_is_refused(read):
    with pytest.raises(InputError, match="WARC or WET files"):
        read("x.warc", wet(kind="metadata", content_type="application/json"), on_bad_row="skip")


def test_html_in_a_wet_file_is_never_taken_for_text(put):
    with pytest.raises(InputError, match=r"record 2: .* End the name in \.warc"):
        read_path(put("x.wet", wet(kind="resource", content_type="text/html")), on_bad_row="skip")


@pytest.mark.parametrize(
    ("start", "endless", "problem"),
    [
        (b"", b"a", "header is longer"),
        (b"", b"\n", "times its size"),
        (b"WARC/1.0\r\n", b"a: b\r\n", "header is longer"),
        (b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 99999999999\r\n\r\n", b"a", "--max-document-size"),
        (b"WARC/1.0\r\nWARC-Type: metadata\r\nContent-Length: 99999999999\r\n\r\n", b"a", "times its size"),
        (b"", b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 0\r\n\r\n\r\n\r\n", "times its size"),
    ],
    ids=range(6),
)
def test_expansion_is_bounded(read, tune, start, endless, problem):
    tune(free_unpacked_bytes=2 << 20)
    with pytest.raises(InputError, match=problem):
        read("x.warc.gz", gzip.compress(start + endless * ((8 << 20) // len(endless))), on_bad_row="skip")
