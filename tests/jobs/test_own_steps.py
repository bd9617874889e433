"""The user's own step, from a plugin or as a function."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenloom
from tests.helpers import manifest_of, read_rows, run_command, sentences, shard_bytes, texts_of, write_jsonl
from tests.jobs.support import write_files
from tokenloom import TokenloomError, UsageError
from tokenloom.steps import Unquoted

TEXTS = sentences(120)
LONG = [text for text in TEXTS if len(text) >= 100]

PLUGIN = """
import functools, os
from os import system
from pathlib import Path

def note(log, line):
    with open(log, "a") as file:
        file.write(line + "\\n")

def long_enough(row, least=0, log=os.devnull):
    note(log, row["text"])
    return row | {"length": len(row["text"])} if len(row["text"]) >= least else None

def shout(row):
    return row | {"text": row["text"].upper()}

def show(row, **options):
    return row | options

@functools.cache
def _model(path, log):
    note(log, str(os.getpid()))
    return path.read_text()

def tag(rows, weights: Path, log=os.devnull):
    return [row | {"tag": _model(weights, log)} for row in rows]
"""


def write(path, code):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(code))
    return path


@pytest.fixture
def plugin(tmp_path):
    return write(tmp_path / "code/mine.py", PLUGIN)


@pytest.fixture
def data(tmp_path, file_pieces):
    return write_files(tmp_path / "in", TEXTS, 4)


def exported(tmp_path, rows, *steps, **options):
    path = rows if isinstance(rows, os.PathLike) else write_jsonl(tmp_path / "rows.jsonl", rows)
    tokenloom.export(path, tmp_path / "export", steps=steps, overwrite=True, workers=1, **options)
    return read_rows(tmp_path / "export", "*.gz")


def test_a_plugin_filters_and_where_sees_what_it_adds(cli, data, plugin):
    flags = ["--plugin", plugin, "--step", "long_enough:least=100", "--where", "length < 150", "--json"]
    rows = cli("count", data, *flags).json["rows"]
    too_long = sum(len(text) >= 150 for text in LONG)
    assert rows["filtered_by"] == {"long_enough/dropped": 120 - len(LONG), "where": too_long}


@pytest.mark.long
@pytest.mark.parametrize("job", ["count", "export", "train_tokenizer", "prepare"])
def test_it_runs_once_for_each_row_and_not_at_all_under_a_cache(tmp_path, data, plugin, bpe, job):
    own = {
        "train_tokenizer": {"vocab_size": 300},
        "prepare": {"tokenizer": bpe, "near_dedup": True, "validation_units": 100, "train_units": 500},
    }
    log = tmp_path / "log"
    options = {"steps": {"long_enough": {"log": log}}, "plugin": plugin, "cache": tmp_path / "cache", "workers": 2}
    for least in (10, 50):
        result = getattr(tokenloom, job)(
            data, tmp_path / str(least), where=f"length >= {least}", **options, **own.get(job, {})
        )
        assert result.rows.filtered == sum(len(text) < least for text in TEXTS)
        assert Counter(log.read_text().splitlines()) == Counter(TEXTS)


@pytest.mark.long
def test_a_model_loads_once_in_each_worker_and_a_new_one_outdates_the_cache(tmp_path, data, plugin):
    log, weights = tmp_path / "log", tmp_path / "weights.txt"
    for tag, workers in (("one", 2), ("other", 1), ("a third", 1)):
        weights.write_text(tag)
        log.write_text("")
        steps = [f"tag:weights={weights},log={log}"]
        counts = tokenloom.count(data, steps=steps, plugin=plugin, by="tag", cache=tmp_path / "cache", workers=workers)
        assert list(counts.groups) == [tag]
        assert set(Counter(log.read_text().split()).values()) == {1}


def test_editing_a_plugin_or_what_it_imports_outdates_a_count_a_cache_and_a_folder(tmp_path, data):
    code = "def keep(row):\n from limits.lengths import LEAST\n return row if len(row['text']) >= LEAST + {} else None"
    options = {"plugin": tmp_path / "mine.py", "cache": tmp_path / "cache", "workers": 1}
    for number, (least, more) in enumerate([(50, 0), (60, 0), (60, 9)]):
        write(tmp_path / "mine.py", code.format(more))
        write(tmp_path / "limits/lengths.py", "from .base import LEAST")
        write(tmp_path / "limits/base.py", f"LEAST = {least}")
        if not number:
            tokenloom.count(data, tmp_path / "count", steps="keep", **options)
        else:
            with pytest.raises(UsageError, match="code or files of in's step keep changed"):
                tokenloom.prepare(data, tmp_path / "out", steps="keep", **options)
        kept = sum(len(text) >= least + more for text in TEXTS)
        counts = tokenloom.recount(tmp_path / "count", **options)
        assert (counts.totals.documents, counts.shards.reused) == (kept, 0 if number else 4)
        assert (
            tokenloom.prepare(data, tmp_path / "out", steps="keep", overwrite=True, **options).totals.documents == kept
        )


def test_a_file_that_a_plugin_reads_as_it_loads_outdates_a_count_and_its_log_does_not(tmp_path):
    code = """
        from pathlib import Path
        BAD = Path(__file__).with_name("bad.txt").read_text().split()
        with open(Path(__file__).with_name("log"), "a") as log:
            log.write("loaded")
        def clean(row): return None if row["text"] in BAD else row
    """
    options = {"plugin": write(tmp_path / "mine.py", code), "steps": "clean", "cache": tmp_path / "cache", "workers": 1}
    rows = write_jsonl(tmp_path / "rows.jsonl", ["a", "b", "c"])
    for words, expected in [("a", (2, 0)), ("a", (2, 1)), ("a b", (1, 0))]:
        write(tmp_path / "bad.txt", words)
        counts = tokenloom.count(rows, tmp_path / "count", **options)
        assert (counts.totals.documents, counts.shards.reused) == expected


@pytest.mark.long
@pytest.mark.parametrize("workers", [1, 2])
def test_what_a_plugin_prints_goes_to_stderr(tmp_path, workers):
    code = """
        import ctypes
        print("loading")
        ctypes.CDLL(None).puts(b"a banner")
        def talk(row): return print("saw", row["text"]) or row
    """
    for name in "ab":
        write_jsonl(tmp_path / f"in/{name}.jsonl", [{"text": name, "padding": " " * 2**20}])
    plugin = write(tmp_path / "mine.py", code)
    done = run_command("count", tmp_path / "in", "--plugin", plugin, "--step", "talk", "--json", "--workers", workers)
    assert done.json["totals"]["documents"] == 2
    assert all(words in done.err for words in ("loading", "a banner", "saw"))


@pytest.mark.long
def test_a_step_that_crashes_its_worker_is_named(tmp_path):
    for name in "ab":
        write_jsonl(tmp_path / f"in/{name}.jsonl", [{"text": name, "padding": " " * 2**20}])
    plugin = write(tmp_path / "mine.py", "import ctypes\ndef crash(row): ctypes.string_at(0)")
    done = run_command("count", tmp_path / "in", "--plugin", plugin, "--step", "crash", "--workers", 2, cwd=tmp_path)
    assert done.code == 1 and "killed by SIGSEGV. If a step" in done.err and 'mine.py", line 2 in crash' in done.err


@pytest.mark.parametrize(
    "options", [{"text_field": "meta.body"}, {"text_template": "{a}: {meta.body}"}, {"text_field": "a"}]
)
def test_a_change_to_what_the_text_was_made_from_is_never_lost_in_silence(tmp_path, options):
    rows, edit = [{"a": "x", "meta": {"body": "y", "n": 1.5}}], {"a": "X", "meta": {"body": "Y"}}
    with pytest.raises(TokenloomError, match=r"line 1: the step lambda changed '(a|meta\.body)' but not 'text'"):
        exported(tmp_path, rows, lambda row: row | edit, **options)
    assert exported(tmp_path, rows, lambda row: row | edit | {"text": "new"}, **options)[0]["text"] == "new"
    assert exported(tmp_path, rows, lambda row: {"text": row["text"], "meta": row["meta"] | {"n": 2}}, **options)


def test_each_of_two_plugins_imports_from_its_own_folder(tmp_path):
    for name in "ab":
        write(tmp_path / name / f"value_{name}.py", f"VALUE = {name!r}")
        write(tmp_path / name / "mine.py", f"def {name}(row):\n import value_{name} as v\n return row | {{v.VALUE: 1}}")
    plugins = [tmp_path / name / "mine.py" for name in "ab"]
    assert exported(tmp_path, ["x"], "a", "b", plugin=plugins) == [{"text": "x", "a": 1, "b": 1}]


def test_a_recipe_or_a_saved_count_alone_loads_no_code(tmp_path, data, cli):
    plugin = write(tmp_path / "mine.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()\ndef keep(row): return row")
    tokenloom.count(data, tmp_path / "count", steps="keep", plugin=plugin, workers=1)
    (tmp_path / "ran").unlink()
    assert "--plugin" in cli("recount", tmp_path / "count").err
    for more in ("", f"plugin: {plugin}"):
        recipe = write(tmp_path / "mix.yaml", f"path: in\nsteps: [keep]\n{more}")
        assert "--plugin" in cli("count", "--recipe", recipe).err
    assert not (tmp_path / "ran").exists()
    assert cli("count", "--recipe", write(recipe, "path: in\nsteps: [keep]"), "--plugin", plugin).code == 0


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("system", "No step is called 'system'"),
        ("_model", "No step is called '_model'"),
        ("long_enuogh", "Did you mean 'long_enough'"),
        ("long_enough:lest=1", "unexpected keyword argument 'lest'"),
        ("tag", "missing a required argument: 'weights'"),
        ("show:api_key=abc", "environment variable"),
        ("show:a", "Write NAME or NAME:KEY=VALUE"),
        ("show:a=1,a=2", "each key once"),
        ("repeated_lines:a=1", "has no option 'a'"),
    ],
)
def test_a_wrong_step_is_refused_before_any_work(cli, data, plugin, step, said):
    outcome = cli("count", data, "--plugin", plugin, "--step", step)
    assert outcome.code == 2 and said in outcome.err


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def keep(row:\n  pass", r"SyntaxError: .*mine.py, line 1"),
        ("\nimport no_such_module", r"ModuleNotFoundError: .*mine.py, line 2"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("def keep(row): pass\ndef repeated_lines(row): pass", "both have a step called repeated_lines"),
    ],
)
def test_a_broken_plugin_is_named(tmp_path, data, code, said):
    with pytest.raises(UsageError, match=said):
        tokenloom.count(data, plugin=write(tmp_path / "mine.py", code), steps=["keep", "repeated_lines"])


def test_a_plugin_saved_on_windows_loads(tmp_path):
    (plugin := tmp_path / "my steps.py").write_bytes("\ufeffdef é(row):\r\n    return row | {'a': 'é'}\r\n".encode())
    assert exported(tmp_path, ["x"], "é", plugin=plugin) == [{"text": "x", "a": "é"}]


def test_options_arrive_as_yaml_would_read_them(tmp_path, plugin):
    typed = "a=5,b=0.5,c=true,d=hi there,e='5',f=[1, x],g=null,h=1e-3,i=a,b,j=#,k=2024-01-02,l='x,y=z'"
    expected = {"a": 5, "b": 0.5, "c": True, "d": "hi there", "e": "5", "f": [1, "x"], "g": None, "h": 0.001}
    expected |= {"i": "a,b", "j": "#", "k": "2024-01-02", "l": "x,y=z"}
    assert exported(tmp_path, ["x"], f"show:{typed}", plugin=plugin) == [{"text": "x"} | expected]
    recipe = write(tmp_path / "mix.yaml", "sources:\n- path: rows.jsonl\n  steps:\n  - show: {a: 5, e: '5', f: [1, x]}")
    tokenloom.export(recipe=recipe, output=tmp_path / "other", plugin=plugin)
    assert read_rows(tmp_path / "other", "*.gz") == [{"text": "x", "a": 5, "e": "5", "f": [1, "x"]}]


@settings(derandomize=True, max_examples=300)
@given(st.text())
def test_any_typed_value_is_read(text):
    assert not isinstance(value := Unquoted(text).read(), str) or text[:1] in "'\"" or value == text


def test_lists_of_steps_add_up(tmp_path, data, plugin):
    sources = [
        {"name": "a", "path": data},
        {"name": "b", "path": data, "steps": ["shout", "long_enough:least=7"]},
        {"name": "c", "path": data, "steps": []},
    ]
    recipe = {"steps": ["long_enough:least=5", "repeated_lines"], "sources": sources}
    tokenloom.export(recipe=recipe, output=tmp_path / "out", plugin=plugin, steps="show", workers=1)
    assert [
        [(call["name"], *call.get("options", {}).values()) for call in source["steps"]]
        for source in manifest_of(tmp_path / "out")["settings"]["sources"]
    ] == [
        [("long_enough", 5), ("repeated_lines",), ("show",)],
        [("long_enough", 7), ("repeated_lines",), ("shout",), ("show",)],
        [("show",)],
    ]


def per_row(row):
    return row | {"share": 1 / (TEXTS.index(row["text"]) - 37)}


def per_batch(rows):
    return [per_row(row) for row in rows]


@pytest.mark.parametrize(
    ("step", "workers"), [(per_row, 1), (per_batch, 1), pytest.param(per_batch, 2, marks=pytest.mark.long)]
)
def test_its_exception_names_the_step_the_file_and_the_row(tmp_path, data, step, workers):
    said = rf"001.jsonl, line 8: the step {step.__name__} raised ZeroDivisionError: .*test_own_steps.py, line \d+"
    for _ in range(2):
        with pytest.raises(TokenloomError, match=said) as caught:
            tokenloom.count(data, steps=[step], on_bad_row="skip", cache=tmp_path / "cache", workers=workers)
    assert "Traceback" not in str(caught.value)


def test_a_failure_that_has_passed_is_not_kept_in_the_cache(tmp_path, data):
    step = lambda row: row | {"a": os.path.getsize(tmp_path / "late")}  # noqa: E731
    with pytest.raises(TokenloomError, match="FileNotFoundError"):
        tokenloom.count(data, steps=step, cache=tmp_path / "cache", workers=1)
    (tmp_path / "late").touch()
    assert tokenloom.count(data, steps=step, cache=tmp_path / "cache", workers=1).totals.documents == 120


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (lambda row: True, "returned a bool"),
        (lambda row: False, "returned a bool"),
        (lambda row: row["text"], "returned a str"),
        (lambda row: {"body": "x"}, "without a string as `text`"),
        (lambda row: {"text": "\ud800"}, "JSON cannot hold"),
        (lambda row: row | {"a": object()}, "JSON cannot hold"),
        (lambda row: row | {1: 2}, "JSON cannot hold"),
        (lambda row: {"text": "x" * 2000}, "over 1,000 bytes"),
        (lambda rows: rows[1:], "gave 1 results for the 2 rows"),
    ],
)
def test_what_it_returns_is_checked(tmp_path, step, said):
    with pytest.raises(TokenloomError, match=f"rows.jsonl, line 1: the step lambda .*{said}"):
        exported(tmp_path, ["a", "b"], step, max_document_size=1000)


@pytest.mark.parametrize("runs", [0, 2])
def test_it_changes_adds_and_removes_fields_and_the_rest_stay_as_typed(tmp_path, runs):
    def step(row):
        del row["email"]
        row["meta"]["seen"] = row["meta"]["score"] > 0.2
        return row | {"text": row["text"].strip(), "p": np.float32(0.9), "v": np.arange(2), "s": {"b", "a"}, "n": 1.0}

    line = '{"text": " a ", "email": "x", "price": 1.50, "n": 1, "meta": {"score": 0.25}}\n'
    (path := tmp_path / "rows.jsonl").write_text(line + '{"text": ""}\n' + line.replace(" a ", " "))
    for run in range(runs or 1):
        out = tmp_path / str(run)
        rows = tokenloom.export(path, out, steps=step, compression="none", cache=tmp_path / "c" if runs else None).rows
        assert (rows.empty, rows.filtered_by) == (1, {"step/no_text": 1})
        assert next(out.glob("*.jsonl")).read_text() == (
            '{"text":"a","price":1.50,"n":1.0,"meta":{"score":0.25,"seen":true},"p":0.9,"v":[0,1],"s":["a","b"]}\n'
        )


def test_it_gets_every_column_of_a_table(tmp_path):
    pq.write_table(pa.table({"body": ["a", "b", "c"], "year": [1, 2, 3]}), path := tmp_path / "x.parquet")
    step = lambda row: row | {"tag": "en"} if row["year"] > 1 and row["text"] != "c" else None  # noqa: E731
    assert tokenloom.count(path, text_field="body", steps=step, language_field="tag").totals.documents == 1


@pytest.mark.parametrize("job", ["count", "export", "prepare"])
def test_a_field_that_no_step_gave_is_refused(tmp_path, data, plugin, job):
    with pytest.raises(TokenloomError, match=r"no 'lenght' field.*Did you mean 'length'"):
        getattr(tokenloom, job)(data, tmp_path / "out", steps="long_enough", plugin=plugin, where="lenght != 3")
    with pytest.raises(TokenloomError, match="no 'size' field"):
        tokenloom.count(data, steps="long_enough", plugin=plugin, by="size")


@functools.cache
def shortest():
    return 100


class Keep:
    def __call__(self, row, more=0):
        return row if len(row["text"]) >= shortest() + more else None


@pytest.mark.long
def test_functions_of_every_kind_reach_the_workers(tmp_path, data):
    steps = [Keep(), functools.partial(per_length, least=3), {per_length: {"least": 5}}, lambda row: row]
    for workers in (1, 2):
        tokenloom.prepare(data, tmp_path / str(workers), steps=steps, workers=workers)
    assert sorted(texts_of(tmp_path / "1")) == sorted(LONG)
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")


def per_length(row, least):
    return row if len(row["text"]) >= least else None


def test_a_function_that_cannot_be_sent_is_refused(tmp_path, data):
    with open(tmp_path / "log", "w") as log, pytest.raises(UsageError, match="step lambda cannot be sent"):
        tokenloom.count(data, steps=lambda row: log.write("x") and row)


SCRIPT = """
import sys, tokenloom, limits
BAD = {"spam", "eggs", "ham", "toast", sys.argv[1]}
class Word:
    def is_bad(self, text): return text in BAD or text in {"x", "y", "z"} or len(text) > limits.MOST
