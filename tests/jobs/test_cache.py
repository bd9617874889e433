"""Whatever setting changes, a job that finds earlier work gives what a fresh one gives.

The trials come from the declared options. A switch or a choice needs nothing here. Any other new option needs a value
in `VALUES`, and a line in `READING` if it only bears on some kind of file.
"""

import csv
import json
import shutil
from functools import cache

import msgspec
import pytest

import tokenloom
from corpusio.settings.jobs import CountSettings, MixSource, PrepareSettings
from corpusio.settings.options import options_of
from corpusio.settings.source import Source
from corpusio.settings.storing import stored
from tests.helpers import manifest_of, sentences, shard_bytes, write_jsonl
from tokenloom.api import PREPARE

pytestmark = pytest.mark.long

TEXTS = [
    text + " 我们喜欢中国 <|eos|> a-b's" * (n % 3 == 0) + " supercalifragilistic" * (n % 4 == 0)
    for n, text in enumerate(sentences(40, longest=50))
]
TEXTS += [*TEXTS[:3], *(text + " more" for text in TEXTS[3:20])]

VALUES = {
    "name": ["other"],
    "path": ["other.jsonl"],
    "dataset": ["dataset"],
    "split": ["test"],
    "config": ["second"],
    "text_field": ["title"],
    "text_template": ["{title}: {text}"],
    "join_lists": ["\nand then\n"],
    "chat_field": ["replies"],
    "prompt_field": ["id"],
    "completion_field": ["id"],
    "chat_template": ["other.jinja"],
    "id_field": ["title"],
    "language": ["tha_Thai"],
    "language_field": ["language"],
    "where": ["score >= 2"],
    "steps": ["repeated_lines"],
    "input_format": ["text"],
    "encoding": ["latin-1"],
    "records_field": ["second"],
    "limit": [30],
    "max_document_size": ["1MB"],
    "separator": ["the"],
    "weight": [3],
    "train_units": [500],
    "validation_units": [200],
    "validation_path": ["other.jsonl"],
    "validation_split": ["test"],
    "max_epochs": [3],
    "epochs": [2],
    "max_bytes_per_word": [4],
    "tokenizer": ["small"],
    "by": ["score"],
    "format": ["jsonl", "megatron"],
    "keep_fields": ["score"],
    "max_length": [16],
    "pack": [32],
    "pad_token": ["<|unk|>"],
    "fim": [0.7],
    "group_by": ["score"],
    "fim_tokens": ["<|unk|>,<|im_start|>,<|im_end|>"],
    "eos_token": ["<|im_end|>"],
    "units_per_shard": [300],
    "block_size": [64],
    "seed": [1],
    "after": ["earlier"],
    "seen": [100],
    "exclude": ["ids.txt"],
    "decontaminate": ["questions.jsonl"],
}
UNTRIED = {"revision"}  # it only picks the files of a Hub dataset

CHAT = {"chat_field": "messages", "chat_template": "chat.jinja"}
PAIR = {"prompt_field": "title", "completion_field": "text"}
DATASET = {"path": None, "dataset": "dataset"}
LINES = {"path": "lines.txt", "documents": "line"}
WIKITEXT = {"path": "lines.txt", "documents": "wikitext"}
TABLE = {"path": "table.csv", "text_field": "1"}
# What both runs of a trial are given, so that the option has something to change: for the source, and then for prepare.
READING = {
    "split": DATASET,
    "config": DATASET,
    "validation_split": DATASET | {"validation_units": None},
    "validation_path": {"validation_units": None},
    "join_lists": {"text_field": "parts", "join_lists": " "},
    "chat_field": CHAT,
    "chat_template": CHAT,
    "prompt_field": PAIR,
    "completion_field": PAIR,
    "train_on": PAIR,
    "input_format": {"path": "lines.dat", "input_format": "jsonl"},
    "encoding": LINES,
    "records_field": {"path": "nested.json", "records_field": "first"},
    "no_header": TABLE,
    "quoting": TABLE,
    "on_bad_row": {"path": "broken.jsonl", "on_bad_row": "skip"},
    "documents": LINES,
    "separator": {"path": "lines.txt", "separator": "\n"},
    "strip_headings": WIKITEXT,
    "detokenize": WIKITEXT,
    "exclude": {"id_field": "id"},
}
WORDS = {"unit": "words"}
JOB = {
    "segmenter": WORDS,
    "max_bytes_per_word": WORDS,
    "language": WORDS,
    "epochs": {"train_units": None},
    "on_short": {"train_units": "1M", "on_short": "take-all"},
    "max_epochs": {"train_units": "1M", "on_short": "take-all"},
    "drop_remainder": {"max_length": 16},
    "pad_token": {"pack": 32},
    "fim": {"fim": 0.2, "fim_tokens": "<|pad|>,<|im_start|>,<|im_end|>"},
    "fim_tokens": {"fim": 0.5, "fim_tokens": "<|pad|>,<|im_start|>,<|im_end|>"},
    **{name: {"format": "parquet"} for name in (*PAIR, "train_on")},
    "block_size": {"format": "litdata", "units_per_shard": 300},
    "seen": {"after": "earlier", "in_order": True},
    "no_inherit": {"after": "earlier"},
}
BASE = {
    "prepare": {"tokenizer": "large", "unit": "tokens", "format": "jsonl,llmc", "train_units": 900},
    "count": {"tokenizer": "large"},
}
# These trials can only show a stale result: on this input the option changes nothing, or gets the job refused.
NO_EFFECT = {
    "prepare": {"in_order", "sample", "on_short", "on_bad_row", "max_document_size", "segmenter"},
    "count": {"name", "id_field", "language", "language_field", "on_bad_row", "max_document_size", "segmenter"},
}


