"""Two runs into one folder, where no lock reaches. And what is on the disk when a manifest appears."""

import os
import re
from itertools import count

import pytest

import tokenloom
from corpusio import storage
from pipelines.shards.output_folder import OutputFolder
from tests.helpers import sentences, write_jsonl
from tests.servers import Reply


class Place:
    """A folder, and a way to stop a run just before or after each change that it makes there."""

    def __init__(self, request, kind, tmp_path, monkeypatch):
        self.at, self.then, self.changes, self.names = None, None, [], count()
        if kind == "disk":
            self.root, replace = str(tmp_path / "shared"), os.replace
            monkeypatch.setattr("fcntl.flock", lambda *_: None)  # as between machines
            monkeypatch.setattr(os, "replace", lambda old, new: self._around(new, lambda: replace(old, new)))
        else:
            self.root, proxy = request.getfixturevalue(kind), request.getfixturevalue(f"{kind}_proxy")
            proxy.around = lambda asked, go: self._around(self._changed_by(asked), go)

    def _changed_by(self, request):
        named = re.search(rb'"name": "(.*?)"', request.body) if "uploadType" in request.query else None
        return (
            "" if request.method in ("GET", "HEAD") else f"{self.root}/{named[1].decode() if named else request.path}"
        )

    def _around(self, change, go):
        if not change.startswith(self.root):
            return go()
        self._pause(f"before {change}")
        result = go()
        self._pause(f"after {change}")
        return result

    def _pause(self, moment):
        self.changes.append(moment)
        if self.then and self.at(moment, len(self.changes)):
            then, self.then = self.then, None
            then()

    def race(self, job, at, seeds=(1, 2), holding=None):
        """Whether each run succeeded, and the folder. The second runs whole while the first is paused."""
        folder, outcomes = f"{self.root}/{next(self.names)}", {}

        def run(number):
            try:
                job(folder, seeds[number], number, overwrite=holding is not None)
                outcomes[number] = "done"
            except tokenloom.TokenloomError as error:
                outcomes[number] = str(error)

        if holding is not None:
            job(folder, holding, 2, overwrite=False)
        self.changes.clear()
        self.at, self.then = at, lambda: run(1)
        run(0)
        self.then = None
        return outcomes[0], outcomes.get(1), folder


@pytest.fixture(params=["gcs", "s3", "disk"])
def place(request, tmp_path, monkeypatch):
    return Place(request, request.param, tmp_path, monkeypatch)


@pytest.fixture(params=["prepare", "export"])
def job(request, tmp_path):
    """Each seed gives other bytes under the same names. Seed 3 gives other names."""

    def run(folder, seed, machine, overwrite):
        options = {"work_dir": tmp_path / f"machine-{machine}", "workers": 1, "overwrite": overwrite}
        options["name"] = "other" if seed == 3 else "web"
        if request.param == "prepare":
            return tokenloom.prepare(data[0], folder, seed=seed, **options)
        return tokenloom.export(data[seed], folder, **options)

    data = [write_jsonl(tmp_path / f"{n}/web.jsonl", sentences(9, seed=n)) for n in range(4)]
    return run


def before_the_shard(moment, _):
    return moment.startswith("before") and ".jsonl.gz" in moment


@pytest.mark.long
def test_a_run_that_is_overtaken_in_mid_write_fails_and_does_no_harm(place, job):
    first, second, folder = place.race(job, before_the_shard)
    assert "another run" in first and second == "done"
    assert tokenloom.verify(folder).faults == []


@pytest.mark.long
@pytest.mark.parametrize(("place", "job"), [("gcs", "export")], indirect=True)
def test_a_shard_that_arrives_after_the_other_run_has_finished_is_taken_back(place, job):
    first, second, folder = place.race(job, before_the_shard, seeds=(1, 3))
    assert "another run" in first and second == "done"
    assert tokenloom.verify(folder).faults == []


@pytest.mark.long
@pytest.mark.parametrize(("place", "job"), [("s3", "export")], indirect=True)
def test_without_conditional_writes_a_damaged_folder_loses_its_manifest(s3_proxy, place, job):
    s3_proxy.conditional = False
    first, _, folder = place.race(job, before_the_shard)
    assert "another run" in first and storage.stat(f"{folder}/manifest.json") is None
    job(folder, 2, 1, overwrite=False)
    assert tokenloom.verify(folder).faults == []


