"""What the steps did: in the JSON, the summaries and the report."""

import gzip
import json
import re
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom
from corpusio.manifests.funnel import Spread
from corpusio.manifests.manifest import Rows
from tests.crawls import page as web_page
from tests.crawls import response
from tests.helpers import manifest_of, write_jsonl
from tests.jobs.support import recipe, write_files
from tests.test_report import HOSTILE, Page
from transforms.steps.named import NamedStep
from transforms.steps.stock import STOCK_STEPS


class Judge(NamedStep, frozen=True):
    """Scores each text by its length, and leaves out those with a word."""

    name = "judge"
    adds = ("size",)

    def apply(self, batch):
        sizes = list(map(len, batch["text"]))
        batch = batch.annotate(size=sizes, more=[{"tenth": size / 10} for size in sizes], ok=[True] * len(sizes))
        for word in ("spam", "junk"):
            batch = batch.drop([word in text for text in batch["text"]], word)
        return batch


@pytest.fixture(autouse=True)
def toys(monkeypatch):
    monkeypatch.setitem(STOCK_STEPS, "judge", Judge)


TEXTS = ["né\nné\nun", "spam", "", "junk 1", "né\nun", "junk 2", "x", "three"]
STEPS = ["--step", "repeated_lines", "--step", "judge", "--step", "repeated_lines", "--where", "size > 1"]
FUNNEL = [
    {"step": "read", "documents": 7, "bytes": 38},
    {"step": "repeated_lines", "documents": 7, "bytes": 34, "changed": 1},
    {"step": "judge", "documents": 4, "bytes": 18, "left_out": {"judge/junk": 2, "judge/spam": 1}},
    {"step": "repeated_lines", "documents": 4, "bytes": 18},
    {"step": "where", "documents": 3, "bytes": 17, "left_out": {"where": 1}},
]
REASONS = {"judge/junk": 2, "judge/spam": 1, "where": 1}
TABLE = """
web             left out  changed  documents left  text left
read                                            7   38 bytes
repeated_lines                  1               7   34 bytes
judge                                           4   18 bytes
  judge/junk           2
  judge/spam           1
repeated_lines                                  4   18 bytes
--where                1                        3   17 bytes
"""


@pytest.fixture
def web(tmp_path, file_pieces):
    return write_files(tmp_path / "web", [{"text": text, "year": 2000} for text in TEXTS], 2)


def words(text):
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


def page_of(cli, folder):
    done = cli("report", folder)
    assert done.code == 0, done.err
    return Page((folder / "report.html").read_text())


def examples(page):
    """Those of the funnels come before the page's samples, whose captions differ."""
    pairs = zip(page.texts["figcaption"], page.texts["blockquote"], strict=True)
    return {found[1]: text for place, text in pairs if (found := re.fullmatch(r"\s*\S+ (\S+, row \d+)\s*", place))}


@pytest.mark.parametrize("job", ["count", "export", "prepare", "train-tokenizer"])
def test_every_job_gives_the_funnel_and_gives_it_again_without_reading(tmp_path, web, cli, job):
    call = [job, web, *STEPS, "--output", tmp_path / "out", "--workers", 1, *["--vocab-size", 300] * ("-" in job)]
    result = cli(*call, "--json").json
    assert result["rows"] == {"read": 8, "empty": 1, "rejected": 0, "filtered": 4, "filtered_by": REASONS}
    assert result["funnel"] == {"web": FUNNEL}
    assert words(TABLE) in words(cli(*call).out)
    assert "-" in job or words(TABLE) in words(cli("inspect", tmp_path / "out").out)


def test_in_prepare_it_goes_on_through_the_rules_and_says_nothing_twice(tmp_path, cli):
    sources = {"web": (TEXTS, {"steps": ["repeated_lines", "judge"]}), "books": ["a b", "a b"]}
    out = cli("prepare", "--recipe", recipe(tmp_path, sources, dedup=True), "--output", tmp_path / "out").out
    assert "judge/spam 1\nexact duplicate 1 3\nwritten 3 12 bytes\n" in words(out)
    assert "books train: exact duplicate 1" in words(out) and out.count("duplicate") == 2
    rows = page_of(cli, tmp_path / "out").rows
    assert ["exact duplicate", "1", "", "3", "", ""] in rows and ["judge/junk", "2", "", "", "", ""] in rows
    assert [row[0] for row in rows if "duplicate" in str(row)] == ["exact duplicate", "books"]


