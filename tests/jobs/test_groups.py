"""--group-by."""

import random
from itertools import pairwise

import pytest

import tokenloom
from corpusio.folders.documents import read_documents
from corpusio.folders.prepared import PreparedFolder
from tests.helpers import ALL_FORMATS, reference, rows_of, sentences, shard_bytes, texts_of, write_jsonl
from tests.jobs.code import EOS, FILE, MID, PRE, REPO, decoder, examples_of, in_order, index_of, saved
from tests.jobs.support import dropped, recipe, write_files
from tests.jobs.test_resume import fail_at
from tokenizer.code_tokens import CODE_TOKENS
from tokenizer.load import decoder_of
from transforms.rules.verdicts import Verdicts

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("file_pieces")]


def files(count, repos, tag="doc", seed=0):
    chance = random.Random(seed)
    return [
        {"text": text + " ภาษา🙂\n" * (n % 3), "repo": f"r{chance.randrange(repos)}", "path": f"{tag}{n}.c", "id": n}
        for n, text in enumerate(sentences(count, tag, seed))
    ]


ROWS = files(150, 25)
LOOSE = [{"text": "no key"}, {"text": "null", "repo": None}, {"text": " empty", "repo": "", "path": "x"}]


def by_repo(rows):
    found = {}
    for row in rows:
        found.setdefault(row["repo"], []).append(row)
    return found


def read_back(out, split="train"):
    folder = PreparedFolder.find(str(out))
    batches = (batch for shard in folder.shards(split) for batch in read_documents(folder, shard, decoder_of(folder)))
    return [row for batch in batches for row in batch["fields"]]


def repos_of(out, split="train"):
    return {row["repo"] for row in read_back(out, split)}


@pytest.fixture
def prepare(tmp_path, coder):
    def run(out="out", rows=ROWS, input="code", **options):
        if not (tmp_path / input).exists():
            write_files(tmp_path / input, rows, 4)
        options = {"tokenizer": coder, "format": "parquet", "group_by": "repo", "workers": 1} | options
        counts = tokenloom.prepare(tmp_path / input, tmp_path / out, **options)
        assert not (faults := tokenloom.verify(tmp_path / out, workers=1).faults), faults
        return counts, tmp_path / out

    return run


def test_a_repository_is_one_document_with_its_files_in_input_order(prepare, coder):
    counts, out = prepare(rows=ROWS + LOOSE, format="jsonl,parquet")
    encode = reference(coder)
    expected = [[*encode(row["text"]), EOS] for row in LOOSE]
    for repo, rows in by_repo(ROWS).items():
        parts = (id for row in rows for id in (FILE, *encode(row["path"] + "\n"), *encode(row["text"])))
        expected.append([REPO, *encode(repo + "\n"), *parts, EOS])
    assert sorted(examples_of(out)) == sorted(expected)
    assert [text + "<|eos|>" for text in texts_of(out)] == list(map(decoder(coder), examples_of(out)))
    assert (counts.totals.documents, counts.rows.read) == (28, 153)


def test_without_the_tokens_a_path_is_a_line_and_no_shuffle_keeps_first_appearances(prepare):
    rows = [
        {"text": "one", "repo": "b", "path": "1.py"},
        {"text": "alone"},
        {"text": "two\n", "repo": 7, "path": "x\ny.py"},
        {"text": "three", "repo": "b"},
        {"text": "four", "repo": 7.0, "path": "4.py"},
    ]
    _, out = prepare(rows=rows, tokenizer=None, format="jsonl", no_shuffle=True, epochs=2)
    assert texts_of(out) == ["1.py\none\nthree\n", "alone", "x y.py\ntwo\n4.py\nfour\n"] * 2
    assert [row["text"] for row in read_back(out)] == ["one", "three", "alone", "two\n", "four"] * 2


SHAPES = [
    {"format": ALL_FORMATS, "pack": 64, "markers": "both"},
    {"format": ALL_FORMATS, "pack": 200, "fim": 0.5},
    {"format": "parquet", "pack": 16, "fim": 1},
    {"format": "llmc", "max_length": 7},
    {"format": "jsonl,llmc", "max_length": 90, "fim": 0.5},
    {"format": "jsonl,parquet", "fim": 0.5, "unit": "words"},
    {"format": "llmc", "tokens": (), "spaced": True},
    {"format": "jsonl,parquet", "pack": 200, "fim": 0.5, "tokens": CODE_TOKENS[:3]},
    {"format": "parquet", "pack": 200, "fim": 0.5, "spaced": True},
    {"format": "jsonl", "tokenizer": None},
]


