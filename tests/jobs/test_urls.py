"""--step urls."""

import gzip

import pytest

from corpusio.batches.batch import Batch
from corpusio.messages.errors import InputError
from tests.helpers import read_rows, write_jsonl
from transforms.steps.consulted import version_of
from transforms.steps.urls import Urls

LIST = """\
# Shops, née stores
bad.example
  *.Wild.example.   # and all below
0.0.0.0 hosts.example
127.0.0.1\tone.example two.example#old
::1 localhost
fe80::1%lo0 localhost
! an ad blocker's comment
||ads.example^
https://pasted.example/
bücher.example
xn--strae-oqa.example
www.only.example
93.184.216.34

last.example"""
BLOCKED = [
    "https://bad.example/a?b#c",
    "HTTP://A.B.Bad.Example.:8080/",
    "bad.example:80/page",
    "//user:p@ss@bad.example",
    " https://b%61d.example\\x",
    "https://\uff42ad\u3002example",
    "http://xn--bcher-kva.example",
    "http://www.BÜCHER.example",
    "http://straße.example",
    "http://93.184.216.34:81/",
    *(f"http://{name}.example" for name in ["wild", "x.wild", "hosts", "one", "two", "ads", "pasted", "last"]),
]
KEPT = [
    "https://notbad.example",
    "https://bad.example.org",
    "https://good.example/bad.example?u=http://bad.example/@bad.example",
    "https://bad.example@good.example/",
    "http://only.example",
    "http://strasse.example",
    "http://127.0.0.1/",
    "http://[::1",
    "http://\ufffd" + "é." * 9999,
    "",
    None,
]


def kept(path, urls):
    batch = Batch({"text": ["a"] * len(urls), "fields": [{"url": url} for url in urls]})
    return [row["url"] for row in Urls(block=str(path))(batch)["fields"]]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("list.txt", LIST.encode()),
        ("list.txt", LIST.replace("\n", "\r\n").encode("utf-8-sig")),
        ("list.txt", LIST.replace("\n", "\r\n").encode("utf-16")),
        ("list.gz", gzip.compress(LIST.encode(), mtime=0)),
    ],
    ids=["plain", "Notepad", "PowerShell", "gzip"],
)
def test_a_domain_blocks_every_spelling_of_itself_and_its_subdomains(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert kept(tmp_path / name, [*BLOCKED, *KEPT]) == KEPT
    assert kept(tmp_path / name, []) == []


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("a.example/shop", "line 2: 'a.example/shop' is not a domain"),
        ("a.example,b.example", "one on each line"),
        ("a.example b.example", "one on each line"),
        ("a.example##.banner", "is not a domain"),
        ("@@||a.example^", "is not a domain"),
        ("bücher.example", "Save the file as UTF-8"),
        ("", "lists no domain"),
    ],
)
def test_a_line_that_is_no_domain_is_refused(tmp_path, line, problem):
    (tmp_path / "list.txt").write_text(f"# née\n{line}\n", encoding="cp1252")
    with pytest.raises(InputError, match=problem):
        Urls(block=str(tmp_path / "list.txt")).check()


def test_in_a_job(cli, tmp_path):
    rows = [{"text": name, "meta": {"url": f"https://{name}.example"}} for name in "ab"]
    job = "export", write_jsonl(tmp_path / "in.jsonl", [*rows, "c"]), "--output", tmp_path / "out", "--overwrite"
    step = f"--step=urls:block={tmp_path}/list.txt"
    for listed, left in (("a.example", "bc"), ("www.example\nb.example", "ac")):
        (tmp_path / "list.txt").write_text(listed)
        assert cli(*job, f"{step},field=meta.url", "--json").json["rows"]["filtered_by"] == {"urls/blocked_domain": 1}
        assert "".join(row["text"] for row in read_rows(tmp_path / "out", "**/*.jsonl.gz")) == left
    assert "no 'url' field" in cli(*job, step).err


def test_a_list_that_changes_during_a_job_stops_it(tmp_path):
    (path := tmp_path / "list.txt").write_text("a.example")
    step = Urls(block=str(path), version=version_of(Urls(block=str(path)).consults()))
    path.write_text("other.example")
    with pytest.raises(InputError, match="changed after the job began"):
        step(Batch({"text": ["a"], "fields": [{}]}))


@pytest.mark.long
def test_a_local_list_is_refused_where_workers_cannot_see_it(cli, tmp_path, web):
    (tmp_path / "list.txt").write_text("a.example")
    data, step = web.put("in.jsonl", b'{"text": "a", "url": ""}'), f"--step=urls:block={tmp_path}/list.txt"
    outcome = cli("count", data, step, "--runner", "PortableRunner", "--job_endpoint", "localhost:1")
    assert "list.txt is on this machine, where the workers" in outcome.err
