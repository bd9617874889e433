"""--fim."""

import json
import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import tokenloom
from corpusio.batches.batch import Batch
from corpusio.folders.documents import read_texts
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import CodeTokens
from tests.helpers import ALL_FORMATS, read_rows, reference, rows_of, sentences, shard_bytes, write_jsonl
from tests.jobs.code import BOS, EOS, MID, PRE, SUF, decoder, examples_of, in_order, index_of, saved
from tests.jobs.support import dropped, recipe, write_files
from tokenizer.code_tokens import CODE_TOKENS
from tokenizer.load import decoder_of, load_tokenizer
from transforms.identity import PLAIN, PREFIX_FIRST, fim_picks
from transforms.steps import token_steps
from transforms.steps.base import Shaping, through
from transforms.steps.fim import Rearrange

SCRIPTS = [
    "def f(x):\n    return x\n",
    "ภาษาไทย",
    "漢字かな",
    "👩‍👩‍👧🙂",
    "مرحبا ",
    "हिन्दी",
    "  \t\r\n",
    "<|fim_middle|>",
    "<|eos|>",
]
TEXTS = [text + SCRIPTS[n % 9] * (n % 7) for n, text in enumerate(sentences(120, longest=60))]
TOKENS = CodeTokens(tuple(zip(CODE_TOKENS[:3], (PRE, SUF, MID), strict=True)))


@pytest.fixture(scope="module")
def tokenizers(coder, tmp_path_factory):
    folders = coder, saved(tmp_path_factory.mktemp("spaced"), prefix_space=True)
    return [(load_tokenizer(str(folder)), decoder(folder)) for folder in folders]


@pytest.fixture
def prepare(tmp_path, coder):
    def run(out="out", texts=TEXTS, **options):
        if not (tmp_path / "code").exists():
            write_files(tmp_path / "code", texts, 3)
        options = {"tokenizer": coder, "format": "parquet", "fim": 0.5, "workers": 1} | options
        return tokenloom.prepare(tmp_path / "code", tmp_path / out, **options), tmp_path / out

    return run


def shaped(spec, texts, length, rate=1.0, **columns):
    shaping = Shaping(
        "tokens", tokenizer=spec, max_length=length, prefix=(BOS,), suffix=(EOS,), code_tokens=TOKENS, fim=rate
    )
    numbers = np.arange(len(texts))
    rows = {"text": texts, "identity": numbers.astype(np.uint64), "use": 0 * numbers} | columns
    return through(token_steps(shaping), Batch(rows))


any_text = st.lists(st.sampled_from(SCRIPTS) | st.text(min_size=1), min_size=1, max_size=12).map("".join)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(any_text, min_size=1, max_size=4),
    st.none() | st.integers(16, 80),
    st.sampled_from([0.5, 1.0]),
    st.booleans(),
)
def test_every_document_is_restored_from_its_examples(tokenizers, texts, length, rate, spaced):
    (spec, decode), texts = tokenizers[spaced], [unicodedata.normalize("NFC", text) for text in texts]
    examples, found = shaped(spec, texts, length, rate), [[] for _ in texts]
    for row, owner in enumerate(examples["identity"].tolist()):
        ids = examples.tokens_of(row).tolist()
        assert (ids[0], ids[-1], len(ids)) == (BOS, EOS, examples["units"][row]) and len(ids) <= (length or len(ids))
        assert rate < 1 or ids[1] == PRE
        found[owner] += (own := in_order(ids[1:-1]))
        assert "\ufffd" in texts[owner] or "\ufffd" not in decode(own)
    assert list(map(decode, found)) == texts


@pytest.mark.parametrize("length", [None, 24])
def test_a_cap_is_met_exactly_by_whole_examples_of_the_beginning(tokenizers, length):
    (spec, decode), text = tokenizers[0], sentences(3, longest=90)[0]
    caps = np.arange(3, shaped(spec, [text], length)["units"].sum() + 1)
    examples = shaped(spec, [text] * len(caps), length, cap=caps, identity=np.zeros(len(caps), np.uint64))
    assert np.bincount(examples["owner"], examples.lengths).tolist() == caps.tolist()
    for owner in range(len(caps)):
        rows = (examples["owner"] == owner).nonzero()[0]
        assert text.startswith(decode([id for row in rows for id in in_order(examples.tokens_of(row).tolist()[1:-1])]))