def test_a_resumed_job_has_it_from_its_checkpoints(tmp_path, web, cli, monkeypatch):
    call = ["prepare", web, *STEPS, "--output", tmp_path / "out", "--workers", 1, "--json"]
    with monkeypatch.context() as patch:
        patch.setattr("pipelines.shards.write._write_shard", None)
        assert cli(*call).code == 1
    monkeypatch.setattr("pipelines.prepare.encode._encode_piece", None)
    result = cli(*call).json
    assert (result["rows"]["filtered_by"], result["funnel"]) == (REASONS, {"web": FUNNEL})


def test_a_job_without_filters_has_none(tmp_path, web, cli):
    assert "funnel" not in cli("count", web, "--json").json
    assert "documents left" not in cli("prepare", web, "--output", tmp_path / "out").out


def test_empty_and_bad_rows_that_a_condition_meets_still_add_up(tmp_path):
    rows = [{"text": "", "n": 0}, {"text": "", "n": 1}, {"text": "a", "n": 0}, {"text": "b", "n": []}, {"n": 1}]
    path = write_jsonl(tmp_path / "a.jsonl", [*rows, {"text": "cc", "n": 1}])
    counts = tokenloom.count(path, where="n > 0", on_bad_row="skip")
    assert counts.rows == Rows(6, 1, 2, 2, {"where": 2})
    found = [(line.documents, line.bytes, line.left_out) for line in counts.funnel["a"]]
    assert found == [(4, 4, {}), (1, 2, {"where": 2, "rejected": 1})]


def test_an_account_of_an_earlier_release_gets_its_reason():
    rows = msgspec.json.decode(b'{"read": 5, "empty": 0, "rejected": 0, "filtered": 2}', type=Rows)
    assert (rows + Rows(1, 0, 0, 1, {"c4/x": 1}) + Rows(1)).filtered_by == {"c4/x": 1, "where": 2}


def test_steps_that_leave_nothing_are_named(tmp_path, cli):
    path = write_jsonl(tmp_path / "a.jsonl", ["spam", "junk", "junk"])
    said = cli("prepare", path, "--step", "judge", "--output", tmp_path / "out").err
    assert "The steps leave no document of a (judge/junk: 2, judge/spam: 1)" in said and "--where" not in said


@pytest.mark.parametrize("job", ["count", "prepare"])
def test_the_report_has_a_few_examples_of_each_reason_and_the_spread_of_each_score(tmp_path, cli, tune, job):
    tune(min_piece=1500)
    texts = ["a" * n for n in range(1, 101)]
    for line in (2, 3, 4, 5, 6):
        texts[line - 1] += "junk"
    texts[98] = f"spam\nspam\n{HOSTILE}"
    path = write_jsonl(tmp_path / "web.jsonl", [{"text": text, "year": 2000} for text in texts])
    assert cli(job, path, *STEPS, "--output", tmp_path / "out", "--workers", 1).code == 0
    assert not any(b"aajunk" in file.read_bytes() for file in (tmp_path / "out").rglob("*.json*"))
    page = page_of(cli, tmp_path / "out")
    shown = {f"web.jsonl, row {line}": texts[line - 1] for line in (1, 2, 3, 4)}
    assert examples(page) == shown | {"web.jsonl, row 99": f"spam\n{HOSTILE}"}
    assert "img" not in page.tags
    assert [row for row in page.rows if row[1:2] == ["judge"]] == [
        ["more.tenth", "judge", "100", "0.1", "0.1", "1", "2.5", "4.9", "7.4", "8.9", "9.8", "10"],
        ["size", "judge", "100", "1", "1", "10", "25", "49", "74", "89", "98", "100"],
    ]
    assert "50 to 52, with 50.0% below: 2 (web)" in page.texts["title"]
    write_jsonl(path, ["other"] * 100)
    assert {text[:11] for text in examples(page_of(cli, tmp_path / "out")).values()} == {"(No excerpt"}


@pytest.mark.parametrize("steps", [["judge", "pii"], ["pii", "judge"], ["judge", "repeated_lines", "pii"]])
@pytest.mark.parametrize("job", ["count", "prepare"])
def test_nothing_that_pii_would_replace_is_written_wherever_it_stands(tmp_path, cli, job, steps):
    at_the_cut = "junk " + "x " * 204 + "secret@mail.org"
    path = write_jsonl(tmp_path / "a.jsonl", ["spam secret@mail.org", at_the_cut, "no secret@mail.org", "yes"])
    getattr(tokenloom, job)(path, out := tmp_path / "out", steps=steps, where="not 'no' in text")
    shown = examples(page_of(cli, out))
    assert len(shown) == 3 and shown["a.jsonl, row 1"].startswith("spam ")
    for file in (file for file in out.rglob("*") if file.is_file()):
        assert b"secret" not in (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()), file


