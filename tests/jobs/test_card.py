"""A folder to share: its dataset card, as `datasets` and people read it, and its recipe."""

import json
import shutil
from decimal import Decimal

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import tokenloom
from corpusio.batches.shapes import joined, shape_of
from corpusio.batches.values import decoded
from tests.helpers import manifest_of, read_rows, rows_of, sentences, shard_bytes, write_jsonl
from tests.jobs.support import recipe

pytestmark = pytest.mark.long


@pytest.fixture
def load(tmp_path):
    def splits(folder, **options):
        found = datasets.load_dataset(str(folder), cache_dir=str(tmp_path / "cache"), **options)
        return {name: list(rows) for name, rows in found.items()}

    return splits


def without_nulls(value):
    """A column has a value in every row, and an object every key."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def spelled(rows):
    """So that NaN is itself, and 1 is not True."""
    return [json.dumps(without_nulls(row), sort_keys=True) for row in rows]


ABSENT = object()
# A field's value in the first file, and in the second.
UNEVEN = {
    "late string": (ABSENT, "x"),
    "late integer": (None, 2**60 + 1),
    "late float": (None, 0.12345678901234567),
    "late boolean": (None, False),
    "late list": (None, [1, None]),
    "late items": ([], [{"a": "x"}, {"b": [True]}]),
    "late object": (None, {"a": {"b": 1}}),
    "late keys": ({"a": 1}, {"b": "x"}),
    "late in object": ({"a": None}, {"a": [0.5]}),
    "keys after none": ({}, {"a": 1}),
    "gone": ({"a": "x"}, ABSENT),
    "never": (None, ABSENT),
    "no items": ([], []),
    "not finite": (float("nan"), float("inf")),
    "digits": ("007", "7"),
    "a: b\n---\n`é|": ("x", None),
}
MIXED = {
    "number then string": (7, "seven"),
    "string then list": ("x", ["x", 1]),
    "boolean then number": (True, 2),
    "within": ({"a": [1]}, {"a": [{"b": 2}]}),
    "hash": (1, 2**64 - 1),
    "mapping": ({f"key{n}": n for n in range(150)}, {f"yek{n}": n for n in range(150)}),
}
DATES = {"date": ("2020-01-02", "2020-01-02T03:04:05+02:00"), "date then not": ("2020-01-02", "soon")}


def uneven_files(folder, fields):
    rows = [
        {"text": f"row {n}"} | {name: pair[n // 2] for name, pair in fields.items() if pair[n // 2] is not ABSENT}
        for n in range(4)
    ]
    return rows, [write_jsonl(folder / f"{name}.jsonl", own) for name, own in (("a", rows[:2]), ("b", rows[2:]))]


@pytest.mark.parametrize("fields", [UNEVEN, MIXED, DATES], ids=["uneven", "mixed", "dates"])
@pytest.mark.parametrize("compression", ["gzip", "zstd", "none"])
def test_an_export_loads_however_uneven(tmp_path, load, fields, compression):
    rows, files = uneven_files(tmp_path, fields)
    tokenloom.export(recipe={"sources": [{"path": f} for f in files]}, output=tmp_path / "out", compression=compression)
    assert spelled(load(tmp_path / "out")["train"]) == spelled(rows)
    assert spelled(load(tmp_path / "out", streaming=True)["train"]) == spelled(rows)
    assert "key1" not in (tmp_path / "out/README.md").read_text()


def test_a_tables_values_load_as_export_spelled_them(tmp_path, load):
    columns = {"body": ["a", ""], "blob": [b"x", None], "price": [Decimal("1.50"), None], "pairs": [[(1, 0.5)], []]}
    schema = {"body": pa.string(), "blob": pa.binary(), "price": pa.decimal128(4, 2)}
    table = pa.table(columns, pa.schema(schema | {"pairs": pa.map_(pa.int8(), pa.float32())}))
    pq.write_table(table, tmp_path / "a.parquet")
    tokenloom.export(tmp_path / "a.parquet", tmp_path / "out", text_field="body", language="eng_Latn")
    assert load(tmp_path / "out")["train"] == read_rows(tmp_path / "out", "*.gz")


def test_fractions_come_before_dates_and_make_integers_floats(tmp_path, load):
    _, files = uneven_files(tmp_path, {"score": (7, 0.12345678901234567), "date": ("2020-01-02", "soon")})
    tokenloom.export(files, tmp_path / "out", num_shards=2)
    rows = load(tmp_path / "out")["train"][1:3]
    assert [(row["score"], row["date"][:10]) for row in rows] == [(7, "2020-01-02"), (0.12345678901234567, "soon")]


def test_what_a_pipeline_wrote_loads(tmp_path, load):
    import apache_beam as beam

    from tokenloom.beam import Document, Write

    documents = [Document(text=f"row {n}", fields={"rare": [n]} if n == 7 else {}) for n in range(9)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(documents) | Write(str(tmp_path / "out"), num_shards=9)
    assert {row["text"]: row["rare"] for row in load(tmp_path / "out")["train"] if row["rare"]} == {"row 7": [7]}
    assert not (tmp_path / "out/recipe.yaml").exists()


def test_prepared_text_loads_however_uneven(tmp_path, load, bpe):
    """Only the second source has ids of text and a language, and only the last row of a budget has `input_ids`."""
    fields = {name: pair for name, pair in UNEVEN.items() if name not in ("late float", "not finite", "gone", "never")}
    rows, _ = uneven_files(tmp_path, fields)
    first = [rows[0] | {"text": text, "n": n} for n, text in enumerate(sentences(20, "a"))]
    second = [rows[3] | {"text": text, "n": f"b{n}"} for n, text in enumerate(sentences(20, "b", 1))]
    data = {"a": first, "2020-01-02": (second, {"language": "eng_Latn", "validation_units": 60, "train_units": 300})}
    keys = {"unit": "tokens", "tokenizer": str(bpe), "id_field": "n", "keep_fields": list(fields)}
    mix = recipe(tmp_path, data, no_shuffle=True, units_per_shard=400, format="parquet,jsonl", **keys)
    tokenloom.prepare(recipe=mix, output=(out := tmp_path / "out"))
    assert not {"input_ids", "language"} & rows_of(out)[0].keys() and any("input_ids" in row for row in rows_of(out))
    found = load(out)
    assert {split: spelled(own) for split, own in found.items()} == {
        split: spelled(rows_of(out, split)) for split in ("train", "validation")
    }
    for only in ("train", "validation"):
        tokenloom.prepare(recipe=mix, output=(halves := tmp_path / "halves"), only=only)
        assert load(halves)[only] == found[only]
    for name in ("README.md", "recipe.yaml"):
        assert (halves / name).read_text() == (out / name).read_text()


@pytest.mark.parametrize("options", [{"no_mix": True}, {"pack": 32}])
def test_parquet_loads(tmp_path, load, bpe, options):
    data = {name: [{"text": text, "meta": {name: [0.5]}} for text in sentences(20, name)] for name in ("test", "dev")}
    keys = {"unit": "tokens", "tokenizer": str(bpe), "validation_units": 50, "keep_fields": "meta"} | options
    tokenloom.prepare(recipe=recipe(tmp_path, data, **keys), output=(out := tmp_path / "out"), format="llmc,parquet")
    assert load(out) == {split: list(tokenloom.load(out, split, streaming=True)) for split in ("train", "validation")}
    assert "tokenloom.Loader(folder" in (out / "README.md").read_text()


def test_a_mask_is_a_feature(tmp_path, load, bpe):
    rows = write_jsonl(tmp_path / "a.jsonl", [{"q": "the name", "a": " is a loop"}])
    tokenloom.prepare(rows, tmp_path / "out", tokenizer=bpe, format="parquet", prompt_field="q", completion_field="a")
    (row,) = load(tmp_path / "out")["train"]
    assert row["labels"][0] == -100 and row["labels"][-1] == row["input_ids"][-1]


def test_binary_formats_alone_give_no_rows(tmp_path, load, bpe):
    texts = write_jsonl(tmp_path / "a.jsonl", sentences(9))
    tokenloom.prepare(texts, tmp_path / "out", tokenizer=bpe, format="litdata,megatron,mds,olmo")
    with pytest.raises(FileNotFoundError, match="has no jsonl or parquet shard"):
        load(tmp_path / "out")


def test_no_other_folders_rows_come_from_the_cache_and_a_lost_shard_shows(tmp_path, load):
    for name in "abc":
        tokenloom.export(write_jsonl(tmp_path / name / "x.jsonl", [name] * 2), tmp_path / name / "out", num_shards=2)
    assert [load(tmp_path / name / "out")["train"][0]["text"] for name in "ab"] == ["a", "b"]
    (tmp_path / "c/out/x-00001-of-00002.jsonl.gz").unlink()
    with pytest.raises(datasets.exceptions.NonMatchingSplitsSizesError):
        load(tmp_path / "c/out")


def test_the_card_tells_of_the_job_and_not_of_the_data_or_a_secret(tmp_path, web, bpe, monkeypatch):
    texts = sentences(30, "private")
    web.files["a.jsonl"] = write_jsonl(tmp_path / "a.jsonl", [*texts, texts[0], "x"]).read_bytes()
    url = f"{web.url}/a.jsonl?token=SECRET".replace("://", "://me:SECRET@")
    where = "text not in ('x', '`` | <script>*a*[b](c)\n# d')".replace("\n", "\\n")
    tokenizer = shutil.copytree(bpe, tmp_path / "<b>my\n`|tokenizer")
    options = {"tokenizer": tokenizer, "format": "jsonl,llmc", "where": where, "dedup": True, "name": "_a_"}
    counts = tokenloom.prepare(url, out := tmp_path / "out", **options)
    card = (out / "README.md").read_text()
    assert not any(word in card for word in ("SECRET", "private", str(tmp_path)))
    assert "SECRET" not in (out / "recipe.yaml").read_text()
    for line in (
        f"`{web.url}/a.jsonl` | 32 |",
        "| `duplicate` | 1 |",
        "| `where` | 1 |",
        f"| {counts.totals.tokens:,} |",
    ):
        assert line in card
    parsed = MarkdownIt().enable("table").parse(card.split("\n---\n", 1)[1])
    spans = [span for block in parsed for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert {where, "_a_", "<b>my\\n`|tokenizer"} <= {span.content for span in spans}

    monkeypatch.chdir(out)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (lines,) = (block.content for block in parsed if block.type == "fence")
    exec(lines.replace("loader = ", "# "), found := {})
    assert sorted(found["dataset"]["text"]) == sorted(texts)


@pytest.mark.parametrize("job", [tokenloom.prepare, tokenloom.export])
def test_what_the_user_wrote_or_edited_stays(tmp_path, load, capsys, job):
    out, card, own = tmp_path / "out", tmp_path / "out/README.md", tmp_path / "out/recipe.yaml"

    def run(name, rows):
        job(write_jsonl(tmp_path / f"{name}.jsonl", rows), out, overwrite=True)
        assert [row["text"] for row in load(out)["train"]] == rows and tokenloom.verify(out).ok

    run("a", ["one"])
    run("b", ["two"])
    assert "b.jsonl" in card.read_text() and "b.jsonl" in own.read_text()
    card.write_text(edited := card.read_text().replace("## Counts", "Mine.\n\n## Counts"))
    own.write_text(own.read_text() + "# mine\n")
    assert tokenloom.verify(out).ok and tokenloom.count(out).totals.documents == 1
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    job(tmp_path / "b.jsonl", out)
    assert (
        before == {path: path.stat().st_mtime_ns for path in out.rglob("*")}
        and "is yours" not in capsys.readouterr().err
    )
    run("c", ["three", "three"])
    assert card.read_text() == edited and "b.jsonl" in own.read_text()
    assert "recipe.yaml is yours" in capsys.readouterr().err
    card.write_text("")
    run("d", ["four"])
    assert card.read_text() == ""
    card.unlink()
    job(tmp_path / "d.jsonl", out)
    assert "d.jsonl" in card.read_text() and not (out / ".huggingface.yaml").exists()


def test_a_copy_without_its_index_loads_and_says_what_needs_it(tmp_path, load, bpe, cli):
    texts, out = write_jsonl(tmp_path / "a.jsonl", sentences(30)), tmp_path / "out"
    tokenloom.prepare(texts, out, tokenizer=bpe, format="jsonl,parquet", pack=32, validation_units=40)
    shutil.rmtree(out / ".index")
    assert len(load(out)["train"]) == len(list(tokenloom.load(out, streaming=True))) == len(rows_of(out))
    assert list(tokenloom.load(out, streaming=True, format="parquet"))
    new = ["prepare", texts, "--tokenizer", bpe, "--output", tmp_path / "new"]
    for command in (
        ["verify", out],
        ["report", out],
        ["inspect", out, "--trace", "train:5"],
        ["count", out],
        ["audit", out],
        [*new, "--after", out],
        [*new, "--validation-path", out],
    ):
        done = cli(*command)
        assert done.code == 1 and "needs the folder's .index/, which is hidden" in done.out + done.err, command


def test_the_recipe_makes_a_folder_again(tmp_path, bpe):
    """test_cache.py tries each setting in a recipe."""
    rows = [{"text": text, "id": n} for n, text in enumerate(sentences(80))]
    (tmp_path / "ids.txt").write_text("3\n")
    write_jsonl(tmp_path / "quiz.jsonl", [{"q": rows[5]["text"]}])
    data = {"no": (rows[:40], {"weight": 0.5, "where": "id > 0"}), "1e3": (rows[40:], {"steps": ["repeated_lines"]})}
    keys = {"unit": "tokens", "tokenizer": str(bpe), "train_units": 300, "id_field": "id", "validation_units": 30}
    cleaning = {"exclude": tmp_path / "ids.txt", "decontaminate": {"path": tmp_path / "quiz.jsonl", "text_field": "q"}}
    mix = recipe(tmp_path, data, **keys)
    tokenloom.prepare(recipe=mix, output=tmp_path / "first", **cleaning)
    tokenloom.prepare(recipe=mix, output=tmp_path / "out", after=tmp_path / "first", format="jsonl,megatron", seed=1)
    moved = shutil.copytree(tmp_path / "out", tmp_path / "far/away")
    tokenloom.prepare(recipe=moved / "recipe.yaml", output=tmp_path / "again")
    for name in ("README.md", "recipe.yaml", "manifest.json"):
        assert (tmp_path / "again" / name).read_text() == (moved / name).read_text()
    assert shard_bytes(tmp_path / "again") == shard_bytes(moved)
    counts = tokenloom.prepare(recipe=tmp_path / "out/recipe.yaml", output=tmp_path / "out")
    assert counts.shards.reused == counts.shards.total


def test_an_exports_recipe_makes_it_again(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"null": "no", "n": n} for n in range(9)])
    options = {"text_template": "{null}: \x85 é\n", "where": "n > 2", "num_shards": 2, "name": "007"}
    tokenloom.export(tmp_path / "a.jsonl", tmp_path / "out", **options)
    tokenloom.export(recipe=tmp_path / "out/recipe.yaml", output=tmp_path / "again")
    assert shard_bytes(tmp_path / "out") == shard_bytes(tmp_path / "again")
    assert manifest_of(tmp_path / "out") == manifest_of(tmp_path / "again")


def test_the_options_of_a_users_step_keep_their_types(tmp_path, cli):
    (plugin := tmp_path / "mine.py").write_text("def show(row, **options):\n    return {'text': repr(options)}\n")
    options = {"a": "7", "b": 7, "c": "1e3", "d": 1e-5, "e": "no", "f": None, "g": [{"h": "null"}, True], "i": ""}
    source = {"path": write_jsonl(tmp_path / "a.jsonl", ["x"]), "steps": [{"show": options}]}
    tokenloom.prepare(recipe=source, plugin=plugin, output=tmp_path / "out")
    again = ["prepare", "--recipe", tmp_path / "out/recipe.yaml", "--output", tmp_path / "again"]
    assert "--plugin" in cli(*again).err and cli(*again, "--plugin", plugin).code == 0
    assert [row["text"] for row in rows_of(tmp_path / "again")] == [repr(options)]


def test_a_folder_on_the_hub_is_read_by_its_card(tmp_path, hub, load):
    rows = [{"text": text, "date": "2020-01-02T03:04:05Z"} for text in sentences(30)]
    texts, out = write_jsonl(tmp_path / "a.jsonl", rows), tmp_path / "out"
    tokenloom.prepare(texts, out, validation_units=40, units_per_shard=200, keep_fields="date")
    hub.commit("me/data", {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()})
    assert load("me/data") == {split: rows_of(out, split) for split in ("train", "validation")}
    tokenloom.export(dataset="me/data", output=tmp_path / "back")
    assert read_rows(tmp_path / "back", "*.gz") == rows_of(out)


def test_the_recipe_pins_a_dataset_on_the_hub(tmp_path, hub):
    hub.commit("me/data", {"train.jsonl": b'{"text": "old"}\n'})
    tokenloom.prepare(dataset="me/data", output=tmp_path / "out")
    hub.commit("me/data", {"train.jsonl": b'{"text": "new"}\n'})
    tokenloom.prepare(recipe=tmp_path / "out/recipe.yaml", output=tmp_path / "again")
    assert [row["text"] for row in rows_of(tmp_path / "again")] == ["old"]
    assert (
        yaml.safe_load((tmp_path / "out/recipe.yaml").read_text())["revision"]
        in (tmp_path / "out/README.md").read_text()
    )


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a", "7", "2020-01-02"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES), min_size=1, max_size=5), st.integers(0, 5))
def test_a_shape_owes_nothing_to_where_rows_are_cut(rows, cut):
    rows = [decoded(json.dumps(row).encode()) for row in rows]
    assert joined([shape_of(rows[cut:]), shape_of(rows[:cut])]) == shape_of(rows)
