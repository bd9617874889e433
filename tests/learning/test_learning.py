"""What trainers would learn, when their own code builds batches from the lines that `report` and the docs give."""

import importlib.util
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

import tokenloom
from tests.learning.folders import ENDED, JOBS, NO_LOSS, SIZE, TEXTS, Folder, cut
from tests.learning.trainers import (
    DOCS,
    MODELS,
    arguments_of,
    documented,
    foundry_samples,
    litgpt_samples,
    megatron_samples,
    olmo_samples,
    run_guide,
)
from tests.manual import blocks

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    made = {}

    def folder(job, **options):
        if (key := (job, *options.items())) not in made:
            made[key] = Folder(tmp_path_factory.mktemp("job"), job, **options)
        return made[key]

    return folder


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LITDATA_DISABLE_VERSION_CHECK", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    sys.modules.setdefault("streaming.vision", ModuleType("vision"))  # it needs torchvision, and reads no tokens


@pytest.mark.parametrize(("job", "options"), [*((job, {}) for job in JOBS), ("spare", {"units_per_shard": 200})])
def test_megatron_on_packed_rows(folder_of, monkeypatch, job, options):
    folder = folder_of(job, pack=SIZE, **options)
    assert ("$(cat" in folder.lines["megatron.sh"]) == bool(options)
    assert ("--reset-position-ids" in folder.lines["megatron.sh"]) == (job in ENDED)
    for split, samples in megatron_samples(folder.lines["megatron.sh"], monkeypatch).items():
        folder.check_rows(split, samples)
    assert tokenloom.verify(folder.path).faults == []  # its cache is no stray


@pytest.mark.parametrize("source", ["report", "docs"])
def test_megatron_on_documents(folder_of, monkeypatch, source):
    folder = folder_of("only eos", block_size=SIZE + 1)
    Path("out").symlink_to(folder.path)
    script = folder.lines["megatron.sh"] if source == "report" else documented("megatron.sh")
    for split, samples in megatron_samples(script, monkeypatch, "--seq-length", str(SIZE)).items():
        folder.check_stream(split, samples, least=1)


@pytest.mark.parametrize("job", JOBS)
def test_olmo_on_packed_rows(folder_of, job):
    folder = folder_of(job, pack=SIZE)
    folder.check_rows("train", samples := olmo_samples(folder.lines["olmo"]))
    assert (samples[0][2] is not None) == (job in ENDED)


@pytest.mark.parametrize("job", ["only eos", "both markers", "bos", "docs"])
def test_olmo_packs_documents_and_keeps_every_token(folder_of, job):
    folder = folder_of("only eos" if job == "docs" else job, block_size=SIZE + 1)
    Path("out").symlink_to(folder.path)
    (in_docs,) = (code for _, code in blocks((DOCS / "reference/formats.md").read_text()) if "olmo_core" in code)
    found = Counter()
    for inputs, labels, starts in olmo_samples(in_docs if job == "docs" else folder.lines["olmo"]):
        real = labels.index(NO_LOSS) + 1
        assert labels == inputs[1:real] + [NO_LOSS] * (1025 - real)
        found.update(cut(inputs, np.diff([*(at for at in starts if at < real), real])))
    assert found == folder.chunks("train", 1024)
    assert max(map(len, folder.documents["train"])) > 1024


@pytest.mark.parametrize("job", ["only eos", "spare"])
def test_litgpt_on_packed_rows(folder_of, monkeypatch, job):
    folder = folder_of(job, pack=SIZE)
    for split, samples in litgpt_samples(folder.lines, monkeypatch).items():
        folder.check_rows(split, samples)


def test_litgpt_on_documents(folder_of, monkeypatch):
    folder = folder_of("only eos", block_size=SIZE + 1)
    for split, samples in litgpt_samples(folder.lines, monkeypatch).items():
        folder.check_stream(split, samples, least=0.94)  # a block's first token is no label
    in_docs = arguments_of(documented("litgpt.sh").replace("1024", str(SIZE)))[1]
    assert in_docs == [word.replace(str(folder.path), "out") for word in arguments_of(folder.lines["litgpt.sh"])[1]]


@pytest.fixture(scope="module")
def foundry():
    """llm-foundry's data modules alone. The rest needs Composer, which needs an older torch."""
    root = importlib.util.find_spec("llmfoundry").submodule_search_locations[0]
    absent = ["composer", *(f"composer.{name}" for name in ("core", "core.data_spec", "core.types", "loggers"))]
    absent += ["composer.models", "composer.optim", "llmfoundry.interfaces", "llmfoundry.data.packing"]
    absent += ["llmfoundry.data.finetuning.collator", "llmfoundry.data.finetuning.dataloader"]
    sys.modules.update({name: MagicMock() for name in absent})
    sys.modules["composer.core.data_spec"].DataSpec = SimpleNamespace
    sys.modules["composer.core.types"].Batch = dict
    sys.modules.setdefault("streaming.vision", ModuleType("vision"))
    for name in ("", "data", "utils"):
        package = ModuleType(f"llmfoundry.{name}".strip("."))
        package.__path__, sys.modules[package.__name__] = [f"{root}/{name}"], package
    yield
    for name in [name for name in sys.modules if name.startswith(("composer", "llmfoundry"))]:
        del sys.modules[name]


