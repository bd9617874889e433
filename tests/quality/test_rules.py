"""The steps gopher_repetition, gopher_quality, c4, fineweb_quality, repeated_lines and fineweb."""

import re
import tracemalloc
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpusio.batches.batch import Batch
from corpusio.messages.errors import UsageError
from corpusio.settings.options import options_of
from tests.helpers import read_rows, write_jsonl
from tests.quality.support import PROSE, outcomes, words_of
from transforms.steps.quality import lines, words
from transforms.steps.quality.c4 import C4
from transforms.steps.quality.fineweb_quality import FineWebQuality
from transforms.steps.quality.gopher_quality import GopherQuality
from transforms.steps.quality.gopher_repetition import GopherRepetition
from transforms.steps.quality.repeated_lines import RepeatedLines

KINDS = [GopherRepetition, GopherQuality, C4, FineWebQuality, RepeatedLines]
LINES = PROSE.split("\n")
ONE_LINE = " ".join(LINES)
LONG = " ".join(f"w{number}" for number in range(100))
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)


def reason(step, text):
    return (outcomes([step], [text])[0][0] or "/").split("/")[1] or None


def edited(step, text):
    return outcomes([step], [text])[0][1]


def off(kind, **options):
    """With no rule but those given."""
    zeros = {name: type(option.default)(0) for name, option in options_of(kind).items() if not option.is_list}
    return kind(**zeros | options)


@pytest.mark.parametrize(
    "expected",
    [
        "(|Hello|,|) |“|world|”|!",
        "I do|n't think it|’s John|'s|, but we|'ll see|; you can|not|.",
        "Dr. Li of Acme Inc. came at 5|pm|, e.g. by bus|.",
        "A well|-|known 3|-|4 split|—|or not|--|at 10|km|, $|5|, 7|% and/or in|/|out|.",
        "Wait|...|what|…|no|.|Yes 3.14 1,000 U.S. NATO|.",
        "See https://my-site.example/a-b?c=d|, or jo-ann@my-site.example|.",
        "#|#|# -- - -5 snake_case ©|2020 great|😀 :)",
        "Привет|, мир|. 你好，世界|。 नमस्ते|। น.ส.",
    ],
)
def test_words_part_at_spaces_and_at_each_bar(expected):
    assert words_of(expected.replace("|", "")) == expected.replace("|", " ").split()


FAULTS = [
    (GopherRepetition, "repeated_paragraphs", "dup_para_frac", f"{PROSE}\n\nMore\n\nMore\n\n\nMore"),
    (GopherRepetition, "text_in_repeated_paragraphs", "dup_para_char_frac", f"{LINES[0]}\n\na\n\nb\n\n{LINES[0]}"),
    (GopherRepetition, "repeated_lines", "dup_line_frac", PROSE + "\nMore" * 4),
    (GopherRepetition, "text_in_repeated_lines", "dup_line_char_frac", f"{LINES[0]}\na\nb\n{LINES[0]}"),
    (GopherRepetition, "top_2_gram", "top_2_gram", PROSE + "".join(f" cheap pills {n}" for n in range(12))),
    (GopherRepetition, "top_3_gram", "top_3_gram", PROSE + "".join(f" buy cheap pills {n}" for n in range(6))),
    (GopherRepetition, "top_4_gram", "top_4_gram", PROSE + "".join(f" buy cheap pills today {n}" for n in range(4))),
    (GopherRepetition, "repeated_5_grams", "dup_5_gram", f"{ONE_LINE} {ONE_LINE}"),
    (GopherQuality, "too_few_words", "min_doc_words", LINES[0] + " ." * 50),
    (GopherQuality, "short_words", "min_avg_word_length", "to be or no " * 20),
    (GopherQuality, "long_words", "max_avg_word_length", "internationalisation " * 60),
    (GopherQuality, "too_many_hashes", "max_symbol_word_ratio", PROSE + " #flood" * 10),
    (GopherQuality, "too_many_ellipses", "max_symbol_word_ratio", "well... so… " * 5 + PROSE),
    (GopherQuality, "bullet_lines", "max_bullet_lines_ratio", "- " + PROSE.replace("\n", "\n  • ")),
    (GopherQuality, "ellipsis_lines", "max_ellipsis_lines_ratio", PROSE.replace(".\n", "… \n", 2)),
    (GopherQuality, "too_few_alphabetic_words", "max_non_alpha_words_ratio", PROSE + " 2024" * 10),
    (GopherQuality, "too_few_stop_words", "min_stop_words", "the quick brown fox " * 20),
    (C4, "lorem_ipsum", "filter_lorem_ipsum", f"{PROSE}\nLorem Ipsum dolor sit amet."),
    (C4, "curly_bracket", "filter_curly_bracket", f"{PROSE}\nDear {{name}}, welcome back."),
    (C4, "too_few_sentences", "min_num_sentences", " ".join(LINES[:4])),
    (FineWebQuality, "too_few_punctuated_lines", "line_punct_thr", PROSE.replace(".", "")),
    (FineWebQuality, "short_lines", "short_line_thr", PROSE + "".join(f"\nItem {n}" for n in range(11))),
    (FineWebQuality, "text_in_repeated_lines", "char_duplicates_ratio", PROSE + "\nRead more" * 2),
    (FineWebQuality, "list_like", "new_line_ratio", PROSE.replace("\n", "\n" * 6)),
]


