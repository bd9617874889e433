"""Whole jobs on object storage, with the local runner."""

import signal
import subprocess

import pytest

import tokenloom
from corpusio import storage
from tests.helpers import ALL_FORMATS, COMMAND, OF_THE_RUN, sentences, shard_bytes, write_jsonl
from tests.jobs.test_processes import wait_for


@pytest.fixture(params=["gcs", "s3"])
def bucket(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return request.getfixturevalue(request.param), request.getfixturevalue(f"{request.param}_proxy")


def objects(folder):
    found = {entry.url.removeprefix(f"{folder}/"): storage.read(entry) for entry in storage.walk(folder)}
    return {path: data for path, data in found.items() if path not in OF_THE_RUN}


@pytest.mark.long
def test_the_same_bytes_in_a_bucket_as_on_disk_despite_faults(bucket, tmp_path, bpe, short_pauses):
    url, server = bucket
    data = write_jsonl(tmp_path / "web.jsonl", sentences(200))
    options = {"format": ALL_FORMATS, "validation_units": 100, "train_units": 5000, "units_per_shard": 2000}
    options |= {"tokenizer": bpe, "block_size": 33, "dedup": True}
    for root, work in ((str(tmp_path), None), (url, f"{url}/work")):
        tokenloom.export(data, f"{root}/web", num_shards=3)
        server.fail(503, 2, "web-00001")
        server.drop(100, 2, "web-00002")
        tokenloom.prepare(f"{root}/web", f"{root}/out", work_dir=work, **options)
    assert objects(f"{url}/web") == shard_bytes(tmp_path / "web")
    assert objects(f"{url}/out") == shard_bytes(tmp_path / "out")
    assert tokenloom.verify(f"{url}/out").ok
    assert not list(storage.walk(f"{url}/work")) and not list(storage.walk(str(tmp_path / "cache")))


@pytest.mark.slow
def test_a_kill_in_mid_upload_leaves_no_partial_object_and_resumes(bucket, tmp_path):
    url, server = bucket
    data = write_jsonl(tmp_path / "web.jsonl", [f"{n} " + "word " * 2000 for n in range(10_000)])
    call = list(map(str, [COMMAND, "export", data, "--output", f"{url}/out", "--compression", "none", "--workers", 1]))
    with subprocess.Popen(call) as process:
        wait_for(
            lambda: (
                sum(
                    ("PUT" in str(request) and "00000-of" in str(request)) or "upload_id" in str(request)
                    for request in server.requests
                )
                >= 2
            )
        )
        process.send_signal(signal.SIGKILL)
    assert [entry.url.rpartition("/")[2] for entry in storage.walk(f"{url}/out")] == [".tokenloom-unfinished.json"]

    assert "Resuming" in subprocess.run(call, capture_output=True, text=True, check=True).stderr
    assert objects(f"{url}/out") == {"web-00000-of-00001.jsonl": data.read_bytes()}


@pytest.mark.parametrize("command", ["export", "count", "prepare"])
def test_a_missing_bucket_is_one_line_before_any_work(bucket, tmp_path, cli, command):
    result = cli(command, write_jsonl(tmp_path / "a.jsonl", ["a"]), "--output", f"{bucket[0]}-absent/out")
    assert result.code == 1 and result.err.count("\n") == 1 and "-absent" in result.err


@pytest.mark.long
def test_an_account_limited_to_a_prefix_uses_folders_globs_and_outputs(s3, s3_proxy, tmp_path):
    storage.write(s3, "team/data/a.jsonl", b'{"text": "one two"}\n')
    s3_proxy.prefix = "team/"
    for place in ("team", "team/data", "team/*/*.jsonl"):
        assert tokenloom.count(f"{s3}/{place}").totals.words == 2
    tokenloom.export(f"{s3}/team/data", f"{s3}/team/out", work_dir=f"{s3}/team/work")
    assert tokenloom.verify(f"{s3}/team/out").ok
    with pytest.raises(tokenloom.TokenloomError, match="does not exist"):
        tokenloom.count(f"{s3}/team/absent.jsonl")
    with pytest.raises(tokenloom.TokenloomError, match="permission denied"):
        tokenloom.count(f"{s3}/others")
