import itertools
import math
import shutil
import sys
from types import SimpleNamespace

import pytest

import tokenloom
from tests.fixtures import EOS
from tests.helpers import reference, sentences, texts_of, write_jsonl
from tests.tokenizing.helpers import trained
from tokenizer import score
from tokenizer.encode import get_encoder
from tokenizer.load import spec_from_bytes
from tokenizer.passage import passage


@pytest.fixture
def scored(monkeypatch):
    """Stands in for torch: the nth run of ids costs n bits a token. Gives the runs that were scored."""
    runs = []

    def uniform(model, ids, window, stride, on_progress):
        runs.append(ids.tolist())
        count = sum(end - first for _, first, end in score.windows(len(ids), window, stride))
        return count * len(runs) * math.log(2), count

    monkeypatch.setattr(score, "require_extra", lambda: None)
    monkeypatch.setattr(score, "load_model", lambda name: SimpleNamespace(device="cpu"))
    monkeypatch.setattr(score, "context_length", lambda model: 16)
    monkeypatch.setattr(score, "score", uniform)
    return runs


def test_documents_are_joined_and_the_protocol_is_printed(cli, bpe, scored, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", ["the class", "", "a list"])
    done = cli("perplexity", data, "--model", bpe)
    assert 'window 16, stride 8, documents joined with "\\n\\n"' in done.out
    assert cli("perplexity", data, "--model", bpe, "--join", r"\t", "--json").json["join"] == "\t"
    assert scored == [reference(bpe)("the class\n\na list"), reference(bpe)("the class\ta list")]


def test_wikitext_rows_join_the_empty_rows_too(bpe, scored, tmp_path):
    (tmp_path / "wiki.raw").write_text(" \n = A = \n \n b \n")
    tokenloom.perplexity(tmp_path / "wiki.raw", model=bpe, documents="wikitext-rows")
    assert scored == [reference(bpe)("\n\n = A = \n\n\n\n\n b \n")]


def test_a_join_is_a_special_token_only_if_allowed(cli, bpe, scored, tmp_path):
    call = ["perplexity", write_jsonl(tmp_path / "a.jsonl", ["a", "b"]), "--model", bpe, "--join", "<|eos|>"]
    assert "--allow-special" in cli(*call).err
    cli(*call, "--allow-special")
    assert [run.count(EOS) for run in scored] == [0, 1]


@pytest.mark.parametrize(("stride", "tokens_scored"), [(2, 7), (4, 6)])
def test_words_and_bytes_are_those_of_the_tokens_taken_whatever_is_scored(bpe, scored, tmp_path, stride, tokens_scored):
    assert len(reference(bpe)(" the" * 8)) == 8
    data = write_jsonl(tmp_path / "a.jsonl", [" the" * 1000])
    result = tokenloom.perplexity(data, model=bpe, window=4, stride=stride, max_tokens=8)
    assert (result.tokens, result.tokens_scored, result.words, result.bytes) == (8, tokens_scored, 8, 32)
    assert (result.perplexity, result.word_perplexity, result.bits_per_byte) == pytest.approx((2, 2, 0.25))


@pytest.mark.parametrize("model", ["bpe", "unigram"])
def test_a_limit_ends_an_endless_input_where_its_last_token_does(model):
    encoder = get_encoder(spec_from_bytes(model, trained(model)["tokenizer.json"]))
    document = "the cafe\u0301 is a ``class'' of the object"  # both kinds of tokenizer normalize some of it
    whole = encoder.encode([" ".join([document] * 4000)])[0]
    limit = len(whole) // 4000 * 3000
    taken = passage(itertools.repeat(document), " ", encoder, limit)
    assert taken.text == " ".join([document] * 3000)
    assert taken.ids.tolist() == whole[:limit].tolist()


def test_max_tokens_leaves_the_rest_of_the_input_unread(bpe, scored, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", sentences(500))
    (tmp_path / "b.jsonl").write_text("not JSON\n")
    assert tokenloom.perplexity(tmp_path, model=bpe, max_tokens=100).tokens == 100


def prepared(tmp_path, name, **options):
    write_jsonl(tmp_path / "long.jsonl", [f"{text} ภาษาไทย" for text in sentences(30, "long")])
    write_jsonl(tmp_path / "short.jsonl", sentences(30, "short", longest=4))
    (tmp_path / "mix.yaml").write_text("sources: [{path: long.jsonl}, {path: short.jsonl}]")
    tokenloom.prepare(recipe=tmp_path / "mix.yaml", output=tmp_path / name, **options)
    return tmp_path / name


def test_a_prepared_folder_scores_validation_per_source_and_averages_evenly(bpe, scored, tmp_path):
    folder = prepared(tmp_path, "out", unit="documents", validation_units=5)
    result = tokenloom.perplexity(folder, model=bpe)
    texts = texts_of(folder, "validation")
    assert scored == [reference(bpe)("\n\n".join(own)) for own in (texts[:5], texts[5:])]
    assert {name: each.perplexity for name, each in result.sources.items()} == pytest.approx({"long": 2, "short": 4})
    assert result.perplexity == pytest.approx(math.sqrt(8))


@pytest.mark.long
@pytest.mark.parametrize(
    ("unit", "options"),
    [
        ("tokens", {"format": "llmc", "max_length": 7}),
        ("tokens", {"format": "jsonl,megatron", "max_length": 7}),
        ("words", {"format": "parquet", "max_length": 3, "markers": "both"}),
        ("words", {"format": "jsonl", "max_length": 3}),
    ],
)
def test_chunks_and_ids_score_as_the_documents_that_they_came_from(bpe, scored, tmp_path, unit, options):
    other = tmp_path / "other"
    other.mkdir()
    for name, data in trained().items():
        (other / name).write_bytes(data)
    common = {"tokenizer": other, "unit": unit, "validation_units": 150 if unit == "tokens" else 30}
    whole = prepared(tmp_path, "whole", format="jsonl,datatrove", markers=options.get("markers"), **common)
    for folder in (whole, prepared(tmp_path, "cut", **common, **options)):
        tokenloom.perplexity(folder, model=bpe)
    assert scored[:2] == scored[2:]
    assert scored[1] == reference(bpe)("\n\n".join(t for t in texts_of(whole, "validation") if t.startswith("s")))


@pytest.mark.long
def test_a_phase_is_scored_on_the_validation_of_its_chain(bpe, scored, tmp_path):
    first = prepared(tmp_path, "first", unit="documents", validation_units=5, train_units=10)
    tokenloom.prepare(recipe=tmp_path / "mix.yaml", output=tmp_path / "second", after=first)
    results = [tokenloom.perplexity(tmp_path / name, model=bpe) for name in ("first", "second")]
    assert scored[:2] == scored[2:] and [list(each.sources) for each in results] == [["long", "short"]] * 2


def test_a_folder_without_validation_is_refused_unless_train_is_asked_for(cli, bpe, scored, tmp_path):
    folder = prepared(tmp_path, "out")
    assert "--validation-units" in cli("perplexity", folder, "--model", bpe).err
    assert cli("perplexity", folder, "--model", bpe, "--split", "train", "--json").json["tokens"] > 60


def test_without_the_extra_it_fails_before_looking_at_the_input(cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    done = cli("perplexity", tmp_path / "absent.txt", "--model", "any")
    assert done.code == 1
    assert "pip install" in done.err and "transformers>=5" in done.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "--model"), (["--model=m", "--window=4", "--stride=5"], "--stride"), (["--runner=Flink"], "--runner")],
)
def test_a_wrong_call_is_refused(cli, flags, message):
    done = cli("perplexity", "a.txt", *flags)
    assert done.code == 2
    assert message in done.err


@pytest.mark.slow
def test_overlapping_strides_equal_a_token_by_token_computation(bpe, tmp_path):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    config = GPT2Config(vocab_size=600, n_positions=8, n_embd=16, n_layer=2, n_head=2, initializer_range=0.5)
    model = GPT2LMHeadModel(config).eval()
    model.save_pretrained(shutil.copytree(bpe, tmp_path / "model"))
    texts = sentences(3, longest=10)
    ids = reference(bpe)(text := "\n\n".join(texts))
    losses = []
    for at in range(1, len(ids)):
        start = next(start for start in range(0, at, 3) if at < start + 8)
        losses.append(-model(torch.tensor([ids[start:at]])).logits[0, -1].log_softmax(0)[ids[at]].item())
    loss = sum(losses) / len(losses)
    data = write_jsonl(tmp_path / "a.jsonl", texts)
    result = tokenloom.perplexity(data, model=tmp_path / "model", stride=3, workers=1)
    assert (result.window, result.tokens_scored) == (8, len(ids) - 1)
    assert result.perplexity == pytest.approx(math.exp(loss), rel=1e-4)
    assert result.bits_per_byte == pytest.approx(loss * len(ids) / math.log(2) / len(text), rel=1e-4)
