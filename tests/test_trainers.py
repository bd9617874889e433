"""Each trainer's own reader returns exactly the ids that `tokenizers` gives."""

import html
import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.fixtures import BOS, EOS
from tests.helpers import ALL_FORMATS, llmc_ids, manifest_of, reference, rows_of, sentences, write_jsonl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

LONG = "long " + " ".join(sentences(60, "part"))  # several shards' worth


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("LITDATA_DISABLE_VERSION_CHECK", "1")
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    sys.modules.setdefault("streaming.vision", ModuleType("vision"))  # it needs torchvision, and reads no tokens


def litdata_blocks(folder, split, block_size=1):
    from litdata import StreamingDataset, TokensLoader

    blocks = StreamingDataset(str(folder / "litdata" / split), item_loader=TokensLoader(block_size=block_size))
    return [block.tolist() for block in blocks]


def megatron_examples(folder, split):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    parts = [IndexedDataset(str(path.with_suffix(""))) for path in sorted(folder.glob(f"megatron/*-{split}-*.idx"))]
    assert all(part.document_indices.tolist() == list(range(len(part) + 1)) for part in parts)
    return [part[number].tolist() for part in parts for number in range(len(part))]


def datatrove_ids(folder, split, token_size):
    from datatrove.utils.dataset import DatatroveFolderDataset

    rows = DatatroveFolderDataset(str(folder / "datatrove" / split), seq_len=0, token_size=token_size)
    return [rows[number]["input_ids"].item() for number in range(len(rows))]


def parquet_examples(folder, split):
    from datasets import load_dataset

    return list(load_dataset(str(folder / "parquet"), split=split)["input_ids"])


def mds_examples(folder, split):
    from streaming import StreamingDataset

    samples = StreamingDataset(local=str(folder / "mds" / split), batch_size=1)
    return [samples[number]["tokens"].tolist() for number in range(samples.num_samples)]


def olmo_examples(folder, split, token_size):
    from olmo_core.data import NumpyFSLDataset
    from olmo_core.data.utils import iter_document_indices

    examples, dtype = [], {2: np.uint16, 4: np.uint32}[token_size]
    for path in sorted(folder.glob(f"olmo/*-{split}-*.npy")):
        length = path.stat().st_size // token_size
        row = NumpyFSLDataset(
            path, sequence_length=length, dtype=dtype, pad_token_id=0, eos_token_id=1, vocab_size=2**17
        )[0]
        bounds = iter_document_indices(path, use_array_if_local=False, dtype=dtype)
        examples += [row["input_ids"][start:end].tolist() for start, end in bounds]
    return examples


def joined(lists):
    return [item for each in lists for item in each]


def check_readers(folder, split, examples, token_size=2):
    assert mds_examples(folder, split) == examples
    assert olmo_examples(folder, split, token_size) == examples
    assert megatron_examples(folder, split) == examples
    assert parquet_examples(folder, split) == examples
    assert joined(litdata_blocks(folder, split)) == joined(examples)
    assert datatrove_ids(folder, split, token_size) == joined(examples)


def word_tokenizer(folder, words, added):
    """Ids for `words` fillers and then our texts' words, followed by `added` special tokens."""
    texts = [LONG, *sentences(100, "web"), *sentences(100, "books")]
    vocab = [*(f"filler{n}" for n in range(words)), *sorted({word for text in texts for word in text.split()})]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(vocab[-words:])}, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(added)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def mix(cli, tmp_path, tokenizer, *flags, output="out", names=("books", "web")):
    texts = {"web": [*sentences(50, "web"), LONG], "books": sentences(50, "books", seed=1)}
    sources = [
        {"name": name, "path": str(write_jsonl(tmp_path / f"{name}.jsonl", texts[name])), "validation_units": 150}
        for name in names
    ]
    (tmp_path / "mix.yaml").write_text(json.dumps({"name": "mix", "unit": "tokens", "sources": sources}))
    job = ["--recipe", tmp_path / "mix.yaml", "--output", tmp_path / output, "--tokenizer", tokenizer, "--workers", 1]
    done = cli("prepare", *job, "--format", ALL_FORMATS, "--no-decontaminate-validation", *flags)  # LONG quotes `web`
    assert done.code == 0, done.err
    return tmp_path / output, texts


def documents_in(folder, split, texts, encode, eos):
    """The split's documents, encoded from the input. Only their order and a budget's cut are taken from the output."""
    by_tag = {text.split()[0]: text for own in texts.values() for text in own}
    documents = []
    for row in rows_of(folder, split):
        if "input_ids" not in row:
            documents.append([*encode(by_tag[row["text"].split()[0]]), eos])
            continue
        kept = row["input_ids"][:-1]
        assert any(encode(text)[: len(kept)] == kept for text in texts[row["source"]])
        documents.append([*kept, eos])
    return documents


