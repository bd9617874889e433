"""--pack, and every command that reads a packed folder."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from corpusio import storage
from corpusio.folders.documents import read_texts
from corpusio.folders.prepared import PreparedFolder
from corpusio.settings.jobs import MixSource
from pipelines.inspect import lookup
from pipelines.inspect.sampling import document_lengths
from pipelines.inspect.view import SplitView
from pipelines.perplexity.texts import texts_of as scored_texts
from tests.fixtures import EOS
from tests.helpers import ALL_FORMATS, llmc_ids, manifest_of, reference, sentences, shard_bytes, texts_of, write_jsonl
from tests.test_formats import letters

SIZE = 32
TEXTS = [*sentences(70, longest=12), *sentences(10, "long 中国", longest=90)]
HELD = [*sentences(5, "held", longest=8), *sentences(5, "kept 中国", seed=3, longest=70)]


def prepare(folder, bpe, name="out", **options):
    if not (folder / "web.jsonl").exists():
        write_jsonl(folder / "web.jsonl", [{"text": text, "id": n} for n, text in enumerate(TEXTS)])
        write_jsonl(folder / "held.jsonl", [{"text": text, "id": f"h{n}"} for n, text in enumerate(HELD)])
    usual = {"format": ALL_FORMATS, "pack": SIZE, "units_per_shard": 200, "validation_path": folder / "held.jsonl"}
    tokenloom.prepare(folder / "web.jsonl", folder / name, tokenizer=bpe, id_field="id", workers=1, **usual | options)
    return folder / name


@pytest.fixture(scope="module")
def packed(tmp_path_factory, bpe):
    return prepare(tmp_path_factory.mktemp("packed"), bpe)


@pytest.fixture
def small_windows(tune):
    tune(fewest_window_documents=8, most_extra_rows=1, most_packed_examples=50)


def packed_rows(folder, split="train"):
    return [row for path in sorted(folder.glob(f"parquet/{split}-*")) for row in pq.read_table(path).to_pylist()]


def examples_in(rows):
    return [own.tolist() for row in rows for own in np.split(row["input_ids"], np.cumsum(row["seq_lengths"])[:-1])]


@pytest.mark.long
def test_rows_by_hand(cli, tmp_path):
    job = [write_jsonl(tmp_path / "t.jsonl", ["a a", "b b b b b b", "c", "a b c"]), "--output", out := tmp_path / "out"]
    flags = ["--tokenizer", letters(tmp_path / "letters", 5), "--pack", 5, "--pad-token", "w4", "--no-shuffle"]
    done = cli("prepare", *job, *flags, "--format", ALL_FORMATS)
    assert "4 rows of 5 tokens, with 4 tokens of padding (20.00%); 1 of 4 documents cut" in done.out
    assert packed_rows(out) == [
        {"input_ids": [1, 1, 0, 2, 0], "seq_lengths": [3, 2]},
        {"input_ids": [2, 2, 2, 2, 2], "seq_lengths": [5]},
        {"input_ids": [5, 0], "seq_lengths": [2]},
        {"input_ids": [1, 2, 5, 0], "seq_lengths": [4]},
    ]
    ids = [1, 1, 0, 2, 0, 2, 2, 2, 2, 2, 5, 0, 4, 4, 4, 1, 2, 5, 0, 4]
    assert llmc_ids(out) == ids
    for path in ("megatron/t-train-00000.bin", "datatrove/train/t-00000.ds", "olmo/t-train-00000.npy"):
        assert np.fromfile(out / path, "<u2").tolist() == ids
    assert (out / "megatron/t-train-00000.idx").read_bytes()[18:50] == struct.pack("<QQ4i", 4, 5, 5, 5, 5, 5)
    assert (out / "megatron/train-weighted-prefixes.txt").read_text() == "20 megatron/t-train-00000\n"
    counts = json.loads((out / "token-counts.json").read_text())
    assert (counts["training_tokens_count"], counts["padding_tokens"], manifest_of(out)["padding_tokens"]) == (16, 4, 4)
    folder = PreparedFolder.find(str(out))
    assert np.concatenate(list(folder.positions(folder.manifest.shards[0]))).tolist() == [0, 3, 5, 10, 15]
    assert tokenloom.verify(out).faults == []


@pytest.mark.long
def test_every_token_is_kept_and_only_long_documents_are_cut(packed, bpe):
    documents = [[*reference(bpe)(text), EOS] for text in TEXTS]
    rows, pad = packed_rows(packed), manifest_of(packed)["layout"]["pad_id"]
    assert sorted(examples_in(rows)) == sorted(ids[n : n + SIZE] for ids in documents for n in range(0, len(ids), SIZE))
    assert llmc_ids(packed) == [id for row in rows for id in (row["input_ids"] + [pad] * SIZE)[:SIZE]]
    assert pad != EOS  # the tokenizer has its own
    assert tokenloom.verify(packed).faults == []


@pytest.mark.long
@pytest.mark.parametrize("no_shuffle", [False, True])
def test_rows_owe_nothing_to_spools_buckets_or_shards(tmp_path, bpe, small_windows, monkeypatch, tune, no_shuffle):
    options = {
        "format": "parquet,llmc",
        "no_shuffle": no_shuffle,
        "train_units": 4000,
        "max_epochs": 3,
        "units_per_shard": 600,
    }
    first = prepare(tmp_path, bpe, "first", **options)
    assert len({tuple(shard["windows"]) for shard in manifest_of(first)["shards"]}) > 5
    assert sum(len(row["input_ids"]) for row in packed_rows(first)) == 4000
    assert packed_rows(prepare(tmp_path, bpe, "whole", **options | {"units_per_shard": 10**6})) == packed_rows(first)
    monkeypatch.setattr("pipelines.engine.exchange.count_buckets", lambda size: 7)
    tune(spool_bytes=1)
    assert shard_bytes(prepare(tmp_path, bpe, "split", **options)) == shard_bytes(first)
    assert tokenloom.verify(first).faults == []


@pytest.mark.long
def test_scratch_in_a_bucket_gives_the_same_bytes(tmp_path, bpe, gcs):
    options = {"format": "jsonl,parquet,llmc", "units_per_shard": 1500, "validation_path": ()}
    remote = prepare(tmp_path, bpe, "remote", work_dir=f"{gcs}/work", **options)
    assert shard_bytes(remote) == shard_bytes(prepare(tmp_path, bpe, **options))


@pytest.mark.long
@pytest.mark.parametrize("format", ["parquet", "jsonl,mds"])
def test_cut_documents_are_read_whole(tmp_path, bpe, small_windows, tune, format):
    tune(most_joined_tokens=100, gathered_tokens=200)
    out = prepare(tmp_path, bpe, format=format, markers="both")
    view = SplitView(folder := PreparedFolder.find(str(out)), "train")
    assert sorted(text for s in view.shards for text in read_texts(folder, s, view.encoder.decode)) == sorted(TEXTS)
    assert sorted(scored_texts(MixSource(path=(str(out),)), [])["web"]) == sorted(HELD)
    lengths = [len(reference(bpe)(text)) + 2 for text in TEXTS]
    expected = np.bincount(np.log2(lengths).astype(int), minlength=64)
    assert document_lengths(view).bins["web"].tolist() == expected.tolist()


@pytest.mark.long
def test_audit_and_report(packed, cli, tmp_path):
    items = write_jsonl(tmp_path / "quiz.jsonl", [max(TEXTS, key=len)])
    found = tokenloom.audit(packed, against=[items], workers=1)
    assert (found.documents, found.sets["quiz"].leaked, found.sets["validation/web"].items) == (80, 1, 10)
    assert cli("report", packed, "--output", tmp_path / "report.html").code == 0
    assert "Documents cut" in (tmp_path / "report.html").read_text()


@pytest.mark.long
def test_packed_validation_is_taken_as_whole_documents(packed, tmp_path):
    more = write_jsonl(tmp_path / "more.jsonl", [*HELD, "something new"])
    counts = tokenloom.prepare(more, tmp_path / "next", validation_path=packed, workers=1)
    assert sorted(texts_of(tmp_path / "next", "validation")) == sorted(HELD)
    assert texts_of(tmp_path / "next") == ["something new"]
    assert counts.rows.documents == 2 * len(HELD) + 1


@pytest.mark.long
@pytest.mark.parametrize("format", ["mds", "parquet", "jsonl"])
def test_inspect_finds_each_row_and_its_documents(packed, bpe, format):
    view, rows = SplitView(PreparedFolder.find(str(packed)), "validation", format), packed_rows(packed, "validation")
    for number, row in enumerate(rows):
        found = lookup.packed_row(view, number)
        assert len(found.ids) == (SIZE if format == "mds" else len(row["input_ids"]))
        for each, ids in zip(found.documents, examples_in([row]), strict=True):
            assert (each.packed_row, each.id) == (number, f"h{each.row - 1}")
            assert found.ids[each.start - found.start : each.stop - found.start] == ids
            assert [*reference(bpe)(HELD[each.row - 1]), EOS][SIZE * each.chunk :][:SIZE] == ids
        last = lookup.trace(view, found.stop - 1, 1)
        assert (last.example, last.padding) == (each.example, each.stop < found.stop)


@pytest.mark.long
def test_kept_fields_are_lists_in_step_with_the_lengths(tmp_path, bpe):
    for row in packed_rows(prepare(tmp_path, bpe, format="parquet", keep_fields="id", validation_path=())):
        for id, ids in zip(row["id"], examples_in([row]), strict=True):
            assert ids[0] in [*reference(bpe)(TEXTS[id]), EOS][::SIZE]


def _other_padding(path):
    path.write_bytes(path.read_bytes()[:-2] + b"\1\0")


def _replacing(name, values):
    def damage(path):
        table = pq.read_table(path)
        pq.write_table(table.set_column(table.schema.names.index(name), name, pa.array(values)), path)

    return damage


@pytest.mark.long
@pytest.mark.parametrize(
    ("pattern", "damage", "problem"),
    [
        ("megatron/*.bin", _other_padding, "its padding"),
        ("mds/train/*.mds", _other_padding, "its padding"),
        ("parquet/*", _replacing("seq_lengths", [[2, 3]]), "its seq_lengths"),
        (".index/*", _replacing("position", [0, 4]), "do not lie in rows"),
    ],
)
def test_verify_sees_damage_behind_a_right_checksum(tmp_path, pattern, damage, problem):
    options = {"tokenizer": letters(tmp_path / "letters"), "format": "megatron,parquet,mds", "no_shuffle": True}
    tokenloom.prepare(write_jsonl(tmp_path / "t.jsonl", ["a a", "b"]), out := tmp_path / "out", pack=8, **options)
    damage(path := next(out.glob(pattern)))
    manifest, written = manifest_of(out), storage.write(str(out), str(path.relative_to(out)), path.read_bytes())
    for file in manifest["shards"][0]["files"]:
        file |= {"size": written.size, "xxh3_128": written.xxh3_128} if file["path"] == written.path else {}
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert any(each.path == written.path and problem in each.problem for each in tokenloom.verify(out).faults)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"format": "jsonl"}, "Add a format"),
        ({"unit": "words"}, "Use --unit tokens"),
        ({"max_length": 8}, "Leave out --max-length"),
        ({"drop_remainder": True}, "Leave out --drop-remainder"),
        ({"block_size": SIZE + 1}, "Leave out --block-size"),
        ({"pack": None, "pad_token": "a"}, "Add --pack"),
        ({"pad_token": "<no such token>"}, "has no token"),
    ],
)
def test_what_cannot_go_together(tmp_path, bpe, options, remedy):
    with pytest.raises(tokenloom.UsageError, match=remedy):
        prepare(tmp_path, bpe, **options)


@pytest.mark.long
@pytest.mark.parametrize(("length", "warns"), [(64, True), (4, False)])
def test_discarding_most_of_a_source_names_pack(cli, tmp_path, bpe, length, warns):
    job = [write_jsonl(tmp_path / "t.jsonl", TEXTS), "--output", tmp_path / "out", "--tokenizer", bpe]
    done = cli("prepare", *job, "--max-length", length, "--drop-remainder")
    assert (done.code, "use --pack" in done.err) == (0, warns)


@pytest.mark.long
@pytest.mark.parametrize("format", ["llmc", "parquet"])
def test_seen_counts_a_packed_folders_offsets_as_inspect_does(tmp_path, bpe, format):
    first = prepare(tmp_path, bpe, format=format, units_per_shard=1500, validation_path=())
    view = SplitView(PreparedFolder.find(str(first)), "train")
    stop = lookup.packed_row(view, 40).stop
    begun = {each.row - 1 for each in lookup.tokens(view, 0, stop).documents}
    tokenloom.prepare(tmp_path / "web.jsonl", tmp_path / "next", after=first, seen=stop, in_order=True, workers=1)
    assert sorted(texts_of(tmp_path / "next")) == sorted(text for n, text in enumerate(TEXTS) if n not in begun)
