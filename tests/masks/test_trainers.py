"""Masks against `transformers`, and as the trainers' own code reads them."""

import html
import importlib.util
import random
import re
import sys
from collections import Counter
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

import tokenloom
from corpusio.batches.batch import BadRow
from corpusio.settings.source import Chat
from tests.helpers import write_jsonl
from tests.learning.test_learning import _offline, foundry  # noqa: F401
from tests.learning.trainers import documented
from tests.masks.templates import CALL, SHAPES, conversation, reply, template, user
from tests.masks.test_jobs import CHAT, FORMATS
from tokenloom import cli
from transforms.steps.chat import RenderChat

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ROW = 256


def prepare(folder, conversations, **options):
    rows = write_jsonl(folder / "in.jsonl", [{"messages": each} for each in conversations])
    usual = CHAT | {"format": "parquet", "no_shuffle": True, "workers": 1, "overwrite": True}
    tokenloom.prepare(rows, folder / "chats", **usual | options)
    return pq.read_table(folder / "chats/parquet").to_pylist()


def some(count, seed=0):
    chance = random.Random(seed)
    return [conversation(chance, weights=False) for _ in range(count)]


def their_row(tokenizer, messages, **options):
    made = tokenizer.apply_chat_template(messages, return_assistant_tokens_mask=True, return_dict=True, **options)
    return made["input_ids"], np.where(made["assistant_masks"], made["input_ids"], -100).tolist()


def check_equal(rows, tokenizer, conversations, **options):
    expected = [their_row(tokenizer, each, **options) for each in conversations]
    assert [(row["input_ids"], row["labels"]) for row in rows] == expected


@pytest.mark.parametrize("kind", ["bytes", "nfc", "pieces"])
@pytest.mark.parametrize("name", ["chatml", "llama3", "gemma", "mistral"])
def test_the_mask_is_that_of_transformers(tmp_path, tokenizers, name, kind):
    """With the blocks, with blocks that omit the end of a turn, and without any."""
    from transformers import PreTrainedTokenizerFast

    theirs = PreTrainedTokenizerFast(tokenizer_file=str(tokenizers[kind] / "tokenizer.json"))
    for blocks in ("after", "end", None):
        (file := tmp_path / "t.jinja").write_text(template(SHAPES[name], " | trim", blocks))
        rows = prepare(tmp_path, some(30), tokenizer=tokenizers[kind], chat_template=file, markers="none")
        check_equal(rows, theirs, some(30), chat_template=template(SHAPES[name], " | trim", "after"))


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"])
def test_real_tokenizers_and_their_templates(tmp_path, monkeypatch, name):
    """SmolLM2's has no blocks, so `transformers` gets one that has."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    keys = {"role", "content"}
    chats = [each for each in some(80) if all(message.keys() == keys for message in each)]
    chats += [[{"role": "system", "content": "/no_think"}, user("Hi"), reply("\n<think>a</think> 123")]]
    rows = prepare(tmp_path, chats, tokenizer=name, markers="none")
    text = AutoTokenizer.from_pretrained(name).chat_template
    if "generation %" not in text:
        turn = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
        words = "{{ message.content }}<|im_end|>"
        block = "{% if message.role == 'assistant' %}{% generation %}" + words + "{% endgeneration %}{% else %}" + words
        text = text.replace(turn, "<|im_start|>{{ message.role }}\n" + block + "{% endif %}{{ '\\n' }}")
    clock = SimpleNamespace(now=lambda: datetime(2026, 1, 1))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
    theirs = PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "chats/tokenizer/tokenizer.json"))
    check_equal(rows, theirs, chats, chat_template=text)


def test_the_templates_of_real_models_that_trl_holds():
    """Those without blocks. A template may refuse a conversation, but none leaves its turns in doubt."""
    call = [CALL | {"id": "abcdefghi"}]
    result = {"role": "tool", "tool_call_id": "abcdefghi", "name": "add", "content": "asked"}
    chats = [
        [{"role": "system", "content": "asked"}, user(" asked\n"), reply("\nsaid "), user("asked"), reply("said")],
        [user("asked"), reply("<think>\nsaid\n</think>\n\nsaid"), user("asked"), reply("said", thinking="said")],
        [user("asked"), reply("", tool_calls=call), result, reply("said"), user("asked"), reply("asked", weight=0)],
    ]
    files, tried = Path(importlib.util.find_spec("trl").origin).parent.glob("chat_templates/*.jinja"), 0
    for text in (text for file in files if "endgeneration" not in (text := file.read_text("utf-8"))):
        step = RenderChat(
            Chat(text, {"eos_token": "</s>", "bos_token": "<s>"}), "assistant", "m", max_document_size=10**6
        )
        for messages in chats:
            try:
                made = step.example({"m": messages}, False)
            except BadRow as bad:
                assert "for certain" not in bad.reason, text
                continue
            learned, tried = "".join(made.text[start:stop] for start, stop in made.spans), tried + 1
            assert "asked" not in learned and learned.count("said") == made.text.count("said"), text
    assert tried > 150


def test_trls_first_loss_on_packed_rows_is_that_of_the_conversations_one_by_one(tmp_path, tok):
    import torch

    chats = some(12)
    rows = prepare(tmp_path, chats, tokenizer=tok, pack=2 * ROW)
    assert 1 < len(rows) < sum(len(row["seq_lengths"]) for row in rows) == len(chats)
    script = documented("chat.py", "guides/fine-tuning.md").replace("batch_size=2", f"batch_size={len(rows)}")
    script, _, last = script.replace("max_steps=3", "max_steps=3, logging_steps=1").rpartition("print(")
    exec(script, scope := {})
    model, theirs = scope["trainer"].model, template(SHAPES["chatml"], "", "after")
    with torch.no_grad():
        for weights in model.parameters():
            weights.normal_(0, 0.5)  # or every token would have much the same loss
        alone = [torch.tensor(their_row(scope["tokenizer"], each, chat_template=theirs)) for each in chats]
        logits = torch.cat([model(input_ids=ids[None]).logits[0, :-1] for ids, _ in alone])
        expected = torch.nn.functional.cross_entropy(logits, torch.cat([labels[1:] for _, labels in alone]))
    exec(f"print({last}", scope)
    assert scope["trainer"].state.log_history[0]["loss"] == pytest.approx(expected.item(), abs=2e-4)


@pytest.fixture(scope="module", params=[{"pack": ROW}, {"max_length": ROW}], ids=["packed", "single"])
def folder(request, tmp_path_factory, tokenizers):
    """With each sequence's ids and labels, and the lines that `report` gives."""
    path, options = tmp_path_factory.mktemp("masked"), {"format": FORMATS, "units_per_shard": 2000} | request.param
    rows = prepare(path, some(60), tokenizer=tokenizers["bytes"], **options)
    assert cli.run(["report", str(path / "chats")]) == 0
    found = re.findall(r'<code id="load-(.*?)">(.*?)</code>', (path / "chats/report.html").read_text(), re.DOTALL)
    lines = {name: html.unescape(code) for name, code in found}
    return SimpleNamespace(path=path / "chats", rows=rows, lines=lines, packed="pack" in request.param)