def test_the_picks_are_even_and_differ_by_seed_epoch_and_chunk():
    def picks(seed=1, epoch=0, chunk=0, count=40_000):
        same = np.ones(count, np.int64)
        return fim_picks(np.arange(count, dtype=np.uint64), seed, epoch * same, chunk * same, 9 * same, 0.3)

    orders, cuts = picks()
    assert np.bincount(orders) / len(orders) == pytest.approx([0.7, 0.15, 0.15], abs=0.01)
    assert np.bincount(cuts[orders != PLAIN].ravel()) / (2 * (orders != PLAIN).sum()) == pytest.approx(
        [0.1] * 10, abs=0.01
    )
    for other, _ in (picks(seed=2), picks(epoch=1), picks(chunk=1)):
        assert (other[orders == PREFIX_FIRST] == PLAIN).mean() == pytest.approx(0.7, abs=0.03)
    stored = [[0, 0, 0, 1, 2, 0, 0, 0], [[9, 9], [9, 9], [9, 9], [2, 5], [9, 9], [9, 9], [9, 9], [9, 9]]]
    assert [each.tolist() for each in picks(count=8)] == stored


@pytest.mark.long
def test_the_two_orders_hold_the_references_ids(prepare, coder):
    _, out = prepare(fim=1, no_shuffle=True, format="jsonl,parquet")
    encode, decode, shapes = reference(coder), decoder(coder), Counter()
    for text, ids, row in zip(TEXTS, examples_of(out), rows_of(out), strict=True):
        suffix, middle = ids.index(SUF), ids.index(MID)
        assert (row["text"] + "<|eos|>", row["input_ids"]) == (decode(ids), ids)
        before, after, last = map(decode, (ids[1:suffix], ids[suffix + 1 : middle], ids[middle + 1 : -1]))
        assert before + last + after == text
        assert ids[: middle + 1] == [PRE, *encode(before), SUF, *encode(after), MID]
        cuts = [0] if before else range(len(last) + 1)
        assert any(ids[middle + 1 :] == [*encode(last[:at]), *encode(last[at:]), EOS] for at in cuts)
        shapes[bool(before)] += 1
    assert min(shapes.values()) > 40


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        {"format": ALL_FORMATS},
        {"format": ALL_FORMATS, "pack": 48, "markers": "both"},
        {"format": "parquet", "pack": 16},
        {"format": "llmc", "max_length": 40},
        {"format": "jsonl", "max_length": 40},
        {"format": "jsonl,llmc", "max_length": 9, "unit": "words"},
    ],
    ids=str,
)
def test_a_folder_verifies_and_gives_its_documents_back(prepare, cli, tune, options):
    tune(most_joined_tokens=2000)
    counts, out = prepare(units_per_shard=2000, **options)
    assert tokenloom.verify(out, workers=1).faults == []
    assert (counts.totals.documents, counts.totals.bytes) == (len(TEXTS), len("".join(TEXTS).encode()))
    folder = PreparedFolder.find(str(out))
    assert sorted(
        t for shard in folder.shards("train") for t in read_texts(folder, shard, decoder_of(folder))
    ) == sorted(TEXTS)
    shown = [cli("inspect", out, "--example", f"train:{number}", "--json").json["ids"] for number in range(12)]
    assert any(MID in ids for ids in shown) and all(ids.count(EOS) == (options["format"] != "jsonl") for ids in shown)
    if "pack" in options:
        assert all(ids[-1] == EOS and in_order(ids[ids[0] == BOS : -1]) for ids in examples_of(out))


