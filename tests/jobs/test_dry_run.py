"""A dry run promises no budget that the job refuses."""

import gzip
import random
import tempfile

import pytest

import tokenloom
from pipelines.prepare.timing import Growth, Timed, estimate
from tests.helpers import write_jsonl


def page(seed):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(100))


@pytest.fixture
def web(tmp_path, monkeypatch, tune):
    """In eight pieces: ten pages, each with a copy and two near copies."""
    tune(min_piece=20_000)
    rows = [{"text": page(n) + end, "id": n} for end in ("", "", " yes", " no") for n in range(10)]
    for number in range(8):
        write_jsonl(tmp_path / "web" / f"{number}.jsonl", rows[5 * number : 5 * number + 5])
    write_jsonl(tmp_path / "quiz.jsonl", [page(0)])
    (tmp_path / "ids.txt").write_text("0\n1\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "web"


@pytest.mark.long
@pytest.mark.parametrize(
    ("cleaning", "most"),
    [
        ({"dedup": True}, 30),
        ({"near_dedup": True}, 10),
        ({"exclude": "ids.txt", "id_field": "id"}, 32),
        ({"decontaminate": "quiz.jsonl"}, 36),
        ({"decontaminate_validation": True, "validation_units": 1}, 36),
    ],
)
def test_on_a_small_input_it_says_what_the_job_will(web, cleaning, most):
    options = {"unit": "documents", **cleaning}
    for budget, short in ((most, False), (most + 1, True)):
        (source,) = tokenloom.prepare(web, dry_run=True, train_units=budget, **options).sources
        assert (source.short, source.estimated, source.available) == (short, False, most + source.validation)
    assert tokenloom.prepare(web, "met", train_units=most, **options).splits["train"].totals.documents == most
    with pytest.raises(tokenloom.TokenloomError, match="1 short of"):
        tokenloom.prepare(web, "refused", train_units=most + 1, **options)


def test_validation_needs_distinct_texts_and_nothing_is_left_behind(web, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    before = set(tmp_path.rglob("*"))
    options = {"unit": "documents", "validation_units": 31, "cache": "cache", "work_dir": "work"}
    assert tokenloom.prepare(web, "out", dry_run=True, **options).sources[0].short
    assert set(tmp_path.rglob("*")) == before


def test_a_sample_promises_only_what_it_holds_itself_and_nothing_under_cleaning(web, cli, tune):
    tune(dry_run_bytes=1)
    call = ["prepare", web, "--dry-run", "--unit", "documents", "--train-units"]
    assert [cli(*call, budget, "--json").json["sources"][0]["short"] for budget in (20, 21, 50)] == [False, None, True]
    plan = cli(*call, 5, "--dedup", "--json").json
    assert (plan["sources"][0]["short"], plan["rules_left_out"]) == (None, ["--dedup"])
    assert "cannot promise" in cli(*call, 5, "--dedup").out


def test_only_the_start_of_one_large_piece_is_read(tmp_path, tune):
    tune(dry_run_piece_bytes=1, min_piece=10**9)
    data = write_jsonl(tmp_path / "web.jsonl", ["x" * 400_000] * 10)
    (source,) = tokenloom.prepare(data, dry_run=True, unit="documents", train_units=8, workers=1).sources
    assert (source.available, source.estimated, source.short) == (10, True, None)


@pytest.mark.long
def test_it_gives_the_jobs_own_funnel_and_runs_a_step_once_for_each_row(web, cli):
    def some(row):
        with open("met", "a") as met:
            met.write(".")
        return row if row["id"] > 1 else None

    options = {"steps": [some], "where": "id < 9", "dedup": True, "workers": 1}
    plan = tokenloom.prepare(web, dry_run=True, train_units=10**6, max_epochs=1000, **options)
    assert (web.parent / "met").stat().st_size == 40
    counts = tokenloom.prepare(web, "out", **options)
    assert (plan.funnel, plan.rows, plan.left_out) == (counts.funnel, counts.rows, {"web": {"duplicate": 7}})
    assert plan.rows.filtered_by == {"some/dropped": 8, "where": 4}
    said = " ".join(cli("prepare", web, "--dry-run", "--where", "id < 9", "--dedup").out.split())
    assert "--where 4 36 25.2 kB exact duplicate 9 27 40 rows read" in said and "Time: ~" in said


def test_a_large_piece_is_cut_by_what_was_read_not_by_what_a_filter_left(tmp_path, tune):
    tune(dry_run_piece_bytes=69_000, min_piece=10**9)
    data = write_jsonl(tmp_path / "web.jsonl", [{"text": page(n), "id": n % 10} for n in range(1000)])
    (packed := tmp_path / "web.jsonl.gz").write_bytes(gzip.compress(data.read_bytes()))
    plan = tokenloom.prepare(packed, dry_run=True, unit="documents", where="id == 0", workers=1)
    assert plan.rows.read == 99 and 100 <= plan.sources[0].available <= 105


def test_the_time_grows_with_the_work_and_not_with_what_a_worker_loads_once():
    def tasks(label, *spans):
        return [Timed(start, end, process, label, 0) for process in (1, 2) for start, end in spans]

    # Each worker loads a model for 10 s. The sample takes 4 s to measure, 2 s to encode and 2 s to write.
    times = sorted([*tasks("Measuring", (1, 12), (12, 13)), *tasks("Encoding", (13, 14)), *tasks("Writing", (14, 15))])
    whole = Growth(read=100, written=100, size=1, tasks=400, is_measured=True)
    assert estimate(times, 16, [whole], shards=50, workers=4) == 2 + 10 + (400 + 200 + 200) / 4
    assert estimate(times, 16, [whole._replace(is_measured=False)], shards=1, workers=4) == 12 + 400 / 4 + 200
    assert estimate(times, 16, [whole._replace(read=10, written=2, tasks=1)], shards=2, workers=4) == 12 + 40 + 12 + 2