@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_every_file_comes_back_even_from_a_group_that_fits_nowhere(prepare, tune, tmp_path, options):
    """The giant has more than a sort, a spool, an example, a shard or a packing task holds."""
    tune(most_sorted_bytes=4000, most_waiting_bytes=4000, spool_bytes=3000, most_packed_examples=20)
    tune(most_joined_part_tokens=900)
    options, rows = dict(options), [row | {"repo": "giant"} if row["id"] % 2 else row for row in ROWS] + LOOSE
    if "tokens" in options or "spaced" in options:
        options["tokenizer"] = saved(tmp_path / "own", options.pop("tokens", CODE_TOKENS), options.pop("spaced", False))
    counts, out = prepare(rows=rows, units_per_shard=2500, id_field="text", **options)
    found = [(row["repo"] or "", row["text"]) for row in read_back(out)]
    assert sorted(found) == sorted((row.get("repo") or "", row["text"]) for row in rows)
    assert counts.totals.documents == len(by_repo(rows[:-3])) + 3
    assert sum(row["group"] == "giant" for row in index_of(out)) > 2
    if "pack" not in options:
        assert [text for repo, text in found if repo == "giant"] == [row["text"] for row in ROWS[1::2]]


def test_fim_rearranges_each_file_under_its_own_header_and_within_a_row(prepare, coder):
    _, out = prepare(fim=1, pack=128)
    decode, found = decoder(coder), {}
    for entry, ids in sorted(zip(index_of(out), examples_of(out), strict=True), key=lambda pair: pair[0]["chunk"]):
        assert (ids[0], ids[-1]) == (REPO, EOS) and decode(ids[1 : ids.index(FILE)]) == entry["group"] + "\n"
        starts = [at for at, id in enumerate(ids) if id in (FILE, EOS)]
        for part in (ids[start + 1 : stop] for start, stop in pairwise(starts)):
            path = decode(part[: part.index(PRE)]).strip()
            found[path] = found.get(path, "") + decode(in_order(part[part.index(PRE) :]))
    assert found == {row["path"]: row["text"] for row in ROWS}
    assert max(ids.count(FILE) for ids in examples_of(out)) > 1


@pytest.mark.parametrize(
    "options",
    [
        {"train_units": 2001, "validation_units": 700},
        {"train_units": 20_003, "validation_units": 701, "max_epochs": 4, "pack": 64},
        {"train_units": 20_003, "validation_units": 702, "max_epochs": 4, "pack": 150, "fim": 0.5},
        {"train_units": 11, "validation_units": 3, "unit": "documents", "fim": 0.5},
        {"train_units": 1001, "validation_units": 303, "unit": "words", "tokenizer": None, "format": "jsonl"},
    ],
    ids=str,
)
def test_budgets_are_exact_and_take_whole_repositories(prepare, options):
    counts, out = prepare(decontaminate_validation=False, **options)
    for split in ("train", "validation"):
        assert getattr(counts.splits[split].totals, options.get("unit", "tokens")) == options[f"{split}_units"]
        held = {(row["path"], row["text"]) for row in read_back(out, split)}
        partial = [r for r in repos_of(out, split) if any((x["path"], x["text"]) not in held for x in by_repo(ROWS)[r])]
        assert len(partial) <= (options.get("unit") != "documents")
    assert repos_of(out).isdisjoint(repos_of(out, "validation"))
    if options.get("unit") == "words":
        assert sum(len(text.split()) for text in texts_of(out, "validation")) == 303


@pytest.mark.parametrize("options", [{}, {"fim": 0.6, "pack": 48}], ids=str)
def test_a_budget_may_end_on_any_token_of_a_header(tmp_path, coder, options):
    """Sources with budgets that rise by one make one job try them all."""
    rows = [row | {"text": row["text"][:25]} for row in files(5, 1)]
    budgets = range(2, 90)
    sources = {f"s{budget}": (rows, {"train_units": budget}) for budget in budgets}
    mix = recipe(tmp_path, sources, unit="tokens", tokenizer=str(coder), format="parquet", group_by="repo", **options)
    got = [each.tokens for each in tokenloom.prepare(recipe=mix, output=tmp_path / "out", workers=1).sources.values()]
    missed = [asked - own for asked, own in zip(budgets, got, strict=True) if asked != own]
    assert set(missed) <= {1} and len(missed) <= 3 * bool(options)  # where only an example's marker is left
    assert tokenloom.verify(tmp_path / "out", workers=1).faults == []


