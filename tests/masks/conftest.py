import json
from pydoc_data.topics import topics

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from tests.masks.templates import SHAPES, SPECIAL, template


def trained(kind):
    texts = [*list(topics.values())[:3], "assistant\n\nuser\n\n yes. a.\n" * 200]
    tokenizer, alphabet = Tokenizer(models.BPE(byte_fallback=kind == "pieces")), []
    if kind == "pieces":  # as Llama 2's, with a space after each special token
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        tokenizer.decoder, texts = decoders.Sequence(steps), " ".join(texts).split(" ")
    else:
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        tokenizer.normalizer, alphabet = (
            normalizers.NFC() if kind == "nfc" else None,
            pre_tokenizers.ByteLevel.alphabet(),
        )
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet))
    config = json.loads(tokenizer.to_str())
    for byte in range(256 * (kind == "pieces")):
        config["model"]["vocab"][f"<0x{byte:02X}>"] = len(config["model"]["vocab"])
    tokenizer = Tokenizer.from_str(json.dumps(config))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


@pytest.fixture(scope="session")
def tokenizers(tmp_path_factory):
    """Folders by kind, each with a ChatML template that has no generation block."""
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in ("bytes", "nfc", "pieces")}
    for kind, folder in folders.items():
        trained(kind).save(str(folder / "tokenizer.json"))
        config = {"eos_token": "<|endoftext|>", "pad_token": "<pad>", "chat_template": template(SHAPES["chatml"])}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folders


@pytest.fixture
def tok(tokenizers):
    return tokenizers["bytes"]
