"""The ids that measuring got are the ones that are written."""

from collections import Counter

import pytest

import tokenloom
from pipelines.ledger import measure
from pipelines.ledger.documents import FeedReader
from pipelines.prepare import job
from tests.helpers import sentences, shard_bytes
from tests.jobs.support import dropped, write_files
from transforms.steps.tokens import MakeIds

pytestmark = pytest.mark.long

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
def test_no_document_is_encoded_twice(tmp_path, bpe, file_pieces, monkeypatch, tune, options):
    tune(least_counted_bytes=1)  # so that validation counts only some texts
    data, options = write_files(tmp_path / "in", TEXTS, 5), options | {"tokenizer": bpe, "format": "megatron"}
    tokenloom.prepare(data, tmp_path / "fast", **options)
    encoded, encode = Counter(), MakeIds.__call__
    monkeypatch.setattr(MakeIds, "__call__", lambda step, batch: encoded.update(batch["text"]) or encode(step, batch))
    tokenloom.prepare(data, tmp_path / "slow", engine="tokenizers", **options)
    assert encoded == Counter(TEXTS)
    assert shard_bytes(tmp_path / "slow") == shard_bytes(tmp_path / "fast")


def test_the_cache_stores_them_and_makes_up_for_a_damaged_file(tmp_path, bpe, file_pieces, work):
    def run(name):
        work.clear()
        options = {"tokenizer": bpe, "engine": "tokenizers", "format": "llmc", "cache": tmp_path / "cache"}
        tokenloom.prepare(tmp_path / "in", tmp_path / name, train_units=3001, **options)
        return work["tokenized"], shard_bytes(tmp_path / name)

    write_files(tmp_path / "in", TEXTS, 5)
    _, expected = run("one")
    assert run("two") == (0, expected)
    (file,) = (tmp_path / "cache").rglob("2.stored")
    file.write_bytes(file.read_bytes()[:-2] + b"\xff\x00")
    tokenized, found = run("three")
    assert found == expected and 0 < tokenized <= len(TEXTS) // 5


@pytest.mark.parametrize("lost", [False, True])
def test_validation_is_read_from_the_texts_that_measuring_kept(tmp_path, bpe, file_pieces, monkeypatch, tune, lost):
    def run(name):
        passes.clear()
        tokenloom.prepare(data, tmp_path / name, tokenizer=bpe, format="megatron", validation_units=100)
        return len(passes), shard_bytes(tmp_path / name), dropped(tmp_path / name)

    tune(least_counted_bytes=1)
    data = write_files(tmp_path / "in", [f"{n} " + " ".join(TEXTS[n // 2 : n // 2 + 3]) for n in range(400)], 5)
    passes, documents = [], FeedReader.documents
    monkeypatch.setattr(FeedReader, "documents", lambda *given: passes.append(1) or documents(*given))
    if lost:
        monkeypatch.setattr(measure, "write_frame", lambda sink, _: sink.write(bytes(40)))
    fewer, *found = run("kept")
    monkeypatch.setattr(measure.Ledger, "texts_path", lambda *_: None)
    more, *expected = run("read")
    assert found == expected and found[1]["validation_overlap"]
    assert fewer == more if lost else fewer < more


@pytest.fixture
def gigatoken(tmp_path, bpe, file_pieces, work):
    """Runs a job on the fast engine, and gives how many texts it tokenized, and its shards."""
    write_files(tmp_path / "in", TEXTS, 5)
    total = tokenloom.count(tmp_path / "in", tokenizer=bpe).totals.tokens

    def run(name, share=0.9, **options):
        work.clear()
        options |= {"tokenizer": bpe, "format": "llmc", "train_units": int(total * share)}
        tokenloom.prepare(tmp_path / "in", tmp_path / name, **options)
        return work["tokenized"], shard_bytes(tmp_path / name)

    return run


def test_gigatoken_stores_them_only_where_that_repays(tmp_path, gigatoken, monkeypatch):
    once, expected = gigatoken("kept")
    assert once == len(TEXTS)
    assert gigatoken("small", share=0.1)[0] > len(TEXTS)
    twice, cached = gigatoken("cached", cache=tmp_path / "cache")
    assert twice > 1.8 * len(TEXTS) and cached == expected
    assert not list((tmp_path / "cache").rglob("*.stored"))
    monkeypatch.setattr("pipelines.ledger.sample.fits_in_page_cache", lambda size: False)
    assert gigatoken("large") == (twice, expected)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(file.read_bytes()[:-1]),
        lambda file: file.write_bytes(file.read_bytes()[:-2] + b"\xff\x00"),
        lambda file: file.write_bytes(b"\x01" + file.read_bytes()[1:]),
        lambda file: file.write_bytes(b"\xff" * 100),
        lambda file: file.write_bytes(bytes(100)),
    ],
    ids=["gone", "cut", "an id", "a count", "ones", "zeros"],
)
def test_damage_during_the_run_costs_only_time(tmp_path, gigatoken, monkeypatch, damage):
    def encode(*given, encode=job.encode):
        for file in (tmp_path / "damaged").rglob("[13].stored"):
            damage(file)
        return encode(*given)

    _, expected = gigatoken("whole")
    monkeypatch.setattr(job, "encode", encode)
    tokenized, found = gigatoken("damaged")
    assert found == expected and len(TEXTS) < tokenized <= 1.4 * len(TEXTS)


def test_they_go_once_encoded_and_a_rerun_does_not_miss_them(tmp_path, gigatoken, monkeypatch):
    _, expected = gigatoken("whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(job, "plan_shards", lambda *_: 1 / 0)
        gigatoken("out")
    assert list((tmp_path / "out").rglob("*.ledger")) and not list((tmp_path / "out").rglob("*.stored"))
    assert gigatoken("out") == (0, expected)
