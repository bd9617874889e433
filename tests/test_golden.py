"""What a seed picks, and in what order, is the same in every release.

The checksums in `golden.json` come from commit 185df48 and are never regenerated: a failure here means that users'
corpora would be reshuffled. To print those of some cases, or of all:

    python -m tests.test_golden [CASE]...

A new case takes its entry from that command, run with this file in a checkout of that commit.
"""

import csv
import gzip
import hashlib
import json
import re
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from tests.helpers import manifest_of, write_jsonl

HERE = Path(__file__).parent
MIB = 2**20  # the size of a piece, in a source of up to 128 of them
WORDS = ["the", "a", "of", "class", "object", "value", "name", "list", "is", "to", "in", "café", "loop", "one", "more"]
INDEX_COLUMNS = [
    *("source", "file", "row", "from_byte", "epoch", "chunk", "last", "truncated"),
    *("hash", "bytes", "chars", "words", "tokens"),
]


def texts(tag, count):
    """Distinct texts of 2 to 25 words. SHA-256 draws them, since `random` may change between Pythons."""
    draws = (hashlib.sha256(f"{tag}{n}".encode()).digest() for n in range(count))
    return [
        " ".join([f"{tag}{n}", *(WORDS[byte % len(WORDS)] for byte in draw[1 : 2 + draw[0] % 24])])
        for n, draw in enumerate(draws)
    ]


def padded(rows, size):
    """Rows that take about `size` bytes, so that a file has several slices and yet little to encode."""
    padding = "x" * (int(size) // len(rows) - 100)
    return [(row if isinstance(row, dict) else {"text": row}) | {"padding": padding} for row in rows]


def write_tables(folder):
    """Uncompressed, and about 3 MiB each: no library's change of a few bytes can alter the number of slices."""
    table = pa.Table.from_pylist(padded([*texts("row", 150), "", *texts("later", 150)], 3 * MIB))
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, folder / "groups.parquet", row_group_size=37, **plain)
    pq.write_table(table, folder / "one-group.parquet", **plain)
    for name, writer in (("file.arrow", pa.ipc.new_file), ("stream.arrow", pa.ipc.new_stream)):
        with writer(str(folder / name), table.schema) as sink:
            sink.write_table(table, max_chunksize=37)
    with open(folder / "rows.csv", "w", newline="", encoding="utf-8") as sink:
        csv.writer(sink).writerows([table.column_names, *(row.values() for row in table.to_pylist())])


