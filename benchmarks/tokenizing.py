"""The fast path against the reference, as whole `count` jobs, for each kind of tokenizer."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import xxhash

from benchmarks.cases import Case, Side
from benchmarks.corpus import ensure
from benchmarks.vocabularies import VOCABULARIES, llama
from tokenizer.encode import Encoder

_COMPARE_EVERY = 10  # documents


def _from_hub(name: str) -> bytes:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "tokenizer.json")).read_bytes()


def _side(corpus: Path, tokenizer: Path, engine: str) -> Side:
    def result(_: Path, printed: str) -> object:
        """The job's count and, as a count shows no ids, those of some of the documents."""
        counts = json.loads(printed)
        if engine == "auto" and counts["tokenizer"]["engine"] == "tokenizers":
            sys.exit(f"{tokenizer.stem} took the slow path.")
        encoder = Encoder(tokenizer.stem, tokenizer.read_bytes(), allow_special=False, try_fast=engine == "auto")
        files = sorted(corpus.glob("*.jsonl"))
        texts = [json.loads(line)["text"] for f in files for line in f.read_bytes().splitlines()[::_COMPARE_EVERY]]
        return counts["training_tokens_count"], [xxhash.xxh3_64_intdigest(ids.data) for ids in encoder.encode(texts)]

    program = str(Path(sys.executable).with_name("tokenloom"))
    return Side([program, "count", str(corpus), "--tokenizer", str(tokenizer), "--engine", engine, "--json"], result)


def _case(name: str, faster: float, build: Callable[[], bytes], root: Path, work: Path) -> Case:
    (tokenizer := work / f"{name}.json").write_bytes(build())
    ours, theirs = (_side(ensure(root, "english"), tokenizer, engine) for engine in ("auto", "tokenizers"))
    return Case(f"`count` with {name}, english", "`--engine tokenizers`", ours, theirs, faster)


CASES: dict[str, Callable[[Path, Path], Case]] = {
    "smollm2": partial(_case, "SmolLM2", 7, partial(_from_hub, "HuggingFaceTB/SmolLM2-135M-Instruct")),
    "llama3": partial(_case, "Llama 3", 7, VOCABULARIES["Llama 3"]),
    "llama4": partial(_case, "Llama 4", 7, VOCABULARIES["Llama 4"]),
    "tekken": partial(_case, "Tekken", 7, VOCABULARIES["Tekken"]),
    "qwen3.5": partial(_case, "Llama 3 split as Qwen 3.5", 7, partial(llama, 3, "qwen3.5")),
    "deepseek": partial(_case, "Llama 3 split as DeepSeek V3", 7, partial(llama, 3, "deepseek")),
    "kimi": partial(_case, "Llama 4 split as Kimi", 7, partial(llama, 4, "kimi")),
    "mistral": partial(_case, "Mistral's SentencePiece BPE", 3, VOCABULARIES["Mistral v1"]),
    "t5": partial(_case, "T5", 3, partial(_from_hub, "google-t5/t5-small")),
    "bert": partial(_case, "BERT", 3, partial(_from_hub, "google-bert/bert-base-uncased")),
}
