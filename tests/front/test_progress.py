from contextlib import nullcontext

import pytest

import tokenloom
from pipelines.engine.progress import expect_stages, numbered, progress, showing
from tests.helpers import sentences, write_jsonl


@pytest.fixture
def shown(monkeypatch):
    labels = []
    monkeypatch.setattr("tokenloom.terminal._lines", lambda label, _: labels.append(label) or nullcontext(int))
    return labels


def test_stages_may_be_skipped_joined_repeated_or_unlisted():
    with showing(lambda label, total: nullcontext(label)):
        expect_stages("Measuring", "Choosing", "Measuring", "Selecting", "Encoding", "Shuffling", "Writing")
        labels = ["Unpacking", "Measuring", "Choosing", "Measuring", "Choosing", "Encoding, shuffling"]
        assert list(map(numbered, labels)) == [
            "Unpacking (stage 1 of 7)",
            "Measuring (stage 1 of 7)",
            "Choosing (stage 2 of 7)",
            "Measuring (stage 3 of 7)",
            "Choosing (stage 3 of 7)",
            "Encoding, shuffling (stages 5 to 6 of 7)",
        ]
        with progress("Encoding, shuffling", 1) as label:  # a cluster announces it first
            assert label == "Encoding, shuffling (stages 5 to 6 of 7)"
    assert numbered("Writing") == "Writing"


@pytest.mark.long
@pytest.mark.parametrize(
    ("job", "options", "count"),
    [
        ("prepare", {"no_shuffle": True}, 2),
        ("prepare", {"validation_units": 50, "train_units": 500, "dedup": True, "near_dedup": True, "pack": 64}, 10),
        ("export", {}, 2),
        ("train_tokenizer", {"vocab_size": 280}, 4),
    ],
)
def test_a_job_counts_up_to_its_last_stage(tmp_path, bpe, shown, job, options, count):
    tokens = {"tokenizer": bpe, "format": "parquet"} if job == "prepare" else {}
    getattr(tokenloom, job)(write_jsonl(tmp_path / "a.jsonl", sentences(60)), tmp_path / "out", **options, **tokens)
    places = [label.partition(" (")[2] for label in shown]
    assert list(dict.fromkeys(places)) == [f"stage {number} of {count})" for number in range(1, count + 1)]


def test_a_job_of_one_stage_has_no_number_even_after_another_job(tmp_path, shown):
    tokenloom.export(write_jsonl(tmp_path / "a.jsonl", ["a"]), tmp_path / "out")
    tokenloom.verify(tmp_path / "out")
    tokenloom.count(tmp_path / "out")
    assert shown[-3:] == ["Checking files (stage 1 of 2)", "Recounting (stage 2 of 2)", "Counting"]
