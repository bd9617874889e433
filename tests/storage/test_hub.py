import pytest

from corpusio import storage
from corpusio.errors import InputError, StorageError, UsageError
from corpusio.sources.hub import stream_rows, unpinned
from corpusio.sources.listing import list_source
from corpusio.sources.source import Source

ROW = '{"text": "a"}\n'
CARD = """---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: test, path: en/test-*}
- config_name: de
  data_files: de/*.csv
  sep: ";"
---
"""
CSVS = {
    "en/train-0.csv": "text\na\n",
    "en/test-0.csv": "text\nb\n",
    "de/x [1].csv": "id;text\n1;c,d\n",
    "de/y.csv": "id;text\n2;e\n",
}


def rows(source, file):
    return [row for table in stream_rows(source, file) for row in table.to_pylist()]


def test_a_dataset_is_listed_at_a_commit_and_read_there_after_the_branch_moves(hub):
    first = hub.commit("me/data", {"data/train-0.jsonl": ROW, "data/train-1.jsonl": ROW * 2, "data/test-0.jsonl": ROW})
    before = list_source(Source(dataset="me/data"))
    assert before.commit == first
    assert [(file.entry.url, file.kind, file.size) for file in before.files] == [
        (f"hf://datasets/me/data@{first}/data/train-0.jsonl", "jsonl", 14),
        (f"hf://datasets/me/data@{first}/data/train-1.jsonl", "jsonl", 28),
    ]
    hub.commit("me/data", {"data/train-1.jsonl": ROW * 3})
    assert storage.read(before.files[1].entry) == ROW.encode() * 2
    after = list_source(Source(dataset="me/data"))
    assert [a.entry.version == b.entry.version for a, b in zip(after.files, before.files, strict=True)] == [True, False]
    assert list_source(Source(dataset="me/data", revision=first)) == before


def test_listing_a_dataset_makes_no_request_per_file(hub):
    hub.commit("me/data", {f"data/train-{n:03}.jsonl": ROW for n in range(150)})
    assert len(list_source(Source(dataset="me/data")).files) == 150
    assert len(hub.requests) < 40


def test_a_configuration_with_options_is_read_by_datasets_one_file_at_a_time(hub):
    hub.commit("me/data", {"README.md": CARD, **CSVS})
    assert [file.kind for file in list_source(Source(dataset="me/data", config="en", split="test")).files] == ["csv"]
    source = Source(dataset="me/data", config="de")
    files = list_source(source).files
    hub.commit("me/data", {"de/y.csv": "id;text\n3;later\n"})
    assert [file.kind for file in files] == ["datasets", "datasets"]
    assert [rows(source, file) for file in files] == [[{"id": 1, "text": "c,d"}], [{"id": 2, "text": "e"}]]


def test_a_local_folder_is_a_dataset_too(hub, tmp_path):
    (tmp_path / "train.txt").write_text("one\ntwo\n")
    (tmp_path / "test.txt").write_text("three\n")
    source = Source(dataset=str(tmp_path))
    (file,) = list_source(source).files
    assert rows(source, file) == [{"text": "one"}, {"text": "two"}]
    with pytest.raises(UsageError, match="--revision"):
        list_source(Source(dataset=str(tmp_path), revision="main"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "me/absent"}, "not on the Hub"),
        ({"dataset": "./absent"}, "not a folder"),
        ({"revision": "v9"}, "no revision 'v9'"),
        ({}, "several configurations. Set --config to one of: en, de"),
        ({"config": "fr"}, "no configuration 'fr'. Set --config to one of: en, de"),
        ({"config": "en", "split": "dev"}, "no 'dev' split. Set --split to one of: train, test"),
    ],
)
def test_a_wrong_name_lists_the_choices(hub, options, message):
    hub.commit("me/data", {"README.md": CARD, **CSVS})
    with pytest.raises(InputError, match=message):
        list_source(Source(**{"dataset": "me/data", **options}))


def test_a_datasets_script_is_never_run(hub, tmp_path):
    hub.commit("me/data", {"data.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    with pytest.raises(InputError, match="runs no dataset's code"):
        list_source(Source(dataset="me/data"))
    assert not (tmp_path / "ran").exists()


def test_a_gated_dataset_needs_the_token(hub, monkeypatch):
    hub.commit("me/data", {"train.jsonl": ROW})
    hub.gated["me/data"] = "open-sesame"
    with pytest.raises(StorageError, match=r"gated.*HF_TOKEN"):
        list_source(Source(dataset="me/data"))
    with pytest.raises(StorageError, match=r"gated.*HF_TOKEN"):
        storage.read("hf://datasets/me/data/train.jsonl")
    monkeypatch.setenv("HF_TOKEN", "open-sesame")
    assert storage.read(list_source(Source(dataset="me/data")).files[0].entry) == ROW.encode()


def test_hub_urls_are_globbed_in_pages_at_a_revision(hub):
    hub.commit("me/data", {"d/main.jsonl": ROW})
    commit = hub.commit("me/data", {f"d/{n} é.jsonl": ROW for n in range(5)}, branch="refs/convert/parquet")
    hub.page_size = 2
    hub.fail(429, pattern="cursor")
    listing = list_source(Source(path=("hf://datasets/me/data/d/*.jsonl",), revision="refs/convert/parquet"))
    assert listing.commit == commit
    assert [unpinned(f.entry.url) for f in listing.files] == [f"hf://datasets/me/data/d/{n} é.jsonl" for n in range(5)]
    assert list_source(Source(path=("hf://datasets/me/data@refs/convert/parquet/d",))) == listing
    hub.drop(after=5, pattern="resolve")
    assert storage.read(listing.files[0].entry) == ROW.encode()


def test_a_models_files_are_read(hub):
    hub.commit("me/model", {"tokenizer.json": "{}"}, kind="models")
    assert storage.read("hf://me/model/tokenizer.json") == b"{}"
    assert storage.stat("hf://me/model/absent.json") is None


def test_unpinned_drops_only_a_hub_revision():
    assert unpinned("hf://datasets/me/data@abc/x@y.jsonl") == "hf://datasets/me/data/x@y.jsonl"
    assert unpinned("gs://bucket/data@abc/x.jsonl") == "gs://bucket/data@abc/x.jsonl"
