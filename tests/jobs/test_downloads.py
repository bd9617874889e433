"""How much a job downloads, counted at the server."""

import gzip
import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenloom
from corpusio import storage
from corpusio.sources.files import InputFile, Piece, Slice
from corpusio.storage import Entry, downloads
from pipelines.ledger.sample import least_pieces
from tests.helpers import manifest_of, sentences, shard_bytes
from tests.reading.test_arrow_stores import arrow, padded


def sent(web):
    """Bytes, counting every range as taken to its end."""
    ranges = ((re.findall(r"\d+", each.headers["Range"]), web.files[each.path[1:]]) for each in web.requests)
    return sum(len(data[int(first) : int(last) + 1]) for (first, last), data in ranges)


def least(*sizes):
    files = (InputFile(Entry(f"/{number}", size, ""), "jsonl") for number, size in enumerate(sizes))
    return least_pieces([Piece((Slice(file, number),)) for number, file in enumerate(files)], 0, "web")


def test_only_large_pieces_lower_the_least_sample():
    assert least(*[320 * 10**6] * 1024) == least(*[15 * 10**9] * 30) == 4
    assert least(*[100 * 10**6] * 1024) == 10
    assert least(*[64 << 20] * 1024) == least(900 * 10**6, *[32 << 20] * 70) == 64


def packed(texts):
    return gzip.compress("".join(json.dumps({"text": text}) + "\n" for text in texts).encode())


def as_parquet(texts):
    pq.write_table(pa.table({"text": texts}), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.long
@pytest.mark.parametrize(("suffix", "spell", "workers"), [("jsonl.gz", packed, 2), ("parquet", as_parquet, 1)])
def test_a_small_budget_fetches_few_large_files_once(web, tmp_path, file_pieces, tune, suffix, spell, workers):
    files = {f"{n:03}.{suffix}": spell(sentences(300, f"file{n}-", seed=n)) for n in range(70)}
    size = sum(map(len, files.values())) / len(files)
    tune(large_piece=1000, enough_sampled_bytes=5.5 * size)
    for name, data in files.items():
        storage.write(str(tmp_path / "data"), name, data)
    urls, options = [web.put(*each) for each in files.items()], {"train_units": 900, "validation_units": 100}
    tokenloom.prepare(urls, tmp_path / "web", name="data", workers=workers, **options)
    tokenloom.prepare(tmp_path / "data", tmp_path / "disk", workers=1, **options)
    (source,) = manifest_of(tmp_path / "web")["sources"]
    assert source["pieces_read"] == 6 and sent(web) <= source["bytes_read"] + len(files)  # listing takes a byte of each
    assert shard_bytes(tmp_path / "web") == shard_bytes(tmp_path / "disk")
    assert not list((tmp_path / "web").glob(".tokenloom*"))


@pytest.mark.long
@pytest.mark.parametrize(("job", "layout", "rows"), [("prepare", "file", 300), ("count", "stream", 5)])
def test_an_arrow_file_is_fetched_once(web, tmp_path, job, layout, rows):
    url = web.put("rows.arrow", data := arrow(layout, padded(8 << 20, rows)))
    options = {"unit": "documents", "train_units": 300} if job == "prepare" else {}
    assert getattr(tokenloom, job)(url, output=tmp_path, workers=2, **options).totals.documents == 300
    assert len(data) <= sent(web) < 1.01 * len(data)
    assert not list(tmp_path.glob(".tokenloom*"))


def read(entry):
    with downloads.open_input(entry) as stream:
        return stream.read()


def test_a_damaged_block_of_a_copy_is_fetched_again(web, tmp_path):
    entry = storage.stat(web.put("a", data := bytes(range(251)) * 4000))
    with downloads.using(downloads.Downloads(str(tmp_path), 0)), downloads.adding():
        assert read(entry) == data
        (folder,) = tmp_path.iterdir()
        web.requests.clear()
        assert read(entry) == data and not web.requests
        shutil.copy(folder / str(2**18), folder / "0")
        assert read(entry) == data and sent(web) == 2**18


def test_copies_give_way_on_a_disk_that_fills_up(web, tmp_path, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in tmp_path.glob("*/*"))

    monkeypatch.setattr(downloads, "free_space", lambda _: 10_000 - used())
    with downloads.using(downloads.Downloads.of(str(tmp_path))), downloads.adding():
        for number in range(20):
            assert read(storage.stat(web.put(str(number), data := bytes([number]) * 1000))) == data
            assert 0 < used() < 6000


def test_scratch_in_a_bucket_keeps_what_the_web_gave(web, gcs):
    entry = storage.stat(web.put("a", b"some text"))
    with downloads.using(downloads.Downloads.of(gcs)):
        with downloads.adding(alone=entry):
            read(entry)
        web.requests.clear()
        assert read(entry) == b"some text" and not web.requests