@pytest.mark.parametrize(("kind", "expected", "option", "text"), FAULTS, ids=[each[1] for each in FAULTS])
def test_each_rule_finds_its_fault_until_it_is_turned_off(kind, expected, option, text):
    assert outcomes([kind()], [PROSE, text, PROSE]) == [(None, PROSE), (f"{kind.name}/{expected}", None), (None, PROSE)]
    assert reason(kind(), text.replace("\n", "\r\n")) == expected
    assert reason(kind(**{option: 0}), text) != expected
    assert reason(off(kind), text) is None


def test_a_document_at_a_threshold_stays():
    assert len(PROSE.split()) == 63
    assert reason(GopherQuality(min_doc_words=63, max_doc_words=63), PROSE) is None
    assert reason(GopherQuality(min_doc_words=64), PROSE) == "too_few_words"
    assert reason(GopherQuality(max_doc_words=62), PROSE) == "too_many_words"


def test_stop_words_may_be_of_any_script_but_not_too_few():
    step = off(GopherQuality, min_stop_words=2, stop_words=("и", "не"))
    # The last word's code points end in the same bytes as those of the second stop word.
    assert [reason(step, text) for text in ("и да, и не", "и да, и нет", "и Ľĵ")] == [None, *["too_few_stop_words"] * 2]
    with pytest.raises(UsageError, match="asks for 2 different stop words, and the list has 1"):
        GopherQuality(stop_words=("der",)).check()


def test_a_document_without_any_punctuation_may_be_spared():
    step = FineWebQuality(line_punct_thr=0.5, line_punct_exclude_zero=True)
    assert reason(step, PROSE.replace(".", "")) is None
    assert reason(step, PROSE.replace(".", "", 4)) == "too_few_punctuated_lines"


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("Home and garden", "terminal_punctuation"),
        ("And then it was over...", "terminal_punctuation"),
        ("Thank you.", "min_words_per_line"),
        (f"The key is {'x' * 1000}.", "max_word_length"),
        ("Please enable JavaScript to go on.", "filter_javascript"),
        ("Read our Privacy Policy first.", "filter_policy"),
    ],
)
def test_c4_removes_a_line_until_told_not_to(line, option):
    assert edited(C4(), f"  {line}\n\n{PROSE}\n") == PROSE
    assert edited(C4(**{option: 0}), f"  {line}\n{PROSE}\n") == f"{line}\n{PROSE}"


def test_c4_removes_citations_and_judges_only_the_lines_that_stay():
    cited = PROSE.replace(".", ".[12]", 1).replace(",", "[citation needed],")
    assert edited(C4(), f"{cited}\nbody {{ color: red }}\nUse javascript {{here}} now.") == PROSE
    assert "[citation needed]" in edited(C4(remove_citations=False, min_num_sentences=1), cited)


def test_c4_counts_sentences_and_shows_a_dropped_text_unedited():
    assert reason(C4(), ONE_LINE) is None
    text = 'Menu\nDr. Li paid 3.50 at example.com, e.g. today. "Why?!" Who knows.'
    assert [reason(C4(min_num_sentences=least), text) for least in (3, 4)] == [None, "too_few_sentences"]
    assert C4()(Batch({"text": [text]})).dropped[0][1]["text"] == [text]


def test_repeated_lines_keeps_first_copies_and_blank_lines():
    text = "Buy now\nA long line\n\n  Buy now\r\n\nA long line\nbuy now"
    assert edited(RepeatedLines(), text) == "Buy now\nA long line\n\n\nbuy now"
    assert edited(RepeatedLines(max_length=7), text) == "Buy now\nA long line\n\n\nA long line\nbuy now"


PIECES = [
    *LINES,
    "the",
    "and",
    "n't",
    "'s",
    "e.g.",
    "a.bc/d-e",
    "5km",
    "[1]",
    "{",
    "...",
    "\n",
    "\n\n",
    "\r\n",
    " ",
    ".",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), min_size=1, max_size=20).map("".join).filter(bool)


