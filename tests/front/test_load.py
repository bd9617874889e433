import datasets
import pyarrow.parquet as pq
import pytest
from datasets.distributed import split_dataset_by_node

import tokenloom
from tests.helpers import sentences, texts_of, write_jsonl


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("load used the network"))


@pytest.fixture(scope="module")
def folders(tmp_path_factory, bpe):
    root = tmp_path_factory.mktemp("load")
    data = write_jsonl(root / "web.jsonl", [{"text": text, "n": n} for n, text in enumerate(sentences(30))])
    options = {"tokenizer": bpe, "keep_fields": "n", "units_per_shard": 300, "workers": 1}
    tokenloom.prepare(data, root / "both", format="parquet,jsonl", **options)
    tokenloom.prepare(data, root / "packed", format="parquet", pack=64, **options)
    return root


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("name", "format", "columns"),
    [("both", "parquet", ["input_ids", "source", "n"]), ("packed", None, ["input_ids", "seq_lengths", "n"])],
)
def test_parquet_gives_the_files_rows_in_order(folders, name, format, columns, streaming):
    files = sorted((folders / name).glob("parquet/*"))
    loaded = tokenloom.load(folders / name, format=format, streaming=streaming)
    assert len(files) > 1 and loaded.column_names == columns
    assert list(loaded) == [row for file in files for row in pq.read_table(file).to_pylist()]


def test_a_stream_of_text_is_dealt_out_by_shard_and_is_not_copied(folders, tmp_path):
    stream, texts = tokenloom.load(folders / "both", streaming=True), texts_of(folders / "both")
    assert isinstance(stream, datasets.IterableDataset) and [row["text"] for row in stream] == texts
    assert (count := stream.num_shards) == len(list(folders.glob("both/jsonl/*.gz")))
    assert [row["text"] for rank in range(count) for row in split_dataset_by_node(stream, rank, count)] == texts
    assert not list(tmp_path.rglob("*.arrow"))


@pytest.mark.parametrize(
    ("format", "message"), [("jsonl", "holds no prepared jsonl. Run"), ("llmc", "choose from jsonl, parquet")]
)
def test_a_format_that_it_cannot_open(folders, format, message):
    with pytest.raises(tokenloom.UsageError, match=message):
        tokenloom.load(folders / "packed", format=format)


def test_a_formats_own_folder_leads_to_the_prepared_one(folders):
    with pytest.raises(tokenloom.UsageError, match=r"Give the folder itself, .*/packed\.$"):
        tokenloom.load(folders / "packed/parquet")
