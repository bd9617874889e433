import json
import shutil

import pytest

import tokenloom
from corpusio import storage
from pipelines.engine.runner import Runner
from tests.helpers import reference, sentences, write_jsonl


def test_the_documented_result(tmp_path, cli, bpe):
    (tmp_path / "hello.txt").write_text("Hello world")
    printed = cli("count", tmp_path / "hello.txt", "--tokenizer", bpe, "--output", tmp_path / "out", "--json").json
    tokens = len(reference(bpe)("Hello world"))
    units = {"documents": 1, "bytes": 11, "chars": 10, "words": 2, "tokens": tokens}

    assert printed == json.loads((tmp_path / "out/token-counts.json").read_text())
    assert printed.pop("tokenizer")["engine"] == "gigatoken"
    assert printed == {
        "training_tokens_count": tokens,
        "totals": units,
        "rows": {"read": 1, "empty": 0, "rejected": 0},
        "sources": {"hello": units},
        "shards": {"total": 1, "reused": 0},
        "format_version": 1,
    }


def test_the_table_has_each_file_and_no_tokens_without_a_tokenizer(tmp_path, cli):
    write_jsonl(tmp_path / "web/a.jsonl", ["one two", "", {"text": None}])
    write_jsonl(tmp_path / "web/b.jsonl", ["é"])
    lines = [line.split() for line in cli("count", tmp_path / "web").out.splitlines()]
    assert lines[:3] == [
        ["file", "documents", "bytes", "chars", "words"],
        ["a.jsonl", "1", "7", "6", "2"],
        ["b.jsonl", "1", "2", "1", "1"],
    ]
    assert ["4", "rows", "read:", "2", "documents,", "2", "empty,", "0", "rejected."] in lines


@pytest.mark.long
@pytest.mark.parametrize("command", ["count", "export", "prepare"])
def test_a_bad_row_fails_or_is_listed_with_its_line_however_the_file_is_cut(tmp_path, cli, command):
    data = tmp_path / "big.jsonl"
    good = json.dumps({"text": "word " * 200}).encode() + b"\n"
    data.write_bytes(good * 2500 + b'{"text": "\xff"}\n' + good)

    failed = cli(command, data, "--output", tmp_path / "out")
    assert failed.code == 1 and "big.jsonl, line 2501" in failed.err.replace("2,501", "2501")
    assert not (tmp_path / "out/manifest.json").exists()
    skipped = cli(command, data, "--output", tmp_path / "out", "--on-bad-row", "skip", "--json").json
    assert skipped["rows"] == {"read": 2502, "empty": 0, "rejected": 1}
    assert [(row["file"], row["line"]) for row in skipped["rejected_rows"]] == [(str(data), 2501)]


@pytest.mark.parametrize("command", ["count", "export", "prepare"])
def test_skipping_every_row_is_an_error(tmp_path, cli, command):
    data = write_jsonl(tmp_path / "a.jsonl", [{"body": "a"}])
    result = cli(command, data, "--output", tmp_path / "out", "--on-bad-row", "skip")
    assert result.code == 1 and "body" in result.err