@pytest.mark.long
@pytest.mark.parametrize(("pack", "budget"), [(None, 3001), (None, 25_003), (64, 3001), (64, 25_003)])
def test_budgets_are_exact_in_any_epoch_and_validation_is_rearranged_too(prepare, pack, budget):
    _, out = prepare(train_units=budget, validation_units=1500, max_epochs=5, pack=pack, decontaminate_validation=False)
    train, held_out = examples_of(out), examples_of(out, "validation")
    assert (sum(map(len, train)), sum(map(len, held_out))) == (budget, 1500)
    assert all(0.2 < np.mean([PRE in ids for ids in own]) < 0.8 for own in (train, held_out))
    moved = [tuple(ids) for ids in train if PRE in ids and len(ids) > 30]
    assert len(set(moved)) > 0.98 * len(moved)
    assert tokenloom.verify(out, workers=1).faults == []


@pytest.mark.long
def test_all_that_the_epochs_have_can_be_asked_for_and_no_more(prepare):
    has = prepare("all", epochs=3)[0].totals.tokens
    assert prepare("exact", train_units=has, max_epochs=3)[0].totals.tokens == has
    assert prepare("most", train_units=has + 1, max_epochs=3, on_short="take-all")[0].totals.tokens == has
    with pytest.raises(tokenloom.TokenloomError, match=" 1 short"):
        prepare("more", train_units=has + 1, max_epochs=3)


@pytest.mark.long
def test_a_later_phase_knows_the_texts_and_goes_on_with_the_next_epoch(prepare):
    (_, both), (_, first) = prepare("both", epochs=2, pack=64), prepare("first", pack=64)
    _, second = prepare("second", after=first, epochs=2, pack=64)
    assert sorted(examples_of(first) + examples_of(second)) == sorted(examples_of(both))
    assert prepare("part", after=first, max_epochs=2, train_units=2001, near_dedup=True)[0].totals.tokens == 2001


@pytest.mark.long
def test_cleaning_sees_the_original_and_moves_no_other_example(prepare, tmp_path):
    _, plain = prepare("plain", texts=[*TEXTS, *TEXTS[:20]], fim=1, no_shuffle=True)
    (tmp_path / "bad.txt").write_text(index_of(plain)[50]["hash"].hex())
    _, out = prepare(fim=1, no_shuffle=True, dedup=True, exclude=tmp_path / "bad.txt")
    assert dropped(out) == {"duplicate": 20, "excluded": 1}
    assert examples_of(out) == examples_of(plain)[:50] + examples_of(plain)[51:120]


@pytest.mark.long
def test_each_source_has_its_own_rate_on_any_number_of_workers(tmp_path, coder, tune):
    tune(repays_workers_bytes=0)
    data = {"code": (TEXTS, {"fim": 1}), "web": sentences(50, "web")}
    mix = recipe(tmp_path, data, unit="tokens", tokenizer=str(coder), format="parquet", pack=64, train_units=2000)
    for workers in (1, 2):
        tokenloom.prepare(recipe=mix, output=tmp_path / str(workers), workers=workers)
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    pairs = zip(index_of(tmp_path / "1"), examples_of(tmp_path / "1"), strict=True)
    assert {(row["source"], PRE in ids) for row, ids in pairs if not row["truncated"]} == {
        ("code", True),
        ("web", False),
    }
    assert tokenloom.verify(tmp_path / "1", workers=1).faults == []


@pytest.mark.long
def test_text_cannot_give_a_token_that_the_tokenizer_does_not_call_special(prepare, tmp_path):
    file = saved(tmp_path / "lax") / "tokenizer.json"
    config = json.loads(file.read_text())
    for token in config["added_tokens"][PRE : MID + 1]:
        token["special"] = False
    file.write_text(json.dumps(config))
    _, out = prepare(texts=[f"{n} <|fim_middle|>" for n in range(30)], tokenizer=file)
    assert {ids.count(MID) - ids.count(PRE) for ids in examples_of(out)} == {0}


