"""--step fasttext, and a fastText model for --step language."""

import os
import pickle

import fasttext
import pytest

from corpusio import storage
from corpusio.messages.errors import InputError
from tests.helpers import read_rows, write_jsonl
from transforms.steps import fasttext_model
from transforms.steps.fasttext_model import labels_of

TEXTS = ["proof of the\ntheorem", "buy cheap pills", "buy </s> proof of the theorem"]
CLASSES = {"hq": "proof of the theorem", "spam": "buy cheap pills"}


def trained(path, classes=CLASSES, **options):
    lines = path.with_suffix(".txt")
    lines.write_text("".join(f"__label__{label} {text}\n" for label, text in classes.items()) * 100)
    model = fasttext.train_supervised(str(lines), dim=10, lr=0.5, thread=1, verbose=0, **options)
    model.save_model(str(path))
    return model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    trained(path := tmp_path_factory.mktemp("model") / "model.bin")
    return path


@pytest.fixture
def export(cli, tmp_path):
    data = write_jsonl(tmp_path / "in.jsonl", TEXTS)

    def run(*flags):
        outcome = cli("export", data, "--output", tmp_path / "out", "--overwrite", *flags)
        return outcome.err if outcome.code else read_rows(tmp_path / "out", "**/*.jsonl.gz")

    return run


def test_the_score_is_the_librarys_for_the_whole_text(export, model):
    rows = export("--step", f"fasttext:model={model},label=hq,field=quality", "--where", "quality > 0.5")
    assert [row["text"] for row in rows] == [TEXTS[0], TEXTS[2]]
    labels, scores = fasttext.load_model(str(model)).predict("proof of the theorem")
    assert (labels[0], rows[0]["quality"]) == ("__label__hq", pytest.approx(scores[0], abs=1e-5))


def test_two_steps_share_one_load_of_a_model(export, model):
    fasttext_model._loaded.cache_clear()
    steps = [f"--step=fasttext:model={model},label={label},field={label[-2:]}" for label in ("hq", "__label__spam")]
    assert [row["hq"] + row["am"] for row in export(*steps)] == pytest.approx([1, 1, 1], abs=1e-3)
    assert fasttext_model._loaded.cache_info().misses == 1


@pytest.mark.long
def test_a_changed_model_is_not_answered_from_the_cache(export, tmp_path):
    flags = "--step", f"fasttext:model={tmp_path}/m.bin,label=hq", "--cache", tmp_path / "cache"
    trained(tmp_path / "m.bin")
    assert export(*flags)[0]["fasttext_score"] > 0.9
    trained(tmp_path / "m.bin", {"spam": CLASSES["hq"], "hq": CLASSES["spam"]})
    assert export(*flags)[0]["fasttext_score"] < 0.1


@pytest.mark.long
@pytest.mark.parametrize("name", ["me/q", "me/q/model.bin", "hf://me/q@main/model.bin"])
def test_a_model_on_the_hub(export, hub, model, name):
    hub.commit("me/q", {"README.md": "", "model.bin": model.read_bytes(), "model_v1.bin": b"old"}, kind="models")
    assert export("--step", f"fasttext:model={name},label=hq")[0]["fasttext_score"] > 0.9


@pytest.mark.long
def test_a_model_in_a_bucket(export, s3, model):
    storage.write(s3, "model.bin", model.read_bytes())
    assert export("--step", f"fasttext:model={s3}/model.bin,label=hq")[0]["fasttext_score"] > 0.9


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("label=hg", "has no label 'hg'"),
        ("label=hq,field=text", "cannot put its score in 'text'"),
        ("field=quality", "needs the option `label`"),
    ],
)
def test_refusals(export, model, options, problem):
    assert problem in export("--step", f"fasttext:model={model},{options}")


def test_other_files_are_refused_and_not_run(export, tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "m.bin").write_bytes(pickle.dumps(Runs()))
    assert "is not a fastText model" in export("--step", f"fasttext:model={tmp_path}/m.bin,label=hq")
    assert "no such file" in export("--step", f"fasttext:model={tmp_path}/n.bin,label=hq")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("quantize", [None, pytest.param({"qnorm": True, "cutoff": 260}, marks=pytest.mark.long)])
def test_a_model_that_is_cut_short_anywhere_is_refused(tmp_path, quantize):
    model = trained(path := tmp_path / "m.bin", **{"wordNgrams": 2, "bucket": 300} if quantize else {})
    if quantize:
        model.quantize(**quantize)
        model.save_model(str(path))
    assert sorted(labels_of(storage.stat(str(path)))) == ["hq", "spam"]
    for size in range(path.stat().st_size - 1, 3, -13):
        os.truncate(path, size)
        with pytest.raises(InputError, match="cut short"):
            labels_of(storage.stat(str(path)))


def test_a_model_can_take_the_language_detectors_place(export, tmp_path):
    trained(tmp_path / "lid.bin", {"eng_Latn": CLASSES["hq"], "arb_Arab": CLASSES["spam"], "ceb_Latn": "ang mga"})
    step = f"--step=language:model={tmp_path}/lid.bin"
    assert [row["language"] for row in export(step)] == ["en", "ar", "en"]
    for keep in ("ar,ceb", "arb_Arab"):
        assert [row["text"] for row in export(f"{step},keep={keep}")] == [TEXTS[1]]
    assert "cannot keep 'de'. The detector gives ar, ceb, en." in export(f"{step},keep=de")
