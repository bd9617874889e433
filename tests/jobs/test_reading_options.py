"""The options for corpora as they are published, through the command line, a recipe and the API."""

import gzip
import json

import pytest

import tokenloom
from tests.helpers import unsealed
from tests.reading.support import tar_of
from tests.reading.test_warc import wet

NEWER = ("records_field", "join_lists", "no_header", "quoting")


def texts(folder):
    return [json.loads(line)["text"] for shard in sorted(folder.rglob("*.jsonl.gz")) for line in gzip.open(shard)]


def test_flags_and_keywords(tmp_path, cli):
    (path := tmp_path / "in.json").write_text('{"data": [{"text": ["a", "b"]}]}')
    assert cli("export", path, "--records-field", "data", "--join-lists", "\\n", "--output", tmp_path / "a").code == 0
    assert texts(tmp_path / "a") == ["a\nb"]
    (path := tmp_path / "in.csv").write_text('1,"a \\"b\\""\n')
    tokenloom.export(path, no_header=True, quoting="backslash", text_field="2", output=tmp_path / "b")
    assert texts(tmp_path / "b") == ['a "b"']


def test_a_recipe_of_published_corpora(tmp_path, cli, bpe):
    (tmp_path / "news.csv").write_text("1,news\n")
    (tmp_path / "books.tgz").write_bytes(tar_of({"a.txt": "book", "b.xz": tar_of({"c.txt": "web"}, "w:xz")}, "w:gz"))
    (tmp_path / "crawl.warc.wet.gz").write_bytes(wet({"https://a.example/": "page"}, packed=True))
    (tmp_path / "mix.yaml").write_text(
        "sources:\n- {path: news.csv, no_header: true, text_field: 2, quoting: none}\n"
        "- {path: books.tgz}\n- {path: crawl.warc.wet.gz, id_field: url}\n"
    )
    out = tmp_path / "out"
    done = cli("prepare", "--recipe", tmp_path / "mix.yaml", "--tokenizer", bpe, "--format", "jsonl", "--output", out)
    assert done.code == 0, done.err
    assert sorted(texts(out / "jsonl")) == ["book", "news", "page", "web"]
    assert tokenloom.verify(out).faults == []


@pytest.mark.parametrize(("job", "name"), [("export", "manifest.json"), ("count", "count-settings.json")])
def test_what_was_stored_without_these_keys_is_unchanged(tmp_path, cli, job, name):
    (path := tmp_path / "in.txt").write_text("a")
    cli(job, path, "--output", out := tmp_path / "out")
    stored = unsealed(json.loads((out / name).read_text()))
    for key in NEWER:
        del stored["settings"]["sources"][0][key]
    (out / name).write_text(json.dumps(stored))
    if job == "count":
        assert tokenloom.recount(out).shards.reused == 1
    else:
        assert cli(job, path, "--output", out).code == 0  # other settings would need --overwrite
