"""What the loader reads, checks and keeps: on a disk, from a bucket and in several processes."""

import gc
import json
import multiprocessing
import os
import shutil
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from corpusio import storage
from corpusio.loading import shards, shared
from corpusio.storage import checked
from tests.helpers import manifest_of, sentences, write_jsonl
from tests.loader.support import ID_FORMATS, everything, expected, flat
from tokenloom import Loader, TokenloomError, prepare

STEP = {"sequence_length": 48, "batch_size": 1}


def train_files(folder, format):
    """The file with each training shard's ids."""
    own = (shard["files"] for shard in manifest_of(folder)["shards"] if shard["split"] == "train")
    return [next(file["path"] for file in files if file["path"].startswith(f"{format}/")) for files in own]


def flip(path):
    with path.open("r+b") as file:
        file.seek(-9, 2)
        byte = file.read(1)[0]
        file.seek(-9, 2)
        file.write(bytes([byte ^ 1]))


def cached(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def cached_bytes(cache):
    with suppress(FileNotFoundError):
        return sum(map(os.path.getsize, cached(cache)))
    return cached_bytes(cache)


def upload(folder, url):
    for path in folder.rglob("*"):
        if path.is_file() and path.relative_to(folder).parts[0] in ("manifest.json", ".index", "llmc", "parquet"):
            storage.write(url, str(path.relative_to(folder)), path.read_bytes())
    return url


def downloads(server, ending):
    gets = (each for each in server.requests if each.method == "GET" and "Range" in each.headers)
    return Counter(each.path.rpartition("/")[2] for each in gets if each.path.endswith(ending))


def soon(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize("damage", [flip, os.remove, lambda path: os.truncate(path, 40)], ids=["flip", "gone", "cut"])
@pytest.mark.parametrize("format", ID_FORMATS)
def test_every_step_before_a_damaged_shard_is_served_and_none_of_it(packed, tmp_path, format, damage):
    folder = shutil.copytree(packed, tmp_path / "copy")
    damage(folder / (path := train_files(folder, format)[2]))
    sound = [shard for shard in manifest_of(folder)["shards"] if shard["split"] == "train"][2]["packed_before"]
    loader, served = Loader(folder, format=format, **STEP), []
    with pytest.raises(TokenloomError, match=f"{path}: .* Restore it"):
        served.extend(loader)
    assert flat(served)["input_ids"] == expected(packed, 48)["input_ids"][: 48 * sound]
    with pytest.raises(TokenloomError, match=path):
        loader[sound]
    shutil.copy(packed / path, folder / path)
    assert flat(loader) == expected(packed, 48)


def test_a_shard_that_changes_while_it_is_open_is_checked_again(plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "copy")
    loader, path = Loader(folder, **STEP), folder / train_files(folder, "llmc")[0]
    first, status = flat([loader[0]]), path.stat()
    time.sleep(0.02)  # a file's times move in ticks
    os.link(path, tmp_path / "backup")
    assert flat([loader[0]]) == first
    time.sleep(0.02)
    flip(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    for each in loader, Loader(folder, **STEP):
        with pytest.raises(TokenloomError, match="its checksum does not match"):
            each[0]


def test_a_damaged_or_abandoned_copy_in_the_cache_is_never_served(plain, cache):
    loader = Loader(plain, format="parquet", **STEP)
    first, (copy,) = flat([loader[0]]), cached(cache)
    status, zeros = copy.stat(), bytes(copy.stat().st_size)
    time.sleep(0.02)
    copy.write_bytes(zeros)
    assert flat([Loader(plain, format="parquet", **STEP)[0]]) == flat([loader[0]]) == first
    del loader
    gc.collect()
    assert cached(cache) == []
    copy.write_bytes(zeros)  # as a power cut may leave it
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert flat([Loader(plain, format="parquet", **STEP)[0]]) == first


def test_a_file_that_is_swept_just_as_it_is_made_is_still_filled_only_once(tmp_path, monkeypatch):
    folder, fills, try_alone, holder = str(tmp_path / "own"), [], shared._try_alone, set()

    def after_a_sweep(file):
        monkeypatch.setattr(shared, "_try_alone", try_alone)
        shared.sweep(folder)
        return try_alone(file)

    monkeypatch.setattr(shared, "_try_alone", after_a_sweep)
    for _ in range(2):
        shared.hold(folder, "shard", lambda: fills.append(1) or [np.zeros(1)], holder)
    assert fills == [1]


def test_a_cache_that_others_can_write_to_is_refused(plain, cache):
    os.mkdir(folder := shared.own_folder(cache))
    os.chmod(folder, 0o777)
    with pytest.raises(TokenloomError, match="Others can write to"):
        Loader(plain, **STEP)[0]


@pytest.mark.parametrize("change", [{"path": "../outside.bin"}, {"path": "llmc/mix_train_000001.bin"}])
def test_a_shard_whose_entry_in_the_manifest_is_wrong_is_refused(plain, tmp_path, change):
    folder, manifest = shutil.copytree(plain, tmp_path / "copy"), manifest_of(plain)
    shard = next(shard for shard in manifest["shards"] if shard["split"] == "train")
    next(file for file in shard["files"] if file["path"].startswith("llmc/")).update(change)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(TokenloomError, match=r"manifest\.json (is damaged|names)"):
        Loader(folder, **STEP)[0]


def test_ranks_read_their_own_shares_and_one_of_them_checks_each_shard(plain, monkeypatch):
    digests, reads, digest, preadv = Counter(), [], checked.digest, os.preadv
    monkeypatch.setattr(checked, "digest", lambda file: digests.update([file.name]) or digest(file))
    monkeypatch.setattr(os, "preadv", lambda *given: reads.append(preadv(*given)) or reads[-1])
    loaders = [Loader(plain, sequence_length=10, batch_size=4, rank=rank, world_size=4) for rank in range(4)]
    for step in range(len(loaders[0])):
        for loader in loaders:
            loader[step]
    assert sum(reads) == len(loaders[0]) * 40 * 2
    assert list(digests.values()) == [1] * len(digests) and len(digests) > 3


def test_a_rank_opens_no_shard_that_lies_in_the_shares_of_others(plain, monkeypatch):
    opened, make = set(), shards._Files.__init__
    monkeypatch.setattr(shards._Files, "__init__", lambda *given: opened.add(given[1].shard.number) or make(*given))
    loader = Loader(plain, sequence_length=10, batch_size=70, rank=0, world_size=70, format="megatron")
    train = [shard for shard in manifest_of(plain)["shards"] if shard["split"] == "train"]
    assert len(list(loader)) == 2
    ends = [shard.get("start", 0) + shard["tokens"] for shard in train]
    assert opened == {sum(end <= offset for end in ends) for offset in (0, 9, 700, 709)}


def _work(loader, steps, results):
    results.put({step: flat([loader[step]]) for step in steps})


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("place", ["disk", "gcs", "s3"])
def test_forked_workers_share_one_loader_that_is_in_use(request, packed, cache, place):
    folder = packed if place == "disk" else upload(packed, f"{request.getfixturevalue(place)}/out")
    loader, context = Loader(folder, format="parquet", cache_size=0, **STEP), multiprocessing.get_context("fork")
    next(batches := iter(loader))
    results = context.Queue()
    workers = [context.Process(target=_work, args=(loader, range(n, len(loader), 3), results)) for n in range(3)]
    for worker in workers:
        worker.start()
    found = {step: batch for _ in workers for step, batch in results.get(timeout=120).items()}
    for worker in workers:
        worker.join()
    assert [label for step in sorted(found) for label in found[step]["labels"]] == expected(packed, 48)["labels"]
    assert len(list(batches)) == len(loader) - 1
    del loader, workers, worker, batches
    assert soon(lambda: gc.collect() is None or not cached(cache))


def test_a_fork_goes_on_with_an_iteration_that_its_parent_began(packed, tune):
    tune(prefetched_steps=2)
    context, batches = multiprocessing.get_context("fork"), iter(Loader(packed, **STEP))
    first, results = next(batches), context.Queue()
    context.Process(target=lambda: results.put(flat([first, *batches])), daemon=True).start()
    assert results.get(timeout=30) == flat([first, *batches]) == expected(packed, 48)


@pytest.mark.long
def test_a_loader_that_met_no_index_does_not_hide_it_from_a_later_one(tmp_path, bpe):
    data, out = write_jsonl(tmp_path / "in.jsonl", sentences(9)), tmp_path / "out"
    prepare(data, out, tokenizer=bpe, format="parquet", markers="none", max_length=6)
    whole = everything(out, 48)
    (out / ".index").rename(tmp_path / "index")
    with pytest.raises(TokenloomError, match=r"Copy \.index/ too"):
        (still_open := Loader(out, **STEP))[0]
    (tmp_path / "index").rename(out / ".index")
    assert everything(out, 48) == whole and len(still_open)


@pytest.mark.long
@pytest.mark.parametrize("store", ["gcs", "s3"])
def test_a_bucket_is_read_ahead_once_for_all_ranks_into_a_bounded_cache(request, plain, cache, store, short_pauses):
    url, server = upload(plain, f"{request.getfixturevalue(store)}/out"), request.getfixturevalue(f"{store}_proxy")
    names = [path.rpartition("/")[2] for path in train_files(plain, "llmc")]
    server.reset()
    options = {"sequence_length": 10, "batch_size": 2, "world_size": 2, "cache_size": 1700, "drop_last": False}
    loaders, batches = [Loader(url, rank=rank, **options) for rank in range(2)], []
    for step in range(len(loaders[0])):
        batches += [loader[step] for loader in loaders]
        assert step != 1 or soon(lambda: names[1] in downloads(server, ".bin"))
        assert soon(lambda: cached_bytes(cache) <= 1700)
    assert flat(batches)["labels"][: len(whole := expected(plain, 10)["labels"])] == whole
    assert downloads(server, ".bin") == dict.fromkeys(names, 1) and len(names) > 4
    assert not [key for key in checked._copies if key[0].url.startswith(url)]

    server.fail(503, 2, "train-00001")
    server.drop(50, 2, "train-00002")
    assert everything(url, 10, format="parquet") == expected(plain, 10)
    data = (plain / "llmc" / names[1]).read_bytes()
    storage.write(url, f"llmc/{names[1]}", data[:-2] + b"\7\0")
    with pytest.raises(TokenloomError, match=f"{url}/llmc/{names[1]}: its checksum does not match"):
        everything(url, 10)
