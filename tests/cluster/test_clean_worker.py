"""Workers that share neither the driver's venv, its folder nor its disk."""

import pytest

from tests.cluster.helpers import beam_service, files_in, put_mix, run_job, with_plugin
from tests.helpers import run_command, shard_bytes

pytestmark = pytest.mark.slow


def test_clean_workers_give_in_a_bucket_what_the_local_runner_does_on_disk(
    job_server, clean_venv, clean_start, gcs, bpe, locally
):
    recipe = put_mix(f"{gcs}/in", bpe)
    with beam_service(clean_venv / "python", "worker.worker_pool_main", "--service_port", **clean_start) as workers:
        flags = ["--runner=PortableRunner", f"--job_endpoint={job_server}", "--workers=2", f"--temp_location={gcs}/tmp"]
        flags += ["--environment_type=EXTERNAL", f"--environment_config={workers}"]
        for job in ("count", "export", "prepare", "verify"):
            assert run_job(run_command, job, recipe, gcs, *flags) == locally(job)
    assert files_in(f"{gcs}/tmp") == {}


def test_a_plugin_reaches_workers_that_cannot_see_its_files(job_server, clean_venv, clean_start, gcs, tmp_path):
    job = with_plugin(f"{gcs}/in", tmp_path / "code")
    assert run_command(*job, "--output", tmp_path / "here").code == 0
    with (tmp_path / "code/mine.py").open("a") as plugin:  # the driver loads it first
        plugin.write(f"\nimport shutil; shutil.rmtree({str(tmp_path / 'code')!r}, ignore_errors=True)")
    with beam_service(clean_venv / "python", "worker.worker_pool_main", "--service_port", **clean_start) as workers:
        flags = ["--runner=PortableRunner", f"--job_endpoint={job_server}", "--workers=2", f"--temp_location={gcs}/tmp"]
        flags += ["--environment_type=EXTERNAL", f"--environment_config={workers}"]
        done = run_command(*job, "--output", f"{gcs}/there", *flags)
    assert done.code == 0, done.err
    there = files_in(f"{gcs}/there")
    assert all(there[path] == data for path, data in shard_bytes(tmp_path / "here").items())
