"""The engines on random vocabularies, which have the gaps and overlaps that a trained one seldom has."""

import random

import pytest
from tokenizers import Tokenizer, models

from tests.tokenizing.helpers import BYTE_FALLBACK, UNIGRAM, WORDPIECE, assert_same, probe, reference_of
from tokenizer.encode import Encoder

pytestmark = pytest.mark.long

LETTERS = [*"ab.,\né>1"]


def bpe(chance):
    tokens, merges = [*LETTERS, "▁"], {}
    for _ in range(chance.choice([5, 20, 60])):
        if len(token := "".join(pair := tuple(chance.choices(tokens, k=2)))) < 9:
            merges[pair] = None
            tokens.append(token)
    vocab = dict.fromkeys(["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *tokens])
    ids = {token: index for index, token in enumerate(vocab)}
    return models.BPE(ids, list(merges), unk_token="<unk>", fuse_unk=True, byte_fallback=True)


def unigram(chance):
    longer = ("".join(chance.choices([*LETTERS, *"▁{ж"], k=chance.randrange(2, 4))) for _ in range(80))
    pieces = dict.fromkeys(["▁", *chance.sample(LETTERS, 6), "aa", "aaa", *longer])
    return models.Unigram([("<unk>", 0.0), *((piece, -14 * chance.random()) for piece in pieces)], 0)


def wordpiece(chance):
    words = ("".join(chance.choices("abé1e", k=chance.randrange(1, 5))) for _ in range(chance.choice([10, 80])))
    tokens = dict.fromkeys(["[UNK]", *(chance.choice(["", "##"]) + word for word in words)])
    return models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]")


@pytest.mark.parametrize("count", [8, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("shapes", "model"), [(BYTE_FALLBACK, bpe), (UNIGRAM, unigram), (WORDPIECE, wordpiece)])
def test_any_vocabulary_gives_the_reference_ids_whole_or_cut_at_seams(shapes, model, count):
    for seed in range(count):
        chance = random.Random(seed)
        tokenizer = Tokenizer.from_buffer(probe(shapes[seed % len(shapes)]))
        tokenizer.model = model(chance)
        tokenizer.add_special_tokens(["<unk>"] if model is unigram and seed % 3 else [])
        data = tokenizer.to_str().encode()
        encoder, reference = Encoder("test", data, allow_special=False, try_fast=True), reference_of(data)
        assert encoder.obstacle is None
        characters = [*LETTERS, *"aabe   ▁ж{"]
        texts = ["".join(chance.choices(characters, k=length)) + "a" * (length % 8) for length in range(50)]
        texts += [first + second for first in "ab1e" for second in "ab1e"]
        texts += [text.encode("ascii", "replace").decode().replace(",", "\x1c\v") for text in texts]
        assert_same(encoder, reference, texts)
        for text in texts:
            pieces = encoder.reference.seams.cut(text, 1)
            assert [index for piece in pieces for index in reference.encode(piece).ids] == reference.encode(text).ids
