"""Memory must not grow with the corpus. Each job here would take gigabytes if it held a row per document."""

import gzip
import json
import random

import pytest

from benchmarks.timing import measure
from tests.helpers import COMMAND, WORDS, sentences, texts_of
from tests.jobs.support import recipe

pytestmark = pytest.mark.slow
GIGABYTE = 10**9


def prepare(*arguments, most=GIGABYTE):
    run = measure([COMMAND, "prepare", *map(str, arguments), "--workers", "2", "--json"])
    assert run.peak_bytes < most
    return json.loads(run.stdout)


def test_twenty_million_tiny_documents_with_dedup(tmp_path, bpe):
    with (tmp_path / "tiny.jsonl").open("w") as file:
        file.writelines(f'{{"text":"n{n % 19_000_000}"}}\n' for n in range(20_000_000))
    options = ["--dedup", "--tokenizer", bpe, "--format", "llmc,megatron", "--unit", "documents"]
    options += ["--validation-units", 1000, "--units-per-shard", "20M"]
    counts = prepare(tmp_path / "tiny.jsonl", "--output", tmp_path / "out", *options)
    assert (counts["rows"]["read"], counts["totals"]["documents"]) == (20_000_000, 19_000_000)


def test_one_text_repeated_a_million_times_gets_its_fair_share(tmp_path):
    repeated, chance = "the same boilerplate again " * 40, random.Random(0)
    with gzip.open(tmp_path / "skewed.jsonl.gz", "wt", compresslevel=1) as file:
        for n in range(1_250_000):
            file.write(json.dumps({"text": repeated if n % 5 else f"{n} {chance.choice(WORDS)}"}) + "\n")
    prepare(tmp_path / "skewed.jsonl.gz", "--output", tmp_path / "all")
    prepare(tmp_path / "skewed.jsonl.gz", "--output", tmp_path / "some", "--unit", "documents", "--train-units", "10k")
    assert 7800 < texts_of(tmp_path / "some").count(repeated) < 8200


def test_a_document_at_the_size_limit(tmp_path, bpe):
    chance = random.Random(0)
    (tmp_path / "book.txt").write_text(text := " ".join(chance.choices(WORDS, k=12_000_000)))
    options = ["--tokenizer", bpe, "--format", "jsonl,llmc", "--unit", "words", "--max-length", 512]
    counts = prepare(tmp_path / "book.txt", "--output", tmp_path / "out", *options)
    assert counts["totals"]["bytes"] == len(text) > 60_000_000


def test_two_thousand_sources(tmp_path):
    data = {f"s{n}": sentences(20, f"s{n}-", seed=n) for n in range(2000)}
    mix = recipe(tmp_path, data, train_units="400k", validation_units=20, dedup=True)
    counts = prepare("--recipe", mix, "--output", tmp_path / "out", most=GIGABYTE // 2)
    assert counts["totals"]["words"] == 440_000


def test_a_page_with_a_million_variants(tmp_path):
    chance = random.Random(0)
    page = " ".join(f"w{chance.randrange(10**4)}" for _ in range(60))
    with gzip.open(tmp_path / "variants.jsonl.gz", "wt", compresslevel=1) as file:  # one piece
        file.writelines(f'{{"text":"{page} {n}"}}\n' for n in range(1_000_000))
    counts = prepare(tmp_path / "variants.jsonl.gz", "--output", tmp_path / "out", "--near-dedup", most=GIGABYTE * 0.7)
    assert counts["totals"]["documents"] == 1


def test_packing_eight_million_tiny_documents(tmp_path, bpe):
    with (tmp_path / "tiny.jsonl").open("w") as file:
        file.writelines(f'{{"text":"n{n}"}}\n' for n in range(8_000_000))
    options = ["--tokenizer", bpe, "--format", "parquet,llmc", "--pack", 2048]
    counts = prepare(tmp_path / "tiny.jsonl", "--output", tmp_path / "out", *options)
    assert counts["totals"]["documents"] == 8_000_000
    assert counts["padding_tokens"] < 0.004 * counts["training_tokens_count"]


def test_one_giant_repository_among_many_rows_that_have_none(tmp_path, coder):
    texts = [" ".join(sentences(40, seed=n)) for n in range(50)]
    with gzip.open(tmp_path / "code.jsonl.gz", "wt", compresslevel=1) as file:
        file.writelines(f'{{"text":"{n} {texts[n % 50]}","repo":"giant","path":"{n}.c"}}\n' for n in range(100_000))
        file.writelines(f'{{"text":"n{n}"}}\n' for n in range(300_000))
    options = ["--tokenizer", coder, "--format", "jsonl,llmc", "--group-by", "repo", "--fim", 0.5]
    counts = prepare(tmp_path / "code.jsonl.gz", "--output", tmp_path / "out", *options, most=GIGABYTE * 0.7)
    assert counts["totals"]["documents"] == 300_001 and counts["totals"]["bytes"] > 400_000_000
