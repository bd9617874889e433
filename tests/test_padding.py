"""Which token pads a packed row, and the masks that keep it out of the loss."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenloom
from corpusio.folders.prepared import PreparedFolder
from tests.helpers import manifest_of, write_jsonl

pytestmark = pytest.mark.long

TEXTS = ["a a", "b b b b b b", "a", "a b a"]
MASK = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1, 0]
EOS = "<|endoftext|>"


def prepare(folder, special=(), config=(), rows=TEXTS, **options):
    """The layout, and the pad token."""
    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, "a": 1, "b": 2}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<unk>", EOS, *special])
    (folder / "words").mkdir()
    tokenizer.save(str(folder / "words/tokenizer.json"))
    (folder / "words/tokenizer_config.json").write_text(json.dumps({"eos_token": EOS, **dict(config)}))
    usual = {"tokenizer": folder / "words", "format": "olmo,datatrove", "pack": 5, "no_shuffle": True, "workers": 1}
    tokenloom.prepare(write_jsonl(folder / "t.jsonl", rows), folder / "out", **usual | options)
    layout = manifest_of(folder / "out")["layout"]
    return layout, layout["pack"] and tokenizer.id_to_token(layout["pad_id"])


@pytest.mark.parametrize(
    ("special", "config", "options", "pad"),
    [
        ([], {}, {}, EOS),
        (["<s>"], {"bos_token": "<s>"}, {}, EOS),
        (["<pad>", "<own>"], {"pad_token": "<own>"}, {}, "<own>"),
        (["<x>"], {"pad_token": EOS}, {}, "<x>"),
        (["<x>"], {"pad_token": "a"}, {}, "<x>"),
        (["<x>", "<|im_start|>", "<|im_end|>"], {"pad_token": "<|im_end|>"}, {}, "<x>"),
        (["<|reserved_0|>", "<|right_pad_id|>", "<x>"], {}, {}, "<|right_pad_id|>"),
        (["<|reserved_0|>", "<|reserved_1|>", "<x>"], {}, {"allow_special": True}, "<|reserved_1|>"),
        (["<x>"], {}, {"allow_special": True}, EOS),
        (["<x>"], {}, {"pad_token": EOS}, EOS),
    ],
)
def test_the_pad_token_is_one_that_no_document_holds(tmp_path, special, config, options, pad):
    assert prepare(tmp_path, special, config, **options)[1] == pad
    assert tokenloom.verify(tmp_path / "out").faults == []


@pytest.mark.parametrize(
    ("template", "holds_eos"),
    [
        ("{% for m in messages %}{{ '<|' + m.role + '|>' }} {{ m.content }} <y> {% endfor %}", False),
        ("{% for m in messages %}<y> {{ m.content }} {{ eos_token }} {% endfor %}", True),
    ],
)
def test_a_token_that_chats_hold_does_not_pad(cli, tmp_path, template, holds_eos):
    chats = [{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}]
    special, config = ["<x>", "<y>", "<|user|>", "<|assistant|>"], {"pad_token": "<y>", "chat_template": template}
    assert prepare(tmp_path, special, config, chats, chat_field="messages", format="megatron", pack=16)[1] == "<x>"
    assert ("--reset-attention-mask" in cli("inspect", tmp_path / "out").out) != holds_eos


def test_an_ordinary_pad_token_is_warned_of(cli, tmp_path):
    prepare(tmp_path)
    job = [tmp_path / "t.jsonl", "--tokenizer", tmp_path / "words", "--format", "megatron", "--pack", 5, "--workers", 1]
    assert "Text can give 'b'" in cli("prepare", *job, "--output", tmp_path / "b", "--pad-token", "b").err


def masks(folder):
    patterns = ("olmo/*.mask", "datatrove/train/*.ds.loss")
    return [[byte for path in sorted(folder.glob(each)) for byte in path.read_bytes()] for each in patterns]


def test_masks_by_hand(tmp_path):
    prepare(tmp_path, units_per_shard=10)
    assert masks(tmp_path / "out") == [MASK, MASK]
    for known in ("olmo/*.npy", "olmo/*.csv.gz", "datatrove/train/*.ds"):
        assert len(list((tmp_path / "out").glob(known))) == len(manifest_of(tmp_path / "out")["shards"]) == 2


def test_a_folder_without_padding_has_no_masks(tmp_path):
    prepare(tmp_path, pack=None)
    assert masks(tmp_path / "out") == [[], []]


@pytest.mark.parametrize("spoil", [np.ones_like, np.zeros_like])
def test_verify_finds_a_mask_that_was_written_wrong(tmp_path, monkeypatch, spoil):
    from pipelines.shards.content import PackedBatches

    def tokens(self, window, column="input_ids", right=PackedBatches.tokens):
        return map(spoil if column == "loss_mask" else np.asarray, right(self, window, column))

    monkeypatch.setattr(PackedBatches, "tokens", tokens)
    prepare(tmp_path)
    assert [(fault.path, fault.problem) for fault in tokenloom.verify(tmp_path / "out").faults] == [
        (path, "it does not mask the padding that the index lists")
        for path in ("datatrove/train/t-00000.ds.loss", "olmo/t-train-00000.mask")
    ]


@pytest.mark.parametrize(
    ("pack", "mask"),
    [(5, [1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0]), (None, [1, 1, *[0] * 8, 1, 0, 1, 0, 1, 0])],
)
def test_the_same_files_hold_a_steps_loss_mask(tmp_path, monkeypatch, pack, mask):
    from transforms import steps
    from transforms.steps.base import TokenStep

    class OnlyA(TokenStep, frozen=True):
        adds = {"loss_mask": "u1"}

        def __call__(self, batch):
            return batch.add_tokens(loss_mask=(batch.tokens["input_ids"] == 1).astype("u1"))

    at = steps.TOKEN_STEPS.index(steps.MakeIds) + 1
    monkeypatch.setattr(steps, "TOKEN_STEPS", [*steps.TOKEN_STEPS[:at], OnlyA, *steps.TOKEN_STEPS[at:]])
    prepare(tmp_path, pack=pack, format="parquet,datatrove,mds,olmo")
    assert masks(tmp_path / "out") == [mask, mask]
    folder = PreparedFolder.find(str(tmp_path / "out"))
    for format in folder.formats:
        ids, read = (
            np.concatenate(list(blocks))
            for shard in folder.shards("train")
            for blocks in (
                format.read_ids(folder.url, shard, folder.layout),
                format.read_tokens(folder.url, shard, folder.layout, "loss_mask"),
            )
        )
        assert read.tolist() == (ids == 1).tolist() and read.sum() == 5
    assert tokenloom.verify(tmp_path / "out").faults == []


def test_an_old_packed_folder_opens_and_says_what_it_lacks(cli, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored/format-1-options/packed", tmp_path / "old")
    assert tokenloom.verify(folder).faults == []
    said = cli("inspect", folder).err
    assert all(f"whose padding {trainer} learns" in said for trainer in ("Megatron", "OLMo-core", "llm-foundry"))
