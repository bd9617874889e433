"""Plain text never gives a special token's id, and all other text keeps the library's ids."""

import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from benchmarks.vocabularies import merges_for
from tests.tokenizing.helpers import BYTES, reference_of
from tokenizer.encode import get_encoder
from tokenizer.load import spec_from_bytes

LETTERS = [*"</s>unka"]
SPECIAL = ["<unk>", "</s>"]
MERGED = ["</", "s>", "</s>", "</s>a", "<u", "nk", "nk>", "<unk>"]
OCTETS = [f"<0x{byte:02X}>" for byte in range(256)]


def numbered(*tokens):
    return {token: index for index, token in enumerate(dict.fromkeys([*SPECIAL, *tokens]))}


def bpe(letters=LETTERS, merged=MERGED, **options):
    vocab = numbered(*letters, *merged)
    return models.BPE(vocab, merges_for(vocab, merged), **options)


def prefixed_bpe():
    vocab = numbered(*LETTERS, *("##" + letter for letter in LETTERS), "</", "##s>")
    merges = [("<", "##/"), ("##s", "##>"), ("</", "##s>")]
    return models.BPE(vocab, merges, unk_token="<unk>", continuing_subword_prefix="##")


def unigram():
    return models.Unigram([*((token, 0.0) for token in SPECIAL), *((p, -3.0) for p in ["▁", "s>", *LETTERS])], 0)


def wordpiece():
    return models.WordPiece(numbered(*LETTERS, *("##" + letter for letter in LETTERS)), unk_token="<unk>")


WORDS, MARKS = pre_tokenizers.WhitespaceSplit, pre_tokenizers.Metaspace
# A model, its pre-tokenizer, and what becomes of "</s>" and of "<unk>".
KINDS = {
    "unigram": (unigram, MARKS, "▁ < / s>", "▁ < u n k >"),
    "wordpiece": (wordpiece, WORDS, "< ##/ ##s ##>", "< ##u ##n ##k ##>"),
    "wordlevel": (lambda: models.WordLevel(numbered(*LETTERS), "<unk>"), WORDS, "<unk>", "<unk>"),
    "merges": (lambda: bpe(unk_token="<unk>", fuse_unk=True), WORDS, "</ s>", "<u nk>"),
    "prefixed": (prefixed_bpe, WORDS, "</ ##s>", "< ##u ##n ##k ##>"),
    "ignore_merges": (lambda: bpe(merged=["nk"], unk_token="<unk>", ignore_merges=True), WORDS, "< / s >", "< u nk >"),
    "byte fallback": (
        lambda: bpe([*LETTERS, "▁", *OCTETS], unk_token="<unk>", byte_fallback=True),
        MARKS,
        "▁ </ s>",
        "▁ <u nk>",
    ),
}


@functools.cache
def data_of(kind, nfkc=False):
    model, splitter, *_ = KINDS[kind]
    tokenizer = Tokenizer(model())
    tokenizer.pre_tokenizer = splitter()
    if nfkc:
        tokenizer.normalizer = normalizers.NFKC()
    tokenizer.add_special_tokens([AddedToken(token, normalized=nfkc, special=True) for token in SPECIAL])
    return tokenizer.to_str().encode()


def tokens(data, text, **options):
    encoder = get_encoder(spec_from_bytes("test", data, **options))
    return " ".join(map(reference_of(data).id_to_token, encoder.encode([text])[0]))


@pytest.mark.parametrize("engine", ["auto", "tokenizers"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_special_token_in_the_vocabulary_is_spelt_out(kind, engine):
    data, (end, unknown) = data_of(kind), KINDS[kind][2:]
    assert 1 in reference_of(data).encode("</s>").ids
    assert tokens(data, "</s>", engine=engine) == end
    assert tokens(data, "<unk>", engine=engine) == unknown
    assert tokens(data_of(kind, nfkc=True), "＜／ｓ＞", engine=engine) == end
    assert tokens(data, "</s>", engine=engine, allow_special=True) == "</s>"


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "byte fallback"])
def test_text_that_cannot_be_spelt_still_gives_the_unknown_token(kind):
    assert tokens(data_of(kind), "ж").split()[-1] == "<unk>"


@given(text=st.lists(st.sampled_from([*LETTERS, *SPECIAL, " ", "ж", "＜", "ｓ＞"])).map("".join), nfkc=st.booleans())
def test_only_text_that_gave_a_special_token_changes(text, nfkc):
    for kind in KINDS:
        data = data_of(kind, nfkc)
        fast, slow = (get_encoder(spec_from_bytes("test", data, engine=engine)) for engine in ("auto", "tokenizers"))
        ids, theirs = fast.encode([text])[0].tolist(), reference_of(data).encode(text).ids
        assert ids == slow.encode([text])[0].tolist()
        assert 1 not in ids
        if 1 not in theirs and not (0 in theirs and "nk" in text):
            assert ids == theirs


def test_a_special_token_still_leads_to_a_longer_one():
    assert tokens(data_of("merges"), "</s>a") == "</s>a"


@pytest.mark.parametrize("engine", ["auto", "tokenizers"])
def test_a_special_character_is_spelt_otherwise_if_it_can_be(engine):
    fallback = Tokenizer.from_buffer(data_of("byte fallback"))
    byte_level = Tokenizer(bpe(BYTES, ["an"]))
    byte_level.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    for tokenizer, expected in [(fallback, "▁ <0x61> n <0x61>"), (byte_level, "a n a")]:
        tokenizer.add_special_tokens(["a", "an"])
        assert tokens(tokenizer.to_str().encode(), "ana", engine=engine) == expected