def values_of(option):
    if option.name in VALUES:
        return VALUES[option.name]
    return [True, False] if option.is_switch else option.choices


def trials(job, settings, source):
    for level, declared in (("job", settings), ("source", source)):
        for name, option in options_of(declared).items():
            if name not in UNTRIED:
                yield pytest.param(job, level, option, id=f"{job}-{level}-{name}")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("cache")
    rows = [
        {
            "text": text,
            "title": f"title {n} " * (n % 7 + 4),
            "id": f"d{n}",
            "score": n % 4,
            "language": ["zho_Hans", "eng_Latn"][n % 2],
            "parts": text.split(" ", 3),
            "messages": [{"role": "user", "content": text.replace("<|eos|>", "")}],
            "replies": [{"role": "assistant", "content": f"reply {n} " * (n % 9 + 3)}],
        }
        for n, text in enumerate(TEXTS)
    ]
    for name in ("main.jsonl", "lines.dat"):
        write_jsonl(home / name, rows)
    splits = [f"dataset/{name}.jsonl" for name in ("first/train", "first/test", "second/train")]
    for seed, name in enumerate(["other.jsonl", *splits], 1):
        write_jsonl(home / name, sentences(40, name[:9], seed))
    write_jsonl(home / "side.jsonl", sentences(40, "side", 9))
    write_jsonl(home / "questions.jsonl", TEXTS[:20])
    with open(home / "table.csv", "w", newline="") as file:
        csv.writer(file).writerows([["1"], *([f'say "{text}"'] for text in TEXTS)])
    configs = [
        {"config_name": "first", "data_dir": "first", "default": True},
        {"config_name": "second", "data_dir": "second"},
    ]
    files = {
        "dataset/README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n",
        "broken.jsonl": (home / "main.jsonl").read_text() + "{broken\n",
        "nested.json": json.dumps({"first": rows, "second": rows[::-2]}),
        "lines.txt": "".join(f" \n = Title {n} = \n \n {text} , well @-@ known\n" for n, text in enumerate(TEXTS)),
        "chat.jinja": "{% for m in messages %}{{ m.content }}{% endfor %}",
        "other.jinja": "{% for m in messages %}{{ m.role }} says: {{ m.content }}{% endfor %}",
        "ids.txt": "".join(f"d{n}\n" for n in range(0, 40, 2)),
    }
    for name, text in files.items():
        (home / name).write_text(text, "utf-8")
    for name, size in (("small", 270), ("large", 330)):
        tokenloom.train_tokenizer(home / "main.jsonl", home / name, vocab_size=size, workers=1)
    tokenloom.prepare(
        home / "main.jsonl", home / "earlier", tokenizer=home / "large", train_units=600, dedup=True, workers=1
    )
    return home


def outcome(job, recipe, output, **options):
    """All that a job gives, but for how much it reused."""
    try:
        counts = getattr(tokenloom, job)(recipe=recipe, output=output, workers=1, **options)
    except tokenloom.TokenloomError as error:
        return {"refusal": str(error).replace(str(output), "")}
    found = {"counts": msgspec.structs.replace(counts, shards=None, changes={})}
    if job == "prepare":
        found |= {"files": shard_bytes(output), "sources": manifest_of(output)["sources"]}
        found["card"] = (output / "README.md").read_text()
        assert stored(PREPARE.configure({"recipe": output / "recipe.yaml"})[0]) == manifest_of(output)["settings"]
    return found


@pytest.fixture(scope="module")
def fresh(home, tmp_path_factory):
    """A job's recipe, its outcome with no earlier work, and the work that it leaves."""

    @cache
    def run(job, text):
        folder = tmp_path_factory.mktemp("fresh")
        (recipe := home / f"{folder.name}.yaml").write_text(text)
        left = folder / ("cache" if job == "prepare" else "out")
        return recipe, outcome(job, recipe, folder / "out", **({"cache": left} if job == "prepare" else {})), left

    return lambda job, keys: run(job, json.dumps(keys, sort_keys=True))


def recipe_of(job, level, name, change):
    main = {"name": "main", "path": "main.jsonl", "validation_units": 100} | READING.get(name, {})
    keys = {"name": "mix"} | BASE[job] | (JOB.get(name, {}) if job == "prepare" else {})
    (keys if level == "job" else main).update(change)
    if change.get("dataset"):
        main["path"] = None
    if job == "count" or name in options_of(Source):  # that halves the stages
        main.pop("validation_units")
    side = [{"name": "side", "path": "side.jsonl"}] * (name != "by")
    return keys | {"sources": [main, *side]}


@pytest.mark.parametrize(
    ("job", "level", "option"),
    [
        *trials("prepare", PrepareSettings, MixSource),
        *trials("count", CountSettings, Source),
        pytest.param("count", "source", options_of(MixSource)["allow_special"], id="count-source-allow_special"),
    ],
)
def test_a_changed_setting_gives_what_a_fresh_run_gives(job, level, option, fresh, tmp_path):
    assert values_of(option), f"Give {option.name} a value in VALUES."
    keys = recipe_of(job, level, option.name, {})
    _, first, left = fresh(job, keys)
    assert "refusal" not in first
    shutil.copytree(left, work := tmp_path / "work")
    current = (keys if level == "job" else keys["sources"][0]).get(option.name, option.default)
    outcomes = []
    for number, value in enumerate(each for each in values_of(option) if each != current):
        recipe, expected, _ = fresh(job, recipe_of(job, level, option.name, {option.name: value}))
        where = {"output": tmp_path / str(number), "cache": work} if job == "prepare" else {"output": work}
        assert outcome(job, recipe, **where) == expected, value
        outcomes.append(expected)
    if option.name not in NO_EFFECT[job]:
        assert any(each != first and "refusal" not in each for each in outcomes), "The trial shows nothing."
