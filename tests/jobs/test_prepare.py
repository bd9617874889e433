import json

import numpy as np
import pytest

import tokenloom
from tests.fixtures import BOS, EOS
from tests.helpers import OF_THE_RUN, llmc_ids, manifest_of, reference, rows_of, sentences, texts_of, write_jsonl


@pytest.fixture
def prepare(tmp_path):
    def run(rows, **options):
        counts = tokenloom.prepare(write_jsonl(tmp_path / "web.jsonl", rows), tmp_path / "out", **options)
        assert tokenloom.verify(tmp_path / "out").faults == []
        return tmp_path / "out", counts

    return run


def test_text_in_order_with_its_metadata(prepare):
    rows = [{"text": "one  two\nthree", "key": 1}, {"text": "", "key": 2}, {"text": "four", "key": "x"}]
    out, counts = prepare(rows, no_shuffle=True, max_length=2, id_field="key", language="eng_Latn")

    labels = {"source": "web", "language": "eng_Latn"}
    assert rows_of(out) == [
        {"text": "one  two\n", "id": 1, **labels},
        {"text": "three", "id": 1, **labels},
        {"text": "four", "id": "x", **labels},
    ]
    assert json.loads((out / "jsonl/web-train-metadata.json").read_text()) == {
        "split": "train",
        "unit_type": "words",
        "total_units": 4,
        "num_examples": 3,
        "num_shards": 1,
        "language": "eng_Latn",
        "seed": 42,
        "source_dataset": "web",
        "source_config": None,
        "source_split": None,
        "created_with_another_split": False,
    }
    assert (counts.totals, counts.rows.empty) == (tokenloom.Counts(2, 18, 15, 4), 1)
    assert {path.name for path in out.iterdir()} == {".index", "jsonl", *OF_THE_RUN}


@pytest.mark.long
@pytest.mark.parametrize(
    ("markers", "before", "after"),
    [("auto", [EOS], []), ("eos", [], [EOS]), ("bos", [BOS], []), ("both", [BOS], [EOS]), ("none", [], [])],
)
def test_markers_belong_to_documents_not_chunks(prepare, bpe, markers, before, after):
    texts = [*sentences(30), "x<|eos|>y"]
    options = {"format": "llmc,jsonl", "markers": markers, "max_length": 7, "units_per_shard": 100}
    out, counts = prepare([*texts, ""], tokenizer=bpe, no_shuffle=True, **options)

    expected = [id for text in texts for id in before + reference(bpe)(text) + after]
    assert llmc_ids(out) == expected
    assert counts.training_tokens_count == len(expected)
    assert max(len(row["input_ids"]) for row in rows_of(out)) == 7


def test_under_a_text_unit_each_chunk_is_encoded_alone(prepare, bpe):
    out, _ = prepare(["the class of a value"], tokenizer=bpe, format="llmc", unit="words", max_length=2)
    assert llmc_ids(out) == [EOS, *(id for chunk in ("the class ", "of a ", "value") for id in reference(bpe)(chunk))]


def test_drop_remainder_leaves_full_chunks_and_says_what_it_took(prepare):
    out, _ = prepare(["a b c d e", "f"], no_shuffle=True, max_length=2, drop_remainder=True)
    assert texts_of(out) == ["a b ", "c d "]
    train = manifest_of(out)["sources"][0]["splits"]["train"]
    assert (train["dropped"], train["units_cut"]) == ({"too_short": 1}, 2)