@pytest.mark.parametrize("job", JOBS)
def test_llm_foundry_on_packed_rows(folder_of, foundry, job):
    folder = folder_of(job, pack=SIZE)
    samples = foundry_samples(folder.lines)
    for split in TEXTS:
        folder.check_rows(split, samples[split])
        assert (samples[split][0][2] is not None) == (job in ENDED)


def test_llm_foundry_with_the_lines_in_the_docs(folder_of, foundry):
    folder = folder_of("spare", pack=SIZE)
    Path("out").symlink_to(folder.path)
    text = documented("llm-foundry.yaml").replace("1024", str(SIZE)).replace("50256", str(folder.eos))
    folder.check_rows("train", foundry_samples({"llm-foundry.yaml": text})["train"])


def test_llm_foundry_gets_no_lines_for_documents_that_it_would_cut(folder_of):
    assert "llm-foundry.yaml" not in folder_of("only eos", block_size=SIZE + 1).lines


def test_datatrove_has_a_mask_for_each_row(folder_of):
    folder = folder_of("only eos", pack=SIZE)
    exec(folder.lines["datatrove"], scope := {})
    rows = np.stack([scope["dataset"][number]["input_ids"] for number in range(len(scope["dataset"]))])
    labels = np.where(np.concatenate(scope["masks"]).reshape(rows.shape), rows, NO_LOSS)
    folder.check_rows("train", [(ids.tolist(), own[1:].tolist(), None) for ids, own in zip(rows, labels, strict=True)])


def check_as_if_alone(trainer, rows, documents):
    """A batch's loss is that of its documents, each given to the model by itself."""
    import torch

    model = trainer.model.eval()
    with torch.no_grad():
        together = model(**dict(trainer.data_collator(rows)) | {"use_cache": False}).loss
        alone = [
            (model(input_ids=torch.tensor([ids])).logits[0, :-1], torch.tensor(ids[1:])) for ids in documents if ids[1:]
        ]
    expected = torch.nn.functional.cross_entropy(*map(torch.cat, zip(*alone, strict=True)))
    assert together.item() == pytest.approx(expected.item(), abs=1e-5)


def test_the_guide_trains_on_the_loaders_rows(folder_of, monkeypatch):
    folder = folder_of("only eos", pack=SIZE)
    trainer, found = run_guide(folder, "trainer.py", "llama", monkeypatch), Counter()

    def documents(batch):
        ids, labels, first = batch["input_ids"][0], batch["labels"][0], batch["position_ids"][0] == 0
        runs = np.diff([*first.nonzero()[:, 0].tolist(), len(ids)])
        pairs = zip(cut(ids.tolist(), runs), cut(labels.tolist(), runs), strict=True)
        return [own for own, learned in pairs if own[1:] and learned == (NO_LOSS, *own[1:])]

    for batch in trainer.get_train_dataloader():
        found.update(documents(batch))
    assert found == {own: count for own, count in folder.chunks("train", SIZE).items() if own[1:]}
    rows = [row for row in trainer.train_dataset if (row["labels"] == NO_LOSS).any()][:2]
    check_as_if_alone(trainer, rows, documents(trainer.data_collator(rows)))


def test_the_guide_trains_on_packed_rows_with_trl(folder_of, monkeypatch):
    folder = folder_of("only eos", pack=SIZE)
    trainer, found = run_guide(folder, "sft.py", "llama", monkeypatch), Counter()
    for batch in trainer.get_train_dataloader():
        ids, labels, first = batch["input_ids"][0], batch["labels"][0], batch["position_ids"][0] == 0
        assert labels.tolist() == ids.masked_fill(first, NO_LOSS).tolist()
        found.update(cut(ids.tolist(), np.diff([*first.nonzero()[:, 0].tolist(), len(ids)])))
    assert found == folder.chunks("train", SIZE)
    rows = [row for row in trainer.train_dataset if len(row["seq_lengths"]) > 1][:2]
    check_as_if_alone(trainer, rows, [own for row in rows for own in cut(row["input_ids"], row["seq_lengths"])])


@pytest.mark.parametrize("script", ["trainer.py", "sft.py"])
@pytest.mark.parametrize("model", list(MODELS)[1:])
def test_the_guide_stops_a_model_that_mixes_documents(folder_of, monkeypatch, script, model):
    # TRL's collator says more of a row's bounds, so that some models refuse by themselves.
    with pytest.raises((SystemExit, ValueError), match=r"see each other|can't keep packed sequences apart"):
        run_guide(folder_of("only eos", pack=SIZE), script, model, monkeypatch)


@pytest.mark.parametrize("model", MODELS)
def test_the_guide_trains_any_model_on_one_document_a_row(folder_of, monkeypatch, model):
    folder = folder_of("only eos", max_length=SIZE)
    trainer, found = run_guide(folder, "single.py", model, monkeypatch), Counter()
    for batch in trainer.get_train_dataloader():
        for ids, labels, real in zip(batch["input_ids"], batch["labels"], batch["attention_mask"].bool(), strict=True):
            assert labels.tolist() == ids.masked_fill(~real, NO_LOSS).tolist()
            found[tuple(ids[real].tolist())] += 1
    assert found == folder.chunks("train", SIZE)
    rows = [row for row in trainer.train_dataset if len(row["input_ids"]) < SIZE][:3]
    check_as_if_alone(trainer, rows, [row["input_ids"] for row in rows])