def test_cleaning_works_on_files(prepare, tmp_path):
    long = " ".join(sentences(12, "shared", 5))
    extra = [ROWS[0] | {"repo": "fork"}, {"text": long, "repo": "r1", "path": "a"}]
    extra += [{"text": long + " more", "repo": "fork", "path": "b"}, {"text": "its own", "repo": "fork", "path": "c"}]
    (tmp_path / "bad.txt").write_text("5\n")
    rows = [{"id": 1000 + n} | row for n, row in enumerate(ROWS + extra)]
    _, out = prepare(rows=rows, near_dedup=True, where="path != 'doc7.c'", id_field="id", exclude=tmp_path / "bad.txt")
    assert dropped(out) == {"duplicate": 1, "near_duplicate": 1, "excluded": 1}
    assert {row["path"] for row in rows} - {row["path"] for row in read_back(out)} == {"b", "doc5.c", "doc7.c"}
    assert [row["path"] for row in read_back(out) if row["repo"] == "fork"] == ["c"]


def test_a_repository_in_validation_is_trained_on_by_no_source_and_no_later_phase(prepare, tmp_path, coder):
    data = {"code": (ROWS, {"validation_units": 900}), "docs": files(60, 25, "page", 1)}
    data["forks"] = [row | {"repo": "fork"} for row in ROWS]
    keys = {"unit": "tokens", "tokenizer": str(coder), "format": "parquet", "decontaminate_validation": False}
    tokenloom.prepare(recipe=recipe(tmp_path, data, group_by="repo", **keys), output=tmp_path / "first", workers=1)
    held_out = read_back(first := tmp_path / "first", "validation")
    repos, texts = {row["repo"] for row in held_out}, {row["text"] for row in held_out[:-1]}
    assert repos.isdisjoint(repos_of(first)) and len(repos | repos_of(first)) == 26
    assert dropped(first)["validation_group"] > 0 and dropped(first)["validation_copy"] >= len(texts)

    new = files(80, 25, "new", 2)
    _, second = prepare(
        "second", rows=ROWS + new, input="more", name="code", after=first, group_by=None, near_dedup=True
    )
    assert {row["path"] for row in read_back(second)} == {row["path"] for row in new if row["repo"] not in repos}


def test_new_validation_takes_no_repository_that_was_trained_on(prepare):
    _, first = prepare("first", train_units=4000)
    rows = files(150, 25, "new", 2)
    _, second = prepare("second", rows=rows, input="more", name="code", after=first, validation_units=2000)
    assert repos_of(second, "validation").isdisjoint(repos_of(first))


def test_a_later_epoch_of_part_of_a_repository_meets_its_budget(prepare):
    _, first = prepare("first", rows=ROWS[::2], fim=0.5, pack=150)
    options = {"name": "code", "after": first, "max_epochs": 3, "fim": 0.5, "pack": 150}
    assert prepare("second", input="more", train_units=9001, **options)[0].totals.tokens == 9001


@pytest.mark.parametrize("prepared", [False, True])
def test_a_sources_own_validation_holds_its_repositories_back(prepare, tmp_path, prepared):
    own = write_jsonl(tmp_path / "own.jsonl", files(6, 2, "held", 3))
    if prepared:
        _, own = prepare("earlier", files(60, 25, "held", 3), "held", name="code", validation_units=400, format="jsonl")
    _, out = prepare(validation_path=own)
    assert repos_of(out) == set(by_repo(ROWS)) - repos_of(out, "validation") != set(by_repo(ROWS))


def test_validation_does_not_cost_training_a_giant(tmp_path):
    rows = [row | {"repo": "giant"} if row["id"] % 10 else row | {"repo": f"r{row['id'] % 40}"} for row in ROWS]
    sources = {f"s{n}": [row | {"text": f"s{n} {row['text']}"} for row in rows] for n in range(12)}
    tokenloom.prepare(
        recipe=recipe(tmp_path, sources, group_by="repo", validation_units=30, decontaminate_validation=False),
        output=tmp_path / "out",
        workers=1,
    )
    assert "giant" not in repos_of(tmp_path / "out", "validation")


