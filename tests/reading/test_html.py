import gzip
import json
import random
import zipfile
import zlib
from collections import Counter

import brotli
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpusio.messages.errors import InputError, UsageError
from corpusio.readers import read_rows
from corpusio.readers.html import Flaw, html_of_response
from corpusio.readers.pieces import plan_pieces
from corpusio.readers.rows import Wanted
from corpusio.settings.source import Source, StepCall
from corpusio.sources.files import Piece, Slice
from corpusio.sources.listing import list_source
from tests.crawls import HTML, crawl, page, record, response
from tests.helpers import sentences
from tests.reading.support import read_files, read_path, tar_of
from transforms.reading import read_piece, rows_of
from transforms.web.extraction import main_text
from transforms.web.pruning import pruned

TEXT = "Crème brûlée à la façon de Noël."
BODY = page(TEXT).encode()
RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю."
ASKED = (StepCall("html"),)


def chunked(data):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in (data[:7], data[7:], b""))


@pytest.fixture
def outcome(put):
    """The texts, and the counts of the reasons."""

    def outcome(content, name="x.warc.gz"):
        source = Source(path=(str(put(name, content)),))
        batches = [b for piece in plan_pieces(source, list_source(source).files) for b in read_piece(source, piece)]
        reasons = sum((Counter(rows_of(source, batch).filtered_by) for batch in batches), Counter())
        return [text for batch in batches for text in batch["text"]], reasons

    return outcome


def test_a_row_is_a_page_with_its_main_text_and_fields(read):
    headers = {"WARC_Record_ID": "<urn:1>", "WARC_Date": "2024-01-01T00:00:00Z", "WARC_Truncated": "length"}
    result = read("x.warc.gz", crawl(["One"]) + response(BODY, url="<http://b.example/>", **headers), keep_rows=True)
    assert (result.texts, result.lines) == (["One", TEXT], [3, 5])
    fields = {"url": "http://b.example/", "id": "<urn:1>", "date": "2024-01-01T00:00:00Z", "truncated": "length"}
    assert json.loads(result.rows[1]) == {"text": TEXT, "language": None, **fields}


