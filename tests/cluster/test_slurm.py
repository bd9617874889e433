"""A real Slurm of two nodes, each a host of its own."""

import os
import re
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.cluster.helpers import files_in, put_mix, run_job, wait_for, with_plugin
from tests.cluster.network import HOSTS, NODES, needs_root, network
from tests.cluster.slurm import SlurmCluster
from tests.cluster.watch import PASSES
from tests.helpers import COMMAND, Outcome, run_command, sentences, shard_bytes, texts_of, write_jsonl

pytestmark = [pytest.mark.slow, needs_root]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with network(tmp_path_factory.mktemp("slurm")) as hosts:
        yield SlurmCluster(hosts)


class User:
    """Submits from a folder whose own modules have the names of Tokenloom's."""

    def __init__(self, cluster, watch, folder):
        self.cluster, self.home, self.temporary = cluster, folder / "home", folder / "tmp"
        for name in ("tokenizer.py", "transforms/__init__.py", "pipelines/__init__.py", "dask.py"):
            (self.home / name).parent.mkdir(exist_ok=True)
            (self.home / name).write_text("raise RuntimeError('the wrong module')\n")
        self.temporary.mkdir()
        path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = watch.env | {"PATH": path, "TMPDIR": str(self.temporary)}

    def submit(self, line, *options):
        said = self.cluster.run("sbatch", "--nodes", 2, *options, "--wrap", line, cwd=self.home, env=self.env)
        self.job = said.split()[-1]

    def prepare(self, recipe, output):
        self.submit(f"tokenloom prepare --recipe {recipe} --output {output} --runner slurm")

    def log(self):
        return (self.home / f"slurm-{self.job}.out").read_text()

    def still_queued(self):
        assert self.job in self.cluster.queue(), self.log()

    def succeed(self):
        assert self.cluster.wait(self.job) == ("COMPLETED", 0), self.log()

    def run(self, *arguments, options=(), start="tokenloom"):
        self.submit(f"{start} {shlex.join(map(str, arguments))} --runner slurm > printed", *options)
        return Outcome(self.cluster.wait(self.job)[1], (self.home / "printed").read_text(), self.log())

    def has_workers(self):
        return bool(self.cluster.network.find("slurm_node"))


@pytest.fixture
def user(cluster, watch, tmp_path):
    yield User(cluster, watch, tmp_path)
    cluster.run("scancel", "--me")


_VISIT = """
import sys
from distributed import Client, Security
for address in sys.argv[1:]:
    for scheme, keys in ("tcp", None), ("tls", Security.temporary()):
        try:
            Client(f"{scheme}://{address}", security=keys, timeout=1)
        except Exception:
            print("refused")
"""


def test_two_nodes_give_the_local_bytes_and_let_nobody_else_in(cluster, user, watch, phase, output):
    with watch.gate("Encoding") as wait:
        user.prepare(phase.recipe, output)
        held = wait(user.still_queued, workers=4)
        assert Counter(each.host for each in held) == {"node1": 2, "node2": 2}

        sockets = "\n".join(cluster.network.run(node, "ss", "-Hltnp") for node in NODES)
        ports = set(re.findall(r'(?m):(\d+) .*\("(?:python[\d.]*|tokenloom)",pid=(\d+)', sockets))
        assert sorted(Counter(pid for _, pid in ports).values()) == [1] * 5  # a scheduler and four workers
        (port,) = (port for port, pid in ports if int(pid) not in {each.pid for each in held})
        assert cluster.network.run("head", sys.executable, "-Ic", _VISIT, f"node1:{port}").split() == ["refused"] * 2
        files = files_in(user.home) | files_in(user.temporary) | files_in(output)
        assert not [name for name, data in files.items() if b"PRIVATE KEY" in data]
    user.succeed()

    phase.check(output, watch)
    assert {tuple(each.settings) for each in watch.events("done")} == {("1", "1")}
    assert {each.to for each in watch.events("connect")} <= {*HOSTS.values(), "127.0.0.1", "::1"}
    assert "Slurm: 4 workers on 2 nodes." in user.log() and "lost" not in user.log()
    assert (list(user.temporary.iterdir()), user.has_workers()) == ([], False)


def test_a_killed_worker_or_node_costs_only_the_tasks_that_it_was_running(cluster, user, watch, phase, output):
    with watch.gate("Writing") as wait_to_write:
        with watch.gate("Encoding", passes=6) as wait:
            user.prepare(phase.recipe, output)
            held = wait(user.still_queued, workers=4)
            finishers = {each.pid for each in watch.events("done", label="Encoding")}
            lost = next(each for each in held if each.pid in finishers)
            cluster.network.kill(lost.pid)
            wait(user.still_queued, workers=5)  # another has taken its place
        workers = [each.pid for each in wait_to_write(user.still_queued, workers=4) if each.host == "node2"]
        cluster.network.kill(cluster.network.parent(workers[0]), *workers)
    user.succeed()

    phase.check(output, watch)
    assert set(Counter(each.task for each in watch.events("done")).values()) == {1}
    assert f"Warning: A worker on {HOSTS[lost.host]} was lost." in user.log()


