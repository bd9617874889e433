"""No text of a user's can make a terminal act, or reorder what it shows."""

import json

import pytest

from tests.helpers import write_jsonl

pytestmark = pytest.mark.long

CONTROLS = "\x07\x1b\r\x7f\x85\x9b\u202e\u2066"
WORDS = " ".join(f"w{n}" for n in range(20))


def test_every_command_and_report_spells_them_out(tmp_path, bpe, cli):
    text, out, counted = f"{WORDS} {CONTROLS} é", tmp_path / f"out{CONTROLS}", tmp_path / "counted"
    rows = [{"text": text, "id": CONTROLS, "tag": CONTROLS}, {CONTROLS: 1}]
    data = [write_jsonl(tmp_path / f"in{CONTROLS}.jsonl", rows), "--name", "web", "--on-bad-row", "skip"]
    data += ["--id-field", "id"]
    calls = [
        ["count", *data, "--by", "tag", "--output", counted],
        ["prepare", *data, "--output", out, "--tokenizer", bpe, "--format", "jsonl,llmc"],
        ["audit", *data, "--against", write_jsonl(tmp_path / "quiz.jsonl", [{CONTROLS: text}])],
        ["inspect", out, "--example", "train:0"],
        ["inspect", out, "--tokens", "train:0:60"],
        ["inspect", out],
        ["count", data[0], "--name", "web"],
        ["inspect", out, "--format", CONTROLS],
        ["inspect", out, CONTROLS],
    ]
    shown = ["".join(cli(*call, *more)[1:]) for call in calls for more in ([], ["--json"])]
    (out / f"llmc/{CONTROLS}").touch()
    shown += [cli("verify", out).out, cli("verify", out, "--json").out]
    for folder in (out, counted):
        assert cli("report", folder).code == 0
        shown.append((folder / "report.html").read_bytes().decode())
    for each in shown:
        assert set(each).isdisjoint(CONTROLS) and ("\\u202e" in each), each
    assert json.loads(cli("inspect", out, "--example", "train:0", "--json").out)["text"].endswith(text)
