"""What spares a job time: an early start of its workers, few reports of progress, and writing behind."""

import gc
import os

import pytest

import tokenloom
from corpusio.storage import local
from pipelines.engine import stage
from pipelines.engine.local import head_start
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import remove_scratch
from pipelines.execution import Execution
from tests.helpers import sentences, shard_bytes
from tests.jobs.support import write_files


@pytest.fixture
def pools(monkeypatch, tune):
    made = []

    class Pool:
        def __init__(self, workers):
            self.workers, self.closed = workers, 0
            made.append(self)

        def close(self):
            self.closed += 1

    monkeypatch.setattr(head_start, "Pool", Pool)
    tune(repays_workers_bytes=250)
    return made


def test_the_runner_takes_over_the_workers_that_started_early(tmp_path, pools):
    paths, execution = [str(write_files(tmp_path, ["x" * 90] * 3, 3))], Execution(workers=3)
    with head_start.head_start(execution, paths):
        assert len(pools) == 1
        with Runner(execution, 300, []):
            pass
    with pytest.raises(ZeroDivisionError), head_start.head_start(execution, paths):
        raise ZeroDivisionError
    assert [(pool.workers, pool.closed) for pool in pools] == [(3, 1), (3, 1)]


@pytest.mark.parametrize(
    ("execution", "name"),
    [
        (Execution(workers=2), "000.jsonl"),
        (Execution(workers=2), "absent"),
        (Execution(workers=1), ""),
        (Execution(workers=2, runner="slurm"), ""),
    ],
)
def test_none_start_early_for_a_job_that_may_not_need_them(tmp_path, pools, execution, name):
    with head_start.head_start(execution, [str(write_files(tmp_path, ["x" * 90] * 3, 3) / name)]):
        assert not pools


def test_progress_is_reported_now_and_then_and_adds_up(monkeypatch):
    now, sent = [1e9], []
    monkeypatch.setattr(stage, "_running", stage._Running())
    monkeypatch.setattr(stage.time, "monotonic", lambda: now[0])
    with stage.running(stage.Stage("Test", max, int, None), 100, lambda _, size: sent.append(size)):
        for _ in range(9):
            stage.advance(10)
            now[0] += 0.03
    assert sent == [10, 40, 40, 10]


def test_only_shards_go_to_the_disk_as_they_are_written(tmp_path, bpe, monkeypatch, tune):
    def run(name):
        tokenloom.prepare(tmp_path / "in", tmp_path / name, tokenizer=bpe, format="llmc")
        return shard_bytes(tmp_path / name)

    def write_back(stream, wait, real=local.write_back):
        calls.append(stream.name)
        real(stream, wait)

    write_files(tmp_path / "in", sentences(400), 4)
    monkeypatch.setattr(local, "write_back", write_back)
    calls = []
    expected, at_ends = run("one"), len(calls)
    tune(write_behind_bytes=1000)
    calls = []
    assert run("two") == expected
    assert len(calls) > at_ends and not any(".tokenloom-work" in name for name in calls)


def test_removing_scratch_follows_no_link(tmp_path):
    mine, root = write_files(tmp_path / "mine", ["a", "b"], 2), write_files(tmp_path / "work", ["x"] * 40, 40)
    (root / "link").symlink_to(mine)
    (tmp_path / "link").symlink_to(mine)
    remove_scratch(str(root))
    remove_scratch(str(tmp_path / "link"))
    assert not root.exists() and len(list(mine.iterdir())) == 2


def harnesses(_, task):
    return task.number, os.getpid(), [id(each) for each in gc.get_objects() if type(each).__name__ == "SdkHarness"]


@pytest.mark.long
def test_workers_stay_connected_through_stages_of_any_size():
    seen = {}
    with Runner(Execution(workers=3), 0, []) as runner:
        for count in (1, 9, 2, 9):
            tasks = [stage.Task(0, number, number % 4, None) for number in range(count)]
            results = runner.map(stage.Stage("Looking", harnesses, tuple[int, int, list[int]], None, tasks))
            assert [number for number, _, _ in results] == list(range(count))
            assert all(len(own) == 1 and seen.setdefault(pid, own) == own for _, pid, own in results)