@pytest.mark.parametrize(
    ("words", "added", "eos", "token_size"),
    [
        pytest.param(None, None, EOS, 2, id="byte-level BPE"),
        pytest.param(65_535, ["<eos>"], 65_535, 2, id="the highest 16-bit id"),
        pytest.param(65_535, ["<pad>", "<eos>"], 65_536, 4, id="32 bits by added tokens alone"),
        pytest.param(100_000, ["<eos>"], 100_000, 4, id="32 bits"),
    ],
)
def test_both_splits_of_a_mix(cli, tmp_path, bpe, words, added, eos, token_size):
    tokenizer = word_tokenizer(tmp_path / "words", words, added) if words else bpe
    folder, texts = mix(cli, tmp_path, tokenizer, "--units-per-shard", 100 if words else 120)
    encode, shards = reference(tokenizer), manifest_of(folder)["shards"]
    assert len(encode(LONG)) > 1000
    assert min(Counter((shard["split"], shard["name"]) for shard in shards).values()) > 1
    for split in ("train", "validation"):
        documents = documents_in(folder, split, texts, encode, eos)
        check_readers(folder, split, documents, token_size)
        leading = joined([eos, *ids[:-1]] for ids in documents)
        assert llmc_ids(folder, "train" if split == "train" else "val") == leading
    assert len(rows_of(folder)) + len(rows_of(folder, "validation")) == 101
    assert sum(map(len, documents)) == 300


def in_order(cli, tmp_path, bpe, texts, *flags):
    job = [write_jsonl(tmp_path / "in.jsonl", texts), "--output", tmp_path / "out", "--tokenizer", bpe, "--workers", 1]
    done = cli("prepare", *job, "--format", ALL_FORMATS, "--no-shuffle", *flags)
    assert done.code == 0, done.err
    return tmp_path / "out"


@pytest.mark.parametrize("max_length", [None, 64])
@pytest.mark.parametrize(
    ("markers", "before", "after"),
    [("auto", [], [EOS]), ("eos", [], [EOS]), ("bos", [BOS], []), ("both", [BOS], [EOS]), ("none", [], [])],
)
def test_every_marker_mode_with_a_long_document_whole_or_chunked(
    cli, tmp_path, bpe, markers, before, after, max_length
):
    texts, encode = [*sentences(10), LONG, *sentences(10, "end")], reference(bpe)
    cut = ["--max-length", max_length] if max_length else []
    folder = in_order(cli, tmp_path, bpe, texts, "--markers", markers, "--units-per-shard", 500, *cut)
    documents, step = [[*before, *encode(text), *after] for text in texts], max_length or 10**9
    check_readers(folder, "train", [ids[at : at + step] for ids in documents for at in range(0, len(ids), step)])
    assert llmc_ids(folder) == ([EOS, *joined(documents)[:-1]] if markers == "auto" else joined(documents))
    largest = max(shard["tokens"] for shard in manifest_of(folder)["shards"])
    assert largest < 600 if max_length else largest > 1000


@pytest.mark.parametrize(("block", "per_shard"), [(33, 300), (257, 60), (5000, 300)])
def test_only_the_last_litdata_chunk_loses_tokens(cli, tmp_path, bpe, block, per_shard):
    texts = sentences(60)
    folder = in_order(cli, tmp_path, bpe, texts, "--block-size", block, "--units-per-shard", per_shard)
    ids = joined([*reference(bpe)(text), EOS] for text in texts)
    blocks = litdata_blocks(folder, "train", block)
    assert blocks == [ids[at : at + block] for at in range(0, len(ids) - block + 1, block)]
    assert manifest_of(folder)["litdata_tokens_lost"] == {"train": len(ids) - len(joined(blocks))}
    assert joined(litdata_blocks(folder, "train")) == ids


def test_inspect_counts_offsets_as_each_reader_does(cli, tmp_path, bpe):
    folder, _ = mix(cli, tmp_path, bpe, "--block-size", 40, "--units-per-shard", 120, names=("web", "books"))
    served = {
        "litdata": joined(litdata_blocks(folder, "validation", 40)),
        "megatron": joined(megatron_examples(folder, "validation")),
        "datatrove": datatrove_ids(folder, "validation", 2),
        "parquet": joined(parquet_examples(folder, "validation")),
    }
    assert len(served["litdata"]) == 300 - manifest_of(folder)["litdata_tokens_lost"]["validation"] == 240
    for name, ids in served.items():
        found = cli("inspect", folder, "--tokens", f"validation:0:{len(ids)}", "--format", name, "--json").json
        assert found["ids"] == ids