def taught(ids, labels):
    """Each token that is learned, after the one before it."""
    return Counter((before, label) for before, label in zip(ids, labels[1:], strict=False) if label != -100)


def all_taught(rows):
    return sum((taught(row["input_ids"], row["labels"]) for row in rows), Counter())


def test_olmo_core_learns_the_same_tokens(folder):
    from tests.learning.trainers import olmo_samples

    samples = olmo_samples(folder.lines["olmo"])
    assert sum((taught(ids, [-100, *labels]) for ids, labels, _ in samples), Counter()) == all_taught(folder.rows)


def test_datatrove_reads_each_sequences_mask(folder):
    from datatrove.pipeline.tokens.merger import get_data_reader, load_doc_ends

    found = []
    for path in sorted(folder.path.glob("datatrove/train/*.ds")):
        ends = load_doc_ends(open(f"{path}.index", "rb"))  # noqa: SIM115 - it closes them
        found += get_data_reader(open(f"{path}.loss", "rb"), ends, 1)  # noqa: SIM115
    expected = [
        bytes(label != -100 for label in row["labels"]).ljust(ROW * folder.packed, b"\0") for row in folder.rows
    ]
    assert found == expected
    exec(folder.lines["datatrove"], scope := {})
    assert np.concatenate(scope["masks"]).tobytes() == b"".join(expected)


def test_llm_foundry_learns_the_same_tokens_and_an_end_of_text(folder, foundry):  # noqa: F811
    from transformers import AutoTokenizer

    del sys.modules["llmfoundry.data.finetuning.collator"]
    absent = [
        "composer.utils",
        "llmfoundry.tokenizers",
        "llmfoundry.utils.file_utils",
        "llmfoundry.utils.logging_utils",
    ]
    sys.modules.update({name: MagicMock() for name in absent})
    vars(sys.modules["llmfoundry.data"]).update(
        SUPPORTED_MDS_ENCODING_TYPES=["int64"], stream_remote_local_validate=MagicMock()
    )
    package = sys.modules["llmfoundry.data.finetuning"] = type(sys)("llmfoundry.data.finetuning")
    package.__path__ = [f"{sys.modules['llmfoundry.data'].__path__[0]}/finetuning"]
    from llmfoundry.data.finetuning.collator import Seq2SeqFinetuningCollator
    from llmfoundry.data.finetuning.tasks import StreamingFinetuningDataset

    config = yaml.safe_load(folder.lines["llm-foundry.yaml"])
    tokenizer, own = AutoTokenizer.from_pretrained(config["tokenizer"]["name"]), config["train_loader"]["dataset"]
    dataset = StreamingFinetuningDataset(tokenizer, local=own["local"], batch_size=8)
    keys = ("max_seq_len", "decoder_only_format", "target_responses")
    collator = Seq2SeqFinetuningCollator(tokenizer, **{key: own[key] for key in keys})
    batch = collator([dataset[number] for number in range(len(dataset))])
    found = all_taught({name: batch[name][n].tolist() for name in batch} for n in range(len(dataset)))
    end = tokenizer.convert_tokens_to_ids("<|im_end|>"), tokenizer.eos_token_id
    assert found == all_taught(folder.rows) + Counter({end: len(folder.rows)})
