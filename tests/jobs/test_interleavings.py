"""Two runs that take turns at random, a request at a time, in a bucket that is held in memory."""

import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest

from corpusio import storage
from corpusio.folders.opening import find_manifest
from corpusio.manifests.manifest import Manifest, Rows, Shard, SourceAccount
from corpusio.messages.errors import InputError, TokenloomError
from corpusio.storage import Entry
from corpusio.storage.base import ABSENT, conflict
from pipelines.engine.checkpoints import intact
from pipelines.shards.output_folder import OutputFolder

pytestmark = pytest.mark.long

FOLDER = "gs://bucket/out"


class Bucket:
    """An Adapter. Only one run moves at a time, so the seed decides everything."""

    MOST_DELETED = 100

    def __init__(self, seed, etags):
        self.files, self.etags, self.generations = {}, etags, count(1)
        self.chance, self.turn, self.alive, self.moved = random.Random(seed), 0, set(), threading.Condition()
        self.switching = self.chance.choice([0.03, 0.1, 0.4])

    def wait(self, run):
        with self.moved:
            self.moved.notify_all()
            self.moved.wait_for(lambda: self.turn == run)

    def _step(self):
        if len(self.alive) == 2 and self.chance.random() < self.switching:
            run, self.turn = self.turn, 1 - self.turn
            self.wait(run)

    def leave(self, run):
        with self.moved:
            self.alive.discard(run)
            self.turn = 1 - run
            self.moved.notify_all()

    def _version(self, url):
        return self.files[url][0].version if url in self.files else ABSENT

    def stat(self, url):
        self._step()
        return self.files.get(url, [None])[0]

    def walk(self, folder):
        self._step()
        return [entry for entry, _ in self.files.values()]

    def open(self, entry):
        self._step()
        if self._version(entry.url) != entry.version:
            raise InputError("changed")
        return io.BytesIO(self.files[entry.url][1])

    @contextmanager
    def create(self, url, replacing=None):
        yield (stream := io.BytesIO())
        self._step()
        if replacing not in (None, self._version(url)):
            raise conflict(url)
        data = stream.getvalue()
        self.files[url] = (
            Entry(url, len(data), data.hex() if self.etags else f"{id(self)}-{next(self.generations)}"),
            data,
        )

    def delete(self, versions):
        self._step()
        for url, version in versions.items():
            if version in (None, self._version(url)):
                self.files.pop(url, None)


def write(job, overwrite):
    """Jobs 1 and 2 share their names, and job 3 shares one. All have one file that is the same."""
    contents = {"same.jsonl": b"0", "a.jsonl": b"%d" % job, f"{'bbbc'[job]}.jsonl": b"%d" % job}
    with OutputFolder(FOLDER, "export", overwrite) as folder:
        if folder._manifest and not overwrite:
            raise TokenloomError("finished")
        folder.claim.job = f"job {job}"
        folder.begin(list(contents))
        files = [storage.write(folder.claim, path, data) for path, data in contents.items()]
        shards = [
            Shard(split="", name=str(job), number=number, of=3, examples=1, units=1, files=[file])
            for number, file in enumerate(files)
        ]
        nothing = {"language": None, "commit": None, "inputs": [], "rejected": []}
        source = SourceAccount(name=str(job), rows=Rows(read=3), pieces=1, pieces_read=1, bytes_read=3, **nothing)
        folder.finish(Manifest(kind="export", settings={}, libraries={}, sources=[source], shards=shards))


def check_folder(bucket):
    if manifest := find_manifest(FOLDER):
        assert intact(FOLDER, manifest.all_files())
        assert sum(url.endswith(".jsonl") for url in bucket.files) == 3
        assert f"| `{manifest.sources[0].name}` | 3 |".encode() in bucket.files[f"{FOLDER}/README.md"][1]
    return manifest


def race(monkeypatch, seed, etags):
    bucket = Bucket(seed, etags)
    monkeypatch.setattr(storage, "_store", lambda _: bucket)
    jobs, earlier = bucket.chance.choices([1, 2, 3], k=2), bucket.chance.choice([None, None, 1, 2])
    if earlier:
        write(earlier, False)

    def run(number):
        bucket.wait(number)
        try:
            write(jobs[number], overwrite=bool(earlier))
            return [str(jobs[number])]
        except TokenloomError:
            return []
        finally:
            bucket.leave(number)

    bucket.alive = {0, 1}
    with ThreadPoolExecutor(2) as threads:
        succeeded = [job for each in threads.map(run, [0, 1]) for job in each]
    manifest = check_folder(bucket)
    if succeeded and not earlier:  # with --overwrite, a run may also follow the other
        assert [manifest and manifest.shards[0].name] == succeeded
    write(jobs[0], overwrite=True)
    assert check_folder(bucket)


@pytest.mark.parametrize("etags", [False, True], ids=["generations", "etags"])
def test_at_most_one_run_succeeds_and_a_manifest_is_true(monkeypatch, etags):
    for seed in (*range(30), 53, 99):
        race(monkeypatch, seed, etags)
