import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from pipelines.engine.cluster.wheel import build_wheel
from tests.cluster.dataflow_service import DataflowService
from tests.cluster.flink import TOOLS
from tests.cluster.helpers import beam_service, put_mix, run_job
from tests.cluster.phase import Phase
from tests.cluster.watch import Watch
from tests.helpers import run_command


@pytest.fixture(scope="session")
def locally(tmp_path_factory, bpe):
    """What a job gives on the local runner, on disk."""
    folder = tmp_path_factory.mktemp("local")
    recipe = put_mix(folder / "in", bpe)

    @cache
    def result(job):
        if job == "verify":
            result("prepare")
        return run_job(run_command, job, recipe, folder)

    return result


@pytest.fixture(scope="session")
def phase(tmp_path_factory, bpe):
    return Phase(tmp_path_factory.mktemp("phase"), bpe)


@pytest.fixture
def output(phase):
    return phase.new_output()


@pytest.fixture(scope="session")
def watcher(tmp_path_factory):
    return Watch(tmp_path_factory.mktemp("watch"))


@pytest.fixture
def watch(watcher):
    watcher.forget()
    return watcher


@pytest.fixture(scope="session")
def job_server():
    with beam_service(sys.executable, "portability.local_job_service_main", "--port") as address:
        yield address


@pytest.fixture
def dataflow():
    with DataflowService() as service:
        yield service


@pytest.fixture(scope="session")
def clean_venv(tmp_path_factory):
    """The `bin` of a venv with nothing but the wheel that workers are sent, and what that depends on."""
    places = [str(Path(sys.executable).parent), str(TOOLS.parent / ".venv/bin"), *os.get_exec_path()]
    venv, uv = TOOLS / "worker-venv", shutil.which("uv", path=os.pathsep.join(places))
    assert uv, "These tests need uv. Run `make install`."
    if not (venv / "bin/python").exists():
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, venv], check=True)
    wheel, pins = build_wheel(tmp_path_factory.mktemp("wheel")), TOOLS.parent / "requirements.txt"
    install = [uv, "pip", "install", "-q", "--python", venv / "bin/python", "--exact", "--reinstall-package=tokenloom"]
    subprocess.run([*install, "--constraint", pins, wheel], check=True)
    return venv / "bin"


@pytest.fixture
def clean_start(clean_venv, tmp_path, gcs):
    """How to start a process of that venv, in a folder whose own modules have the names of Tokenloom's."""
    (folder := tmp_path / "elsewhere").mkdir()
    for name in ("tokenizer.py", "transforms/__init__.py", "pipelines/__init__.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("raise RuntimeError('the wrong module')\n")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return {"cwd": folder, "env": kept | {"PATH": f"{clean_venv}{os.pathsep}{os.defpath}"}}
