"""Loss masks through whole jobs."""

import glob
import json
import random
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

import tokenloom
from tests.helpers import manifest_of, sentences, shard_bytes, write_jsonl
from tests.jobs.support import dropped, recipe, write_files
from tests.masks.templates import SHAPES, conversation, reply, template, user

pytestmark = pytest.mark.long

FORMATS = "parquet,datatrove,mds,olmo"
CHAT = {"chat_field": "messages", "train_on": "assistant"}
PAIR = {"prompt_field": "prompt", "completion_field": "completion"}


def chats(count, longest=20):
    pairs = zip(sentences(count, "ask", longest=longest), sentences(count, "say", 1, longest), strict=True)
    return [{"messages": [user(question), reply(answer)]} for question, answer in pairs]


def examples(out, split="train"):
    """Each one's text, with ⟦ and ⟧ around what carries loss."""
    tokenizer, found = Tokenizer.from_file(str(out / "tokenizer/tokenizer.json")), []
    for row in (row for path in sorted(out.glob(f"parquet/{split}-*")) for row in pq.read_table(path).to_pylist()):
        pairs = iter(zip(row["input_ids"], row["labels"], strict=True))
        for length in row.get("seq_lengths", [len(row["input_ids"])]):
            own = [next(pairs) for _ in range(length)]
            assert all(label in (id, -100) for id, label in own)
            spelled = [(tokenizer.decode([id], False), label == id) for id, label in own]
            found.append("".join(f"⟦{text}⟧" if loss else text for text, loss in spelled).replace("⟧⟦", ""))
    return found


def marked(row):
    question, answer = (each["content"] for each in row["messages"])
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n⟦{answer}<|im_end|>⟧\n<|endoftext|>"


@pytest.fixture
def run(tmp_path, tok):
    def prepare(rows, **options):
        usual = {"tokenizer": tok, "format": "parquet", "no_shuffle": True, "workers": 1, "overwrite": True}
        path = rows if isinstance(rows, Path) else write_jsonl(tmp_path / "in.jsonl", rows)
        counts = tokenloom.prepare(path, tmp_path / "out", **usual | options)
        assert tokenloom.verify(tmp_path / "out", workers=1).faults == []
        return counts, tmp_path / "out"

    return prepare


@pytest.mark.parametrize("pack", [None, 256])
def test_a_masked_source_mixes_with_text_in_every_format(tmp_path, tok, pack):
    rows, web = chats(30), sentences(20)
    data = {"chat": (rows, {"chat_field": "messages"}), "web": web}
    mix = recipe(tmp_path, data, unit="tokens", train_on="assistant", tokenizer=str(tok), format=f"jsonl,{FORMATS}")
    counts = tokenloom.prepare(recipe=mix, output=(out := tmp_path / "out"), pack=pack, units_per_shard=1000, workers=1)
    assert sorted(examples(out)) == sorted([*map(marked, rows), *(f"⟦{text}<|endoftext|>⟧" for text in web)])
    labels = pq.read_table(out / "parquet")["labels"].to_pylist()
    assert counts.totals.trained_tokens == sum(label != -100 for row in labels for label in row)
    assert counts.sources["web"].trained_tokens == counts.sources["web"].tokens
    assert tokenloom.verify(out, workers=1).faults == []
    counted = tokenloom.count(recipe=mix, workers=1).sources
    assert counted["chat"].trained_tokens == counts.sources["chat"].trained_tokens
    assert counted["web"].trained_tokens == counted["web"].tokens

    docs = "".join(path.read_text() for path in (Path(__file__).parents[2] / "docs").rglob("*.md"))
    patterns = [each for each in re.findall(r"\b(?:olmo|datatrove)/[\w/.-]*\*[\w*./-]*", docs) if "mask" not in each]
    matched = [path for each in [*patterns, "datatrove/train/*.ds"] for path in glob.glob(str(out / each))]
    assert {Path(path).suffix for path in matched} == {".npy", ".ds"}