GOOD = {
    "chunked": response(chunked(BODY), HTML, "Transfer-Encoding: chunked"),
    "both": response(chunked(gzip.compress(BODY)), HTML, "transfer-encoding: Chunked", "Content-Encoding: x-gzip"),
    "deflate": response(zlib.compress(BODY), HTML, "Content-Encoding: deflate"),
    "brotli": response(brotli.compress(BODY), HTML, "Content-Encoding: br"),
    "undone": response(BODY, HTML, "Transfer-Encoding: chunked", "Content-Encoding: gzip"),
    "no coding": response(BODY, HTML, "Content-Encoding: UTF-8"),
    "no type": response(BODY, "Server: x"),
    "xhtml": response(BODY, "Content-Type: application/xhtml+xml"),
    "identified": response(BODY, "Content-Type: text/plain", WARC_Identified_Payload_Type="text/html"),
    "bare newlines": record("response", b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n" + BODY),
    "resource": record("resource", BODY, content_type="text/html"),
    "header": response(page(TEXT).encode("cp1252"), "Content-Type: text/html; charset=ISO-8859-1"),
    "meta": response(page(TEXT, "<meta charset=macintosh>").encode("mac_roman"), "Content-Type: text/html"),
    "mark": response(page(TEXT).encode("utf-16")),
    "unknown charset": response(BODY, "Content-Type: text/html; charset=hex"),
    "cut in a letter": response(f"<p>{TEXT}</p><a title='é".encode()[:-1]),
}
FLAWED = {
    "redirect": [response(BODY, status="301 Moved")],
    "http_error": [response(BODY, status="404 Not Found"), response(BODY, status="503")],
    "revisit": [record("revisit", b"HTTP/1.1 200 OK\r\n\r\n")],
    "no_text": [response(page("")), response("")],
    "too_complex": [response("<div>" * 20_000)],
    "not_html": [
        response("User-agent: *", "Content-Type: text/plain"),
        response(BODY, WARC_Identified_Payload_Type="application/rss+xml"),
        response(b"%PDF-1.4\n%\xe2\xe3"),
        response(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        response("{}", "Server: x"),
        record("response", b"a.example. IN A 127.0.0.1", "dns:a.example", "text/dns"),
        record("resource", b"{}", content_type="application/json"),
    ],
    "bad_response": [
        record("response", BODY),
        record("response", b""),
        response(b"\x1f\x8bjunk" * 9, HTML, "Content-Encoding: gzip"),
        response(chunked(BODY)[:-20], HTML, "Transfer-Encoding: chunked"),
    ],
}


@pytest.mark.parametrize("name", GOOD)
def test_a_page_is_read_however_it_was_served(outcome, name):
    assert outcome(GOOD[name]) == ([TEXT], {})


@pytest.mark.parametrize("reason", FLAWED)
def test_what_is_no_good_page_is_counted_by_its_reason(outcome, reason):
    log = record("resource", b"Saving to index.html", "metadata://gnu.org/software/wget/warc/wget.log", "text/plain")
    log += record("resource", b"Fetching", "urn:X-wpull:log", "text/plain")
    content = b"".join([*FLAWED[reason], response(BODY), log])
    assert outcome(content) == ([TEXT], {f"html/{reason}": len(FLAWED[reason])})


def test_a_huge_page_or_a_bomb_is_left_out(outcome, tune):
    tune(most_page_bytes=10_000, free_unpacked_bytes=2 << 20)
    huge = b"<p>" + b"a" * (8 << 20)
    content = response(huge) + response(gzip.compress(huge), HTML, "Content-Encoding: gzip") + response(BODY)
    assert outcome(content) == ([TEXT], {"html/too_large": 2})
    assert outcome(gzip.compress(huge), "x.html.gz") == ([], {"html/too_large": 1})


def test_a_batch_holds_few_pages_however_well_they_were_packed(save):
    file = save("x.warc.gz", response(gzip.compress(b"<p>" + b" " * 600_000), HTML, "Content-Encoding: gzip") * 6)
    assert max(map(len, read_rows(Source(), Piece((Slice(file, 0),)), Wanted({}), None))) == 2


PARTS = [b"HTTP/1.1 200 OK\r\n", b"Content-Encoding: br,zstd,gzip\r\n", b"Transfer-Encoding: chunked\r\n", b"\r\n"]
PARTS += [b"Content-Type: text/html; charset=", b"<meta charset=utf-16>", b"ffffffffff\r\n", b"<", b"</", b"<p>x"]


@given(st.lists(st.sampled_from(PARTS) | st.binary(max_size=8)), st.text(max_size=9))
def test_any_response_gives_text_or_a_reason(parts, host):
    try:
        main_text(html_of_response(PARTS[0] + b"".join(parts), None, f"http://{host}", 1000), "resiliparse").encode()
    except Flaw as flaw:
        assert str(flaw) in FLAWED


def numbered(pattern, count):
    return "".join(map(pattern.format, range(count)))


MONSTERS = {
    "deep": "<div>x" * 7000 + "</div>" * 7000,
    "deep, with stray end tags": "</div>" * 5000 + "<div></x>" * 5000,
    "deep and long": "<div>" * 1000 + "word " * 400_000,
    "blocks in formats": "<b><div></b>" * 5000,
    "many": "x<br>" * 300_001,
    "reopened": "<p>" + numbered("<b id={}>", 400) + "<p>x" * 4000,
    "attributes": "<p " + numbered('a{}="x" ', 5000) + ">",
    "pooled attributes": numbered("<body a{}>", 100),
    "options": "<select>" + "<option>x</option>" * 10_001,
    "names": numbered("<t{0}></t{0}>", 11_000),
}
SLOPPY = {
    "unclosed cells": "<table>" + "<tr><td><font size=2>x<td>y" * 5000,
    "unclosed paragraphs": "<p><font size=2>x" * 5000,
    "markup in a script": "<script>" + r"<div><\/div>" * 10_000 + "</script><p>x",
    "a drawing": "<svg>" + "<path d='0'/>" * 10_000 + "</svg><p>x",
    "a long attribute": "<p title='" + "a " * 10_000 + "'>x",
}


@pytest.mark.parametrize("name", MONSTERS)
def test_a_monstrous_page_never_reaches_the_parser(name):
    with pytest.raises(Flaw, match="too_complex"):
        main_text(MONSTERS[name], "resiliparse")


@pytest.mark.parametrize("name", SLOPPY)
def test_a_sloppy_page_is_no_monster(name):
    assert main_text(SLOPPY[name], "resiliparse").startswith("x")


def test_what_gives_no_text_is_emptied_before_it_is_parsed():
    html = "<script id='>'>'</nav>'</SCRIPT>a<nav class=x><a>Home</a><svg></svg></nav>b<svg/>c<svg><path/></svg>"
    assert pruned(html) == "<script></SCRIPT>a<nav></nav>b<svg/>c<svg></svg>"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<svg/>", "<svg></svg>"),
        ("<div><aside></div>", "<aside></aside>"),
        ("<!-- <aside> -->", "<!-- </aside> -->"),
        ("<script>'<nav>'</script>", "<script>'</nav>'</script>"),
        ("<script>'<!--'</script>", "<script>'-->'</script>"),
        ("<script>'<script>'</script>", "<script></script>"),
        ("<script></SCRIPT>", "<script></script>"),
        ("<p title='<script >'>", "<script></script>"),
        ("<nav-bar>", "</nav-bar>"),
    ],
)
def test_an_element_that_only_seems_open_takes_no_text_with_it(before, after):
    assert main_text(f"{before}<p>{TEXT}</p>{after}", "resiliparse") == TEXT


