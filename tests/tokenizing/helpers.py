"""Small tokenizers built on the spot, and the reference set up independently of the code under test."""

import functools
import random
from pydoc_data.topics import topics

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from benchmarks.vocabularies import merges_for, splitter
from tokenizer.encode import get_encoder
from tokenizer.load import spec_from_bytes
from tokenizer.shape import BYTE_OF, MARK, SPLITS
from tokenizer.train import train

PROSE = [topics[name] for name in sorted(topics)[:20]]
BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
TAB, NEWLINE, SPACE = "ĉ", "Ċ", "Ġ"  # as a byte-level vocabulary spells them
RELEASED = ["gpt2", "nfc", "prefix", "prepend", "llama3", "qwen2"]
BYTE_LEVEL = [*RELEASED, "olmo2", "cl100k", "qwen3.5", "o200k", "tekken", "kimi", "deepseek", "digits"]
BYTE_FALLBACK = ["llama2", "mistral", "gemma", "always", "split"]
UNIGRAM = ["t5", "flan", "own", "own-unprefixed"]
WORDPIECE = ["uncased", "cased"]
SHAPES = BYTE_LEVEL + BYTE_FALLBACK + UNIGRAM + WORDPIECE
LETTERS = "az1!'sé><汉я"


def probe(shape="gpt2", added=()):
    """A made-up tokenizer of this shape, whose ids show much of what was done to a text."""
    tokenizer = Tokenizer.from_str(_plain_probe(shape))
    # The library itself runs out of memory on a token that it normalizes to nothing.
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    tokenizer.add_tokens([token for token in added if not token.normalized or normalize(token.content)])
    return tokenizer.to_str().encode()


@functools.cache
def _plain_probe(shape):
    for shapes, build in [(BYTE_FALLBACK, _byte_fallback), (UNIGRAM, _unigram), (WORDPIECE, wordpiece)]:
        if shape in shapes:
            return build(shape).to_str()
    return _byte_level(shape).to_str()


def _byte_level(shape):
    """A few characters merge with any neighbour, so that the ids show where the text was split."""
    merges = [(lead, byte) for lead in ["a", "1", "!", "'", TAB, NEWLINE, SPACE] for byte in BYTES]
    merges += [(byte, "z") for byte in BYTES] + [("'s", "z"), ("'Å", "¿"), ("'Å¿", "z")]
    if shape not in RELEASED:  # a capital, and the joint between two characters of the high planes
        merges += [(byte, "Z") for byte in BYTES]
        merges += [(byte, lead) for byte in BYTES if 0x80 <= BYTE_OF[byte] < 0xC0 for lead in "ñòóô"]
    missing = "Ąø" if shape == "digits" else ""  # as in SmolLM2: 0x04, and one that UTF-8 never holds
    merges = [merge for merge in dict.fromkeys(merges) if set(missing).isdisjoint(merge)]
    tokens = [byte for byte in BYTES if byte not in missing] + [left + right for left, right in merges]
    if shape == "kimi":  # which must be as a tiktoken file is
        merges = merges_for(dict.fromkeys(tokens), tokens)
    else:
        tokens += ["whole", SPACE + "whole"]
        random.Random(0).shuffle(tokens)  # an id must not be taken for a merge's rank
    vocab = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=shape in ("llama3", "o200k", "tekken", "kimi")))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=shape == "prefix")
    if shape in SPLITS:
        tokenizer.pre_tokenizer = splitter(shape)
    if shape == "olmo2":
        split = pre_tokenizers.Split(Regex(SPLITS["llama3"][0]), "removed", invert=True)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, splitter("llama3")[1]])
    if shape == "digits":
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), tokenizer.pre_tokenizer])
    if shape in ("nfc", "prefix", "qwen2", "qwen3.5"):
        tokenizer.normalizer = normalizers.NFC()
    if shape == "prepend":
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Prepend(" ")])
        tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", 1, 0)])
    return tokenizer