def test_files_pieces_and_workers_change_nothing(tmp_path, tok, file_pieces):
    chance = random.Random(1)
    write_files(tmp_path / "in", [{"messages": conversation(chance)} for _ in range(300)], 5)
    options = CHAT | {"tokenizer": tok, "format": FORMATS, "pack": 128, "train_units": 4000, "validation_units": 500}
    for workers in (1, 2):
        tokenloom.prepare(
            tmp_path / "in", tmp_path / f"{workers}", workers=workers, decontaminate_validation=False, **options
        )
    assert shard_bytes(tmp_path / "1") == shard_bytes(tmp_path / "2")
    assert tokenloom.verify(tmp_path / "2").faults == []


def test_an_example_with_nothing_to_learn_is_left_out_and_counted(run, tmp_path, tok):
    rows = [
        {"messages": each} for each in ([user("a")], [user("a"), reply("b", weight=0)], [], [user("a"), reply("b")])
    ]
    counts, out = run(rows, **CHAT, dedup=True)
    assert examples(out) == [marked(rows[-1])]
    assert (counts.rows.read, counts.rows.empty, counts.rows.filtered_by) == (4, 1, {"nothing_to_learn": 2})
    assert tokenloom.count(tmp_path / "in.jsonl", tokenizer=tok, **CHAT).rows == counts.rows


@pytest.mark.parametrize("limit", ["pack", "max_length"])
@pytest.mark.parametrize("budget", [None, 700])
def test_an_example_that_is_too_long_is_left_out(run, limit, budget):
    rows = chats(40)
    _, out = run(rows, **CHAT)
    sizes = [len(ids) for ids in pq.read_table(out / "parquet")["input_ids"].to_pylist()]
    most = next(size for size in sorted(sizes)[20:] if size + 1 in sizes)  # so that the marker decides
    fitting = {marked(row) for row, size in zip(rows, sizes, strict=True) if size <= most}
    counts, out = run(rows, **CHAT, **{limit: most}, train_units=budget)
    assert set(examples(out)) <= fitting and dropped(out)["too_long"] > 0
    if budget:
        assert budget - most < counts.totals.tokens <= budget
        assert manifest_of(out)["sources"][0]["splits"]["train"]["available"] == sum(n for n in sizes if n <= most)
    else:
        assert set(examples(out)) == fitting and dropped(out) == {"too_long": 40 - len(fitting)}


@pytest.mark.parametrize(
    ("unit", "train", "validation"), [("tokens", 4001, 301), ("words", 1201, 61), ("documents", 50, 3)]
)
def test_no_budget_cuts_an_example(run, unit, train, validation):
    rows, options = chats(40), {"unit": unit, "max_epochs": 9, "decontaminate_validation": False}
    counts, out = run(rows, **CHAT, **options, train_units=train, validation_units=validation)
    assert set(examples(out)) | set(examples(out, "validation")) == set(map(marked, rows))
    assert not set(examples(out)) & set(examples(out, "validation"))
    for split, asked in (("train", train), ("validation", validation)):
        account = manifest_of(out)["sources"][0]["splits"][split]
        assert account["got"] == getattr(counts.splits[split].totals, unit) == asked - account["shortfall"]
        assert account["shortfall"] == 0 if unit == "documents" else 0 < account["shortfall"] < 120


def test_a_job_whose_examples_are_all_too_long_says_so(run):
    with pytest.raises(tokenloom.TokenloomError, match=r"never cut: 3\). Raise --pack"):
        run(chats(3), **CHAT, pack=8)


@pytest.mark.parametrize("format", FORMATS.split(","))
def test_the_loader_gives_the_mask_of_each_format(run, format):
    rows = pq.read_table(run(chats(9), **CHAT, pack=200)[1] / "parquet")["labels"].to_pylist()
    _, out = run(chats(9), **CHAT, pack=200, format=format)
    batch = tokenloom.Loader(out, sequence_length=200, batch_size=len(rows))[0]
    assert batch["labels"].tolist() == [row + [-100] * (200 - len(row)) for row in rows]


