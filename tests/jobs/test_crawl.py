import gzip
import re
import shutil
import subprocess
from collections import Counter

import pytest

import tokenloom
from corpusio.messages.errors import InputError
from corpusio.readers import warc
from tests.crawls import crawl, page, response
from tests.helpers import read_rows, rows_of, sentences, shard_bytes, texts_of
from tests.reading.support import read_path
from transforms.steps import html

TEXTS = sentences(60)
FILES = {f"crawl-data/C/segments/{n}/warc/{n}.warc.gz": crawl(TEXTS[n * 20 :][:20]) for n in (2, 0, 1)}
LISTED = TEXTS[40:] + TEXTS[:40]
LISTING = gzip.compress("\n".join(FILES).encode())


@pytest.fixture
def root(tmp_path, tune):
    tune(least_warc_slice=4000, min_piece=4000)
    for name, content in {**FILES, "crawl-data/C/warc.paths.gz": LISTING}.items():
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "in"


@pytest.fixture
def met(monkeypatch):
    """Counts the pages that are read, and those that are extracted."""
    met, read, extract = Counter(), warc._html, html.main_text
    monkeypatch.setattr(warc, "_html", lambda *given: met.update(["read"]) or read(*given))
    monkeypatch.setattr(html, "main_text", lambda *given: met.update(["extracted"]) or extract(*given))
    return met


def test_a_listing_gives_its_files_in_order_wherever_it_lies(root):
    assert read_path(root / "crawl-data/C/warc.paths.gz") == LISTED
    (root / "some.paths").write_text("\ufeff" + "\r\n".join(list(FILES)[1:]) + "\r\n\r\n")
    assert read_path(root / "some.paths") == TEXTS[:40]
    assert read_path(root) == TEXTS  # a folder's listings are not followed


def test_a_listing_on_the_web(root, web, tmp_path):
    web.files |= {f"mirror/{name}": content for name, content in FILES.items()}
    web.files["mirror/crawl-data/C/warc.paths.gz"] = LISTING
    assert read_path(f"{web.url}/mirror/crawl-data/C/warc.paths.gz") == LISTED
    (tmp_path / "urls.paths").write_text("".join(f"{web.url}/mirror/{name}\n" for name in FILES))
    assert read_path(tmp_path / "urls.paths") == LISTED
    for line in (str(root / next(iter(FILES))), "../x.warc"):
        web.files["mirror/bad.paths"] = line.encode()
        with pytest.raises(InputError, match="outside its own crawl"):
            read_path(f"{web.url}/mirror/bad.paths")


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_a_crawl_by_wget(web, tmp_path):
    packed = gzip.compress(page(TEXTS[0]).encode())
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed)
    headers = {"Content-Type": "text/html", "Content-Encoding": "gzip", "Transfer-Encoding": "chunked"}
    web.fail(200, pattern="/page", body=chunks, headers=headers, sized=False)
    urls = [f"{web.url}/page", f"{web.url}/missing"]
    subprocess.run(["wget", "-q", "--no-config", "--no-proxy", "--warc-file=x", *urls], cwd=tmp_path, check=False)
    assert read_path(tmp_path / "x.warc.gz") == TEXTS[:1]


def test_a_listing_whose_files_are_missing_is_refused(root, tmp_path):
    with pytest.raises(InputError, match="by its URL in the crawl"):
        read_path(shutil.copy(root / "crawl-data/C/warc.paths.gz", tmp_path))
    (root / list(FILES)[2]).unlink()
    with pytest.raises(InputError, match=r"1\.warc\.gz, which does not exist"):
        read_path(root / "crawl-data/C/warc.paths.gz")


@pytest.mark.long
def test_a_job_extracts_once_and_the_cache_spares_the_next_one_its_input(root, tmp_path, met):
    options = {"unit": "words", "near_dedup": True, "validation_units": 100, "workers": 1, "cache": tmp_path / "cache"}
    tokenloom.prepare(root, output=tmp_path / "a", **options)
    assert met["extracted"] == 60 and met["read"] < 70  # planning looks at a page of each file
    assert len(train := texts_of(tmp_path / "a")) > 40 and set(train) < set(TEXTS)
    met.clear()
    options |= {"steps": ["repeated_lines"]}
    tokenloom.prepare(root, output=tmp_path / "b", **options)
    assert met["extracted"] == 0 and met["read"] < 10
    for stored in (tmp_path / "cache").rglob("*.stored"):
        stored.write_bytes(stored.read_bytes()[:-3])
    tokenloom.prepare(root, output=tmp_path / "c", **options | {"where": "len(text) > 0"})
    assert rows_of(tmp_path / "a") == rows_of(tmp_path / "b") == rows_of(tmp_path / "c")


@pytest.mark.long
def test_what_an_extractor_loses_moves_no_other_page(root, tmp_path, monkeypatch):
    assert tokenloom.prepare(root, output=tmp_path / "a", unit="words", workers=1).rows.filtered_by == {}
    extract = html.main_text
    monkeypatch.setattr(html, "main_text", lambda page, name: "" if "doc1" in page else extract(page, name))
    tokenloom.prepare(root, output=tmp_path / "b", unit="words", workers=1)
    assert texts_of(tmp_path / "b") == [text for text in texts_of(tmp_path / "a") if "doc1" not in text]


@pytest.mark.long
def test_two_workers_write_the_same_and_a_page_is_traced_to_its_record(root, tmp_path, bpe, cli):
    for workers in (1, 2):
        tokenloom.prepare(root, output=tmp_path / str(workers), tokenizer=bpe, no_shuffle=True, workers=workers)
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    assert re.search(r"0\.warc\.gz\nrow +60\n", cli("inspect", tmp_path / "1", "--example", "train:19").out)


@pytest.mark.long
def test_pages_beside_other_files_are_extracted_once(tmp_path, met):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.html").write_text(page(TEXTS[0]))
    (folder / "b.txt").write_text("<p>Plain text</p>")
    (folder / "c.warc.gz").write_bytes(response("", status="404") + crawl(TEXTS[1:3]))
    tokenloom.prepare(folder, output=tmp_path / "out", unit="words", near_dedup=True, no_shuffle=True, workers=1)
    assert texts_of(tmp_path / "out") == [TEXTS[0], "<p>Plain text</p>", *TEXTS[1:3]]
    assert met["extracted"] == 3


def test_a_missing_extractor_is_named_before_any_work(root, cli, monkeypatch):
    monkeypatch.setattr(html, "find_spec", lambda name: None)
    assert "Install the trafilatura extra" in cli("count", root, "--step", "html:extractor=trafilatura").err


@pytest.mark.slow
def test_trafilatura_can_take_its_place(tmp_path):
    import trafilatura

    body = page(f"{' '.join(TEXTS)}</p><p>{TEXTS[0]}.")
    (tmp_path / "a.warc.gz").write_bytes(response(body) + response("<p>x" * 60_000))
    done = tokenloom.export(tmp_path / "a.warc.gz", output=tmp_path / "out", steps=["html:extractor=trafilatura"])
    assert [row["text"] for row in read_rows(tmp_path / "out", "**/*.jsonl.gz")] == [trafilatura.extract(body)]
    assert trafilatura.extract(body) != html.main_text(body, "resiliparse")
    assert done.rows.filtered_by == {"html/too_complex": 1}
