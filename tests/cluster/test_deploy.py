"""The files in deploy/, as far as they can be run without Docker, Kubernetes or Google Cloud."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest
import yaml

from tests.cluster.dataflow_service import execute, staged_graph
from tests.cluster.helpers import command, files_in, put_rows

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
launcher = command(sys.executable, DEPLOY / "flex/launch.py")


@pytest.fixture
def bucket(cli, gcs):
    """The name of one whose saved count is two words behind its five."""
    put_rows(gcs, "data/old.jsonl", ["one two three"])
    assert cli("count", f"{gcs}/data", "--output", f"{gcs}/counts").code == 0
    put_rows(gcs, "data/new.jsonl", ["four five"])
    return gcs.removeprefix("gs://")


def test_the_cron_line_recounts(cli, bucket):
    words = shlex.split((DEPLOY / "crontab").read_text().replace("BUCKET", bucket), comments=True)
    start = next(at for at, word in enumerate(words) if word.endswith("/bin/tokenloom"))
    assert cli(*words[start + 1 : words.index(">>")]).json["totals"]["words"] == 5


def test_the_kubernetes_job_recounts(cli, bucket):
    job = yaml.safe_load((DEPLOY / "cronjob.yaml").read_text().replace("BUCKET", bucket))
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert container["command"] == ["tokenloom"]
    assert cli(*container["args"]).json["totals"]["words"] == 5


def test_the_image_has_every_package_and_the_pinned_beam():
    text = (DEPLOY / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"(?m)^COPY (?!--)(.*) \S+$", text) for name in line.split()}
    assert all((ROOT / name).exists() for name in copied)
    assert {name for name, owners in packages_distributions().items() if "tokenloom" in owners} <= copied
    assert f"_sdk:{version('apache-beam')} " in text


def scheduled_launch(folder, bucket):
    """The request that the script gives Cloud Scheduler, caught by a stand-in for gcloud."""
    (gcloud := folder / "gcloud").write_text(f"#!/bin/sh\nprintf '%s\\0' \"$@\" > '{folder}/'$1\n")
    gcloud.chmod(0o755)
    values = {"PROJECT": "looms", "REGION": "europe-west4", "BUCKET": bucket, "IMAGE": "images.example/loom:1"}
    values |= {"ACCOUNT": "loom@looms.example", "PATH": f"{folder}{os.pathsep}{os.defpath}"}
    subprocess.run(["sh", DEPLOY / "cloud-scheduler.sh"], env=values, check=True)
    build, create = ((folder / name).read_text().split("\0") for name in ("dataflow", "scheduler"))
    metadata = json.loads(Path(build[build.index("--metadata-file") + 1]).read_text())
    return metadata, json.loads(create[create.index("--message-body") + 1])["launchParameter"]


def test_the_scheduled_template_builds_one_graph_that_recounts_and_saves(tmp_path, bucket, dataflow, gcs):
    metadata, launch = scheduled_launch(tmp_path, bucket)
    for each in metadata["parameters"]:
        assert each.get("isOptional") or each["name"] in launch["parameters"]
        assert all(re.match(pattern, launch["parameters"][each["name"]]) for pattern in each.get("regexes", ()))
    flags = [f"--{name}={value}" for name, value in launch["parameters"].items()]
    flags += [f"--job_name={launch['jobName']}", f"--temp_location={launch['environment']['tempLocation']}"]
    done = launcher(*flags, *dataflow.flags, f"--template_location={gcs}/launch/job.json")
    assert (done.code, dataflow.jobs) == (0, []), done.err

    execute(staged_graph(json.loads(files_in(f"{gcs}/launch")["job.json"])))
    history = files_in(f"{gcs}/counts")["history.jsonl"].splitlines()
    assert [json.loads(line)["totals"]["words"] for line in history] == [3, 5]


def test_the_template_fails_when_its_command_does(dataflow, gcs):
    launcher(f"--command=recount {gcs}/nothing", *dataflow.flags, f"--temp_location={gcs}/tmp")
    assert "exited with code 1. Error: " in dataflow.errors["job-1"]
    assert "holds no saved count" in dataflow.errors["job-1"]
