"""Masked conversations, against TRL's own preparation. `python chat.py CORPUS OUTPUT TOKENIZER` runs TRL's."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmarks.cases import Case

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QUESTION, _TURN = 300, 1400  # characters
# TRL needs the blocks. Without them Tokenloom must find the same turns by itself.
_TEMPLATE = (
    "{%% for m in messages %%}{{ '<|im_start|>' + m.role + '\\n' }}{%% if m.role == 'assistant' %%}"
    "%s{{ m.content + '<|im_end|>' }}%s{%% else %%}{{ m.content + '<|im_end|>' }}{%% endif %%}{{ '\\n' }}{%% endfor %%}"
    "{%% if add_generation_prompt %%}{{ '<|im_start|>assistant\\n' }}{%% endif %%}"
)


def trl(corpus: str, output: str, tokenizer: str) -> None:
    """All that SFTTrainer does to a dataset as it starts, on two processes. It gets `tokenizer.json` as that is."""
    from datasets import Dataset
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
    from trl import SFTConfig, SFTTrainer

    loaded = PreTrainedTokenizerFast(tokenizer_file=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    loaded.chat_template = _TEMPLATE % ("{% generation %}", "{% endgeneration %}")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(loaded), **sizes))
    rows = Dataset.from_json(sorted(map(str, Path(corpus).glob("*.jsonl"))), cache_dir=f"{output}/cache")
    config = SFTConfig(output, assistant_only_loss=True, max_length=None, dataset_num_proc=2, bf16=False)
    prepared = SFTTrainer(model, config, train_dataset=rows, processing_class=loaded).train_dataset
    print(json.dumps([each["filename"] for each in prepared.cache_files]))


def _conversations(corpus: Path, folder: Path, tokenizer: str) -> Path:
    """Each document, cut into questions and replies. A message may not spell a special token."""
    added = json.loads(Path(tokenizer).read_bytes())["added_tokens"]
    special = re.compile("|".join(re.escape(token["content"]) for token in added))
    folder.mkdir(exist_ok=True)
    for file in sorted(corpus.glob("*.jsonl")):
        with (folder / file.name).open("w", encoding="utf-8") as sink:
            for text in (special.sub("", json.loads(line)["text"]) for line in file.read_bytes().splitlines()):
                turns = (text[at : at + _TURN] for at in range(0, len(text), _TURN))
                said = (pair for own in turns for pair in (("user", own[:_QUESTION]), ("assistant", own[_QUESTION:])))
                messages = [{"role": role, "content": content} for role, content in said]
                print(json.dumps({"messages": messages}, ensure_ascii=False), file=sink)
    return folder


def _versus_trl(root: Path, work: Path) -> "Case":
    import pyarrow as pa
    import pyarrow.parquet as pq
    import xxhash
    from huggingface_hub import hf_hub_download

    from benchmarks.cases import OUT, Case, Side
    from benchmarks.corpus import ensure

    def digests(table: pa.Table) -> list[int]:
        rows = zip(table["input_ids"], table["labels"], strict=True)
        return [
            xxhash.xxh3_64_intdigest(b"".join(each.values.to_numpy().astype("<i4") for each in row)) for row in rows
        ]

    def ours(folder: Path, _: str) -> object:
        return sorted(digests(pq.read_table(folder / "parquet")))

    def theirs(_: Path, printed: str) -> object:
        files = json.loads(printed.strip().splitlines()[-1])
        return sorted(digest for file in files for digest in digests(pa.ipc.open_stream(file).read_all()))

    tokenizer = hf_hub_download(_TOKENIZER, "tokenizer.json")
    corpus = _conversations(ensure(root, "english"), work / "chats", tokenizer)
    (template := work / "chat.jinja").write_text(_TEMPLATE % ("", ""))
    command = [str(Path(sys.executable).with_name("tokenloom")), "prepare", str(corpus), "--output", OUT, "--json"]
    command += ["--chat-field", "messages", "--train-on", "assistant", "--chat-template", str(template)]
    command += ["--tokenizer", tokenizer, "--format", "parquet", "--markers", "none"]
    return Case(
        "Masked conversations from `english`",
        "TRL's `SFTTrainer`",
        Side(command, ours),
        Side([sys.executable, "-P", __file__, str(corpus), OUT, tokenizer], theirs),
        faster=5,
    )


CASES: dict[str, Callable[[Path, Path], "Case"]] = {"chat": _versus_trl}

if __name__ == "__main__":
    trl(*sys.argv[1:])
