"""What a cluster's driver leaves to its workers. The job server is real, and the workers are threads of the test."""

import os
import re
import threading
from contextlib import nullcontext
from pathlib import Path
from queue import Queue

import pytest

from corpusio import storage
from corpusio.messages.errors import TokenloomError
from pipelines import inputs
from pipelines.count import files
from pipelines.engine.cluster import launch, stage_files, watching
from pipelines.engine.progress import METER
from pipelines.engine.stage import Stage, Task
from pipelines.prepare import encode
from pipelines.shards import write
from tests.cluster.helpers import files_in
from tests.helpers import manifest_of, sentences, write_jsonl
from tests.jobs.support import write_files
from tests.jobs.test_cleaning import prose


@pytest.fixture
def flags(job_server, tune):
    tune(light_bytes=0)  # or the driver would run small stages itself
    return ["--runner=PortableRunner", f"--job_endpoint={job_server}", "--environment_type=LOOPBACK"]


@pytest.fixture
def data(tmp_path, file_pieces):
    return write_files(tmp_path / "in", sentences(300) * 2, 6)


@pytest.fixture
def launched(monkeypatch):
    """The stages of each."""
    seen, run = [], launch.Cluster.run
    monkeypatch.setattr(launch.Cluster, "run", lambda self, stages: (seen.append(stages), run(self, stages))[1])
    return seen


def spy(monkeypatch, module, name, failing=None):
    """Gives the keys of the tasks that a stage's function is called for. It fails once for the one that is named."""
    done, real = [], getattr(module, name)

    def work(job, task):
        if task.key == failing and "failed" not in done:
            done.append("failed")
            raise TokenloomError("The machine was lost.")
        done.append(task.key)
        return real(job, task)

    work.__module__, work.__qualname__ = module.__name__, name  # it is pickled by name
    monkeypatch.setattr(module, name, work)
    return done


@pytest.mark.long
def test_relayed_buckets_and_bundled_tasks_give_the_local_bytes(
    cli, data, flags, gcs, tmp_path, monkeypatch, tune, launched
):
    call = ["prepare", data, "--name", "web", "--units-per-shard", "3k"]
    assert cli(*call, "--output", tmp_path / "here").code == 0
    monkeypatch.setattr("pipelines.engine.exchange.count_buckets", lambda size: 7)
    tune(most_addresses=3, relay_bytes=10_000, spill_tail_bytes=16, most_bundles=4)
    assert cli(*call, "--output", tmp_path / "there", "--work-dir", gcs, *flags).code == 0
    assert files_in(tmp_path / "there") == files_in(tmp_path / "here") and not files_in(gcs)
    senders, relay, buckets = (len(stage.tasks) for stage in launched[0])
    assert (senders, buckets) == (6, 7) and relay % 3 == 0 and relay > 3


@pytest.mark.long
@pytest.mark.parametrize("job", ["count", "prepare"])
def test_a_failed_job_keeps_what_its_tasks_did(cli, data, flags, tmp_path, monkeypatch, tune, job):
    monkeypatch.setattr("pipelines.count.files.plan_pieces", inputs.plan_pieces)
    tune(most_bundles=1)  # so that the tasks run in order
    done = spy(monkeypatch, *((files, "_count_piece") if job == "count" else (encode, "_encode_piece")), "0-4")
    call = [job, data, "--output", tmp_path / "out", "--json", *flags]
    assert cli(*call).err.endswith("Error: The machine was lost.\n")
    assert cli(*call).json["totals"]["documents"] == 600
    assert done == ["0-0", "0-1", "0-2", "0-3", "failed", "0-4", "0-5"]
    assert not list((tmp_path / "out").glob(".tokenloom-work*"))


@pytest.mark.long
def test_a_resume_checks_scratch_on_the_workers_and_mends_it(cli, data, flags, tmp_path, monkeypatch):
    call = ["prepare", data, "--output", tmp_path / "out", *flags]
    spy(monkeypatch, write, "_write_shard", "0-0")
    assert cli(*call).code == 1
    spool = next((tmp_path / "out").rglob("*.spool"))
    spool.write_bytes(bytes(spool.stat().st_size))
    checked, checksum = [], storage.checksum
    monkeypatch.setattr(
        storage, "checksum", lambda file: checked.append((threading.current_thread(), file.url)) or checksum(file)
    )
    assert cli(*call).code == 0
    assert str(spool) in [url for _, url in checked]
    by_driver = {os.path.basename(url) for thread, url in checked if thread is threading.main_thread()}
    assert by_driver == {"manifest.json", "README.md", "recipe.yaml"}
    assert cli("verify", tmp_path / "out").code == 0


