"""From a step to its documents, and on to a folder that goes on from there."""

import json
import random
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import xxhash
from msgspec.structs import replace

import tokenloom
from corpusio.folders.chain import follow
from corpusio.folders.prepared import PreparedFolder
from tests.fixtures import EOS
from tests.helpers import reference, sentences, write_jsonl
from tests.jobs.support import recipe
from tests.loader.support import everything, expected, flat, without_index
from tokenloom import Loader, TokenloomError, UsageError

BAD = "zzz " * 9


def hashed(text):
    return xxhash.xxh3_128_hexdigest(text.encode())


def documents_in(batches):
    """The ids of each, from its first token on. One that a restart cut short has no marker."""
    labels = [label for label in flat(batches)["labels"] if label != -100]
    return [tuple(part) for part in np.split(labels, np.flatnonzero(np.equal(labels, EOS)) + 1) if len(part)]


@pytest.mark.long
@pytest.mark.parametrize(
    "layout",
    [
        {"format": "llmc"},
        {"format": "litdata", "block_size": 100, "no_mix": True},
        {"format": "megatron", "pack": 64},
        {"format": "parquet", "pack": 64},
        {"format": "parquet,olmo", "pack": 64, "no_mix": True},
    ],
    ids=str,
)
def test_a_planted_document_is_found_from_its_step_and_no_other_is_repeated_or_skipped(tmp_path, bpe, cli, layout):
    texts = {name: sentences(60, name, seed, longest=12) for seed, name in enumerate("ba")}
    texts["b"].insert(45, BAD)
    mix = recipe(tmp_path, texts, unit="tokens", tokenizer=str(bpe), units_per_shard=300, seed=3, **layout)
    ids = {text: (*reference(bpe)(text), EOS) for own in texts.values() for text in own}
    run, rest, last = (tmp_path / name for name in ("run", "rest", "last"))
    tokenloom.prepare(recipe=mix, output=run)
    shape = {"sequence_length": 64, "batch_size": 2}
    loader, z = Loader(run, **shape), ids[BAD][2]
    spike = next(step for step, batch in enumerate(loader) if (batch["input_ids"] == z).sum() > 3)
    rank = int((loader[spike]["input_ids"] == z).sum(1).argmax())
    suspects = Loader(run, rank=0, world_size=2, **shape).documents(spike, rank)
    (bad,) = (
        each for each in suspects if BAD in cli("inspect", run, "--example", f"train:{each.example}", "--json").out
    )
    assert bad == hashed(BAD) and spike >= 2
    (tmp_path / "bad.txt").write_text("\n".join([bad]))

    checkpoint = min(spike - 1, 5)
    flags = ["--after", run, "--seen", loader.seen(checkpoint), "--in-order", "--exclude", tmp_path / "bad.txt"]
    assert cli("prepare", "--recipe", mix, *flags, "--seed", 4, "--output", rest).code == 0
    before = documents_in(loader[step] for step in range(checkpoint))
    after = documents_in(Loader(rest, drop_last=False, **shape))
    if before[-1][-1] != EOS:  # the checkpoint fell inside it, so it counts as seen
        (before[-1],) = (
            own for own in ids.values() if own[: len(before[-1])] == before[-1] and own not in before + after
        )
    assert Counter(before + after) == Counter(own for text, own in ids.items() if text != BAD)

    both = Loader([run, rest], drop_last=False, **shape)
    assert flat(both[step] for step in range(checkpoint)) == flat(loader[step] for step in range(checkpoint))
    assert flat(both.iterate(checkpoint)) == flat(Loader(rest, drop_last=False, **shape))
    assert both.restart(checkpoint) == loader.restart(checkpoint)

    again = both.restart(stop := checkpoint + 2)
    assert again == {"after": str(rest), "seen": both.seen(stop), "in_order": True}
    tokenloom.prepare(recipe=mix, output=last, **again)
    chain = Loader([run, rest, last], drop_last=False, **shape)
    named = [chain.documents(step) for step in range(len(chain))]
    folders = Counter(hash for hash, _ in {(str(each), each.folder) for step in named for each in step})
    assert folders == {hashed(text): 1 for text in ids if text != BAD}
    assert tokenloom.verify(last).ok


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [{"format": "llmc"}, {"format": "parquet", "epochs": 2}, {"format": "parquet", "group_by": "repo", "fim": 0.5}],
    ids=str,
)
def test_a_restart_repeats_no_chunk_of_a_packed_document(tmp_path, coder, tune, options):
    tune(fewest_window_documents=20, most_extra_rows=1)
    rows = [{"text": text, "repo": f"r{n % 12}", "path": f"{n}.c"} for n, text in enumerate(sentences(60, longest=60))]
    job = {"recipe": {"sources": [{"path": write_jsonl(tmp_path / "in.jsonl", rows)} | options]}, "tokenizer": coder}
    job |= {"format": job["recipe"]["sources"][0].pop("format"), "pack": 48, "units_per_shard": 500}
    tokenloom.prepare(output=(run := tmp_path / "run"), **job)
    loader = Loader(run, batch_size=1)
    tokenloom.prepare(output=(rest := tmp_path / "rest"), **job, **loader.restart(step := len(loader) // 2))

    def copies(folder, stop):
        """Of each text, how many have a chunk in the first rows."""
        entries = [row for path in folder.glob(".index/*") for row in pq.read_table(path).to_pylist()]
        found = {
            (part["hash"], entry["document"])
            for entry in entries
            for part in json.loads(entry.get("parts") or "0") or [{"hash": entry["hash"].hex()}]
            if entry["position"] < 48 * stop
        }
        return Counter(hash for hash, _ in found)

    assert copies(run, step) + copies(rest, 10**9) == {hashed(row["text"]): options.get("epochs", 1) for row in rows}
    assert tokenloom.verify(rest).ok
    (link,) = PreparedFolder.find(str(rest)).manifest.after
    now, earlier = (
        sum(uses["used"].sum() for shard in follow(str(rest), each).shards() for uses in shard.uses())
        for each in (link, replace(link, all_read=False))
    )
    assert now == copies(run, step).total() > earlier  # an earlier release's chain still counts as it did


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("kind", ["plain", "packed"])
def test_the_documents_of_a_share_are_those_that_inspect_shows_there(request, cli, kind, split):
    folder = request.getfixturevalue(kind)
    loader = Loader(folder, split, sequence_length=48, batch_size=2, rank=1, world_size=2, drop_last=False)
    for step in random.Random(0).sample(range(len(loader) - 1), 2):
        offsets = f"{split}:{96 * step + 48}:{96 * step + 96}"
        shown = cli("inspect", folder, "--tokens", offsets, "--format", "megatron", "--json").json["documents"]
        assert [(each, each.source, each.example, each.tokens) for each in loader.documents(step, 1)] == [
            (each["hash"], each["source"], each["example"], each["stop"] - each["start"]) for each in shown
        ]
        assert set(loader.documents(step)) == {*loader.documents(step, 0), *loader.documents(step, 1)}
    tokens = sum(each.tokens for step in range(len(loader)) for each in loader.documents(step))
    assert tokens == sum(label != -100 for label in expected(folder, 48, split)["labels"])


@pytest.mark.long
@pytest.mark.parametrize("pack", [None, 400])
def test_a_part_of_a_group_can_be_named_and_excluded(tmp_path, coder, pack):
    rows = [{"text": text, "repo": f"r{n % 12}", "path": f"{n}.c"} for n, text in enumerate(sentences(48, longest=9))]
    options = {"tokenizer": coder, "format": "megatron,parquet", "group_by": "repo", "fim": 0.5, "pack": pack}
    tokenloom.prepare(data := write_jsonl(tmp_path / "in.jsonl", rows), run := tmp_path / "run", **options)
    loader = Loader(run, sequence_length=400, batch_size=1, drop_last=False)
    assert flat(loader) == expected(run, 400)
    named = [set(loader.documents(step)) for step in range(len(loader))]
    assert (parts := set().union(*named)) == {hashed(row["text"]) for row in rows}
    (tmp_path / "bad.txt").write_text(bad := min(named[-1] - named[0]))
    tokenloom.prepare(data, tmp_path / "rest", exclude=tmp_path / "bad.txt", **options, **loader.restart(1))
    rest = Loader(tmp_path / "rest", sequence_length=400, batch_size=100, drop_last=False)
    assert set(rest.documents(0)) == parts - named[0] - {bad}


@pytest.mark.long
def test_the_tokens_that_fill_no_litdata_block_count_as_seen_but_not_in_an_earlier_releases_chain(tmp_path, bpe):
    data, run = write_jsonl(tmp_path / "in.jsonl", sentences(40, longest=9)), tmp_path / "run"
    tokenloom.prepare(data, run, tokenizer=bpe, format="litdata", block_size=300)
    loader = Loader(run, sequence_length=10, batch_size=1)
    step = len(loader) - 4
    assert step * 10 > len(loader) // 30 * 300 + 30
    tokenloom.prepare(data, rest := tmp_path / "rest", tokenizer=bpe, format="litdata", **loader.restart(step))
    read = {hash for each in range(step) for hash in loader.documents(each)}
    left = set(Loader(rest, sequence_length=1000, batch_size=1, drop_last=False).documents(0))
    assert len(read | left) == len(read) + len(left) == 40
    (link,) = PreparedFolder.find(str(rest)).manifest.after
    stops = [follow(str(rest), each).stops()["train", "in"] for each in (link, replace(link, all_read=False))]
    assert stops == [step * 10, len(loader) // 30 * 300]


@pytest.mark.long
def test_a_phases_validation_includes_that_of_the_folders_that_it_continues(tmp_path, bpe, caplog):
    def phase(name, sources, after=None, pack=48):
        texts = {each: (sentences(40, each, ord(each)), {"validation_units": 60}) for each in sources}
        mix = recipe(tmp_path, texts, unit="tokens", tokenizer=str(bpe), train_units=100, format="parquet", pack=pack)
        tokenloom.prepare(recipe=mix, output=tmp_path / name, after=after)
        return tmp_path / name

    def labels(folders):
        return everything(folders, split="validation")["labels"]

    first = phase("first", "a")
    second = phase("second", "a", first)
    third, longer = phase("third", "ab", second), phase("longer", "ab", second, pack=64)
    a, b = (expected(each, 48, "validation")["labels"] for each in (first, third))
    assert labels(second) == labels([first, second]) == a != []
    assert labels(third) == labels([second, third]) == labels([first, second, third]) == a + b != a
    assert "not read" not in caplog.text
    assert labels(longer) == expected(longer, 64, "validation")["labels"] and f"{first} has other ids" in caplog.text
    moved = first.rename(tmp_path / "moved")
    assert labels([moved, second]) == a
    with pytest.raises(TokenloomError, match="which is gone"):
        labels(third)


def test_a_document_has_its_id(tmp_path, bpe):
    data = write_jsonl(tmp_path / "in.jsonl", [{"text": "one", "key": 7}, {"text": "two", "key": "x"}])
    tokenloom.prepare(data, tmp_path / "out", tokenizer=bpe, format="mds", id_field="key", no_shuffle=True, pack=16)
    found = Loader(tmp_path / "out", batch_size=1).documents(0)
    assert [(each, each.id) for each in found] == [(hashed("one"), 7), (hashed("two"), "x")]


def test_only_naming_documents_needs_the_index(packed, tmp_path):
    whole, copy = (Loader(each, batch_size=4) for each in (packed, without_index(packed, tmp_path / "copy")))
    assert (copy.seen(2), copy.leftover) == (whole.seen(2), whole.leftover) and whole.seen(2) == 2 * 4 * 48
    with pytest.raises(TokenloomError, match=r"needs the folder's \.index/"):
        copy.documents(0)


def test_a_restart_that_could_repeat_or_leak_is_refused(plain, packed):
    with pytest.raises(UsageError, match="this loader reads the validation split"):
        Loader(packed, "validation", batch_size=1).seen(1)
    for folders in [packed, plain], [packed, packed]:
        loader = Loader(folders, batch_size=1)
        assert loader.restart(0) == {"after": str(packed), "seen": 0, "in_order": True}
        with pytest.raises(UsageError, match="does not continue"):
            loader.restart(len(loader))
