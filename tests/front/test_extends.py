"""Recipes that extend others, and sources of weight 0."""

import pytest

import tokenloom
from corpusio import storage
from tests.helpers import manifest_of, rows_of, sentences, texts_of, write_jsonl
from tests.jobs.support import dropped, recipe
from tokenloom.api import COUNT, PREPARE

BASE = """
unit: words
train_units: 1k
seed: 7
where: score > 1
steps: [repeated_lines]
exclude: bad.txt
decontaminate: quiz.jsonl
overwrite: true
output: out
sources:
  - {name: web, path: web/, weight: 3, max_epochs: 2, where: n > 1}
  - {path: code.jsonl, train_units: 100}
"""


@pytest.fixture
def extend(tmp_path):
    (tmp_path / "base.yaml").write_text(BASE)
    (tmp_path / "runs").mkdir()

    def settings(text, job=PREPARE, **flags):
        (child := tmp_path / "runs/child.yaml").write_text(
            text if "extends" in text else f"extends: ../base.yaml\n{text}"
        )
        return job.configure({"recipe": child, **flags})[0]

    return settings


def test_alone_it_gives_the_other_recipe_but_never_overwrites(tmp_path, extend):
    (base, first), name = PREPARE.configure({"recipe": tmp_path / "base.yaml", "name": "x"}), {"name": "x"}
    assert extend("", **name) == base and extend("").name == "child"
    same, second = PREPARE.configure({"recipe": {"extends": tmp_path / "base.yaml"}, **name})
    assert same == base and second.output == first.output and first.overwrite and not second.overwrite


def test_sources_merge_by_name_and_paths_start_where_they_were_written(tmp_path, extend):
    web, code, new = extend("sources: [{path: new.jsonl}, {name: code, weight: 0}, {name: web, limit: 5}]").sources
    assert (web.path, web.weight, web.limit, web.max_epochs) == ((f"{tmp_path}/web",), 3, 5, 2)
    assert (code.name, code.path, code.weight, code.train_units) == ("code", (f"{tmp_path}/code.jsonl",), 0, None)
    assert (new.name, new.path, new.where) == ("new", (f"{tmp_path}/runs/new.jsonl",), ("score > 1",))
    web, code = extend("sources: [{name: web, dataset: me/web}, {path: ../code.jsonl, limit: 3}]").sources
    assert (web.path, web.dataset, code.limit) == ((), "me/web", 3)


def test_lists_are_replaced_or_cleared_but_what_is_kept_out_adds_up(tmp_path, extend):
    changed = extend("where: score > 0\nsteps: []\nseed: null\nexclude: worse.txt\ndecontaminate: exam.jsonl")
    assert [(each.where, each.steps) for each in changed.sources] == [
        (("score > 0", "n > 1"), ()),
        (("score > 0",), ()),
    ]
    assert changed.seed == 42 and changed.exclude == (f"{tmp_path}/bad.txt", f"{tmp_path}/runs/worse.txt")
    assert [each.name for each in changed.decontaminate] == ["quiz", "exam"]
    cleared = extend("where:\nexclude: []\ndecontaminate: null\nsources: [{name: web, where: [], max_epochs: null}]")
    assert (cleared.exclude, cleared.decontaminate, cleared.sources[0].where) == ((), (), ())
    assert cleared.sources[0].max_epochs == 1
    assert extend("where: a > 1", where="b > 1").sources[1].where == ("a > 1", "b > 1")


def test_a_chain_and_another_job(tmp_path, extend):
    (tmp_path / "middle.yaml").write_text("extends: base.yaml\nseed: 8\nsources: [{name: web, limit: 5}]")
    text = "extends: ../middle.yaml\nsources: [{name: web, weight: 1}]"
    assert (extend(text).seed, extend(text).sources[0].limit, extend(text).sources[0].weight) == (8, 5, 1)
    assert [each.limit for each in extend(text, COUNT).sources] == [5, None]
    assert COUNT.configure({"recipe": tmp_path / "runs/child.yaml"})[1].output is None  # it is prepare's