def _byte_fallback(shape):
    """Gemma's has tokens that span a space, and a tab in place of that byte."""
    letters = [*LETTERS, MARK, *("\t\n" if shape == "gemma" else "")]
    merged = [left + right for left in letters for right in letters if right != MARK or left == MARK]
    merged += ["▁▁▁", "▁▁▁▁", "▁az", "aaa", "aaaa", *([">▁", ">▁<", "!▁▁"] if shape == "gemma" else [])]
    merged += ["a▁", "a▁a"] if shape == "always" else []
    random.Random(0).shuffle(merged)
    octets = [f"<0x{byte:02X}>" for byte in range(256) if (shape, byte) != ("gemma", 9)]
    vocab = {token: index for index, token in enumerate(["<unk>", *octets, *sorted(merged), *letters])}
    bpe = models.BPE(vocab, merges_for(vocab, merged), unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    if shape == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    elif shape == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", MARK)
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        scheme = "first" if shape == "mistral" else "always"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=shape == "split")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()])
    return tokenizer


def _unigram(shape):
    """Runs of a letter have many spellings that tie but for rounding. K and ٣ are known only within a longer piece."""
    chance, letters = random.Random(0), [*LETTERS, "\n", '"', "\u0301"]
    pieces = [MARK, *letters, *(left + right for left in [MARK, *letters] for right in letters)]
    pieces += ["aaa", "111", "Ka", "aK", "٣a", "a▁a", "▁▁", "<0x41>", "<unk>"]
    scores = [(piece, -5 - 5 * chance.random()) for piece in pieces]
    tokenizer = Tokenizer(models.Unigram(scores, len(pieces) - 1))
    scheme = "never" if shape == "own-unprefixed" else "always"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    steps = [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
    if shape == "t5":  # whose own table of characters is too large to have here
        steps = [normalizers.NFKC()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), tokenizer.pre_tokenizer])
    if shape == "flan":
        steps = [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]
        steps += [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), MARK)]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def wordpiece(shape, letters=LETTERS + "eSK\u0301\u1100\u1161"):
    words = [*letters, "az", "aza", "whole", "1111"]
    tokens = list(dict.fromkeys([*words, "[UNK]", *("##" + word for word in words if word != "s")]))
    tokenizer = Tokenizer(models.WordPiece({token: index for index, token in enumerate(tokens)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=shape == "uncased")
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


@functools.cache
def trained(model="bpe", **options):
    return train(PROSE, model=model, vocab_size=600, **options)


def reference_of(data, allow_special=False):
    reference = Tokenizer.from_buffer(data)
    reference.no_padding()
    reference.no_truncation()
    reference.encode_special_tokens = not allow_special
    return reference


def both(data, allow_special=False, fast=True):
    """Our encoder, which must be on that path, and the reference."""
    spec = spec_from_bytes("test", data, allow_special=allow_special)
    assert (spec.engine != "tokenizers") == fast, get_encoder(spec).obstacle
    return get_encoder(spec), reference_of(data, allow_special)


def assert_same(encoder, reference, texts):
    """But where the library gives a special token for plain text, our fast path must agree with our slow one."""
    added = reference.get_added_tokens_decoder() if reference.encode_special_tokens else {}
    special = {index: token.content for index, token in added.items() if token.special}
    expected = reference.encode_batch_fast(texts, add_special_tokens=False)
    for text, ids, encoding in zip(texts, encoder.encode(texts), expected, strict=True):
        right = encoding.ids
        if any("unk" not in special[index].lower() or special[index] in text for index in special.keys() & right):
            right = encoder.reference.encode([text])[0].tolist()
            assert all("unk" in special[index].lower() for index in special.keys() & right)
        same = ids.tolist() == right
        assert same, ascii(text[:300])
        assert ids.dtype == "uint32"


def write_folder(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return str(folder)
