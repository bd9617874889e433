import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpusio.messages.errors import InputError, UsageError
from corpusio.text.word_starts import count_words
from tests.helpers import write_jsonl
from tests.reading.support import listed, read_files
from transforms.conditions.parsing import parse_where
from transforms.count import count_text
from transforms.segment import Segmenter

ROWS = [
    {"text": "a", "score": 1, "lang": "en", "ok": True, "tags": ["x"], "meta": {"n": 1}, "คำ": 1},
    {"text": "b b", "score": 3.5, "lang": "de", "ok": False, "tags": [], "meta": {"n": -2}, "คำ": 2},
    {"text": "c", "score": None, "lang": None, "ok": None, "tags": None, "meta": None, "คำ": 3},
    {"text": "d", "score": math.nan, "lang": "e", "ok": True, "tags": ["y", None], "meta": {"n": 3}, "คำ": 4},
]


def read(path, where, **settings):
    return read_files([listed(path)], where=where, **settings)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("score >= 3", "b"),
        ("score != 1", "b"),
        ("not score == 1", "bcd"),
        ("score is None", "cd"),
        ("1 <= score < 3.5", "a"),
        ("score in (1.0, 3.5)", "ab"),
        ("lang not in ['en']", "bd"),
        ("lang in ('en')", "a"),
        ("lang in 'en'", "ad"),
        ("ok", "ad"),
        ("not ok", "bc"),
        ("ok == False", "b"),
        ("'y' in tags or len(tags) == 0", "bd"),
        ("'n' in meta and meta.n > -1", "ad"),
        ("words(text) == 2 and len(text) == 3", "b"),
        ("\n  คำ > 1\n and คำ < 4\n", "bc"),
        ("True or lang > 3", "abcd"),
        ("score * 2 - meta.n == 9", "b"),
        ("-score < -(1 + 1)", "b"),
        ("score + 1 is None", "cd"),
        ("words(text) / len(text) < 0.7", "b"),
        ("1 / (คำ - 2) != 0", "acd"),
        ("คำ / 0 is None", "abcd"),
        ("คำ / 10 + 0.2 == 0.3", "a"),
        ("คำ / 3 * 3 == คำ", "abcd"),
        ("คำ / 2 in (0.5, 2)", "ad"),
        ("lower('DÉ') == 'dé' and lower(lang) != 'en'", "bd"),
        ("matches(lang, '^e')", "ad"),
        ("not matches(lang, '(?i)N$')", "bcd"),
        ("matches(lang, 'n') == False", "bd"),
        (r"matches(text, '\bb\s') and matches(text, '\\bb\\s') and matches(text, r'\bb\s')", "b"),
    ],
)
def test_conditions(tmp_path, kind, where, kept):
    path = write_jsonl(tmp_path / f"rows.{kind}", ROWS)
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    assert "".join(text[0] for text in read(path, where).texts) == kept


@pytest.mark.parametrize(
    ("where", "problem"),
    [
        ("score = 3", "character 7: invalid syntax. To compare, write ==."),
        ("a > 1 && b > 1", "Write `and`."),
        ("a > 1 || b > 1", "Write `or`."),
        ("!spam", "Write `not`."),
        ("score >=", "character 9: invalid syntax"),
        ("'é' == a or open('f')", "character 13: no function is called 'open'"),
        ("text.lower() == 'a'", "no function is called 'text.lower'"),
        ("len(a, b) > 1", "takes one value"),
        ("text.__class__ == 1", "is not a field"),
        ("tags[0] == 1", "is not allowed"),
        ("a ** 2 > 2", "is not allowed"),
        ("a + 'b' == c", "character 5: .* is not a number"),
        ("a + 1", "is not a condition"),
        ("lower(a)", "is not a condition"),
        ("matches(text, lang)", "with the pattern in quotes"),
        ("matches(text, '(a')", r"character 15: the pattern is not valid \(missing \)"),
        ("matches(text, 'a(?!b)')", "no look-around"),
        (r"matches(text, '(a)\1')", "no backreferences"),
        ("lang == 'en' or 'de'", "character 17: .* is not a condition"),
        ("score != None", "is None"),
        ("ok is True", "only None"),
        ("lang in (en, de)", "text in quotes"),
        ("a > 1 # why\nand b > 2", "Remove the comment"),
        ("\n é > 1 and\n '\n' in text", "character 14: a line break stands inside quotes"),
        ("lang in ('en', 'a\rb')", "a line break stands inside quotes"),
        ("not " * 40 + "ok", "32 levels"),
        ("-" * 9000 + "1 > a", "32 levels"),
        ("a" + ".a" * 4000, "32 levels"),
        ("ok or " * 2000 + "ok", "the most is 10,000"),
    ],
    ids=lambda value: value[:24],
)
def test_refusals(where, problem):
    with pytest.raises(UsageError, match=problem):
        parse_where(where)