def test_an_article_is_not_lost_to_the_class_of_its_wrapper():
    text = " ".join(sentences(40))
    assert main_text(f"<nav>Home</nav><div class=sidebar><p>{text}</div>", "resiliparse") == text
    assert main_text(f"<div class=sidebar>Popular posts</div><p>{TEXT}", "resiliparse") == TEXT


def test_html_files_are_found_in_folders_and_archives_and_nothing_else_is_extracted(put, tmp_path):
    put("a.HTM", page(RUSSIAN).encode("cp1251"))
    put("b.jsonl", '{"text": "<b>kept</b>"}\n{"text": ""}\n')
    put("c.tar", tar_of({"d.html": page("In a tar"), "e.tgz": tar_of({"f.html": page("Deeper")}, "w:gz")}))
    with zipfile.ZipFile(tmp_path / "g.zip", "w") as archive:
        archive.writestr("h.warc.gz", crawl(["In a zip"]))
    assert read_path(tmp_path) == [RUSSIAN, "<b>kept</b>", "", "In a tar", "Deeper", "In a zip"]


def test_encoding_overrides_what_a_file_says(put):
    assert read_path(put("a.html", page(RUSSIAN, "<meta charset=utf-8>").encode("koi8-r")), encoding="koi8-r") == [
        RUSSIAN
    ]


def test_by_name_it_extracts_a_field_and_no_page_twice(put, tmp_path):
    escaped = page("Write &lt;b&gt; for bold.")
    put("a.html", escaped)
    put("b.jsonl", json.dumps({"body": escaped}))
    put("c.warc.gz", response(escaped))
    assert read_path(tmp_path, steps=ASKED, text_field="body") == ["Write <b> for bold."] * 3


def test_other_steps_and_templates_get_the_text(put):
    path = put("a.warc.gz", crawl(["One<br>One"]))
    assert read_path(path, steps=(StepCall("repeated_lines"), *ASKED)) == ["One"]
    assert read_path(path, text_template="{url} <{text}>") == ["https://a.example/0 <One\nOne>"]
    with pytest.raises(UsageError, match="web pages"):
        read_path(path, documents="wikitext")


@pytest.mark.parametrize("parts", [2, 7, 40])
def test_slices_hold_each_record_once_even_if_one_is_itself_a_crawl(save, tune, parts):
    tune(least_warc_slice=1000)
    noise = random.Random(0).randbytes
    inner = b"".join(response(page(f"Inner {noise(300).hex()}")) for _ in range(300))
    stored = gzip.compress(response(inner, "Content-Type: application/warc", packed=False), 0)
    texts = sentences(40)
    file = save("x.warc.gz", crawl(texts[:20]) + stored + crawl(texts[20:]))
    result = read_files([file], parts=parts)
    assert (result.slices, result.texts, result.lines) == (parts, texts, read_files([file]).lines)


def test_only_a_crawl_that_is_packed_by_record_is_cut(save, tune):
    tune(least_warc_slice=1000)
    wet = b"".join(record("conversion", text.encode(), content_type="text/plain") for text in sentences(40))
    for content in (wet, gzip.compress(gzip.decompress(crawl(sentences(40))))):
        result = read_files([save("x.warc.gz", content)], parts=3)
        assert (result.slices, result.texts) == (1, sentences(40))


def test_the_first_of_many_files_speaks_for_the_rest(put, tmp_path, tune):
    tune(least_warc_slice=1000, min_piece=1000, max_piece=1000, wanted_pieces=1)
    put("a.warc.gz", crawl(sentences(9)))
    put("b.warc.gz", gzip.compress(gzip.decompress(crawl(sentences(40)))))
    assert read_path(tmp_path) == sentences(9) + sentences(40)


def test_damage_in_a_later_slice_is_placed_in_the_file(save, tune):
    tune(least_warc_slice=1000)
    with pytest.raises(InputError, match="record 62: not WARC"):
        read_files([save("x.warc.gz", crawl(sentences(20)) + gzip.compress(b"junk\r\n"))], parts=3)
    with pytest.raises(InputError, match="cut short"):
        read_files([save("x.warc.gz", crawl(sentences(20))[:-9])], parts=3)