@pytest.mark.long
@quick
@given(st.lists(texts, min_size=1, max_size=5))
def test_a_verdict_does_not_depend_on_the_batch(batch):
    for step in (*(kind() for kind in KINDS), GopherQuality(min_doc_words=0), FineWebQuality(line_punct_thr=0)):
        assert outcomes([step], batch) == [outcomes([step], [text])[0] for text in batch]


@quick
@given(texts)
def test_words_hold_every_character_but_spaces(text):
    found = words_of(text)
    assert all(found)
    assert "".join(found) == "".join(text.split())


def plain_count(found, n):
    grams = [tuple(found[start : start + n]) for start in range(len(found) - n + 1)]
    if n < 5:
        return sum(len(" ".join(gram)) * times for gram, times in Counter(grams).most_common(1))
    total, start = 0, 0
    read = []
    while start < len(grams):
        again = grams[start] in read
        read.append(grams[start])
        total += again * len("".join(grams[start]))
        start += n if again else 1
    return total


@pytest.mark.long
@quick
@given(st.lists(st.sampled_from(["a", "bb", "š", "c d a bb a c", "unmistakable"]), min_size=1, max_size=40))
def test_ngrams_are_counted_to_the_character(parts):
    text = " ".join(parts)
    for n in range(2, 11):
        name, expected = f"{'top' if n < 5 else 'dup'}_{n}_gram", plain_count(text.split(), n)
        at, under = (off(GopherRepetition, **{name: max(each, 0.1) / len(text)}) for each in (expected, expected - 1))
        assert reason(at, text) is None
        assert reason(under, text) == ((name if n < 5 else f"repeated_{n}_grams") if expected else None)


def test_long_texts_are_taken_in_stretches_to_the_same_end(monkeypatch):
    batch = [PROSE, ONE_LINE, f"{PROSE}\n{PROSE}", *(text for *_, text in FAULTS)]
    steps = [kind() for kind in KINDS[1:]] + [off(GopherRepetition, dup_para_frac=0.3, dup_line_char_frac=0.2)]
    whole = [outcomes([step], batch) for step in steps]
    monkeypatch.setattr(lines, "STRETCH", 100)
    monkeypatch.setattr(words, "_BLOCK", 2000)
    assert [outcomes([step], batch) for step in steps] == whole
    monkeypatch.setattr(lines, "STRETCH", len(LONG))
    spam = LONG + " one two three four five six" * 20
    assert [reason(off(GopherRepetition, dup_5_gram=limit), spam) for limit in (0.3, 0.5)] == ["repeated_5_grams", None]


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_memory_is_that_of_a_stretch(kind, monkeypatch):
    monkeypatch.setattr(lines, "STRETCH", 5000)
    monkeypatch.setattr(words, "_BLOCK", 5000)
    text = "".join(f"No, it's {number}.\n" for number in range(30_000))
    step = kind(short_line_thr=0, new_line_ratio=0.9) if kind is FineWebQuality else kind()
    outcomes([step], [PROSE])
    tracemalloc.start()
    outcomes([step], [text])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(text)


def test_the_manual_gives_each_option_with_its_default():
    page = (Path(__file__).parents[2] / "docs/reference/quality-rules.md").read_text()
    shown = set(re.findall(r"`(\w+=[\w.,]+)`", page))
    for option in (each for kind in KINDS for each in options_of(kind).values()):
        default = ",".join(option.default) if option.is_list else str(option.default).lower()
        assert f"{option.name}={default}" in shown or re.fullmatch(r"dup_[6-9]_gram", option.name)


@pytest.mark.long
def test_fineweb_removes_recurring_labels_from_pages_and_judges_other_text_as_it_is(cli, tmp_path):
    labelled = f"Add to basket\n{PROSE}\nAdd to basket"
    german = "Der Fluss stieg über Nacht, und am Morgen war die untere Straße für den Verkehr gesperrt."
    write_jsonl(tmp_path / "rows.jsonl", [f"Menu\n{PROSE}", labelled, german, " ".join(LINES[:3])])
    (tmp_path / "page.html").write_text("".join(f"<p>{line}</p>" for line in labelled.split("\n")))

    def export(name):
        summary = cli("export", tmp_path / name, "--step", "fineweb", "--output", tmp_path / name[:4], "--json").json
        return [row["text"] for row in read_rows(tmp_path / name[:4], "*.jsonl.gz")], summary["rows"].get("filtered_by")

    reasons = ["language/other_language", "gopher_quality/too_few_words", "fineweb_quality/text_in_repeated_lines"]
    assert export("rows.jsonl") == ([PROSE], dict.fromkeys(reasons, 1))
    assert export("page.html")[0] == [f"Add to basket\n{PROSE}"]
