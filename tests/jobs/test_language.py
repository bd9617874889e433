"""--step language."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py3langid import langid

from tests.helpers import read_rows, rows_of, write_jsonl
from transforms.steps import detector

TEXTS = {
    "en": "The river rose overnight, and by morning the lower road was closed to all traffic.",
    "de": "Der Fluss stieg über Nacht, und am Morgen war die untere Straße für den Verkehr gesperrt.",
    "no": "Elva steg i løpet av natten, og om morgenen var den nedre veien stengt for all trafikk.",
    "id": "Air sungai naik semalam, sehingga pagi ini jalan di bawah tidak bisa dilewati karena banjir.",
    "zh": "河水一夜之间上涨,到了早上,下面的道路已经禁止通行。",
    "und": "12 + 30 = 42 ...",
}
pytestmark = pytest.mark.long  # the detector takes a second to load


@pytest.fixture
def export(cli, tmp_path):
    def run(*flags, rows=None):
        data = write_jsonl(tmp_path / "in.jsonl", rows or TEXTS.values())
        summary = cli("export", data, "--output", tmp_path / "out", "--json", *flags).json
        return read_rows(tmp_path / "out", "**/*.jsonl.gz"), summary["rows"].get("filtered_by")

    return run


def test_each_row_gets_its_language_and_a_score(export):
    rows, _ = export("--step", "language")
    assert {row["language"]: row["text"] for row in rows} == TEXTS
    assert [row["language_score"] > 0.5 for row in rows] == [True] * 5 + [False]


def test_keep_leaves_out_other_languages_and_doubtful_texts(export):
    rows, reasons = export("--step", "language:keep=en,de", rows=[*TEXTS.values(), "Hello world"])
    assert [row["language"] for row in rows] == ["en", "de"]
    assert reasons == {"language/other_language": 4, "language/low_score": 1}


def test_a_notice_at_the_top_does_not_decide(export):
    rows, _ = export("--step", "language", rows=[TEXTS["en"] * 12 + TEXTS["de"] * 60])
    assert rows[0]["language"] == "de"


def test_a_threshold_alone_filters_too(export):
    assert export("--step", "language:threshold=0.5")[1] == {"language/low_score": 1}


def test_no_is_norwegian_and_other_flags_see_the_tag(cli, tmp_path):
    write_jsonl(tmp_path / "in.jsonl", TEXTS.values())
    (tmp_path / "mix.yaml").write_text("steps:\n  - language: {keep: no}\nsources:\n  - path: in.jsonl\n")
    assert cli("count", "--recipe", tmp_path / "mix.yaml", "--json").json["rows"]["filtered"] == 5
    flags = "--step", "language", "--by", "language", "--where", "language_score > 0.5 and language != 'de'"
    assert sorted(cli("count", tmp_path / "in.jsonl", *flags, "--json").json["groups"]) == ["en", "id", "no", "zh"]


def test_the_tag_can_be_the_language_field(cli, tmp_path):
    pq.write_table(pa.table({"text": list(TEXTS.values())}), data := tmp_path / "in.parquet")
    flags = "--step", "language", "--language-field", "language", "--unit", "chars", "--format", "jsonl"
    assert cli("prepare", data, *flags, "--output", tmp_path / "out").code == 0
    assert {row["language"]: row["text"] for row in rows_of(tmp_path / "out")} == TEXTS


@pytest.mark.parametrize("tag", ["eng", "EN", "en-US"])
def test_a_tag_that_it_never_gives_is_refused(cli, tmp_path, tag):
    outcome = cli("count", write_jsonl(tmp_path / "in.jsonl", ["a"]), "--step", f"language:keep=de,{tag}")
    assert f"cannot keep '{tag}'. Did you mean 'en'?" in outcome.err


def test_the_listed_tags_are_the_detectors():
    assert sorted([*detector.TAGS.split(), "und"]) == sorted(detector.identifier().labels)


@pytest.mark.parametrize("text", [*TEXTS.values(), "", "a", "a" * 500])
def test_scores_are_the_librarys_but_in_64_bits(text):
    """In 32, the order in which a processor adds would show."""
    ours = detector.identifier()._raw_score(text.encode())
    assert ours == pytest.approx(langid.LanguageIdentifier._raw_score(detector.identifier(), text.encode()), rel=1e-5)
    assert ours.dtype == float