def test_words_can_be_too_many(run):
    rows = [{"prompt": "a b ", "completion": "c"}, {"prompt": "a b ", "completion": "c d"}]
    _, out = run(rows, **PAIR, unit="words", max_length=3)
    assert (examples(out), dropped(out)) == (["a b⟦ c<|endoftext|>⟧"], {"too_long": 1})


@pytest.mark.parametrize(
    ("shape", "options", "end"),
    [
        ("mistral", {"eos_token": "</s>"}, "⟦A</s>⟧"),
        ("chatml", {"eos_token": "<|im_end|>"}, "⟦A<|im_end|>⟧"),
        ("chatml", {"markers": "none"}, "⟦A<|im_end|>⟧\n"),
    ],
)
def test_a_marker_that_ends_a_turn_keeps_its_loss(run, tmp_path, shape, options, end):
    (file := tmp_path / "t.jinja").write_text(template(SHAPES[shape]))
    rows = [{"messages": [user("Q"), reply("B"), user("Q"), reply("A", weight=weight)]} for weight in (1, 0)]
    taught, untaught = examples(run(rows, **CHAT, chat_template=file, **options)[1])
    assert taught.endswith(end) and untaught.endswith(end.replace("⟦", "").replace("⟧", ""))


def test_a_prompt_and_a_completion_as_text(run, tmp_path):
    rows = [("2+2=", "4"), ("in t", "he end"), (None, "all"), ("none", ""), ("", ""), ("<|im_end|>", '[{"from": "A"}]')]
    counts, out = run([dict(zip(PAIR.values(), row, strict=True)) for row in rows], **PAIR)
    assert examples(out) == [
        "2+2=⟦4<|endoftext|>⟧",
        "in⟦ the end<|endoftext|>⟧",
        "⟦all<|endoftext|>⟧",
        '<|im_end|>⟦[{"from": "A"}]<|endoftext|>⟧',
    ]
    assert len(pq.read_table(out / "parquet")["input_ids"][3]) > 12  # the prompt's token is only text
    assert (counts.rows.empty, counts.rows.filtered) == (1, 1)
    counts, out = run(tmp_path / "in.jsonl", **PAIR, train_on="all", format="llmc")
    assert (counts.totals.documents, counts.totals.trained_tokens) == (5, None)
    tokenloom.export(tmp_path / "in.jsonl", tmp_path / "rows", compression="none", **PAIR)
    lines = next((tmp_path / "rows").glob("*.jsonl")).read_text().splitlines()
    assert [json.loads(line)["text"] for line in lines[:5]] == ["2+2=4", "in the end", "all", "none", ""]


@pytest.mark.parametrize("stored", ["jsonl", "parquet", "json strings", "text reply"])
def test_a_prompt_and_a_completion_as_messages(run, tmp_path, stored):
    row = {"prompt": [user("Q1"), reply("A1"), user("Q2")], "completion": "A2" if "text" in stored else [reply("A2")]}
    pq.write_table(pa.Table.from_pylist([row]), table := tmp_path / "in.parquet")
    rows = {"parquet": table, "json strings": [{key: json.dumps(value) for key, value in row.items()}]}.get(
        stored, [row]
    )
    turns = "<|im_start|>user\nQ1<|im_end|>\n<|im_start|>assistant\nA1<|im_end|>\n"
    assert examples(run(rows, **PAIR)[1]) == [turns + marked({"messages": [user("Q2"), reply("A2")]})]


def test_spans_follow_a_step_that_changes_the_text(run):
    rows = [{"prompt": "a\nb\na\n", "completion": "c\nd\nc"}, {"prompt": "a\n", "completion": "a\nb"}]
    with pytest.raises(tokenloom.TokenloomError, match="line 2: --step repeated_lines changes this text across"):
        run(rows, **PAIR, steps=["repeated_lines"])
    counts, out = run(rows, **PAIR, steps=["repeated_lines"], on_bad_row="skip")
    assert (examples(out), counts.rows.rejected) == (["a\nb\n⟦c\nd<|endoftext|>⟧"], 1)


