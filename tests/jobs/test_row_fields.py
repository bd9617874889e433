"""--where, --by, --language-field and --keep-fields, in whole jobs."""

import json
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.helpers import manifest_of, read_rows, rows_of, sentences, shard_bytes, texts_of, write_jsonl
from tokenloom import TokenloomError, UsageError


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A file of several pieces and a Parquet file, with empty rows among the others."""
    folder, chance = tmp_path_factory.mktemp("corpus"), random.Random(0)
    rows = [
        {"text": text * bool(n % 50), "n": n, "score": chance.randrange(5), "lang": chance.choice(["en", "de", None])}
        for n, text in enumerate(sentences(3000))
    ]
    write_jsonl(folder / "a.jsonl", [row | {"padding": "x" * 1000} for row in rows[:2500]])
    pq.write_table(pa.Table.from_pylist(rows[2500:]), folder / "b.parquet")
    return folder, rows


def recipe(folder, *sources):
    (path := folder / "recipe.yaml").write_text(json.dumps({"sources": sources}))
    return path


@pytest.mark.long
def test_every_row_is_accounted_for(corpus, tmp_path, cli):
    data, rows = corpus
    kept, where = [row for row in rows if row["score"] >= 3], ["--where", "score >= 3"]
    expected = {"read": 3000, "empty": sum(not r["text"] for r in kept), "rejected": 0, "filtered": 3000 - len(kept)}
    expected["filtered_by"] = {"where": expected["filtered"]}
    for job in ("export", "count", "prepare", "train-tokenizer"):
        options = ["--vocab-size", 300] * (job == "train-tokenizer")
        assert cli(job, data, *where, *options, "--output", tmp_path / job, "--json").json["rows"] == expected
    assert [row["n"] for row in read_rows(tmp_path / "export", "*.gz")] == [row["n"] for row in kept]
    assert tokenloom.verify(tmp_path / "export").ok and tokenloom.verify(tmp_path / "prepare").ok
    assert f"{expected['filtered']:,} filtered." in cli("inspect", tmp_path / "export").out
    for job in ("count", "prepare"):
        assert cli("report", tmp_path / job).code == 0
        assert "Filtered by --where" in (tmp_path / job / "report.html").read_text()


def test_without_the_options_nothing_stored_changes(corpus, cli):
    result = cli("count", corpus[0], "--json").json
    assert result["rows"] == {"read": 3000, "empty": 60, "rejected": 0} and "groups" not in result
    assert cli("count", corpus[0], "--where", "True", "--json").json["rows"]["filtered"] == 0


@pytest.mark.long
@pytest.mark.parametrize("where", ["score >= 1", "score >= 4", "score >= 3 or lang > 0"])
def test_a_filter_does_not_reshuffle(corpus, tmp_path, where):
    tokenloom.prepare(corpus[0], tmp_path / "all")
    tokenloom.prepare(corpus[0], tmp_path / "some", where=where, on_bad_row="skip", dedup=True)
    some = texts_of(tmp_path / "some")
    wanted = set(some)
    assert 0 < len(some) < 2900 and some == [text for text in texts_of(tmp_path / "all") if text in wanted]


def test_a_source_that_is_filtered_away(tmp_path, cli):
    data = str(write_jsonl(tmp_path / "data.jsonl", ["one", "two two"]))
    mix = recipe(tmp_path, {"name": "a", "path": data, "where": "False"}, {"name": "b", "path": data})
    for job in ("export", "count", "prepare"):
        outcome = cli(job, "--recipe", mix, "--output", tmp_path / job)
        assert outcome.code == 0 and "--where leaves no document of a" in outcome.err
    assert [path.name for path in tmp_path.glob("export/*.gz")] == ["b-00000-of-00001.jsonl.gz"]
    assert tokenloom.export(data, tmp_path / "none", where="False").files == []
    assert tokenloom.verify(tmp_path / "export").ok and tokenloom.verify(tmp_path / "none").ok


@pytest.mark.long
def test_groups_add_up_and_survive_recount(corpus, tmp_path, bpe, cli):
    data, rows = corpus
    tokenloom.count(data, tmp_path, tokenizer=bpe)
    counts = tokenloom.count(data, tmp_path, by="lang", tokenizer=bpe, workers=2)
    documents = Counter(row["lang"] or "null" for row in rows if row["text"])
    assert {name: own.documents for name, own in counts.groups.items()} == documents
    assert sum(counts.groups.values(), tokenloom.Counts()) == counts.totals
    assert counts.groups["de"] == tokenloom.count(data, where="lang == 'de'", tokenizer=bpe).totals
    again = tokenloom.recount(tmp_path)
    assert again.groups == counts.groups and again.shards.reused == 2
    assert "\nnull " in cli("recount", tmp_path).out


def test_group_names(tmp_path, cli):
    values = [3, 3.0, "3", 0.5, True, ["a", 1], None, float("nan"), "<b>\n\x1b[2J"]
    data = write_jsonl(tmp_path / "data.jsonl", ["none", *({"text": "a", "m": {"v": value}} for value in values)])
    groups = tokenloom.count(data, by="m.v").groups
    expected = {"3": 3, "0.5": 1, "true": 1, '["a",1]': 1, "null": 3, values[-1]: 1}
    assert {name: own.documents for name, own in groups.items()} == expected
    assert repr(values[-1]) in cli("count", data, "--by", "m.v", "--output", tmp_path / "count").out
    cli("report", tmp_path / "count")
    assert "&lt;b&gt;" in (tmp_path / "count/report.html").read_text()


def test_too_many_groups_are_refused_before_the_rest_is_read(tmp_path):
    for file in range(3):
        write_jsonl(tmp_path / f"{file}.jsonl", [{"text": "a" * 300, "n": file * 4000 + n} for n in range(4000)])
    (tmp_path / "9.jsonl").write_text("broken\n" * 100_000)  # the smallest piece, and so the last
    with pytest.raises(TokenloomError, match="more than 10,000 values"):
        tokenloom.count(tmp_path, by="n", workers=1)


@pytest.mark.long
def test_languages(corpus, tmp_path, cli):
    data, rows = corpus
    tags = {row["text"]: row["lang"] for row in rows if row["text"]}
    tokenloom.export(data, tmp_path / "export", language_field="lang", language="und")
    assert [row["language"] for row in read_rows(tmp_path / "export", "*.gz")] == [r["lang"] or "und" for r in rows]
    tokenloom.prepare(data, out := tmp_path / "out", language_field="lang", validation_units=500)
    loaded = [row for split in ("train", "validation") for row in tokenloom.load(out, split)]
    assert all(row["language"] == tags.get(row["text"], row["language"]) for row in loaded)
    assert json.loads(next(out.glob("jsonl/*train-metadata.json")).read_text())["language"] == "de, en"
    assert tokenloom.verify(out).ok and cli("report", out).code == 0
    assert "By language" in (out / "report.html").read_text()
    tokenloom.prepare(data, tmp_path / "next", language_field="lang", validation_path=out)
    before, after = ({(r["text"], r["language"]) for r in rows_of(f, "validation")} for f in (out, tmp_path / "next"))
    assert before == after
    with pytest.raises(TokenloomError, match="line 1: 'score' is not a language tag"):
        tokenloom.count(data, language_field="score")


@pytest.mark.long
def test_kept_fields_have_one_schema_whatever_the_workers(corpus, tmp_path, bpe, cli):
    from datasets import load_dataset

    extra = [{"text": "more words " * 30, "score": 0.5, "meta": {"tags": ["a"]}}, {"text": "b", "meta": {"k": 1}}]
    other = {"name": "other", "path": str(write_jsonl(tmp_path / "other.jsonl", extra))}
    options = {"tokenizer": bpe, "format": "jsonl,parquet,llmc", "max_length": 50, "units_per_shard": 40_000}
    options |= {"recipe": recipe(tmp_path, {"name": "web", "path": str(corpus[0])}, other)}
    for workers in (1, 2):
        tokenloom.prepare(output=tmp_path / str(workers), keep_fields="n,score,meta", workers=workers, **options)
    out = tmp_path / "1"
    assert shard_bytes(out) == shard_bytes(tmp_path / "2")
    files = sorted(map(str, out.glob("parquet/*")))
    assert len(files) > 1 and len({pq.read_schema(file) for file in files}) == 1
    assert manifest_of(out)["fields"] == {
        "n": "integer",
        "score": "float",
        "meta": {"k": "integer", "tags": ["string"]},
    }
    table = load_dataset("parquet", data_files=files, split="train", cache_dir=str(tmp_path / "cache"))
    rows, loaded = rows_of(out), tokenloom.load(out)
    assert all(list(loaded[name]) == list(table[name]) for name in ("n", "score", "meta"))
    assert all(list(table[name]) == [row[name] for row in rows] for name in ("n", "score"))
    assert {"k": 1} in (row["meta"] for row in rows)
    assert all(row["score"] == corpus[1][row["n"]]["score"] for row in rows if row["source"] == "web")
    assert {"k": 1, "tags": None} in list(table["meta"])
    assert tokenloom.verify(out).ok and cli("inspect", out, "--example", "train:0").code == 0


@pytest.mark.parametrize(
    ("options", "error", "problem"),
    [
        ({"keep_fields": "source"}, UsageError, "writes a column of that name"),
        ({"keep_fields": "id", "id_field": "v"}, UsageError, "--id-field fills"),
        ({"keep_fields": "v", "format": "llmc"}, UsageError, "Add jsonl or parquet"),
        ({"keep_fields": "v"}, TokenloomError, "line 2: --keep-fields v holds both integers and strings"),
        ({"keep_fields": "big"}, TokenloomError, "64 signed bits"),
        ({"keep_fields": "id"}, TokenloomError, "values that are no id"),
        ({"keep_fields": "typo"}, TokenloomError, "no document that was read has"),
    ],
)
def test_fields_that_cannot_be_kept(tmp_path, bpe, options, error, problem):
    data = write_jsonl(tmp_path / "d.jsonl", [{"text": "a", "v": 1, "id": 0.5}, {"text": "b", "v": "1", "big": 2**63}])
    with pytest.raises(error, match=problem):
        tokenloom.prepare(data, tmp_path / "out", tokenizer=bpe, **options)
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.long
def test_splits_written_apart_share_the_types(corpus, tmp_path):
    for only in ("validation", "train"):
        tokenloom.prepare(corpus[0], tmp_path, keep_fields="lang", validation_units=100, only=only, no_shuffle=True)
    assert manifest_of(tmp_path)["fields"] == {"lang": "string"} and tokenloom.verify(tmp_path).ok