def test_a_recipe_of_one_source_or_none(tmp_path, extend):
    (tmp_path / "base.yaml").write_text("path: a.jsonl\nlimit: 3")
    assert [(s.name, s.limit) for s in extend("sources: [{dataset: me/b}]").sources] == [("a", 3), ("b", 3)]
    assert [(s.name, s.limit) for s in extend("sources: [{name: a, limit: 4}]").sources] == [("a", 4)]
    assert [(s.path, s.dataset) for s in extend("dataset: me/b").sources] == [((), "me/b")]
    (tmp_path / "base.yaml").write_text("limit: 3")
    assert [(s.name, s.limit) for s in extend("sources: [{path: b}]").sources] == [("b", 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sources: [{name: cod, weight: 0}]", r"none of the sources that this recipe extends \(web, code\).*'code'"),
        ("sources: [{path: other/code.jsonl}]", "give it a `name`. With code it changes"),
        ("sources: [{name: web, limit: 1}, {name: web, path: x}]", "2 sources are called web"),
        ("extends: child.yaml", r"circle: \S+child.yaml extends \S+child.yaml"),
        ("extends: ../loop.yaml", r"circle: \S+child.yaml extends \S+loop.yaml extends \S+child.yaml"),
        ("extends: base.yaml", r"child.yaml extends \S+runs/base.yaml, and there is no such recipe"),
        ("extends: [a.yaml, b.yaml]", "the path of one recipe"),
        ("extends: ../wrong.yaml", "wrong.yaml: unknown key 'sead'"),
        ("sources: [{name: web, weight: -1}]", "at least 0"),
    ],
)
def test_mistakes(tmp_path, extend, text, message):
    (tmp_path / "loop.yaml").write_text("extends: runs/child.yaml")
    (tmp_path / "wrong.yaml").write_text("path: a\nsead: 1")
    with pytest.raises(tokenloom.UsageError, match=message):
        extend(text)


def test_in_a_bucket(s3):
    storage.write(s3, "base.yaml", b"path: ./data/a.jsonl")
    storage.write(s3, "runs/child.yaml", b"extends: ../base.yaml\nexclude: bad.txt")
    settings = PREPARE.configure({"recipe": f"{s3}/runs/child.yaml"})[0]
    assert (settings.sources[0].path, settings.exclude) == ((f"{s3}/data/a.jsonl",), (f"{s3}/runs/bad.txt",))


def without(base, name):
    return {"extends": base, "sources": [{"name": name, "weight": 0}]}


@pytest.mark.long
@pytest.mark.parametrize("keys", [{"train_units": 1500}, {"dedup": True}, {"near_dedup": True, "epochs": 2}])
def test_weight_0_keeps_validation_and_takes_nothing_else_from_the_others(tmp_path, keys):
    own = {name: sentences(150, name, seed=seed) for seed, name in enumerate("ab")}
    base = recipe(tmp_path, {"a": own["a"], "b": own["a"] + own["b"]}, validation_units=200, **keys)
    tokenloom.prepare(recipe=base, output=tmp_path / "base")
    counts = tokenloom.prepare(recipe=without(base, "a"), output=(out := tmp_path / "out"))
    assert rows_of(out, "validation") == rows_of(tmp_path / "base", "validation")
    assert {row["source"] for row in rows_of(out)} == {"b"} and tokenloom.verify(out).ok
    held_out, trained = ({text.split()[0] for text in texts_of(out, split)} for split in ("validation", "train"))
    assert not held_out & trained
    if "train_units" in keys:
        assert counts.splits["train"].totals.words == 1500
    else:
        assert len(trained) + len(held_out) + dropped(out).get("validation_overlap", 0) == 300
    forecast = tokenloom.prepare(recipe=without(base, "a"), dry_run=True)
    assert forecast.sources[0].train == 0 and not any(each.short for each in forecast.sources)


def test_weight_0_with_no_validation_is_not_read(tmp_path, cli):
    base = recipe(tmp_path, {"a": sentences(9, "a"), "b": sentences(9, "b")}, no_mix=True)
    tokenloom.prepare(recipe=without(base, "a"), output=(out := tmp_path / "out"))
    assert sorted(texts_of(out)) == sentences(9, "b") and manifest_of(out)["sources"][0]["pieces_read"] == 0
    assert cli("report", out).code == cli("inspect", out).code == cli("verify", out).code == 0
    assert tokenloom.count(recipe=without(base, "a")).totals.documents == 18
    with pytest.raises(tokenloom.UsageError, match="Every source has weight 0"):
        tokenloom.prepare(recipe={"sources": [{"path": tmp_path / "a.jsonl", "weight": 0}]}, output=tmp_path / "none")


@pytest.mark.parametrize("keys", [{}, {"weight": 2}])
def test_a_tokenizer_learns_nothing_of_weight_0(tmp_path, capsys, keys):
    write_jsonl(tmp_path / "a.jsonl", [f"zyzzyva {n}" for n in range(2000)])
    write_jsonl(tmp_path / "b.jsonl", sentences(200))
    sources = [{"path": tmp_path / "a.jsonl", "weight": 0}, {"path": tmp_path / "b.jsonl", **keys}]
    tokenloom.train_tokenizer(recipe={"sources": sources}, output=tmp_path / "out", vocab_size=320)
    vocabulary = (tmp_path / "out/tokenizer.json").read_text()
    assert "zy" not in vocabulary and "the" in vocabulary and "recipe's mix" not in capsys.readouterr().err
