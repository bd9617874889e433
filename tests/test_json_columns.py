"""`datasets` opens our JSON lines, though it infers their columns from the first block alone."""

import json

import pytest

import tokenloom
from corpusio.json_columns import FIRST_BLOCK_BYTES, mended, shape_of_lines
from tests.helpers import read_rows, rows_of, sentences, write_jsonl
from tests.jobs.support import recipe

BLOCK = 300


@pytest.fixture
def load(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr("corpusio.json_columns.FIRST_BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return lambda files: datasets.load_dataset("json", data_files=files, chunksize=BLOCK, cache_dir=tmp_path / "cache")


def test_the_block_is_that_of_datasets():
    from datasets.packaged_modules.json.json import JsonConfig

    assert JsonConfig().chunksize == FIRST_BLOCK_BYTES


@pytest.mark.long
@pytest.mark.parametrize(
    ("early", "late", "first"),
    [
        ({}, {"x": "a"}, {"x": ""}),
        ({}, {"x": None}, {"x": None}),
        ({"x": None}, {"x": 1.5}, {"x": 0.0}),
        ({"x": 1}, {"x": 1.5}, {"x": 1.0}),
        ({"x": 1}, {"x": "a"}, {"x": "1"}),
        ({"x": []}, {"x": [{"y": True}]}, {"x": [{"y": False}]}),
        ({"x": {"y": 1}}, {"x": {"y": 2, "z": "a"}}, {"x": {"y": 1, "z": ""}}),
        ({"x": 1}, {}, {"x": 1}),
        ({"x": 1.5}, {"x": 2}, {"x": 1.5}),
    ],
)
def test_an_export_opens_and_only_its_first_row_changes(load, tmp_path, early, late, first):
    rows = [{"text": text} | (early if n < 30 else late) for n, text in enumerate(sentences(40, longest=3))]
    tokenloom.export(write_jsonl(tmp_path / "in.jsonl", rows), tmp_path / "out", num_shards=2, workers=1)
    written = read_rows(tmp_path, "out/*.gz")
    assert json.dumps(written) == json.dumps([rows[0] | first, *rows[1:]])
    assert load(f"{tmp_path}/out/*.jsonl.gz")["train"][-1]["x"] == late.get("x")
    assert tokenloom.verify(tmp_path / "out").ok


def test_an_export_of_sources_with_different_columns(load, tmp_path):
    data = {"web": [{"text": "b", "url": "u"}], "books": [{"text": "a", "year": 1900}]}
    tokenloom.export(recipe=recipe(tmp_path, data), output=tmp_path / "out", workers=1)
    assert load(f"{tmp_path}/out/*.jsonl.gz")["train"][1] == {"text": "b", "year": None, "url": "u"}


def test_a_row_that_grows_may_push_another_out_of_the_block(monkeypatch):
    lines = [b'{"a": 1}\n', b'{"a": 1, "b": 2}\n', b'{"c": "late"}\n']
    monkeypatch.setattr("corpusio.json_columns.FIRST_BLOCK_BYTES", len(lines[0]))
    assert b"".join(mended(lines, shape_of_lines(lines), "")) == b"".join([b'{"a":1,"c":"","b":0}\n', *lines[1:]])


@pytest.mark.long
@pytest.mark.parametrize("budgets", [{"train_units": 1501}, {"validation_units": 201}])
def test_ids_on_one_late_row(load, tmp_path, bpe, budgets):
    data = write_jsonl(tmp_path / "web.jsonl", sentences(100))
    tokenloom.prepare(data, out := tmp_path / "out", tokenizer=bpe, units_per_shard=400, workers=1, **budgets)
    splits = {path.name.split("-")[1] for path in out.glob("jsonl/*")}
    opened = load({split: f"{out}/jsonl/*-{split}-*.gz" for split in sorted(splits)})
    assert list(opened["train"]["input_ids"]) == [row.get("input_ids") for row in rows_of(out)]
    assert sum("input_ids" in row for row in rows_of(out)[1:]) <= 1
    assert tokenloom.verify(out).faults == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("books", "web", "first"),
    [
        ({}, {"id_field": "name"}, {"id": ""}),
        ({}, {"id_field": "number", "language": "en"}, {"id": "", "language": ""}),
        ({"id_field": "number"}, {"id_field": "name"}, {"id": "0"}),
        ({"id_field": "name"}, {}, {"id": "n0"}),
    ],
)
def test_ids_and_languages_of_some_sources(load, tmp_path, books, web, first):
    rows = [{"text": text, "number": n, "name": f"n{n}"} for n, text in enumerate(sentences(20, longest=3))]
    mix = recipe(tmp_path, {"web": (rows, web), "books": (rows, books)}, no_mix=True, no_shuffle=True)
    tokenloom.prepare(recipe=mix, output=(out := tmp_path / "out"), workers=1)
    assert rows_of(out)[0] == {"text": rows[0]["text"], "source": "books"} | first
    assert str(load(f"{out}/jsonl/*.gz")["train"][-1]["id"]) == str(rows[-1].get(web.get("id_field")))
    assert tokenloom.verify(out).faults == []