def test_pii_is_replaced_inside_masked_conversations(run):
    _, out = run(
        [{"messages": [user("Mail a@mail.org"), reply("Sent to someone.else@mail.org")]}], **CHAT, steps=["pii"]
    )
    assert examples(out) == [marked({"messages": [user("Mail <EMAIL>"), reply("Sent to <EMAIL>")]})]


def test_spans_follow_a_step_of_the_users_own(run):
    def redact(row):
        return row | {"text": row["text"].replace("secret", "X")} if len(row["text"]) > 20 else None

    _, out = run([{"messages": [user("my secret"), reply("no secret, no secret")]}], **CHAT, steps=[redact])
    assert examples(out) == [marked({"messages": [user("my X"), reply("no X, no X")]})]


def test_fim_goes_beside_a_masked_source_and_never_into_one(run, tmp_path, tok):
    code = {"fim": 1, "fim_tokens": "<|user|>,<|tool|>,<|over|>"}
    with pytest.raises(tokenloom.UsageError, match=r"--fim would .*mask"):
        run([{"prompt": "a", "completion": "b"}], **PAIR, **code)
    data = {"chat": (chats(1), CHAT), "code": (["a = b + c"], {"fim": code.pop("fim")})}
    tokenloom.prepare(
        recipe=recipe(tmp_path, data, unit="tokens"), output=tmp_path / "mix", tokenizer=tok, format="parquet", **code
    )
    chat, rearranged = sorted(examples(tmp_path / "mix"))
    assert chat == marked(chats(1)[0]) and re.fullmatch(r"⟦<\|user\|>[^⟦]*<\|endoftext\|>⟧", rearranged)
    assert tokenloom.verify(tmp_path / "mix").faults == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"format": f"parquet,{name}"}, f"--format {name} cannot hold") for name in ("llmc", "litdata", "megatron")),
        ({"format": None}, "--format jsonl cannot hold the loss mask of --train-on assistant"),
        ({"chat_field": None}, "--train-on assistant needs"),
        ({"max_length": 9, "drop_remainder": True}, "never cut"),
        ({"keep_fields": "labels"}, "the loss mask has that name"),
        ({"chat_field": None, "prompt_field": "a"}, "go together"),
        (PAIR, "Give only one"),
        ({"fim": 0.5}, "--fim would"),
        ({"group_by": "repo"}, "--group-by would"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(run, tmp_path, options, message):
    with pytest.raises(tokenloom.UsageError, match=message):
        run(tmp_path / "no such file", **CHAT | options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_text_cannot_stand_in_for_masked_conversations(run, tmp_path, tok):
    rows, options = write_jsonl(tmp_path / "chats.jsonl", chats(9)), CHAT | {"unit": "documents"}
    tokenloom.prepare(rows, first := tmp_path / "a", tokenizer=tok, format="jsonl,olmo", validation_units=2, **options)
    with pytest.raises(tokenloom.UsageError, match="validation would be learned whole"):
        run(rows, validation_path=first, **options)
    sources = [{"path": rows, "chat_field": "messages"}, {"path": first, "allow_special": True}]
    with pytest.raises(tokenloom.TokenloomError, match="questions would be learned"):
        tokenloom.count(recipe={"sources": sources}, tokenizer=tok, train_on="assistant")


@pytest.mark.parametrize(("rows", "fields"), [(chats(1), CHAT), ([{"prompt": "a", "completion": "b"}], PAIR)])
def test_a_masked_folder_is_trained_on_whole_only_if_that_is_asked_for(run, tmp_path, tok, rows, fields):
    first = run(rows, **fields, format="jsonl,parquet")[1].rename(tmp_path / "first")
    with pytest.raises(tokenloom.TokenloomError, match=r"questions would be learned.*--train-on all"):
        run(first, allow_special=True)
    counts, out = run(first, allow_special=True, train_on="all")
    assert counts.totals.documents == tokenloom.count(first, tokenizer=tok, allow_special=True).totals.documents == 1
    assert tokenloom.prepare(recipe=out / "recipe.yaml", output=tmp_path / "again").totals == counts.totals


def test_a_later_phase_must_name_the_same_fields(run, tmp_path, tok):
    rows = write_jsonl(tmp_path / "in.jsonl", [{"prompt": f"{n}=", "completion": "x", "text": "y"} for n in range(4)])
    options = {"unit": "documents", "train_units": 2}
    tokenloom.prepare(rows, first := tmp_path / "a", tokenizer=tok, format="parquet", **PAIR, **options)
    assert len({*examples(first), *examples(run(rows, after=first, **PAIR, **options)[1])}) == 4
    with pytest.raises(tokenloom.UsageError, match="had --prompt-field prompt"):
        run(rows, after=first, **options)


def test_a_saved_count_keeps_each_tokenizers_trained_tokens(tmp_path, tokenizers):
    rows = write_jsonl(tmp_path / "in.jsonl", [row | {"kind": n % 2} for n, row in enumerate(chats(9))])
    both = [tokenizers["bytes"], tokenizers["pieces"]]
    (file := tmp_path / "t.jinja").write_text(template(SHAPES["chatml"]))
    for order in (both, both[::-1]):
        counts = tokenloom.count(rows, tmp_path / "count", tokenizer=order, by="kind", chat_template=file, **CHAT)
        assert counts.totals == tokenloom.count(rows, tokenizer=order[0], **CHAT).totals
        assert sum(counts.groups.values(), tokenloom.Counts()) == counts.totals
    assert counts.shards.reused == 1 and 0 < counts.totals.trained_tokens < counts.totals.tokens
    assert (
        tokenloom.count(rows, tmp_path / "count", tokenizer=order, chat_field="messages").totals.trained_tokens is None
    )


@pytest.mark.parametrize("format", FORMATS.split(","))
def test_inspect_and_report_show_the_loss(run, cli, format):
    rows = [{"messages": [user("Q"), reply("<b>A</b>")]}, *chats(3)]
    _, out = run(rows, **CHAT, format=format, pack=200)
    assert cli("inspect", out, "--example", "train:0").out.rstrip().endswith(tuple(map(marked, rows)))
    row = cli("inspect", out, "--packed-row", "train:0", "--json").json
    assert "".join(run["text"] for run in row["runs"]) == row["text"] and len(row["loss_mask"]) == len(row["ids"])
    start = next(run["start"] for run in row["runs"] if run["text"] == "<b>A</b><|im_end|>" and run["loss"])
    assert f"  {start}:" in cli("inspect", out, "--packed-row", "train:0").err
    assert [cli("inspect", out, "--trace", f"train:{at}", "--json").json["loss"] for at in (start - 1, start)] == [0, 1]
    assert cli("report", out).code == 0
    assert "<mark>&lt;b&gt;A&lt;/b&gt;&lt;|im_end|&gt;</mark>" in (out / "report.html").read_text()


@pytest.mark.parametrize("pack", [None, 200])
@pytest.mark.parametrize(
    ("spoil", "problem"), [(lambda mask: mask | 1, "does not (mask|cover)"), (lambda mask: mask[::-1].copy(), "mask")]
)
def test_verify_finds_a_mask_that_was_written_wrong(tmp_path, tok, monkeypatch, pack, spoil, problem):
    from corpusio.formats import masked

    write = masked.write_blocks
    monkeypatch.setattr(masked, "write_blocks", lambda folder, path, blocks: write(folder, path, map(spoil, blocks)))
    rows = write_jsonl(tmp_path / "t.jsonl", chats(1))
    tokenloom.prepare(rows, tmp_path / "out", tokenizer=tok, format="parquet,olmo", pack=pack, workers=1, **CHAT)
    (fault,) = tokenloom.verify(tmp_path / "out", workers=1).faults
    assert fault.path == "olmo/t-train-00000.mask" and re.search(problem, fault.problem)
