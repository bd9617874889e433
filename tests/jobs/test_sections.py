"""A large compressed file is read by many tasks, and nothing that a job writes shows it."""

import gzip
import json
import shutil

import pytest

import tokenloom
from pipelines import sections
from tests.cluster.helpers import files_in
from tests.helpers import write_jsonl
from tests.jobs.test_cleaning import edited, prose

TEXTS = prose(90)
TEXTS += [*map(edited, TEXTS[::5]), *TEXTS[::9]]


def packed(path, text):
    path.write_bytes(gzip.compress(text.encode()))
    return path


def dirty_rows():
    lines = []
    for number, text in enumerate(TEXTS):
        lines.append(json.dumps({"text": text, "id": number, "score": number % 5 + number // 100 / 2}))
        lines += ["", '{"text": "", "score": 1}', "not JSON"] if number % 11 == 0 else []
    return "\n".join(lines)


@pytest.fixture
def split(monkeypatch, tune):
    """From the call on, any compressed file is split. Gives the list of the sections that are then numbered."""

    def start():
        numbered, count = [], sections._count
        tune(least_unpacked_bytes=0, section_bytes=20_000)
        monkeypatch.setattr(sections, "_count", lambda *given: (numbered.append(given[1]), count(*given))[1])
        monkeypatch.setattr(
            "pipelines.engine.runner.Runner.workers", property(lambda _: 8, lambda *_: None), raising=False
        )
        monkeypatch.setattr("pipelines.engine.runner.pool_of", lambda _: None)
        return numbered

    return start


@pytest.mark.long
@pytest.mark.parametrize("job", ["rules", "in order", "paragraphs"])
def test_sections_give_the_folder_that_one_task_gives(tmp_path, bpe, split, job):
    quiz = write_jsonl(tmp_path / "quiz.jsonl", TEXTS[70:74])
    rows = {"on_bad_row": "skip", "id_field": "id", "where": "score > 0", "keep_fields": "score"}
    rules = {"near_dedup": True, "dedup": True, "decontaminate": quiz, "decontaminate_validation": True}
    name, text, options = {
        "rules": ("a.json.gz", dirty_rows(), rows | rules | {"train_units": 9001, "engine": "tokenizers"}),
        "in order": ("a.jsonl.gz", dirty_rows(), rows | {"no_shuffle": True, "epochs": 2}),
        "paragraphs": ("a.txt.gz", "\ufeff" + "\r\n\r\n".join(TEXTS), {"documents": "paragraph"}),
    }[job]
    data = packed(tmp_path / name, text)
    options |= {"tokenizer": bpe, "format": "jsonl,parquet", "validation_units": 1500}
    tokenloom.prepare(data, tmp_path / "whole", **options)
    numbered = split()
    tokenloom.prepare(data, tmp_path / "split", **options)
    assert len(numbered) > 3
    assert files_in(tmp_path / "split") == files_in(tmp_path / "whole")


@pytest.mark.long
@pytest.mark.parametrize("where", [{}, {"where": "score > 0"}])
@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("count", {"by": "score"}),
        ("export", {"num_shards": 2, "compression": "gzip"}),
        ("export", {"shard_size": 50_000, "compression": "zstd"}),
        ("train_tokenizer", {"sample_size": 30_000, "vocab_size": 400}),
        ("audit", {}),
    ],
)
def test_sections_do_not_show_in_any_other_job(tmp_path, split, job, options, where):
    long = "".join(f"\n{json.dumps({'text': ' '.join(TEXTS[n : n + 9]), 'score': 1})}" for n in range(0, 90, 9))
    data, out = packed(tmp_path / "a.jsonl.gz", long + "\n" + dirty_rows() + long), tmp_path / "out"
    quiz = {"against": write_jsonl(tmp_path / "quiz.jsonl", TEXTS[::7])}

    def run():
        given = (quiz if job == "audit" else {"output": out}) | options | where
        result, files = getattr(tokenloom, job)(data, on_bad_row="skip", **given), files_in(out)
        shutil.rmtree(out, ignore_errors=True)
        return result, {name: data for name, data in files.items() if name != "history.jsonl"}

    whole, numbered = run(), split()
    assert run() == whole and len(numbered) > 3


def test_a_bad_row_in_a_late_section_is_named_by_its_own_file_and_line(tmp_path, split):
    data = packed(tmp_path / "a.jsonl.gz", "".join(json.dumps({"text": text}) + "\n" for text in TEXTS) + "oops\n")
    numbered = split()
    with pytest.raises(tokenloom.TokenloomError, match=rf"a\.jsonl\.gz, line {len(TEXTS) + 1}: not valid JSON"):
        tokenloom.prepare(data, tmp_path / "out")
    assert numbered[-1].section > 0


@pytest.mark.parametrize("obstacle", ["it expands too much", "the disk is small"])
def test_a_file_that_cannot_be_unpacked_is_read_as_it_is(tmp_path, split, monkeypatch, obstacle):
    texts = ["same " * 100] * 400 if obstacle == "it expands too much" else TEXTS
    data = packed(tmp_path / "a.jsonl.gz", "".join(json.dumps({"text": text}) + "\n" for text in texts))
    if obstacle == "the disk is small":
        monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10 * data.stat().st_size}))
    numbered = split()
    assert tokenloom.prepare(data, tmp_path / "out").totals.documents == len(texts)
    assert not numbered