def hide(row):
    if "junk" in row["text"]:
        return None
    return row | {"text": row["text"].replace("Ada", "XXX").strip(), "stars": len(row["text"]), "year": row["year"]}


def test_a_step_of_the_users_has_scores_and_examples_and_what_it_hid_stays_hidden(tmp_path, cli):
    rows = [{"text": text, "year": 2000} for text in ("junk", "spam by Ada", " spam ", "good")]
    tokenloom.count(write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "out", steps=[hide, "judge"])
    page = page_of(cli, tmp_path / "out")
    assert [text[:11] for text in examples(page).values()] == ["junk", "(No excerpt", " spam "]
    assert [row[:4] for row in page.rows if row[1:2] == ["hide"]] == [["stars", "hide", "3", "4"]]
    assert ["hide/dropped", "1", "", "", "", ""] in page.rows and "Ada" not in page.text


def test_pages_show_their_html_beside_rows_that_have_none_and_a_cache_changes_nothing(tmp_path, cli, file_pieces):
    (web := tmp_path / "web").mkdir()
    pages = [f"<html><body><p>{text}</p></body></html>" for text in ("good text", "some spam here", "")]
    for number, html in enumerate(pages):
        (web / f"{number}.html").write_text(html)
    write_jsonl(web / "3.jsonl", ["plain", "junk"])
    for out in ("cold", "warm"):
        counts = tokenloom.prepare([*sorted(web.iterdir())], tmp_path / out, steps=["judge"], cache=tmp_path / "cache")
        (funnel,) = counts.funnel.values()
        assert [(line.step, line.documents, line.bytes) for line in funnel] == [
            ("read", 5, len("".join(pages)) + 9),
            ("html", 4, 32),
            ("judge", 2, 14),
        ]
    assert examples(page_of(cli, tmp_path / "warm")) == {
        "2.html, row 1": "(No text.)",
        "1.html, row 1": "some spam here",
        "3.jsonl, row 2": "junk",
    }


def test_a_record_that_is_no_page_is_shown_by_its_address_in_any_slice_of_its_file(tmp_path, cli, tune):
    tune(min_piece=2000, least_warc_slice=2000)
    records = [response(web_page(f"Page {number} is good."), url=f"https://a.example/{number}") for number in range(40)]
    records[33] = response("", status="404 Not Found", url="https://a.example/secret@mail.org/gone")
    records[36] = response(web_page("Mail spam to secret&#64;mail.org today."))
    (path := tmp_path / "a.warc.gz").write_bytes(b"".join(records))
    tokenloom.prepare(path, out := tmp_path / "out", steps=["judge", "pii"], workers=1)
    assert manifest_of(out)["sources"][0]["pieces"] > 2
    shown = examples(page_of(cli, out))
    assert list(shown) == ["a.warc.gz, row 34", "a.warc.gz, row 37"] and "secret" not in str(shown)
    assert shown["a.warc.gz, row 34"].endswith("/gone") and "Mail spam to" in shown["a.warc.gz, row 37"]


@pytest.mark.long
def test_it_is_the_same_on_two_workers_in_sections(tmp_path, tune, monkeypatch):
    good = "The cat and the dog have gone to sit with that bird of ours. " * 6
    texts = [good + str(n) if n < 50 or n % 3 else "Too short." if n % 2 else "### " * 60 for n in range(120)]
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(write_jsonl(tmp_path / "a", texts).read_bytes(), 0))

    def account(name, **options):
        tokenloom.prepare(path, tmp_path / name, steps=["language", "gopher_quality"], dedup=True, **options)
        (source,) = manifest_of(tmp_path / name)["sources"]
        return json.dumps([source["rows"], source["funnel"]])

    alone = account("alone", workers=1)
    assert '"line": 52' in alone and "language_score" in alone
    tune(least_unpacked_bytes=1, section_bytes=3000)
    assert account("two", workers=2, cache=tmp_path / "cache") == alone
    assert len(list((tmp_path / "cache").rglob("0.*.stored"))) > 4


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([1, 1e-6, -1000, 1e200]), st.integers(1, 9), st.integers(1, 1500))
def test_a_spread_is_small_and_owes_nothing_to_how_its_rows_were_split(seed, scale, parts, count):
    values = [scale * (seed * n * n % 9973 / 9973) ** 3 for n in range(count)]
    whole, total = Spread(), Spread()
    whole.add(Counter(values))
    for start in range(parts):
        (part := Spread()).add(Counter(values[start::parts]))
        total.add(part.counts, part.digits)
    assert total == whole and sum(whole.counts.values()) == count and len(whole.counts) <= 500
    assert min(whole.counts) <= min(values) and max(whole.counts) <= max(values)