def test_a_job_goes_on_after_its_driver_is_killed_and_after_its_time_limit(cluster, user, watch, phase, output):
    with watch.gate("Measuring") as wait:
        user.prepare(phase.recipe, output)
        wait(user.still_queued)
        cluster.network.kill(cluster.network.find(f"{COMMAND} prepare"))
        assert cluster.wait(user.job)[0] == "FAILED"
        wait_for(lambda: not user.has_workers())
    with watch.gate("Encoding") as wait:
        user.prepare(phase.recipe, output)
        wait(user.still_queued)
        cluster.run("scontrol", "update", f"JobId={user.job}", "EndTime=now")
        assert cluster.wait(user.job)[0] == "TIMEOUT"
        wait_for(lambda: not user.has_workers())
    user.prepare(phase.recipe, output)
    user.succeed()

    phase.check(output, watch)
    assert set(Counter(watch.made()).values()) == {1}
    assert len(watch.events("done", label="Encoding", reused=True)) == PASSES


@pytest.mark.parametrize(
    ("job", "options", "workers"),
    [
        ("export", ["--partition=cores"], 2),
        ("count", ["--partition=cores", "--ntasks-per-node=2", "--cpus-per-task=1"], 4),
    ],
)
def test_the_workers_follow_the_allocation(user, locally, bpe, tmp_path, job, options, workers):
    recipe, before = put_mix(tmp_path / "in", bpe), set(user.home.iterdir())
    assert run_job(lambda *words: user.run(*words, options=options), job, recipe, tmp_path) == locally(job)
    assert f"{workers} workers on" in user.log() and ("add --exclusive" in user.log()) == (workers == 2)
    assert {path.name for path in set(user.home.iterdir()) - before} == {"printed", f"slurm-{user.job}.out"}


def test_the_other_jobs_run_there_too(user, watch, tmp_path):
    texts = sentences(60)
    data, quiz = write_jsonl(tmp_path / "data.jsonl", texts), write_jsonl(tmp_path / "quiz.jsonl", texts[:9])
    assert run_command("prepare", data, "--output", tmp_path / "out").code == 0
    for call in (["verify", tmp_path / "out", "--json"], ["audit", data, "--against", quiz, "--json"]):
        assert user.run(*call, "--workers", 1).json == run_command(*call).json
    train = ["train-tokenizer", data, "--vocab-size", 300, "--output"]
    assert user.run(*train, tmp_path / "there").code == run_command(*train, tmp_path / "here").code == 0
    assert (tmp_path / "there/tokenizer.json").read_bytes() == (tmp_path / "here/tokenizer.json").read_bytes()
    labels = {each.label for each in watch.events("done", driver=False)}
    assert {"Checking files", "Auditing", "Adding up words"} <= labels


def test_a_bad_row_is_the_local_runners_one_line(user, tmp_path):
    bad = write_jsonl(tmp_path / "bad.jsonl", [{"text": "fine"}, {"body": "no text"}])
    done = user.run("count", bad)
    assert (done.code, done.err.splitlines()[1:]) == (1, ["Counting...", run_command("count", bad).err.strip()])


def test_nodes_without_the_drivers_python_are_named_as_the_cause(user, tmp_path):
    """The driver's own is gone once it has started."""
    start = f"import sys; sys.executable = '{tmp_path}/python'; from tokenloom.cli import main; main()"
    done = user.run("count", write_jsonl(tmp_path / "a.jsonl", ["a"]), start=f'python -Pc "{start}"')
    assert done.code == 1
    assert re.fullmatch(r"Error: Counting: srun ended.*python: No such file or directory.*", done.err.splitlines()[-1])


def test_a_task_that_kills_every_worker_ends_the_job(cluster, user, watch, tmp_path):
    with watch.gate("Counting", passes=0):
        user.submit(f"tokenloom count {write_jsonl(tmp_path / 'a.jsonl', ['a'])} --runner slurm --workers 1")
        for turn in range(4):
            held = wait_for(lambda turn=turn: user.still_queued() or watch.events("held")[turn:], 900)
            cluster.network.kill(held[0].pid)
        assert cluster.wait(user.job) == ("FAILED", 1)
    assert user.log().splitlines()[-1].startswith("Error: Counting: 4 workers in turn died on one task. If memory")


def test_under_salloc_a_disk_that_only_the_login_node_has_is_named(cluster, user, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    own_disk = f"""mount -t tmpfs tmpfs {disk}; echo '{{"text": "a"}}' > {disk}/a.jsonl"""
    line = f"{own_disk}; tokenloom count {disk}/a.jsonl --runner slurm 2>&1; echo $?"
    said = cluster.run("salloc", "--nodes=2", "unshare", "--mount", "sh", "-c", line, cwd=user.home, env=user.env)
    *_, error, code = said.splitlines()
    assert code == "1" and re.match(rf"Error: The worker on node[12] cannot see the driver's {disk}/a.jsonl\.", error)


def test_a_plugin_gives_the_local_bytes(user, tmp_path):
    job = with_plugin(tmp_path / "in", tmp_path / "code")
    assert user.run(*job, "--output", tmp_path / "there").code == 0
    for workers in (1, 2):
        assert run_command(*job, "--output", tmp_path / str(workers), "--workers", workers).code == 0
        assert shard_bytes(tmp_path / str(workers)) == shard_bytes(tmp_path / "there")
    assert len(texts := texts_of(tmp_path / "there")) > 100 and all(map(str.isupper, texts))