@pytest.mark.parametrize("options", [{"format": "llmc"}, {"format": "megatron", "pack": 100, "fim": 0.5}], ids=str)
def test_a_trace_names_the_files_own_row(prepare, cli, coder, options):
    _, out = prepare(id_field="id", units_per_shard=3000, **options)
    shown = cli("inspect", out, "--tokens", "train:0:3000", "--json").json
    heads = [at for at, id in enumerate(shown["ids"][:-20]) if id == FILE][::4]
    traces = cli("inspect", out, *(f"--trace=train:{at + 2}" for at in heads), "--json").json
    for at, trace in zip(heads, traces, strict=True):
        row = ROWS[int(trace["file"][-7]) * 150 // 4 + trace["row"] - 1]
        assert decoder(coder)(shown["ids"][at + 1 : at + 20]).startswith(row["path"] + "\n")
        assert (trace["group"], trace["path"], trace["document_id"]) == (row["repo"], row["path"], row["id"])
        (listed,) = [each for each in shown["documents"] if each["start"] <= at < each["stop"]]
        assert (listed["id"], listed["hash"]) == (row["id"], trace["hash"])


def test_no_name_or_text_can_pose_as_a_token(prepare):
    posing = "".join(CODE_TOKENS) + "<|eos|>"
    _, out = prepare(rows=[{"text": f"{n}{posing}", "repo": posing, "path": posing} for n in range(4)], fim=1)
    (ids,) = examples_of(out)
    assert [ids.count(id) for id in (REPO, FILE, PRE, MID, EOS)] == [1, 4, 4, 4, 1]
    assert [row["text"] for row in read_back(out)] == [f"{n}{posing}" for n in range(4)]


def test_an_example_keeps_the_fields_that_its_files_share(prepare):
    _, out = prepare(format="jsonl", keep_fields="repo,path")
    expected = {repo: rows[0]["path"] if len(rows) == 1 else None for repo, rows in by_repo(ROWS).items()}
    assert {row["repo"]: row["path"] for row in rows_of(out)} == expected


@pytest.mark.parametrize("no_shuffle", [False, True])
def test_the_bytes_owe_nothing_to_workers_or_sizes_in_a_mix(tmp_path, coder, tune, no_shuffle):
    web = sentences(60, "web", longest=200)
    data = {"web": web, "code": (ROWS + LOOSE, {"group_by": "repo", "fim": 0.5, "validation_units": 300})}
    mix = recipe(tmp_path, data, unit="tokens", tokenizer=str(coder), format="jsonl,parquet", pack=96)
    tune(repays_workers_bytes=0)
    tokenloom.prepare(recipe=mix, output=tmp_path / "two", workers=2, no_shuffle=no_shuffle)
    tune(most_sorted_bytes=2000, most_waiting_bytes=2000, spool_bytes=1500, bucket_bytes=9000)
    tokenloom.prepare(recipe=mix, output=tmp_path / "one", workers=1, no_shuffle=no_shuffle)
    assert shard_bytes(tmp_path / "one") == shard_bytes(tmp_path / "two")
    assert tokenloom.verify(tmp_path / "one", workers=1).faults == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "rep"}, "no 'rep' field.*Did you mean 'repo'"),
        ({"rows": [{"text": "a", "repo": ["b"]}] * 4}, "line 1: 'repo' is a list"),
        ({"allow_special": True}, "special tokens of code"),
        ({"max_length": 9, "unit": "words"}, "counts tokens"),
        ({"max_length": 9, "drop_remainder": True}, "Leave out --drop-remainder"),
    ],
)
def test_what_cannot_be_right_is_refused(prepare, options, message):
    with pytest.raises(tokenloom.TokenloomError, match=message):
        prepare(**options)


def test_the_loader_names_a_batchs_files(prepare):
    _, out = prepare(id_field="id", pack=128)
    loader = tokenloom.Loader(out, sequence_length=128, batch_size=1)
    named = [each for step in range(len(loader)) for each in loader.documents(step)]
    assert {each.id for each in named} == set(range(len(ROWS)))
    assert sum(each.tokens for each in named) == sum(map(len, examples_of(out)))


def test_a_run_that_was_stopped_resumes_to_the_same_bytes(prepare, monkeypatch):
    options = {"fim": 0.5, "pack": 128, "train_units": 3000, "validation_units": 500, "dedup": True}
    with monkeypatch.context() as patch:
        written = fail_at(patch, -1)
        _, clean = prepare("clean", **options)
    for number in (len(written) // 3, len(written) - 25):
        with monkeypatch.context() as patch, pytest.raises(tokenloom.TokenloomError, match="No space left"):
            fail_at(patch, number)
            prepare(f"out{number}", **options)
        assert shard_bytes(prepare(f"out{number}", **options)[1]) == shard_bytes(clean)


def test_verify_finds_a_file_of_validation_in_training(prepare, monkeypatch):
    give = Verdicts.give
    monkeypatch.setattr(Verdicts, "give", lambda own, verdict, *rest: "_" in verdict or give(own, verdict, *rest))
    forks = [row | {"repo": f"fork {row['repo']}"} for row in ROWS]
    with pytest.raises(AssertionError, match="also in validation"):
        prepare(rows=ROWS + forks, unit="documents", validation_units=2, decontaminate_validation=False)
