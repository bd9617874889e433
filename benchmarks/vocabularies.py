"""Real vocabularies from their makers' packages, `llama-models` and `mistral-common`, each as a tokenizer.json.

The Hub asks for a login before it gives these. They are converted in the way that its copies were.
"""

import json
from base64 import b64decode
from collections.abc import Callable, Sequence
from importlib.metadata import distribution
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenizer.shape import BYTE_OF, MARK, SPLITS

_CHARACTER_OF = {byte: character for character, byte in BYTE_OF.items()}


def _file(package: str, path: str) -> Path:
    return Path(str(distribution(package).locate_file(path)))


def merges_for(vocab: dict[str, int], tokens: Sequence[str]) -> list[tuple[str, str]]:
    """Every way to join two entries into one of `tokens`, in their order."""
    halves = ((token[:at], token[at:]) for token in tokens for at in range(1, len(token)))
    return [(left, right) for left, right in halves if left in vocab and right in vocab]


def splitter(family: str) -> pre_tokenizers.PreTokenizer:
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[family]]
    return pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def from_ranks(ranked: list[bytes], family: str, first: Sequence[str] = (), last: Sequence[str] = ()) -> bytes:
    """tiktoken's tokens, with special ones before and after them."""
    tokens = [token.decode("latin-1").translate(_CHARACTER_OF) for token in ranked]
    vocab = {token: index for index, token in enumerate([*first, *tokens])}
    tokenizer = Tokenizer(models.BPE(vocab, merges_for(vocab, tokens), ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter(family), decoders.ByteLevel()
    tokenizer.add_special_tokens([*first, *last])
    return str(tokenizer.to_str()).encode()


def llama(version: int, family: str) -> bytes:
    lines = _file("llama-models", f"llama_models/llama{version}/tokenizer.model").read_bytes().splitlines()
    reserved = [f"<|reserved_special_token_{number}|>" for number in range(254 if version == 3 else 2046)]
    ranked = [b64decode(line.split()[0]) for line in lines]
    return from_ranks(ranked, family, last=["<|begin_of_text|>", "<|end_of_text|>", *reserved])


def tekken() -> bytes:
    model = json.loads(_file("mistral-common", "mistral_common/data/tekken_240911.json").read_bytes())
    special, size = (model["config"][f"default_{key}"] for key in ("num_special_tokens", "vocab_size"))
    assert [model["config"]["pattern"]] == SPLITS["tekken"]
    ranked = [b64decode(entry["token_bytes"]) for entry in model["vocab"][: size - special]]
    first = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", *(f"<SPECIAL_{number}>" for number in range(5, special))]
    return from_ranks(ranked, "tekken", first)


def mistral(file: str, legacy: bool) -> bytes:
    """`legacy` marks spaces in the normalizer, as Llama 2 does. Later files use Metaspace."""
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_file=str(_file("mistral-common", f"mistral_common/data/{file}")))
    vocab = {model.id_to_piece(index): index for index in range(model.get_piece_size())}
    special = [token for token, index in vocab.items() if model.is_control(index) or model.is_unknown(index)]
    by_score = sorted(vocab, key=lambda token: -model.get_score(vocab[token]))
    bpe = models.BPE(vocab, merges_for(vocab, by_score), unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_special_tokens(special)
    return str(tokenizer.to_str()).encode()


VOCABULARIES: dict[str, Callable[[], bytes]] = {
    "Llama 3": lambda: llama(3, "llama3"),
    "Llama 4": lambda: llama(4, "o200k"),
    "Tekken": tekken,
    "Mistral v1": lambda: mistral("tokenizer.model.v1", legacy=True),
    "Mistral v3": lambda: mistral("mistral_instruct_tokenizer_240323.model.v3", legacy=False),
}