def write_plain_text(folder):
    """Plain text has no field for padding, so blank lines make up the size."""
    blank = " " * (3 * MIB // 300 - 100) + "\n"
    lines = texts("line", 300)
    (folder / "lines.txt").write_bytes("".join(f"{line}\n{blank}" for line in lines).encode())
    (folder / "paragraphs.txt").write_bytes("".join(f"{line}\nand more\n{blank}" for line in lines).encode())
    (folder / "separated.txt").write_bytes("".join(f"{line}\nmore<end>{blank}<end>" for line in lines).encode())
    (folder / "files").mkdir()
    for number, text in enumerate(texts("file", 190)):
        (folder / f"files/{number:03}.txt").write_bytes(text.encode())


def write_inputs(folder):
    web, books, code = texts("web", 500), texts("book", 200), texts("code", 60)
    for name in ("rows.jsonl", "lines.json"):
        write_jsonl(folder / name, padded(texts("row", 300), 3 * MIB))
    (folder / "rows.jsonl.gz").write_bytes(gzip.compress((folder / "rows.jsonl").read_bytes(), compresslevel=0))
    (folder / "array.json").write_text(json.dumps(padded(texts("row", 300), 3 * MIB)))
    write_tables(folder)
    write_plain_text(folder)

    rows = [json.dumps(row) for row in padded(texts("row", 300), 3 * MIB)]
    faults = ['{"text": ""}', "{broken", "", '{"title": "no text"}', '{"text": null}', "[1]", '{"text": " "}']
    lines = (f"{row}\n{faults[n // 4 % len(faults)]}\n" if n % 4 == 0 else f"{row}\n" for n, row in enumerate(rows))
    (folder / "faulty.jsonl").write_text("".join(lines))

    # Two files that share a piece, one of three slices, an empty one, and one more.
    write_jsonl(folder / "web/a.jsonl", web[:50])
    write_jsonl(folder / "web/b.jsonl", web[50:100])
    write_jsonl(folder / "web/c.jsonl", padded(web[100:400], 3 * MIB))
    write_jsonl(folder / "web/d.jsonl", [])
    write_jsonl(folder / "web/e.jsonl", web[400:])
    write_jsonl(folder / "books/a.jsonl", padded(books[:150], 2 * MIB))
    write_jsonl(folder / "books/b.jsonl", books[150:])
    write_jsonl(folder / "code.jsonl", [{"text": text, "id": number} for number, text in enumerate(code)])
    mirror = texts("mirror", 80)
    write_jsonl(folder / "mirror/a.jsonl", padded([*mirror[:60], *web[::5], *mirror[:20]], 2 * MIB))
    write_jsonl(folder / "mirror/b.jsonl", [*mirror[40:], *web[::7]])
    write_jsonl(folder / "held/a.jsonl", padded([*texts("held", 60), *web[::25]], 2 * MIB))
    write_jsonl(folder / "held/b.jsonl", [*texts("kept", 30), *texts("held", 5)])

    # 90 pieces of 20 rows: 60 whole files, and one of 30 slices. In the field `repeated`, 3 rows in 5 are copies.
    large = [
        {"text": text, "repeated": text if n % 5 < 2 else "the same few words as in so many other rows of this source"}
        for n, text in enumerate(texts("large", 1800))
    ]
    for number in range(60):
        write_jsonl(folder / f"large/{number:02}.jsonl", padded(large[20 * number : 20 * number + 20], 0.7 * MIB))
    write_jsonl(folder / "large/30-sliced.jsonl", padded(large[1200:], 29.95 * MIB))


# How many pieces each input is cut into. Each case checks it, so that none quietly stops testing what it names.
PIECES = {
    **dict.fromkeys(["rows.jsonl", "lines.json", "faulty.jsonl", "groups.parquet", "one-group.parquet"], 3),
    **dict.fromkeys(["file.arrow", "stream.arrow", "lines.txt", "paragraphs.txt", "separated.txt", "files"], 3),
    **dict.fromkeys(["rows.jsonl.gz", "array.json", "rows.csv", "code.jsonl"], 1),
    "web": 5,
    "books": 3,
    "mirror": 3,
    "held": 3,
    "large": 90,
}
TOKENS = {"unit": "tokens", "tokenizer": str(HERE / "stored/format-1/tok"), "format": ["jsonl", "llmc", "megatron"]}


def source(path, **options):
    return {"name": path.split(".")[0], "path": path, **options}


def recipe(*sources, **settings):
    return {"name": "golden", "unit": "words", "sources": list(sources), **settings}


def kind(path, **options):
    """A budget makes the ranks matter, besides the shuffle."""
    return recipe(source(path, **options), train_units=2000)


WEB, BOOKS, CODE, MIRROR, LARGE = map(source, ["web", "books", "code.jsonl", "mirror", "large"])
CASES = {
    "jsonl": kind("rows.jsonl"),
    "json-lines": kind("lines.json"),
    "json-array": kind("array.json"),
    "parquet-groups": kind("groups.parquet"),
    "parquet-shared-group": kind("one-group.parquet"),
    "arrow-file": kind("file.arrow"),
    "arrow-stream": kind("stream.arrow"),
    "text-lines": kind("lines.txt", documents="line"),
    "text-paragraphs": kind("paragraphs.txt", documents="paragraph"),
    "text-separator": kind("separated.txt", separator="<end>"),
    "text-files": kind("files"),
    "gzip": kind("rows.jsonl.gz"),
    "csv": kind("rows.csv"),
    "empty-and-rejected-rows": kind("faulty.jsonl", on_bad_row="skip"),
    "everything": recipe(WEB, BOOKS, CODE | {"id_field": "id"}, **TOKENS, units_per_shard=20_000),
    "another-seed": recipe(WEB, BOOKS, train_units=3000, validation_units=200, seed=7),
    "weights": recipe(WEB | {"weight": 2.5}, BOOKS, CODE | {"train_units": 700}, **TOKENS, train_units=12_001),
    "no-mix": recipe(WEB, BOOKS, train_units=3000, no_mix=True, units_per_shard=1000),
    "no-shuffle": recipe(WEB, BOOKS, CODE, no_shuffle=True),
    "no-shuffle-budget": recipe(WEB, BOOKS, **TOKENS, train_units=8000, validation_units=500, no_shuffle=True),
    "unit-documents": recipe(WEB, BOOKS, unit="documents", train_units=201, validation_units=10),
    "unit-bytes": recipe(WEB, BOOKS, unit="bytes", train_units=9000, validation_units=700),
    "take-all": recipe(WEB, CODE, train_units=4000, on_short="take-all"),
    "sample-small-budget": recipe(LARGE, train_units=1000),
    "sample-middling-budget": recipe(LARGE, train_units=10_500),
    "sample-tokens": recipe(LARGE, **TOKENS, train_units=5000, no_shuffle=True),
    "sample-widened-by-max-epochs": recipe(LARGE | {"max_epochs": 0.14}, train_units=2900),
    "sample-widened-by-dedup": recipe(LARGE | {"text_field": "repeated"}, train_units=8800, dedup=True),
    "sample-full": recipe(LARGE, train_units=1000, sample="full"),
    "sample-full-validation": recipe(LARGE, train_units=1000, validation_units=300, sample="full"),
    "sample-beside-validation": recipe(LARGE, BOOKS | {"validation_units": 200}, train_units=2000),
    "epochs": recipe(BOOKS | {"max_epochs": 3}, unit="documents", train_units=480),
    "epochs-no-shuffle": recipe(BOOKS | {"max_epochs": 3}, unit="documents", train_units=480, no_shuffle=True),
    "epochs-in-a-mix": recipe(WEB, BOOKS | {"max_epochs": 2.4}, **TOKENS, train_units=36_000, validation_units=400),
    "dedup": recipe(WEB, MIRROR, dedup=True),
    "dedup-budget": recipe(MIRROR, WEB, **TOKENS, train_units=8000, dedup=True),
    "dedup-epochs": recipe(WEB, MIRROR | {"max_epochs": 3}, train_units=5600, dedup=True),
    "dedup-beside-validation": recipe(WEB, MIRROR, BOOKS | {"validation_units": 300}, dedup=True),
    "chunks-of-tokens": recipe(WEB, BOOKS, **TOKENS, train_units=8000, validation_units=500, max_length=32),
    "whole-chunks-of-tokens": recipe(WEB, BOOKS, **TOKENS, train_units=8000, max_length=32, drop_remainder=True),
    "chunks-of-words": recipe(WEB, BOOKS, **TOKENS | {"unit": "words"}, train_units=3000, max_length=8),
    "whole-chunks-of-words": recipe(WEB, train_units=3001, validation_units=300, max_length=8, drop_remainder=True),
    "whole-chunks-no-budget": recipe(WEB, max_length=8, drop_remainder=True),
    "validation": recipe(WEB, BOOKS, **TOKENS, validation_units=1000),
    "validation-with-copies": recipe(WEB, MIRROR, train_units=3000, validation_units=600),
    "only-validation": recipe(WEB, BOOKS, train_units=3000, validation_units=300, only="validation"),
    "own-validation": recipe(WEB | {"validation_path": "held"}, BOOKS),
    "own-validation-budget": recipe(
        WEB | {"validation_path": "held"}, **TOKENS, train_units=8000, validation_units=2000
    ),
}


# `datasets` could not open this case's two splits together, so its first training row has since gained `input_ids`.
GAINED_IDS = {("validation", "golden-train-00000000.jsonl.gz")}


def decoded(case, path):
    """A shard's content. Compressed bytes are left out, since they vary with the library that wrote them."""
    if path.suffix == ".index":
        columns = pq.read_table(path, columns=INDEX_COLUMNS).to_pydict()
        return json.dumps(columns, default=bytes.hex).encode()
    if (case, path.name) in GAINED_IDS:
        return re.sub(rb',"input_ids":\[[\d,]+\]', b"", gzip.decompress(path.read_bytes()), count=1)
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def outcome(case, inputs, output):
    """Runs a case. Gives a checksum for each shard, and what the manifest says of each source."""
    path = inputs / f"{case}.yaml"
    path.write_text(json.dumps(CASES[case]))
    tokenloom.prepare(recipe=path, output=output, workers=1)

    found = {}
    for given, record in zip(CASES[case]["sources"], manifest_of(output)["sources"], strict=True):
        assert record["pieces"] == PIECES[given["path"]] + PIECES.get(given.get("validation_path"), 0)
        found[f"{record['name']} pieces_read"] = record["pieces_read"]
        found[f"{record['name']} rows"] = {key: record["rows"][key] for key in ("read", "empty", "rejected")}
        for split, counts in record["splits"].items():
            found[f"{record['name']} {split}"] = {key: counts[key] for key in ("got", "available", "dropped")}
    for pattern in ("jsonl/*.gz", "llmc/*.bin", "megatron/*.bin", "megatron/*.idx", ".index/*.index"):
        for shard in sorted(output.glob(pattern)):
            found[str(shard.relative_to(output))] = hashlib.sha256(decoded(case, shard)).hexdigest()[:16]
    return found


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    write_inputs(folder)
    return folder


@pytest.fixture(scope="module")
def golden():
    return json.loads((HERE / "golden.json").read_text())


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_a_seed_picks_what_it_did_in_the_first_release(case, inputs, golden, tmp_path):
    assert outcome(case, inputs, tmp_path / "out") == golden[case]


def test_no_case_is_dropped(golden):
    assert list(golden) == list(CASES)


def print_checksums(cases):
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        entries = []
        for case in cases:
            found = outcome(case, folder, folder / "out" / case)
            lines = ",\n".join(f'    "{key}": {json.dumps(value)}' for key, value in found.items())
            entries.append(f'  "{case}": {{\n{lines}\n  }}')
    print("{\n" + ",\n".join(entries) + "\n}")


if __name__ == "__main__":
    print_checksums(sys.argv[1:] or CASES)