@pytest.mark.parametrize(
    ("where", "problem"),
    [
        ("lang > 3", "compares text with a number"),
        ("lang in (1, 2)", "compares text with a number"),
        ("ok == 1", "compares true or false with a number"),
        ("tags == 'x'", "with `in` or len"),
        ("lang", "is text, not true or false"),
        ("len(score) > 1", "measures a number"),
        ("lang * 2 > 1", "does arithmetic on text"),
        ("ok + 1 > 1", "does arithmetic on true or false"),
        ("lower(score) == 'a'", "gives a number to lower"),
        ("matches(tags, 'x')", "gives a list to matches"),
    ],
)
def test_bad_rows(tmp_path, where, problem):
    path = write_jsonl(tmp_path / "rows.jsonl", ROWS[:1])
    with pytest.raises(InputError, match=f"line 1: .*{problem}"):
        read(path, where)
    assert len(read(path, where, on_bad_row="skip").rejected) == 1


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("score >= 3", "ab"),
        ("3.5 < score", "b"),
        ("score != 3", "bd"),
        ("score in (3, -0.5)", "ad"),
        ("score not in (3, 10)", "d"),
        ("score in ('3', '4')", "a"),
        ("score < most", "ad"),
        ("keep", "ad"),
        ("keep == False", "b"),
        ("len(score) == 2", "b"),
        ("score + most == 13", "a"),
        ("most / score > 0", "ab"),
        ("matches(score, '^1')", "b"),
    ],
)
def test_a_csv_cell_takes_the_kind_of_what_it_meets(tmp_path, where, kept):
    (path := tmp_path / "rows.csv").write_text(
        "text,score,most,keep\na,3,10,True\nb,10,9,false\nc,,1,\nd, -.5e0,0,TRUE\n"
    )
    assert "".join(read(path, where).texts) == kept


@pytest.mark.parametrize("cell", ["NA", '"1,5"', "1_0", "0x1", "3%"])
def test_a_csv_cell_that_is_no_plain_number_is_a_bad_row(tmp_path, cell):
    (path := tmp_path / "rows.csv").write_text(f"text,score\na,{cell}\n")
    with pytest.raises(InputError, match=r"line 2: .*must be a number"):
        read(path, "score >= 3")


@pytest.mark.parametrize(
    ("where", "value"),
    [
        ("a + 1 == 12345678901234567891", 12345678901234567890),
        ("a / -2 < -1e300", math.inf),
        ("a - a is None", math.inf),
        ("1e900 / a == 0", math.inf),
        ("a * 1e999999999 > 1 > a * 1e-999999999", 2),
        ("not matches(a, '^(a+)+$')", "a" * 100_000 + "!"),  # an engine that backtracks would never end
    ],
    ids=lambda value: str(value)[:24],
)
def test_extreme_values(where, value):
    assert parse_where(where).holds({"a": value}.get)


def test_text_is_the_final_text_and_limit_counts_rows_before_the_filter(tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [*ROWS, {"text": "e"}])
    assert read(path, "text == 'de: b b'", text_template="{lang}: {text}", limit=4).texts == ["de: b b"]
    assert [json.loads(row)["text"] for row in read(path, "ok", limit=3, keep_rows=True).rows] == ["a"]


def test_wikitext_is_filtered_by_article(tmp_path):
    (path := tmp_path / "wiki.txt").write_text(" \n = A = \n \n one @-@ two \n \n = B = \n \n three \n")
    (article,) = read(path, "'one-two' in text", documents="wikitext", detokenize="wikitext").texts
    assert "= A =" in article
    with pytest.raises(UsageError, match="has only text"):
        read(path, "score > 1", documents="wikitext")


def test_only_the_columns_in_use_are_read(tmp_path, monkeypatch):
    pq.write_table(pa.Table.from_pylist(ROWS), path := tmp_path / "rows.parquet")
    asked, original = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *a, **k: asked.append(a[3]) or original(*a, **k))
    read(path, "meta.n > 0 and len(text) > 0", language_field="lang")
    assert asked == [["lang", "meta", "text"]]


@pytest.mark.long
@given(st.text(st.sampled_from("ab. \n\x1c\x85\xa0\u3000é我们中国ไทย") | st.characters(codec="utf-8")))
def test_words_is_the_unit(text):
    assert count_words(text) == count_text([text], Segmenter()).words[0]


_TERMS = st.sampled_from(["a", "b", "0", "1.5", "-1", "a + b", "-a * b", "a - b / 4"])
_CONDITIONS = st.recursive(
    st.builds("{} {} {} <= {}".format, _TERMS, st.sampled_from(["==", "!=", "<", ">", ">="]), _TERMS, _TERMS)
    | st.builds("{} {} (0, 1.5)".format, _TERMS, st.sampled_from(["in", "not in"])),
    lambda inner: (
        inner.map("not {}".format) | st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)


@given(_CONDITIONS, st.integers(-2, 2), st.sampled_from([0.0, 1.5]))
def test_without_nulls_it_agrees_with_python(where, a, b):
    assert parse_where(where).holds({"a": a, "b": b}.get) == eval(where, {"a": a, "b": b})
