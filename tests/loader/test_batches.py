"""What the loader's batches hold."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenloom
from tests.fixtures import EOS
from tests.helpers import ALL_FORMATS, llmc_ids, manifest_of, reference, sentences, write_jsonl
from tests.jobs.test_chat import CHATML, chat
from tests.loader.support import ALL_COLUMNS, ID_FORMATS, everything, expected, flat, without_index
from tokenloom import Loader, TokenloomError, UsageError

STORED = Path(__file__).parents[1] / "stored"


def test_a_small_batch_in_full(tmp_path, bpe):
    data = write_jsonl(tmp_path / "in.jsonl", ["a", "b\nc", "d"])
    tokenloom.prepare(data, tmp_path / "out", tokenizer=bpe, format="llmc", no_shuffle=True)
    a, b, n, c, d = reference(bpe)("a") + reference(bpe)("b\nc") + reference(bpe)("d")
    (batch,) = Loader(tmp_path / "out", sequence_length=5, batch_size=2, columns=ALL_COLUMNS, drop_last=False)
    assert {name: np.asarray(value).tolist() for name, value in batch.items()} == {
        "input_ids": [[a, EOS, b, n, c], [EOS, d, EOS, EOS, EOS]],
        "labels": [[a, EOS, b, n, c], [EOS, d, EOS, -100, -100]],
        "position_ids": [[0, 1, 0, 1, 2], [0, 0, 1, 0, 1]],
        "targets": [[EOS, b, n, c, EOS], [d, EOS, -100, -100, -100]],
        "seq_lengths": [2, 3, 1, 2, 2],
        "cu_seqlens": [0, 2, 5, 6, 8, 10],
        "max_seqlen": 3,
    }
    assert [batch[name].dtype for name in ALL_COLUMNS[:-1]] == ["int64"] * 4 + ["int32"] * 2


@pytest.mark.parametrize("format", ID_FORMATS)
@pytest.mark.parametrize("kind", ["plain", "packed"])
def test_every_format_gives_every_token_with_or_without_the_index(request, tmp_path, kind, format):
    folder = request.getfixturevalue(kind)
    assert len(manifest_of(folder)["shards"]) > 6
    for own in folder, without_index(folder, tmp_path / "copy"):
        for split in "train", "validation":
            assert everything(own, 48, split, format=format) == expected(folder, 48, split)
    assert everything(folder, 48, format=format, columns=["input_ids"]) == {
        "input_ids": expected(folder, 48)["input_ids"]
    }


@settings(max_examples=25)
@given(length=st.integers(5, 200), ranks=st.integers(1, 4), rows=st.integers(1, 3), is_packed=st.booleans())
def test_the_ranks_shares_make_up_each_step_and_the_rest_is_told(plain, packed, length, ranks, rows, is_packed):
    folder, length = (packed, 48) if is_packed else (plain, length)
    options = {"sequence_length": length, "batch_size": ranks * rows, "world_size": ranks, "columns": ALL_COLUMNS}
    loaders, whole = [Loader(folder, rank=rank, **options) for rank in range(ranks)], expected(folder, length)
    tokens, used = sum(label != -100 for label in whole["labels"]), len(loaders[0]) * ranks * rows * length
    assert len(loaders[0]) == (len(whole["labels"]) if is_packed else tokens) // (ranks * rows * length)
    assert loaders[-1].leftover == sum(label != -100 for label in whole["labels"][used:])
    targets = [*whole["labels"][1:], -100]
    whole["targets"] = [-100 if is_packed and n % 48 == 47 else label for n, label in enumerate(targets)]
    if batches := [loader[step] for step in range(len(loaders[0])) for loader in loaders]:
        assert flat(batches) == {name: values[:used] for name, values in whole.items()}
    for batch in batches:
        assert batch["input_ids"].shape == (rows, length)
        assert batch["cu_seqlens"].tolist() == [*np.flatnonzero(batch["position_ids"] == 0), rows * length]


def test_validation_is_read_to_its_last_token_on_every_rank(plain, caplog):
    options = {"sequence_length": 64, "batch_size": 8, "world_size": 4}
    short = Loader(plain, "validation", rank=0, **options)
    assert (len(short), short.leftover) == (0, 300) and "drop_last=False" in caplog.text
    loaders = [Loader(plain, "validation", rank=rank, drop_last=False, **options) for rank in range(4)]
    assert [(len(each), each.leftover) for each in loaders] == [(1, 0)] * 4
    assert [int((each[0]["labels"] != -100).sum()) for each in loaders] == [128, 128, 44, 0]


@pytest.mark.parametrize("start", [0, 7, 19])
def test_iterating_gives_the_steps_from_any_one(plain, tune, start):
    tune(prefetched_steps=3)
    loader = Loader(plain, sequence_length=16, batch_size=4, rank=1, world_size=2)
    assert flat(loader.iterate(start)) == flat(loader[step] for step in range(start, len(loader)))
    assert list(loader.iterate(len(loader))) == []
    assert flat([pickle.loads(pickle.dumps(loader))[np.int64(start)]]) == flat([loader[start]])


@pytest.mark.long
def test_wide_ids_and_long_documents(tmp_path):
    words = {f"w{number}": number for number in range(70_000)}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<|eos|>"])
    tokenizer.save(str(path := tmp_path / "tokenizer.json"))
    data = write_jsonl(tmp_path / "in.jsonl", [" ".join(list(words)[-count:]) for count in (900, 700, 1500)])
    options = {"tokenizer": path, "eos_token": "<|eos|>", "format": ALL_FORMATS, "units_per_shard": 1000}
    tokenloom.prepare(data, out := tmp_path / "out", **options)
    assert [everything(out, 1024, format=format) for format in ID_FORMATS] == [expected(out, 1024)] * 7
    assert Loader(out, sequence_length=8, batch_size=1).vocab_size == 70_001 == max(expected(out, 8)["labels"]) + 1


def test_a_list_of_folders_is_read_as_one(plain, packed):
    ids = expected(plain, 1)["input_ids"]
    both = everything([plain, plain], 50, columns=ALL_COLUMNS)
    assert both["input_ids"][: 2 * len(ids)] == ids * 2 and both["targets"][: 2 * len(ids)] == [*(ids * 2)[1:], -100]
    first, second = expected(plain, 48), expected(packed, 48)
    assert len(ids) % 48  # so a packed folder's rows begin after padding
    mixed = everything([plain, packed, plain])
    assert mixed["labels"] == first["labels"] + second["labels"] + first["labels"]
    assert mixed["position_ids"] == first["position_ids"] + second["position_ids"] + first["position_ids"]


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/*/llmc")), ids=lambda path: path.parent.name)
def test_the_folders_of_every_release_load(folder, tmp_path):
    layout, stored = manifest_of(folder.parent)["layout"], llmc_ids(folder.parent)
    ids = stored[1:] + stored[:1] if layout["markers"] == "auto" else stored
    length = layout.get("pack") or len(ids)
    found = everything(folder.parent, length)
    assert found["input_ids"] == ids
    for format in set(layout["formats"]) - {"jsonl"}:
        assert everything(folder.parent, length, format=format) == found
    assert everything(without_index(folder.parent, tmp_path / "copy"), length) == found
    assert Loader(folder.parent, sequence_length=length, batch_size=1).documents(0)


@pytest.mark.long
@pytest.mark.parametrize("pack", [None, 40])
@pytest.mark.parametrize(
    "options",
    [
        {"markers": "both"},
        {"markers": "bos"},
        {"markers": "both", "eos_token": "<|bos|>"},
        {"markers": "none"},
        {"pad_token": "<|eos|>"},
    ],
    ids=str,
)
def test_positions_restart_with_each_document_whatever_marks_it(tmp_path, bpe, options, pack):
    options = {name: value for name, value in options.items() if pack or name != "pad_token"}
    data, out = write_jsonl(tmp_path / "in.jsonl", sentences(40, longest=20)), tmp_path / "out"
    tokenloom.prepare(data, out, tokenizer=bpe, format=ALL_FORMATS, units_per_shard=300, pack=pack, **options)
    copy = without_index(out, tmp_path / "copy")
    for format in ID_FORMATS:
        assert everything(out, 40, format=format) == everything(copy, 40, format=format) == expected(out, 40)


@pytest.mark.long
@pytest.mark.parametrize("markers", ["eos", "none"])
def test_chunks_of_a_document_run_on(tmp_path, bpe, markers):
    data = write_jsonl(tmp_path / "in.jsonl", sentences(20))
    options = {"tokenizer": bpe, "format": "parquet", "markers": markers, "units_per_shard": 7}
    tokenloom.prepare(data, tmp_path / "whole", **options)
    tokenloom.prepare(data, tmp_path / "cut", max_length=6, **options)
    assert everything(tmp_path / "cut", 64) == expected(tmp_path / "whole", 64)


@pytest.mark.long
@pytest.mark.parametrize("format", ID_FORMATS)
@pytest.mark.parametrize("pack", [None, 200])
def test_an_end_of_text_token_inside_a_chat_parts_nothing(tmp_path, bpe, format, pack):
    tokenizer = shutil.copytree(bpe, tmp_path / "tok")
    (tokenizer / "chat_template.jinja").write_text(CHATML.replace("<|im_end|>", "<|eos|>"))
    data = write_jsonl(tmp_path / "in.jsonl", [chat(text) for text in sentences(20, longest=9)])
    options = {"tokenizer": tokenizer, "chat_field": "messages", "pack": pack, "units_per_shard": 400}
    tokenloom.prepare(data, tmp_path / "known", format="parquet", **options)
    tokenloom.prepare(data, tmp_path / "out", format=format, **options)
    whole, copy = expected(tmp_path / "known", 200), without_index(tmp_path / "out", tmp_path / "copy")
    assert whole["input_ids"].count(EOS) >= 40 and everything(tmp_path / "out", 200) == whole
    assert everything(copy, 200, columns=["labels"]) == {"labels": whole["labels"]}
    if format == "parquet" or not (pack or format == "llmc"):
        assert everything(copy, 200) == whole
    else:
        with pytest.raises(TokenloomError, match=r"lacks \.index/.*where documents begin"):
            everything(copy, 200)


@pytest.mark.long
@pytest.mark.parametrize("pack", [None, 150])
def test_labels_keep_the_mask_of_every_format_that_has_one(tmp_path, bpe, pack):
    rows = [{"q": text, "a": " yes"} for text in sentences(40)]
    data, formats = write_jsonl(tmp_path / "in.jsonl", rows), ["parquet", "datatrove", "mds", "olmo"]
    options = {"prompt_field": "q", "completion_field": "a", "pack": pack, "units_per_shard": 400}
    tokenloom.prepare(data, out := tmp_path / "out", tokenizer=bpe, format=formats, **options)
    whole = expected(out, 150)
    assert [label for label in whole["labels"] if label != -100] == [*reference(bpe)(" yes"), EOS] * 40
    for folder in out, without_index(out, tmp_path / "copy"):
        assert [everything(folder, 150, format=format) for format in formats] == [whole] * 4


@pytest.mark.long
@pytest.mark.parametrize("options", [{"pack": 40}, {"max_length": 30}, {"max_length": 30, "markers": "none"}], ids=str)
def test_positions_restart_with_each_rearranged_chunk(tmp_path, coder, options):
    data, out = write_jsonl(tmp_path / "in.jsonl", sentences(30)), tmp_path / "out"
    tokenloom.prepare(data, out, tokenizer=coder, format="megatron,parquet", fim=0.5, units_per_shard=300, **options)
    assert everything(out, 40) == expected(out, 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 3, "rank": 0, "world_size": 2}, "Choose a multiple of 2"),
        ({"rank": 2, "world_size": 2}, "ranks count from 0"),
        ({"world_size": 2}, "rank must be a whole number, 0 or more, not None"),
        ({"rank": "0"}, "rank must be a whole number, 0 or more, not '0'"),
        ({"batch_size": 0}, "batch_size must be a whole number, 1 or more"),
        ({"sequence_length": 8.0}, "sequence_length must be a whole number"),
        ({"sequence_length": None}, "is not packed, so the loader needs a sequence_length"),
        ({"split": "val"}, "no 'val' split .* Choose from: .*validation"),
        ({"columns": ["label"]}, "Did you mean 'labels'"),
        ({"columns": []}, "choose from input_ids"),
        ({"format": "jsonl"}, "no ids in the format 'jsonl'. Choose from: llmc"),
        ({"cache": "gs://bucket/cache"}, "must be a folder on a local disk"),
    ],
)
def test_a_wrong_argument_is_named(plain, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(plain, **{"sequence_length": 8, "batch_size": 2} | options)


def test_a_wrong_folder_or_step_is_named(plain, packed, tmp_path, monkeypatch):
    for folders, message in (
        ([], "Give the loader a prepared folder"),
        (tmp_path, "has no Tokenloom manifest.json"),
        (plain / "llmc", "Give the folder itself"),
        (STORED / "format-1/export", "holds text and no ids"),
        ([plain, STORED / "format-1/shards"], "have different tokenizers"),
        (packed, "packed in rows of 48 tokens, not 8. Set sequence_length=48"),
    ):
        with pytest.raises(TokenloomError, match=message):
            Loader(folders, sequence_length=8, batch_size=2)
    loader = Loader(packed, batch_size=2)
    for call in loader.__getitem__, loader.documents, loader.seen, loader.iterate:
        for step in -1, len(loader) + 1:
            with pytest.raises(IndexError, match=f"no step {step}: the loader has {len(loader)} steps"):
                call(step)
    monkeypatch.setenv("WORLD_SIZE", "8")
    with pytest.raises(UsageError, match="one of 8 processes, and all would get the same rows"):
        Loader(packed, batch_size=2)
    assert len(Loader(packed, batch_size=2, world_size=1)) == len(loader)


@pytest.mark.long
def test_it_imports_neither_torch_nor_beam_and_leaves_nothing_behind(packed, cache):
    code = (
        "import sys, tokenloom; assert 'numpy' not in sys.modules;"
        "loader = tokenloom.Loader(sys.argv[1], batch_size=2, format='parquet');"
        "next(iter(loader)), loader.documents(1), loader.restart(1);"
        "print({'torch', 'apache_beam', 'datasets', 'tokenizers'} & set(sys.modules))"
    )
    env = os.environ | {"TMPDIR": str(cache)}
    done = subprocess.run([sys.executable, "-c", code, packed], capture_output=True, text=True, env=env)
    assert (done.stdout, done.stderr) == ("set()\n", "")
    assert [path.is_dir() for path in cache.rglob("*")] == [True]
