import gzip
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from tokenizers import Tokenizer, models

import tokenloom
from corpusio import storage
from corpusio.manifests import seal
from corpusio.manifests.manifest import to_json
from tests.helpers import ALL_FORMATS, manifest_of, rows_of, sentences, unsealed, write_jsonl
from tokenizer.encode import Encoder

LLMC, JSONL = "llmc/web_train_000001.bin", "jsonl/web-train-00000001.jsonl.gz"
INDEX, MEGATRON = ".index/web-train-00000001.index", "megatron/web-train-00001"


@pytest.fixture(scope="module")
def original(tmp_path_factory, bpe):
    folder = tmp_path_factory.mktemp("original")
    shutil.copytree(bpe, folder / "tok")
    options = {"format": ALL_FORMATS, "validation_units": 200, "units_per_shard": 1500, "block_size": 64}
    tokenloom.prepare(
        write_jsonl(folder / "web.jsonl", sentences(150)), folder / "out", tokenizer=folder / "tok", **options
    )
    shutil.rmtree(folder / "tok")
    (folder / "web.jsonl").unlink()
    return folder / "out"


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def forge_checksums(out):
    """As a faulty writer would leave them: the manifest agrees with the wrong bytes."""

    def update(manifest):
        for file in [*manifest["files"], *(file for shard in manifest["shards"] for file in shard["files"])]:
            data = (out / file["path"]).read_bytes()
            file.update(size=len(data), xxh3_128=xxhash.xxh3_128_hexdigest(data))

    edit_json(out / "manifest.json", update)
    (out / "manifest.json").write_bytes(to_json(seal.sealed(manifest_of(out))))


def put(path, offset, value):
    data = bytearray(path.read_bytes())
    data[offset : offset + 2] = np.uint16(value).tobytes()
    path.write_bytes(data)


def edit_rows(out, change):
    rows = gzip.decompress((out / JSONL).read_bytes()).splitlines(keepends=True)
    (out / JSONL).write_bytes(gzip.compress(b"".join(change(rows))))


def leak_text(out):
    held_out = next(row for row in rows_of(out, "validation") if "input_ids" not in row)
    edit_rows(out, lambda rows: [json.dumps(held_out).encode() + b"\n", *rows[1:]])


def leak_hash(out):
    table, held_out = pq.read_table(out / INDEX), pq.read_table(out / ".index/web-validation-00000000.index")
    hashes = [held_out["hash"][0].as_py(), *table["hash"].to_pylist()[1:]]
    pq.write_table(
        table.set_column(table.schema.get_field_index("hash"), "hash", pa.array(hashes, pa.binary(16))), out / INDEX
    )


def test_a_copied_folder_verifies_without_its_input_or_tokenizer(out, cli):
    (out / "notes.md").write_text("Notes are no shards.")
    result = cli("verify", out)
    assert (result.code, result.out[:16]) == (0, "OK: 150 examples")
    assert "also holds notes.md" in result.err


DAMAGE = {
    "flipped byte": (lambda out: put(out / LLMC, 1100, 77), LLMC, "checksum"),
    "cut shard": (lambda out: (out / JSONL).write_bytes((out / JSONL).read_bytes()[:-9]), JSONL, "bytes, not"),
    "missing shard": (lambda out: (out / LLMC).unlink(), LLMC, "missing"),
    "missing index": (lambda out: (out / INDEX).unlink(), INDEX, "missing"),
    "missing tokenizer": (
        lambda out: (out / "tokenizer/tokenizer.json").unlink(),
        "tokenizer/tokenizer.json",
        "missing",
    ),
    "stray shard": (lambda out: shutil.copy(out / LLMC, out / "llmc/x_train_9.bin"), "llmc/x_train_9.bin", "not in"),
    **{
        path: (lambda out, path=path: storage.write(str(out), path, b"{}"), path, "not in the manifest")
        for path in ("tokenizer/added_tokens.json", "evidence/notes.txt", ".index/old", "web_train_000009.bin")
    },
    "edited counts": (
        lambda out: edit_json(out / "token-counts.json", lambda counts: counts.update(training_tokens_count=1)),
        "token-counts.json",
        "counts",
    ),
}
FORGED = {
    "header": (lambda out: put(out / LLMC, 8, 5), LLMC, "header"),
    "id out of range": (lambda out: put(out / LLMC, 1030, 60000), LLMC, "id 60000"),
    "marker": (
        lambda out: put(out / f"{MEGATRON}.bin", (out / f"{MEGATRON}.bin").stat().st_size - 2, 9),
        f"{MEGATRON}.bin",
        "marker",
    ),
    "first marker": (
        lambda out: put(out / "llmc/web_train_000000.bin", 1024, 9),
        "llmc/web_train_000000.bin",
        "marker",
    ),
    "another id": (lambda out: put(out / f"{MEGATRON}.bin", 2, 9), f"{MEGATRON}.bin", "ids are not those"),
    "megatron index": (lambda out: put(out / f"{MEGATRON}.idx", 34, 999), f"{MEGATRON}.idx", "index"),
    "lost row": (lambda out: edit_rows(out, lambda rows: rows[:-1]), JSONL, "rows are not"),
    "extra row": (lambda out: edit_rows(out, lambda rows: rows + rows[:1]), JSONL, "more rows"),
    "edited text": (lambda out: edit_rows(out, lambda rows: [r.replace(b"doc", b"dog") for r in rows]), JSONL, "hash"),
    "leaked text": (leak_text, JSONL, "also in validation"),
    "leaked hash": (leak_hash, INDEX, "also in validation"),
    "metadata": (
        lambda out: edit_json(out / "jsonl/web-train-metadata.json", lambda data: data.update(total_units=1)),
        "jsonl/web-train-metadata.json",
        "does not describe",
    ),
    "litdata index": (
        lambda out: edit_json(out / "litdata/train/index.json", lambda data: data["chunks"][0].update(dim=None)),
        "litdata/train/index.json",
        "does not describe",
    ),
    "manifest counts": (
        lambda out: edit_json(out / "manifest.json", lambda data: data["shards"][0]["counts"]["web"].update(words=1)),
        "manifest.json",
        "counts are not",
    ),
    "manifest budget": (
        lambda out: edit_json(out / "manifest.json", lambda data: data["sources"][0]["splits"]["train"].update(got=1)),
        "manifest.json",
        "not its budget",
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_pinned_on_its_file(out, cli, kind):
    damage, path, problem = DAMAGE[kind]
    damage(out)
    result = cli("verify", out)
    fault, verdict = result.out.splitlines()
    assert result.code == 1 and verdict.startswith("FAILED")
    assert fault.startswith(f"{path}: ") and problem in fault


@pytest.mark.long
@pytest.mark.parametrize("kind", FORGED)
def test_wrong_contents_are_found_even_under_right_checksums(out, kind):
    damage, path, problem = FORGED[kind]
    damage(out)
    forge_checksums(out)
    assert any(fault.path == path and problem in fault.problem for fault in tokenloom.verify(out).faults)


def test_exports_are_verified_too(tmp_path):
    out = tmp_path / "out"
    tokenloom.export(write_jsonl(tmp_path / "web.jsonl", sentences(9)), out, num_shards=3, compression="none")
    first, second, _ = sorted(out.glob("*.jsonl"))
    first.write_text(first.read_text() * 2)
    forge_checksums(out)
    second.rename(out / "extra.jsonl")
    assert {fault.path for fault in tokenloom.verify(out).faults} == {first.name, second.name, "extra.jsonl"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=99), "Upgrade"),
        (lambda manifest: manifest.pop("shards"), "damaged"),
        (lambda manifest: manifest["files"][0].update(path="../elsewhere"), "outside its folder"),
    ],
)
def test_a_manifest_that_cannot_be_trusted(out, cli, change, message):
    assert manifest_of(out)["format_version"] == 1
    edit_json(out / "manifest.json", change)
    result = cli("verify", out)
    assert result.code == 1 and message in result.err