_README = "--near-dedup --decontaminate QUIZ --train-units 5001 --validation-units 900 --pack 64"


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "jobs"),
    [
        ("", 3),
        ("--dedup", 4),
        pytest.param("--dedup --train-units 5001 --validation-units 900 --pack 64", 10, marks=pytest.mark.slow),
        pytest.param("--near-dedup --after FIRST --train-units 5001", 6, marks=pytest.mark.slow),
        pytest.param("--decontaminate QUIZ --validation-units 900", 8, marks=pytest.mark.slow),
        pytest.param(_README, 10, marks=pytest.mark.slow),
    ],
)
def test_the_number_of_jobs_is_as_the_manual_says(cli, flags, launched, bpe, tmp_path, tune, options, jobs):
    texts = prose(60)
    data, quiz = write_jsonl(tmp_path / "a.jsonl", texts * 2), write_jsonl(tmp_path / "quiz.jsonl", texts[:2])
    call = ["prepare", data, "--tokenizer", bpe, "--format", "megatron", "--units-per-shard", "2k"]
    assert cli(*call, "--train-units", 999, "--output", tmp_path / "first").code == 0
    words = [{"FIRST": tmp_path / "first", "QUIZ": quiz}.get(word, word) for word in options.split()]
    done = cli(*call, *words, "--output", tmp_path / "out", *flags)
    assert done.code == 0 and jobs == len(launched)
    if options == _README:
        tune(light_bytes=1 << 28)
        assert cli(*call, *words, "--output", tmp_path / "small", *flags).code == 0 and len(launched) == jobs + 4
        assert files_in(tmp_path / "small") == files_in(tmp_path / "out")


@pytest.mark.long
@pytest.mark.parametrize("lost", ["work", "out", "in"])
def test_a_worker_without_the_drivers_disk_says_so_before_it_works(cli, data, flags, tmp_path, monkeypatch, lost):
    def exists(path, real=os.path.exists):
        hidden = threading.current_thread() is not threading.main_thread() and storage.is_within(str(path), str(gone))
        return not hidden and real(path)

    gone, done = tmp_path / lost, spy(monkeypatch, encode, "_encode_piece")
    monkeypatch.setattr(os.path, "exists", exists)
    monkeypatch.setattr(os.path, "isdir", lambda path: exists(path, lambda path: Path(path).is_dir()))
    result = cli("prepare", data, "--output", tmp_path / "out", "--work-dir", tmp_path / "work", *flags)
    assert re.fullmatch(
        rf"Error: The worker on \S+ cannot see the driver's {gone}\S* Use .* bucket\.", result.err.splitlines()[-1]
    )
    assert not done and not list(tmp_path.rglob("probe-*"))


def test_progress_follows_the_results_that_reach_scratch(tmp_path, tune):
    tune(watch_seconds=0.01)
    stage, steps = Stage("Adding", max, int, None, [Task(0, n, size, None) for n, size in enumerate([5, 70])]), Queue()
    posted = stage_files.post(stage, str(tmp_path))
    token = METER.set(lambda label, total: nullcontext(lambda size: size and steps.put((size, total))))
    with watching.watching("Adding", [(stage, posted)]):
        METER.reset(token)
        for bundle, size in ((1, 70), (0, 5)):
            posted.deliver(bundle, [])
            assert steps.get(timeout=60) == (size, 75)


def test_a_source_of_many_slices_lists_few_rejected_rows_of_each_and_counts_all(cli, tmp_path, tune):
    tune(most_gathered_rejects=12)
    data = write_files(tmp_path / "in", [{"text": "a"}, *[{"body": "b"}] * 9] * 4, 4)
    assert cli("prepare", data, "--on-bad-row", "skip", "--output", tmp_path / "out").code == 0
    (source,) = manifest_of(tmp_path / "out")["sources"]
    assert (source["rows"]["rejected"], [row["line"] for row in source["rejected"]]) == (36, [2, 3, 4] * 4)
