import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.helpers import manifest_of, read_rows, sentences, write_jsonl


@pytest.mark.long
@pytest.mark.parametrize(("rows", "asked", "shards"), [(1050, 100, 100), (3, 10, 3), (7, 1, 1)])
def test_every_row_lands_once_and_in_order(tmp_path, rows, asked, shards):
    data = [{"text": f"row {n}" * (n % 5), "n": n} for n in range(rows)]
    write_jsonl(tmp_path / "web/a.jsonl", data[:2])
    write_jsonl(tmp_path / "web/b.jsonl", data[2:])
    result = tokenloom.export(tmp_path / "web", tmp_path / "out", num_shards=asked)

    assert result.files == [f"web-{n:05d}-of-{shards:05d}.jsonl.gz" for n in range(shards)]
    assert sorted(os.listdir(tmp_path / "out")) == ["README.md", "manifest.json", "recipe.yaml", *result.files]
    assert read_rows(tmp_path / "out", "*.gz") == data
    assert {shard["examples"] for shard in manifest_of(tmp_path / "out")["shards"]} <= {
        rows // shards,
        -(-rows // shards),
    }


@pytest.mark.long
@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_an_export_counts_like_its_input_and_verifies(tmp_path, compression):
    data = write_jsonl(tmp_path / "in.jsonl", [*sentences(300), ""])
    result = tokenloom.export(data, tmp_path / "out", shard_size="10kB", compression=compression)

    assert len(result.files) == -(-data.stat().st_size // 10_000)
    before, after = tokenloom.count(data), tokenloom.count(tmp_path / "out")
    assert (after.totals, after.rows) == (before.totals, before.rows)
    assert tokenloom.verify(tmp_path / "out").ok


def test_templates_ids_and_languages(tmp_path, cli):
    pq.write_table(pa.table({"q": ["Why?"], "a": ["So."], "key": [7]}), tmp_path / "qa.parquet")
    options = ["--text-template", r"{q}\n{a}", "--id-field", "key", "--language", "eng_Latn", "--compression", "none"]
    assert cli("export", tmp_path / "qa.parquet", "--output", tmp_path / "out", *options).code == 0
    row = json.loads((tmp_path / "out/qa-00000-of-00001.jsonl").read_text())
    assert row == {"text": "Why?\nSo.", "q": "Why?", "a": "So.", "key": 7, "id": 7, "language": "eng_Latn"}


def test_a_saved_datasets_folder(tmp_path):
    from datasets import Dataset

    rows = [{"text": text, "n": n} for n, text in enumerate(sentences(50))]
    Dataset.from_list(rows).save_to_disk(tmp_path / "saved", num_shards=3)
    tokenloom.export(dataset=tmp_path / "saved", output=tmp_path / "out", num_shards=2)
    assert read_rows(tmp_path / "out", "saved-*.gz") == rows


@pytest.mark.long
def test_a_hub_dataset_is_read_at_a_pinned_commit(tmp_path, hub):
    first = hub.commit("team/news", {"train.jsonl": b'{"text": "old"}\n'})
    hub.commit("team/news", {"train.jsonl": b'{"text": "new"}\n'})
    tokenloom.export(dataset="team/news", revision=first, output=tmp_path / "out")
    assert read_rows(tmp_path / "out", "news-*.gz") == [{"text": "old"}]
    assert manifest_of(tmp_path / "out")["sources"][0]["commit"] == first


@pytest.mark.long
def test_fewer_shards_need_overwrite_and_leave_no_stale_one(tmp_path, cli):
    data, out = write_jsonl(tmp_path / "in.jsonl", sentences(20)), tmp_path / "out"
    cli("export", data, "--output", out, "--num-shards", 4)
    refused = cli("export", data, "--output", out, "--num-shards", 2)
    assert refused.code == 2 and "num_shards was 4 and is now 2" in refused.err
    assert cli("export", data, "--output", out, "--num-shards", 2, "--overwrite").code == 0
    assert len(list(out.glob("*.gz"))) == 2


@pytest.mark.long
def test_an_output_inside_the_input_is_never_read_back(tmp_path):
    write_jsonl(tmp_path / "data/a.jsonl", sentences(5))
    for name in ("out", "out", "other"):
        assert tokenloom.export(tmp_path / "data", tmp_path / "data" / name, overwrite=True).rows.read == 5
    assert tokenloom.count(tmp_path / "data").totals.documents == 5


def test_an_input_inside_the_output_is_refused(tmp_path, cli):
    data = write_jsonl(tmp_path / "a.jsonl", ["kept"])
    result = cli("export", data, "--output", tmp_path, "--overwrite")
    assert result.code == 2 and "is inside" in result.err
    assert list(tmp_path.iterdir()) == [data]
