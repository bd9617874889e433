"""What users wrote and stored with a release keeps working. `stored/` and `public.json` only ever grow."""

import inspect
import json
import shutil
from pathlib import Path

import msgspec
import pytest

import tokenloom
import tokenloom.beam
from tests.helpers import llmc_ids, manifest_of, read_rows, reference, rows_of, shard_bytes, texts_of
from tokenloom import cli

HERE = Path(__file__).parent
TEXTS = ["The first document.", "A second, longer document of the class.", "我们喜欢中国", "The last one.", "One more."]
PREPARED = ["packed", "chunked", "chained", "fields", "evidence", "half"]
PAD = 1  # of the stored tokenizer


def public_surface():
    surface = {
        f"tokenloom {name}": [flag for each in command.params for flag in each.opts if flag.startswith("--")]
        for name, command in cli.tokenloom.commands.items()
    }
    for module in (tokenloom, tokenloom.beam):
        for name in module.__all__:
            value = getattr(module, name)
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            surface[f"{module.__name__}.{name}"] = [] if is_error else list(inspect.signature(value).parameters)
    return surface


def test_no_public_name_flag_argument_or_field_is_lost_or_added_unlisted():
    listed, found = json.loads((HERE / "public.json").read_text()), public_surface()
    assert {name: sorted(parts) for name, parts in found.items()} == {name: sorted(p) for name, p in listed.items()}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(HERE / "stored/format-1", tmp_path / "stored")


@pytest.fixture
def varied(tmp_path):
    """Each folder here was written from the recipe of its name, in `recipes/`."""
    return shutil.copytree(HERE / "stored/format-1-options", tmp_path / "stored")


def test_a_stored_export_verifies_and_reads(stored):
    assert tokenloom.verify(stored / "export").ok
    assert tokenloom.count(stored / "export").totals.bytes == len("".join(TEXTS).encode())


def test_stored_shards_verify_load_and_trace(stored, cli):
    assert tokenloom.verify(stored / "shards").faults == []
    rows = [row for split in ("train", "validation") for row in tokenloom.load(stored / "shards", split)]
    assert sorted(row["text"] for row in rows) == sorted(TEXTS)
    assert "texts.jsonl" in cli("inspect", stored / "shards", "--trace", "train:3").out
    assert cli("report", stored / "shards").code == 0


def test_a_stored_recipe_gives_the_stored_shards(stored):
    tokenloom.prepare(recipe=stored / "recipe.yaml", output=stored / "again")
    before, after = ({path.name: path.read_bytes() for path in stored.glob(f"{n}/llmc/*")} for n in ("shards", "again"))
    assert before == after != {}


@pytest.mark.parametrize("release", ["format-1", "format-1-options"])
def test_a_stored_count_is_recounted(release, tmp_path, cli):
    stored = shutil.copytree(HERE / "stored" / release, tmp_path / "stored")
    saved = stored / "counts/count-settings.json"
    settings = json.loads(saved.read_text())
    settings["settings"]["sources"][0]["path"] = [str(stored / "texts.jsonl")]
    saved.write_text(json.dumps(settings))
    before = json.loads((stored / "counts/token-counts.json").read_text())
    after = msgspec.to_builtins(tokenloom.recount(stored / "counts"))
    assert (after["totals"], after.get("groups")) == (before["totals"], before.get("groups"))
    assert len((stored / "counts/history.jsonl").read_text().splitlines()) == 2
    assert cli("report", stored / "counts").code == 0