def test_drop_remainder_of_ids_keeps_the_marker(prepare, bpe):
    (text,) = sentences(1, seed=5, longest=200)
    out, _ = prepare([text], tokenizer=bpe, format="jsonl,llmc", max_length=16, drop_remainder=True)
    ids = reference(bpe)(text)
    kept = [*ids[: (len(ids) + 1) // 16 * 16 - 1], EOS]
    assert [row["input_ids"] for row in rows_of(out)] == np.reshape(kept, (-1, 16)).tolist()


def test_jsonl_alone_writes_and_counts_no_marker(tmp_path, cli, bpe):
    result = cli(
        "prepare", write_jsonl(tmp_path / "a.jsonl", ["a b"]), "--output", tmp_path / "o", "--tokenizer", bpe, "--json"
    )
    assert result.json["training_tokens_count"] == len(reference(bpe)("a b"))
    assert "no ids" in result.err


@pytest.mark.long
@pytest.mark.parametrize("lengths", [[10] * 101, [1, 700, 1], [995, 1, 1, 1], [3] * 50 + [400] + [3] * 50])
def test_no_shard_is_tiny(prepare, lengths):
    out, _ = prepare(
        [f"{n} " + "w " * (length - 1) for n, length in enumerate(lengths)], no_shuffle=True, units_per_shard=100
    )
    sizes = [shard["units"] for shard in manifest_of(out)["shards"]]
    assert sum(sizes) == sum(lengths)
    assert min(sizes) >= 40
    assert max(sizes) <= max(lengths) + 150


def test_nothing_to_write_is_an_error(tmp_path, cli):
    result = cli("prepare", write_jsonl(tmp_path / "a.jsonl", ["", ""]), "--output", tmp_path / "out")
    assert result.code == 1 and "Nothing is left" in result.err
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_the_shuffle_follows_the_seed_and_not_the_path(tmp_path):
    texts = sentences(200)

    def order(folder, seed):
        tokenloom.prepare(write_jsonl(tmp_path / folder / "web.jsonl", texts), tmp_path / folder / "out", seed=seed)
        return texts_of(tmp_path / folder / "out")

    first = order("a", 1)
    assert sorted(first) == sorted(texts) and first != texts
    assert order("b", 1) == first != order("c", 2)


def test_a_seed_gives_the_same_order_in_every_release(prepare):
    out, _ = prepare(list("abcdefgh"), unit="documents", train_units=5, validation_units=1)
    assert ("".join(texts_of(out)), texts_of(out, "validation")) == ("afdhc", ["b"])


def test_a_validation_shard_never_matches_the_training_glob(tmp_path, bpe):
    data = write_jsonl(tmp_path / "web_train.jsonl", sentences(20))
    counts = tokenloom.prepare(data, tmp_path / "out", tokenizer=bpe, format="llmc", validation_units=30)
    assert len(llmc_ids(tmp_path / "out")) == counts.training_tokens_count


@pytest.mark.long
def test_load_opens_a_split_with_no_network(prepare, monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    rows = [{"text": text, "n": n} for n, text in enumerate(sentences(20))]
    for seed in (1, 2):  # the second time, the folder has changed under the cache
        out, _ = prepare(rows, validation_units=30, id_field="n", seed=seed, overwrite=True)
        with monkeypatch.context() as offline:
            offline.setattr("socket.socket.connect", lambda *_: pytest.fail("load used the network"))
            loaded = tokenloom.load(out, "validation").to_list()
        assert loaded == [row | {"id": str(row["id"])} for row in rows_of(out, "validation")]
    with pytest.raises(tokenloom.UsageError, match="has no test split"):
        tokenloom.load(out, "test")


def test_a_dry_run_writes_nothing_and_labels_estimates(tmp_path, cli):
    data = write_jsonl(tmp_path / "web.jsonl", ["one two three four"] * 25)
    call = ["prepare", data, "--output", tmp_path / "out", "--dry-run", "--train-units", 150, "--units-per-shard", 50]
    plan = cli(*call, "--max-epochs", 2, "--json").json
    assert plan["sources"] == [
        {
            "name": "web",
            "available": 100,
            "estimated": False,
            "train": 150,
            "validation": 0,
            "epochs": 1.5,
            "short": False,
        }
    ]
    assert plan["estimated_shards"] == {"train": 3}
    assert "too small" in cli(*call).out and "~2 train" in cli(*call).out
    assert list(tmp_path.iterdir()) == [data]