@pytest.mark.long
def test_train_tokenizer_adds_the_tokens(prepare, tmp_path):
    made = tokenloom.train_tokenizer(
        write_jsonl(tmp_path / "a.jsonl", TEXTS), tmp_path / "own", vocab_size=300, code_tokens=True, workers=1
    )
    _, out = prepare(tokenizer=tmp_path / "own", fim=1)
    assert {ids[0] for ids in examples_of(out)} == {made.special_tokens["<|fim_prefix|>"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fim": 1.5}, "fim"),
        ({"tokenizer": None, "format": "jsonl"}, "--fim needs a tokenizer"),
        ({"fim": 0, "fim_tokens": "a,b,c"}, "Add --fim"),
        ({"allow_special": True}, "special tokens of code"),
        ({"pack": 8}, "at least 16"),
        ({"max_length": 32, "drop_remainder": True}, "Leave out --drop-remainder"),
        ({"fim_tokens": "<|pad|>,<|bos|>"}, "three different"),
        ({"fim_tokens": "<|pad|>,<|file_sep|>,<x>"}, "no '<x>'.*--code-tokens"),
        ({"fim_tokens": "<|pad|>,<|file_sep|>,<|eos|>"}, "a marker"),
        ({"fim_tokens": "<|pad|>,<|file_sep|>,the"}, "no special token"),
    ],
)
def test_what_cannot_be_right_is_refused(prepare, options, message):
    with pytest.raises(tokenloom.UsageError, match=message):
        prepare(**options)


def test_a_tokenizer_without_the_tokens_is_refused_with_the_remedies(prepare, bpe):
    with pytest.raises(tokenloom.UsageError, match=r"--fim-tokens P,S,M.*train-tokenizer --code-tokens"):
        prepare(tokenizer=bpe)


@pytest.mark.long
@pytest.mark.parametrize("options", [{}, {"group_by": "repo"}, {"group_by": "repo", "fim": 0}], ids=str)
def test_other_commands_get_the_original_texts(prepare, cli, tmp_path, options):
    rows = [{"text": text, "repo": f"r{n % 9}"} for n, text in enumerate(TEXTS)]
    _, out = prepare(texts=rows, format="jsonl,parquet", **options)
    tokenloom.export(out, tmp_path / "texts", workers=1)
    assert sorted(row["text"] for row in read_rows(tmp_path / "texts", "*.jsonl.gz")) == sorted(TEXTS)
    items = write_jsonl(tmp_path / "items.jsonl", long := [text for text in TEXTS if 20 < len(text.split()) < 40][:20])
    assert [each.leaked for each in tokenloom.audit(out, against=items, workers=1).sets.values()] == [len(long)]
    assert cli("report", out).code == 0
    assert prepare("dry", dry_run=True, validation_units=300, train_units=900, **options)[0].sources[0].short is False


@pytest.mark.long
def test_verify_finds_an_example_whose_tokens_are_out_of_order(prepare, monkeypatch):
    rearrange = Rearrange.__call__
    swapped = CodeTokens((TOKENS.fim[0], *TOKENS.fim[:0:-1]))
    monkeypatch.setattr(Rearrange, "__call__", lambda step, batch: rearrange(replace(step, tokens=swapped), batch))
    (fault,) = tokenloom.verify(prepare()[1], workers=1).faults
    assert "control token '<|fim_prefix|>'" in fault.problem


@pytest.mark.long
def test_code_is_trained_on_whole_beside_a_masked_source(tmp_path, coder):
    pairs = [{"q": f"question {n}", "a": " answer"} for n in range(20)]
    rows = [{"text": text, "repo": f"r{n % 9}"} for n, text in enumerate(TEXTS)]
    masked = {"prompt_field": "q", "completion_field": "a"}
    data = {"code": (rows, {"fim": 0.5, "group_by": "repo"}), "pairs": (pairs, masked)}
    mix = recipe(tmp_path, data, unit="tokens", tokenizer=str(coder), format="parquet,olmo", pack=128)
    code, answers = tokenloom.prepare(recipe=mix, output=tmp_path / "out", workers=1).sources.values()
    assert code.trained_tokens == code.tokens and answers.trained_tokens < answers.tokens
    assert tokenloom.verify(tmp_path / "out", workers=1).faults == []
    with pytest.raises(tokenloom.UsageError, match="mask or special tokens of pairs"):
        tokenloom.prepare(recipe=mix, output=tmp_path / "all", fim=0.5)