@pytest.mark.long
@pytest.mark.parametrize(("place", "job"), [("gcs", "export"), ("disk", "prepare")], indirect=True)
def test_a_run_that_another_finishes_before_it_writes_leaves_that_alone(place, job, monkeypatch):
    def late(folder, paths):
        monkeypatch.setattr(OutputFolder, "unlisted", unlisted)
        found = unlisted(folder, paths)
        job(folder.url, 2, 1, overwrite=False)
        return found

    unlisted = OutputFolder.unlisted
    monkeypatch.setattr(OutputFolder, "unlisted", late)
    first, _, folder = place.race(job, lambda *_: False)
    assert "another run" in first and tokenloom.verify(folder).faults == []


@pytest.mark.parametrize("job", ["export"], indirect=True)
def test_a_write_whose_answer_is_lost_is_no_conflict(s3, s3_proxy, job, short_pauses):
    seen = set()

    def lose_once(request, carry_out):
        reply, first = carry_out(), request.method == "PUT" and request.path not in seen
        seen.update([request.path] * first)
        return Reply(503) if first else reply

    s3_proxy.around = lose_once
    job(f"{s3}/out", 1, 0, overwrite=False)
    assert tokenloom.verify(f"{s3}/out").faults == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "job", "holding"),
    [("s3", "prepare", None), ("s3", "export", 2), ("gcs", "export", 2), ("disk", "prepare", 2)],
    indirect=["place", "job"],
)
def test_wherever_a_run_is_paused(place, job, holding):
    successes = []
    for number in count(1):
        first, second, folder = place.race(job, lambda _, n, number=number: n == number, holding=holding)
        if second is None:
            break
        successes.append([first, second].count("done"))
        if storage.stat(f"{folder}/manifest.json") is None:
            assert holding and place.root.startswith("s3"), "only there can a late removal hit an equal file"
            job(folder, 2, 1, overwrite=False)
        assert tokenloom.verify(folder).faults == []
    # Under --overwrite one run may replace the other: before the first's first change, or once it has finished.
    assert len(successes) > 6 and set(successes[1:-2] if holding else successes) == {1}


@pytest.fixture
def events(monkeypatch):
    """The files and folders that are synced, by inode, and the names that appear."""
    seen, replace = [], os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda old, new: (replace(old, new), seen.append(os.path.basename(new))))
    return seen


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "flags", "last"),
    [
        ("export", ["--num-shards", 3], "manifest.json"),
        ("prepare", ["--tokenizer", "BPE", "--format", "jsonl,megatron,litdata", "--near-dedup"], "manifest.json"),
        ("count", ["--tokenizer", "BPE"], "history.jsonl"),
        ("train-tokenizer", ["--vocab-size", 300], "tokenizer.json"),
    ],
)
def test_a_folder_is_on_the_disk_before_its_last_file_appears(cli, tmp_path, bpe, events, command, flags, last):
    data, out = write_jsonl(tmp_path / "web.jsonl", sentences(30) * 2), tmp_path / "new/out"
    assert cli(command, data, "--output", out, *(bpe if flag == "BPE" else flag for flag in flags)).code == 0
    appears = events.index(last)
    assert {path.stat().st_ino for path in (tmp_path, *out.parent.rglob("*"))} <= set(events[:appears])
    assert out.stat().st_ino in events[appears:]


def test_scratch_is_never_synced(tmp_path, events, monkeypatch):
    monkeypatch.setattr("shutil.rmtree", lambda *_, **__: None)
    tokenloom.prepare(write_jsonl(tmp_path / "web.jsonl", sentences(30)), tmp_path / "out", work_dir=tmp_path / "work")
    scratch = {path.stat().st_ino for path in (tmp_path / "work").rglob("*")}
    assert len(scratch) > 3 and not scratch & set(events)


def test_a_worker_on_another_machine_syncs_its_own_files(tmp_path, events, monkeypatch):
    with OutputFolder(str(tmp_path), "export") as folder:
        folder.begin(["here", "there"])
        storage.write(folder.claim, "here", b"x")
        monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
        storage.write(folder.claim, "there", b"x")
    assert events[-3:] == ["here", (tmp_path / "there").stat().st_ino, "there"]