def lines(texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


@pytest.fixture(params=["disk", "gcs", "s3"])
def place(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue(request.param)


@pytest.mark.long
def test_recount_reads_only_what_is_new_or_changed(place, bpe):
    data, out = f"{place}/data", f"{place}/counts"
    for n in range(20):
        storage.write(data, f"{n:02d}.jsonl", lines(sentences(3, seed=n)))
    first = tokenloom.count(data, out, tokenizer=bpe)
    storage.write(data, "03.jsonl", lines(sentences(5, "changed")))
    storage.write(data, "20.jsonl", lines(sentences(4, "added")))
    storage.delete([f"{data}/07.jsonl"])

    again, fresh = tokenloom.recount(out), tokenloom.count(data, tokenizer=bpe)
    assert (again.shards.total, again.shards.reused) == (20, 18)
    assert (again.totals, again.rows) == (fresh.totals, fresh.rows)
    assert again.changes["data"].documents == 3
    assert again.changes["data"].tokens == fresh.totals.tokens - first.totals.tokens
    history = [json.loads(line) for line in storage.read(f"{out}/history.jsonl").splitlines()]
    assert [entry["totals"]["documents"] for entry in history] == [60, 63]
    assert tokenloom.recount(out, full=True).shards.reused == 0


def test_recount_needs_neither_the_folder_nor_the_tokenizer_that_count_had(tmp_path, bpe, monkeypatch, cli):
    shutil.copytree(bpe, tmp_path / "tok")
    write_jsonl(tmp_path / "data/a.jsonl", ["one"])
    monkeypatch.chdir(tmp_path)
    cli("count", "data", "--tokenizer", "tok", "--output", "counts")
    shutil.rmtree(tmp_path / "tok")
    write_jsonl(tmp_path / "data/b.jsonl", ["the class"])
    monkeypatch.chdir("/")
    tokens = len(reference(bpe)("one") + reference(bpe)("the class"))
    assert cli("recount", tmp_path / "counts", "--json").json["training_tokens_count"] == tokens

    monkeypatch.setattr(Runner, "__init__", lambda *_: pytest.fail("nothing changed, so no pipeline should start"))
    assert "0 read, 2 reused" in cli("recount", tmp_path / "counts").out


def test_recount_follows_the_hub_branch(tmp_path, hub):
    hub.commit("team/news", {"train-0.jsonl": lines(["a"]), "train-1.jsonl": lines(["b"])})
    tokenloom.count(dataset="team/news", output=tmp_path)
    hub.commit("team/news", {"train-1.jsonl": lines(["b", "c"])})
    again = tokenloom.recount(tmp_path)
    assert (again.totals.documents, again.shards.reused) == (3, 1)


def test_a_changed_setting_invalidates_the_saved_counts(tmp_path, bpe):
    data, out = write_jsonl(tmp_path / "a.jsonl", [{"text": "a b", "body": "c"}] * 2), tmp_path / "out"
    changes = [{}, {"tokenizer": bpe}, {"text_field": "body"}, {"limit": 1}, {"max_bytes_per_word": 1}]
    assert [tokenloom.count(data, out, **change).shards.reused for change in changes] == [0] * 5
    assert tokenloom.count(data, out, max_bytes_per_word=1, name="renamed").shards.reused == 1
    assert tokenloom.count(data, out, tokenizer=bpe, name="renamed").changes["renamed"].tokens is None


@pytest.mark.parametrize("damage", [lambda data: shutil.rmtree(data), lambda data: (data / "b.jsonl").write_text("{")])
def test_a_failed_recount_leaves_the_last_result(tmp_path, cli, damage):
    write_jsonl(tmp_path / "data/a.jsonl", ["one"])
    cli("count", tmp_path / "data", "--output", tmp_path / "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    damage(tmp_path / "data")
    assert cli("recount", tmp_path / "out").code == 1
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_a_count_saved_beside_its_input_is_not_input(tmp_path, bpe):
    write_jsonl(tmp_path / "a.jsonl", ["one"])
    assert [tokenloom.count(tmp_path, tmp_path, tokenizer=bpe).rows.read for _ in range(2)] == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "openai-community/gpt2",
        "google-t5/t5-small",
        "google-bert/bert-base-uncased",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "sentence-transformers/all-MiniLM-L6-v2",
    ],
)
def test_counts_equal_the_references(tmp_path, cli, name):
    from pydoc_data.topics import topics

    from tokenizers import Tokenizer

    texts = [*topics.values(), "x<|endoftext|>y [SEP]", "naïve 東京 😀 \u088f"]
    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    result = cli("count", write_jsonl(tmp_path / "a.jsonl", texts), "--tokenizer", name, "--json")
    assert result.json["training_tokens_count"] == sum(
        map(len, tokenizer.encode_batch(texts, add_special_tokens=False))
    )
    assert "slow path" not in result.err
