"""A Dask cluster that somebody else started, with Dask's own commands."""

import os
import sys
from pathlib import Path

import pytest

from tests.cluster.helpers import command, put_mix, put_rows, run_job
from tests.cluster.network import HOSTS, NODES, needs_root, network
from tests.helpers import COMMAND

pytestmark = [pytest.mark.slow, needs_root]

DASK = Path(sys.executable).with_name("dask")
IMPATIENT = (
    "from pipelines.engine.cluster import dask; dask.SECONDS_FOR_WORKERS = 1; from tokenloom.cli import main; main()"
)


@pytest.fixture
def hosts(tmp_path):
    with network(tmp_path) as made:
        yield made


@pytest.fixture
def env(tmp_path):
    """Requires TLS, as Dask's configuration says it."""
    from pipelines.engine.cluster.dask_servers import new_keys

    (keys := tmp_path / "keys.pem").write_text("".join(new_keys()))
    names = ["CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"]
    settings = {f"TLS__{name}": str(keys) for name in names} | {"REQUIRE_ENCRYPTION": "True"}
    return os.environ | {"TMPDIR": str(tmp_path)} | {f"DASK_DISTRIBUTED__COMM__{k}": v for k, v in settings.items()}


def test_a_cluster_is_joined_and_left_running(hosts, env, locally, bpe, tmp_path):
    recipe, file, address = put_mix(tmp_path / "in", bpe), tmp_path / "scheduler.json", f"tls://{HOSTS['head']}:8786"
    (tmp_path / "tokenizer.py").write_text("raise RuntimeError('the wrong module')\n")
    hosts.start("head", "dask.log", DASK, "scheduler", "--host", address, "--scheduler-file", file, env=env)
    hosts.wait_for(file.exists)
    flags = ["--runner", "DaskRunner", "--shared-disk", "--work-dir", tmp_path / "work"]

    impatient = command(*hosts.on("head"), sys.executable, "-Pc", IMPATIENT, env=env)
    done = impatient("count", "--recipe", recipe, *flags, "--dask_client_address", address)
    assert done.code == 1 and "no worker came in 1 s. Start workers" in done.err.splitlines()[-1]

    for node in NODES:
        worker = ["worker", address, "--host", HOSTS[node], "--nthreads", 1, "--no-nanny"]
        hosts.start(node, "dask.log", DASK, *worker, env=env)
    run = command(*hosts.on("head"), COMMAND, env=env)
    assert run_job(run, "prepare", recipe, tmp_path, *flags, "--dask_scheduler_file", file) == locally("prepare")


def test_a_scheduler_that_does_not_answer_is_one_line(hosts, tmp_path):
    flags = ["--runner=dask", "--dask_client_address=node1:8786", "--dask_connection_timeout=1", "--shared-disk"]
    done = command(*hosts.on("head"), COMMAND)("export", put_rows(tmp_path, "a.jsonl", ["a"]), "--output=out", *flags)
    assert done.code == 1 and done.err.startswith("Error: node1:8786: cannot join a Dask cluster there")
    assert len(done.err.splitlines()) == 1


def test_an_srun_that_starts_nothing_is_not_awaited_for_ever(hosts, tmp_path):
    (srun := tmp_path / "srun").write_text("#!/bin/sh\nexec sleep 9999\n")
    srun.chmod(0o755)
    allocation = {"SLURM_JOB_ID": "7", "SLURM_JOB_CPUS_PER_NODE": "2(x2)", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run = command(*hosts.on("head"), sys.executable, "-Pc", IMPATIENT, env=os.environ | allocation)
    done = run("count", put_rows(tmp_path, "a.jsonl", ["a"]), "--runner=slurm")
    assert done.code == 1 and "no worker came in 1 s. Check that `srun hostname` runs" in done.err.splitlines()[-1]
    assert not hosts.find("sleep 9999")