@pytest.fixture(scope="module", params=["tokens", "words", "bytes", "chars"])
def budgeted(request, tmp_path_factory, bpe):
    folder = tmp_path_factory.mktemp("budgeted")
    options = {"train_units": 900, "validation_units": 60, "max_length": 12, "units_per_shard": 400, "dedup": True}
    data = write_jsonl(folder / "web.jsonl", sentences(100) * 2)
    tokenloom.prepare(data, folder / "out", tokenizer=bpe, unit=request.param, **options)
    return folder / "out"


@pytest.mark.long
def test_edits_that_the_shards_disprove_are_found_without_a_checksum(budgeted, tmp_path):
    out = shutil.copytree(budgeted, tmp_path / "out")

    def problems(change):
        change(manifest := unsealed(manifest_of(budgeted)))
        (out / "manifest.json").write_text(json.dumps(manifest))
        return " ".join(fault.problem for fault in tokenloom.verify(out).faults if fault.path == "manifest.json")

    assert problems(lambda manifest: None) == ""
    for key, value in (("train_units", 901), ("max_length", 11), ("max_length", 20), ("units_per_shard", 900)):
        assert key in problems(lambda manifest: manifest["settings"].update({key: value}))  # noqa: B023
    assert "validation_units" in problems(lambda m: m["settings"]["sources"][0].update(validation_units=61))
    assert "dropped" in problems(lambda m: m["sources"][0]["splits"]["train"]["dropped"].update(duplicate=1))


@pytest.fixture
def unigram(tmp_path):
    """Its pieces spell its control tokens, as T5's do."""
    pieces = ["<unk>", "</s>", "<pad>", "a", " ", "\n", *"</spd>"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.save(str(path := tmp_path / "tokenizer.json"))
    return path


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "options", "found"),
    [
        ("a </s> a", {"format": "llmc"}, "'</s>' (id 1)"),
        ("a a a a </s>", {"format": "megatron", "max_length": 3}, "'</s>' (id 1)"),
        ("<pad> a", {"format": "parquet,olmo", "pack": 8, "pad_token": "<pad>"}, "'<pad>' (id 2)"),
        ("a </s> a a", {"format": "jsonl", "max_length": 2}, "'</s>' (id 1)"),
        ("a </s> a", {"format": "llmc", "allow_special": True}, None),
        ("a ? a", {"format": "llmc,olmo", "pack": 8, "pad_token": "<pad>"}, None),
        ("a\na", {"format": "llmc", "eos_token": "\n"}, None),
    ],
)
def test_a_control_token_inside_a_document(tmp_path, unigram, monkeypatch, text, options, found):
    def encode(_, texts):
        return [np.array(Tokenizer.from_file(str(unigram)).encode(each).ids, np.uint32) for each in texts]

    real = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", encode)
    data, options = write_jsonl(tmp_path / "web.jsonl", ["a a", text, "a"]), {"eos_token": "</s>"} | options
    tokenloom.prepare(data, tmp_path / "out", tokenizer=unigram, **options)
    monkeypatch.setattr(Encoder, "encode", real)
    problem = f"the control token {found} stands inside a document of web, whose hash is "
    expected = [problem + xxhash.xxh3_128_hexdigest(text.encode())] if found else []
    assert [fault.problem for fault in tokenloom.verify(tmp_path / "out").faults] == expected
