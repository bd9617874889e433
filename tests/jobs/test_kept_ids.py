"""With a slow tokenizer, the ids that measuring got are the ones that are written."""

from collections import Counter

import pytest

import tokenloom
from tests.helpers import sentences, shard_bytes
from tests.jobs.support import write_files
from transforms import examples

TEXTS = [f"{number} {text}" for number, text in enumerate(sentences(400))]


@pytest.mark.parametrize(
    "options",
    [
        {"train_units": 3001},
        {"validation_units": 300},
        {"train_units": 3001, "validation_units": 300, "near_dedup": True, "max_length": 16},
        {"train_units": "80k", "validation_units": 300, "max_epochs": 20, "no_shuffle": True},
    ],
    ids=lambda options: "+".join(options),
)
def test_no_document_is_encoded_twice(tmp_path, bpe, file_pieces, monkeypatch, options):
    monkeypatch.setattr("pipelines.ledger.sample._LEAST_COUNTED", 1)  # so that validation counts only some texts
    data, options = write_files(tmp_path / "in", TEXTS, 5), options | {"tokenizer": bpe, "format": "megatron"}
    tokenloom.prepare(data, tmp_path / "fast", **options)
    encoded, encode = Counter(), examples._encode
    monkeypatch.setattr(examples, "_encode", lambda texts, shaping: (encoded.update(texts), encode(texts, shaping))[1])
    tokenloom.prepare(data, tmp_path / "slow", engine="tokenizers", **options)
    assert encoded == Counter(TEXTS)
    assert shard_bytes(tmp_path / "slow") == shard_bytes(tmp_path / "fast")


def test_the_cache_keeps_them_and_mends_a_damaged_file(tmp_path, bpe, file_pieces, work):
    def run(name):
        work.clear()
        options = {"tokenizer": bpe, "engine": "tokenizers", "format": "llmc", "cache": tmp_path / "cache"}
        tokenloom.prepare(tmp_path / "in", tmp_path / name, train_units=3001, **options)
        return work["tokenized"], shard_bytes(tmp_path / name)

    write_files(tmp_path / "in", TEXTS, 5)
    _, expected = run("one")
    assert run("two") == (0, expected)
    (file,) = (tmp_path / "cache").rglob("2.ids")
    file.write_bytes(file.read_bytes()[:-2] + b"\xff\x00")
    assert run("three") == (len(TEXTS) // 5, expected)
