import pytest

import tokenloom
from tests.helpers import sentences, write_jsonl

pytestmark = pytest.mark.long


def test_a_cluster_audits_as_one_machine_does_and_leaves_no_scratch(cli, job_server, tmp_path):
    texts = sentences(40)
    data, quiz = write_jsonl(tmp_path / "data.jsonl", texts), write_jsonl(tmp_path / "quiz.jsonl", texts[:9])
    tokenloom.prepare(data, tmp_path / "out", unit="documents", validation_units=5, units_per_shard=10)
    call = ["audit", data, tmp_path / "out", "--against", quiz, "--json", "--work-dir", tmp_path / "work"]
    flags = ["--runner=PortableRunner", f"--job_endpoint={job_server}", "--environment_type=LOOPBACK"]
    result = cli(*call, *flags).json
    assert result == cli(*call).json and result["sets"]["quiz"]["leaked"]
    assert not (tmp_path / "work").exists()