def input_rows(varied, name="texts"):
    return [json.loads(line) for line in (varied / f"{name}.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", PREPARED)
def test_a_stored_folder_verifies_loads_traces_and_reports(varied, name, cli):
    folder = varied / name
    assert tokenloom.verify(folder, workers=1).faults == []
    for split in manifest_of(folder)["splits"]:
        assert [row["text"] for row in tokenloom.load(folder, split, streaming=True)] == texts_of(folder, split) != []
    trace = cli("inspect", folder, "--trace", "train:3", "--json").json
    assert (trace["file"], trace["document_id"]) == ("/tmp/corpus/texts.jsonl", rows_of(folder)[0]["id"])
    assert cli("inspect", folder).code == cli("report", folder).code == 0


@pytest.mark.long
@pytest.mark.parametrize("name", PREPARED)
def test_a_stored_folder_s_recipe_gives_its_ids_and_rows(varied, name):
    folder, again = varied / name, varied / "again"
    tokenloom.prepare(recipe=varied / f"recipes/{name}.yaml", output=again, in_order=name == "chained", workers=1)
    # The bytes of the other files are up to a compressor, or hold a path.
    before, after = (
        {path: data for path, data in shard_bytes(each).items() if path.endswith((".bin", ".ds", ".npy", ".mds"))}
        for each in (folder, again)
    )
    assert before == after != {}
    rows = [[row | {"input_ids": None} for row in read_rows(each, "jsonl/*.gz")] for each in (folder, again)]
    assert rows[0] == rows[1]


@pytest.mark.long
@pytest.mark.parametrize("name", PREPARED)
def test_a_stored_folder_is_continued(varied, name):
    chain = [varied / name, *[varied / "chunked"] * (name == "chained")]
    used = {row["id"] for row in rows_of(chain[0]) + rows_of(chain[-1], "validation") if "id" in row}
    trained_before = {row["id"] for row in rows_of(chain[-1]) if "id" in row}
    sources = [{"name": each, "path": varied / f"{each}.jsonl"} for each in ("texts", "later")]
    sources[0]["id_field"] = "id"
    recipe = {"sources": sources, "tokenizer": varied / "tokenizer", "after": chain[0]}
    afresh = name in ("evidence", "half")  # the one's evaluation set has moved, and the other has no validation yet
    tokenloom.prepare(recipe=recipe, output=varied / "next", no_inherit=afresh, workers=1)
    found = {row["id"] for row in rows_of(varied / "next") if row["source"] == "texts"}
    unused = {row["id"] for row in input_rows(varied)} - used
    assert unused - trained_before <= found <= unused  # --seen gave back some of the first phase's
    assert {row["text"] for row in input_rows(varied, "later")} <= set(texts_of(varied / "next"))
    assert tokenloom.verify(varied / "next", workers=1).faults == []


def test_stored_fields_and_packed_rows_load(varied):
    given = {row["id"]: (row["score"], row["meta"]) for row in input_rows(varied)}
    expected = [given[row["id"]] for row in rows_of(varied / "fields")]
    for format in ("jsonl", "parquet"):
        rows = tokenloom.load(varied / "fields", streaming=True, format=format)
        assert [(row["score"], row["meta"]) for row in rows] == expected
    rows = tokenloom.load(varied / "packed", streaming=True, format="parquet")
    assert [id for row in rows for id in row["input_ids"]] == [id for id in llmc_ids(varied / "packed") if id != PAD]


def test_stored_evidence_is_in_the_report(varied, cli):
    assert cli("report", varied / "evidence", "--output", varied / "page.html").code == 0
    page = (varied / "page.html").read_text()
    assert input_rows(varied, "questions")[0]["text"][:30] in page and "planted.jsonl" in page


def test_a_stored_tokenizer_counts_and_its_recipe_gives_it_again(varied):
    encode = reference(varied / "tokenizer")
    counted = tokenloom.count(varied / "texts.jsonl", tokenizer=varied / "tokenizer", workers=1)
    assert counted.totals.tokens == sum(len(encode(row["text"])) for row in input_rows(varied))
    tokenloom.train_tokenizer(recipe=varied / "recipes/tokenizer.yaml", output=varied / "again", workers=1)
    assert (varied / "again/tokenizer.json").read_bytes() == (varied / "tokenizer/tokenizer.json").read_bytes()


@pytest.mark.parametrize("name", ["masked", "code", "filtered"])
def test_a_stored_folder_of_steps_opens_and_its_recipe_gives_its_batches(tmp_path, name, cli):
    stored = shutil.copytree(HERE / "stored/format-1-steps", tmp_path / "stored")
    folder, again = stored / name, stored / "again"
    assert tokenloom.verify(folder, workers=1).faults == []
    assert cli("inspect", folder, "--trace", "train:3").code == cli("report", folder).code == 0
    counts = tokenloom.prepare(recipe=stored / f"recipes/{name}.yaml", output=again, plugin=stored / "plugin.py")
    assert json.loads((folder / "token-counts.json").read_text())["rows"] == msgspec.to_builtins(counts.rows)
    before, after = (
        [batch["labels"].tolist() for batch in tokenloom.Loader(each, sequence_length=128, batch_size=1)]
        for each in (folder, again)
    )
    assert before == after != []