@pytest.mark.parametrize(("workers", "shuffle"), [(0, False), (2, True)])
def test_parquet_becomes_litdata_batches_in_one_command(cli, tmp_path, bpe, workers, shuffle):
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader

    texts = sentences(200)
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    job = [tmp_path / "in.parquet", "--output", tmp_path / "out", "--tokenizer", bpe, "--workers", 1, "--no-shuffle"]
    assert cli("prepare", *job, "--format", "litdata", "--block-size", 65, "--units-per-shard", 1000).code == 0
    loader = TokensLoader(block_size=65)
    dataset = StreamingDataset(str(tmp_path / "out/litdata/train"), item_loader=loader, shuffle=shuffle)
    batches = list(StreamingDataLoader(dataset, batch_size=4, num_workers=workers))
    assert sum(tuple(batch.shape) != (4, 65) for batch in batches) <= 1  # the last may be short
    ids = joined([*reference(bpe)(text), EOS] for text in texts)
    blocks = [ids[at : at + 65] for at in range(0, len(ids) - 64, 65)]
    assert sorted(joined(batch.long().tolist() for batch in batches)) == sorted(blocks)


@pytest.mark.parametrize(("wide", "name"), [(True, """it's "a" <b> $x\\n"""), (False, "run[1]")])
def test_the_snippets_in_a_report_run(cli, tmp_path, bpe, wide, name):
    tokenizer = word_tokenizer(tmp_path / "words", 100_000, ["<eos>"]) if wide else bpe
    made, texts = mix(cli, tmp_path, tokenizer)
    folder = shutil.move(made, tmp_path / name)
    assert cli("report", folder).code == 0
    opened = {}
    page = (folder / "report.html").read_text()
    snippets = dict(re.findall(r'<code id="load-(\w+)">(.*?)</code>', page, re.DOTALL))
    assert list(snippets) == ALL_FORMATS.split(",")
    if "[" in name:
        del snippets["datatrove"]  # its reader takes the folder's name for a glob, and has no way to escape it
    for format, code in snippets.items():
        exec(html.unescape(code), scope := {})
        opened[format] = scope["dataset"]
    documents = documents_in(folder, "train", texts, reference(tokenizer), 100_000 if wide else EOS)
    ids = joined(documents)
    assert list(opened["jsonl"]["text"]) == [row["text"] for row in rows_of(folder)]
    assert np.concatenate(opened["llmc"]).tolist() == [ids[-1], *ids[:-1]]
    assert opened["litdata"][1].tolist() == ids[1024:2048]
    assert [part[n].tolist() for part in opened["megatron"] for n in range(len(part))] == documents
    assert list(opened["parquet"]["input_ids"]) == documents
    assert opened["mds"][1]["tokens"].tolist() == documents[1]
    assert sum(int(row["label_mask"].sum()) for row in opened["olmo"]) == len(ids)
    if "datatrove" in opened:
        assert opened["datatrove"][1]["input_ids"].tolist() == ids[1025:2050]


def test_the_snippets_in_the_docs_run(cli, tmp_path, bpe, monkeypatch):
    folder, _ = mix(cli, tmp_path, bpe, "--block-size", 1025)
    monkeypatch.chdir(tmp_path)
    sizes = []
    page = (Path(__file__).parents[1] / "docs/reference/formats.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, scope := {})
        sizes.append(len(scope["dataset"]))
    windows, examples = len(llmc_ids(folder)) // 1025, len(rows_of(folder))
    assert sizes == [1, windows, 1, windows, examples, windows + 1, examples, examples]


@pytest.mark.parametrize(("words", "dtype"), [(1000, "uint16"), (100_000, "int32")])
def test_mds_is_what_its_own_writer_gives(cli, tmp_path, words, dtype):
    from streaming import MDSWriter

    tokenizer = word_tokenizer(tmp_path / "words", words, ["<eos>"])
    folder = in_order(cli, tmp_path, tokenizer, ["a " * (length - 1) for length in (2, 255, 256, 65535, 65536)])
    with MDSWriter(out=str(tmp_path / "theirs"), columns={"tokens": f"ndarray:{dtype}"}, size_limit=None) as writer:
        for ids in parquet_examples(folder, "train"):
            writer.write({"tokens": np.array(ids, dtype)})
    for name in ("shard.00000.mds", "index.json"):
        assert (folder / "mds/train" / name).read_bytes() == (tmp_path / "theirs" / name).read_bytes()


def test_every_reader_gives_the_packed_rows(cli, tmp_path, bpe):
    from datasets import load_dataset

    folder, _ = mix(cli, tmp_path, bpe, "--pack", 64, "--units-per-shard", 1000, "--validation-units", 0)
    rows, pad = list(load_dataset(str(folder / "parquet"), split="train")), manifest_of(folder)["layout"]["pad_id"]
    padded = [(row["input_ids"] + [pad] * 64)[:64] for row in rows]
    assert megatron_examples(folder, "train") == mds_examples(folder, "train") == padded
    assert olmo_examples(folder, "train", 2) == litdata_blocks(folder, "train", 64) == padded
    assert datatrove_ids(folder, "train", 2) == llmc_ids(folder) == joined(padded)
