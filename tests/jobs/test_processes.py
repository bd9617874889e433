"""The command as a process, with real workers, and the things that happen to processes."""

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.cluster.helpers import with_plugin
from tests.helpers import ALL_FORMATS, COMMAND, run_command, sentences, shard_bytes, texts_of, write_jsonl


@pytest.fixture(scope="module")
def job(tmp_path_factory, bpe):
    """A call of prepare that goes through every stage."""
    data = write_jsonl(tmp_path_factory.mktemp("data") / "web.jsonl", sentences(8000, longest=200))
    budgets = ["--train-units", "900k", "--validation-units", "2k", "--units-per-shard", "100k", "--dedup"]
    items = write_jsonl(data.with_name("quiz.jsonl"), sentences(40, longest=200))
    budgets += ["--near-dedup", "--decontaminate", items, "--decontaminate-validation", "--max-epochs", 2]
    return ["prepare", data, "--tokenizer", bpe, "--format", ALL_FORMATS, "--block-size", 129, *budgets]


@pytest.fixture(scope="module")
def expected(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    assert run_command(*job, "--output", out, "--workers", 1).code == 0
    return shard_bytes(out)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)
    return found


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def start(job, tmp_path):
    """Starts the job, and once it has written a file like `pattern`, gives its driver, supervisor, workers."""
    started = []

    def run(pattern):
        arguments = map(str, [COMMAND, *job, "--output", tmp_path / "out", "--workers", 2])
        driver = psutil.Popen(list(arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        started.append(driver)

        def reached():
            with suppress(FileNotFoundError):
                return driver.poll() is not None or next((tmp_path / "out").rglob(pattern), None)

        wait_for(reached)
        assert driver.poll() is None, driver.stderr.read()
        started.extend(family := driver.children(recursive=True))
        return [driver, *family]

    yield run
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def after_marker(err):
    """The lines that follow the one that names the marker."""
    first, _, rest = err.partition("\n")
    assert first.startswith("Marker: ")
    return rest.strip().splitlines()


@pytest.mark.long
def test_two_workers_write_the_same_bytes_from_a_folder_with_clashing_names(job, expected, tmp_path):
    for decoy in ("tokenizer.py", "transforms/__init__.py", "pipelines.py"):
        (tmp_path / decoy).parent.mkdir(exist_ok=True)
        (tmp_path / decoy).write_text("raise SystemExit('a user file was imported')")
    call = [sys.executable, "-m", "tokenloom", *job, "--output", "my out", "--workers", 2]
    done = subprocess.run(list(map(str, call)), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert after_marker(done.stderr) == run_command("inspect", tmp_path / "my out", "--json").json["cautions"]
    assert shard_bytes(tmp_path / "my out") == expected


@pytest.mark.long
def test_servers_listen_on_loopback_only(start):
    family = start("*.ledger")

    def listening():
        return [each.laddr.ip for each in family[1].net_connections() if each.status == psutil.CONN_LISTEN]

    assert {address.removeprefix("::ffff:") for address in wait_for(listening)} <= {"127.0.0.1", "::1"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("victim", "how", "when", "code", "message"),
    [
        (0, signal.SIGKILL, "*.spill", -9, ""),
        (0, signal.SIGINT, "*.ledger", 130, "Interrupted. Run the same command again to go on."),
        (3, signal.SIGKILL, "*.spool", 1, "was killed by SIGKILL"),
        pytest.param(1, signal.SIGKILL, "*.rows", 1, "runs the workers died", marks=pytest.mark.slow),
        pytest.param(0, signal.SIGTERM, "*.marks", 130, "Interrupted", marks=pytest.mark.slow),
        *(
            pytest.param(0, signal.SIGKILL, when, -9, "", marks=pytest.mark.slow)
            for when in ("*.ledger", "*.rows", "*.spool", ".tokenloom-unfinished.json", "*.idx", "shards-*/*.result")
        ),
    ],
)
def test_a_signal_leaves_no_process_and_no_manifest_and_the_rerun_succeeds(
    start, job, expected, tmp_path, cli, victim, how, when, code, message
):
    driver, *rest = family = start(when)
    family[victim].send_signal(how)
    error = "\n".join(after_marker(driver.communicate(timeout=120)[1]))
    assert driver.returncode == code
    assert message in error and "\n" not in error
    wait_for(lambda: all(map(is_over, rest)))
    assert not (tmp_path / "out/manifest.json").exists()

    assert cli(*job, "--output", tmp_path / "out", "--workers", 1).code == 0
    assert shard_bytes(tmp_path / "out") == expected


@pytest.mark.long
def test_a_crawl_with_a_plugin_gives_the_same_bytes_on_one_worker_on_two_and_after_a_kill(tmp_path, cli, bpe):
    job = [*with_plugin(tmp_path / "in", tmp_path / "code"), "--tokenizer", bpe, "--format", "megatron,jsonl", "--json"]
    one, two = (cli(*job, "--output", tmp_path / str(n), "--workers", n).json for n in (1, 2))
    assert {"html/not_html", "gopher_quality/too_few_words", "shout/dropped"} <= one["rows"]["filtered_by"].keys()
    texts = texts_of(tmp_path / "1") + texts_of(tmp_path / "1", "validation")
    assert 100 < len(texts) < one["rows"]["read"] - one["rows"]["filtered"] - 20 and all(map(str.isupper, texts))

    job += ["--output", tmp_path / "killed", "--workers", 2]
    driver = psutil.Popen(list(map(str, [COMMAND, *job])), env=os.environ | {"HELD": str(tmp_path / "held")})
    try:
        wait_for(lambda: (tmp_path / "held").exists() and any((tmp_path / "killed").rglob("*.ledger")))
    finally:
        for process in (family := [driver, *driver.children(recursive=True)]):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert driver.wait() == -signal.SIGKILL and not (tmp_path / "killed/manifest.json").exists()
    wait_for(lambda: all(map(is_over, family)))
    again = cli(*job).json
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2") == shard_bytes(tmp_path / "killed")
    assert all(each[key] == one[key] for each in (two, again) for key in ("rows", "funnel"))


@pytest.mark.long
def test_an_input_that_changes_during_the_run(start, job, tmp_path, cli):
    driver, *_ = start("*.rows")
    os.utime(job[1])
    (error,) = after_marker(driver.communicate(timeout=120)[1])
    assert driver.returncode == 1 and "web.jsonl changed during the run" in error
    assert not (tmp_path / "out/manifest.json").exists()
    assert cli(*job, "--output", tmp_path / "out", "--workers", 1).code == 0


@pytest.mark.long
def test_a_workers_error_is_one_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"body": "b"}\n')
    result = run_command("count", tmp_path / "a.jsonl", "--workers", 2)
    assert result.code == 1 and result.err.count("\n") == 1
    assert "a.jsonl, line 2" in result.err and "body" in result.err


@pytest.mark.long
def test_a_disk_that_takes_no_more(job, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = run_command(*job, "--output", tmp_path / "out", "--workers", 2, preexec_fn=limit)
    (error,) = after_marker(result.err)
    assert result.code == 1 and "cannot write it" in error
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize("command", ["export", "count", "prepare"])
def test_a_folder_that_cannot_be_written(tmp_path, cli, command):
    data = write_jsonl(tmp_path / "a.jsonl", ["a"])
    (tmp_path / "file").touch()
    result = cli(command, data, "--output", tmp_path / "file/out")
    assert result.code == 1 and result.err.count("\n") == 1 and "Choose another --output" in result.err


@pytest.mark.long
@pytest.mark.parametrize(
    ("limits", "workers", "code", "message"),
    [
        ((64, 64), 16, 0, "so 5 workers run and not 16. Raise that with `ulimit -n 1024`."),
        ((20, 20), 2, 1, "only 20 files, too few for several workers"),
        pytest.param((20, 20), 1, 0, "", marks=pytest.mark.slow),
        pytest.param((20, 200), 8, 0, "", marks=pytest.mark.slow),
    ],
)
def test_few_open_files_and_no_litter(tmp_path, limits, workers, code, message):
    data = write_jsonl(tmp_path / "in/a.jsonl", ["a"])
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "cwd": tmp_path}
    options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    result = run_command("count", data, "--workers", workers, **options)
    assert (result.code, len(result.err.splitlines())) == (code, bool(message)) and message in result.err
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize("during", ["pipelines.engine.graph.run_task", "pipelines.engine.graph.collected"])
def test_ctrl_c_with_one_worker_is_no_traceback(tmp_path, cli, monkeypatch, tune, during):
    def interrupt(*_):
        raise KeyboardInterrupt

    tune(light_bytes=0)
    monkeypatch.setattr(during, interrupt)
    result = cli("count", write_jsonl(tmp_path / "a.jsonl", ["a"]), "--workers", 1)
    assert (result.code, result.err.strip()) == (130, "Interrupted. Run the same command again to go on.")