def keep(row):
    import more
    return None if Word().is_bad(row["text"]) or row["text"] == more.ALSO else row
counts = tokenloom.count("rows.jsonl", "count", steps=[keep], workers=1)
print(counts.totals.documents, counts.shards.reused)
"""


@pytest.mark.long
def test_a_function_is_known_again_in_another_process_until_anything_in_it_changes(tmp_path):
    write_jsonl(tmp_path / "rows.jsonl", ["a", "b", "spam", "long text"])
    write(tmp_path / "job.py", SCRIPT)
    runs = [("c", 9, "", "3 0"), ("c", 9, "", "3 1"), ("a", 9, "", "2 0"), ("a", 5, "", "1 0"), ("a", 5, "b", "0 0")]
    for seed, (word, most, also, expected) in enumerate(runs):
        write(tmp_path / "limits.py", f"MOST = {most}")
        write(tmp_path / "more.py", f"ALSO = {also!r}")
        env = os.environ | {"PYTHONHASHSEED": str(seed)}
        printed = subprocess.check_output([sys.executable, "-B", "job.py", word], cwd=tmp_path, env=env, text=True)
        assert printed.strip() == expected


def test_a_password_in_an_option_is_not_stored(tmp_path, data):
    steps = {(lambda row, url: row): {"url": "https://me:hunter2@example.com/a"}}
    tokenloom.prepare(data, tmp_path / "out", steps=steps, workers=1)
    assert "https://example.com/a" in json.dumps(manifest_of(tmp_path / "out"))
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())


class TestPhases:
    @pytest.fixture
    def phase(self, tmp_path, data, plugin):
        def phase(name, after=None, **options):
            options = {"plugin": plugin, "unit": "documents", "train_units": 20, "workers": 1} | options
            tokenloom.prepare(data, tmp_path / name, after=after and tmp_path / after, overwrite=True, **options)
            return set(texts_of(tmp_path / name))

        return phase

    def test_steps_are_inherited_and_a_new_filter_may_follow(self, phase):
        one, two = phase("one", steps="shout"), phase("two", "one", steps="long_enough:least=100")
        three = phase("three", "two", steps="long_enough:least=90")
        assert len(one | two | three) == 60 and all(text.isupper() for text in two | three)
        assert min(map(len, two)) >= 100

    def test_an_inherited_step_needs_its_plugin_unchanged(self, phase, plugin):
        phase("one", steps="shout")
        with pytest.raises(UsageError, match=r"No step is called 'shout'.*--plugin"):
            phase("two", "one", plugin=None)
        write(plugin, PLUGIN.replace("upper", "title"))
        with pytest.raises(UsageError, match="other options or code for --step shout"):
            phase("two", "one")

    @pytest.mark.parametrize(("step", "said"), [("shout", "changed this text"), ("repeated_lines", "had no --step")])
    def test_a_new_step_may_not_make_old_texts_new(self, phase, step, said):
        phase("one")
        with pytest.raises(TokenloomError, match=said):
            phase("two", "one", steps=step)
        assert len(phase("two", "one", steps=step, no_inherit=True)) == 20
