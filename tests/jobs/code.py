"""Tokenizers for code, and reading examples back without Tokenloom."""

from pydoc_data.topics import topics

import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from tokenizer.code_tokens import CODE_TOKENS
from tokenizer.train import train

BOS, EOS, PRE, SUF, MID, REPO, FILE = range(7)


def saved(folder, tokens=CODE_TOKENS, prefix_space=False):
    specials = ("<|bos|>", "<|eos|>", *tokens, "<|pad|>")
    files = train(list(topics.values())[:20], vocab_size=600, prefix_space=prefix_space, special_tokens=specials)
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="session")
def coder(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("coder"))


def decoder(folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda ids: tokenizer.decode(list(ids), skip_special_tokens=False)


def examples_of(out, split="train"):
    """The ids of each, from parquet."""
    found = []
    for row in (row for file in sorted(out.glob(f"parquet/{split}-*")) for row in pq.read_table(file).to_pylist()):
        ids = row["input_ids"]
        for length in row.get("seq_lengths", [len(ids)]):
            found.append(ids[:length])
            ids = ids[length:]
    return found


def index_of(out, split="train"):
    return [row for file in sorted(out.glob(f".index/*-{split}-*")) for row in pq.read_table(file).to_pylist()]


def in_order(ids):
    """Of ids without markers."""
    if PRE not in ids:
        assert SUF not in ids and MID not in ids
        return ids
    assert ids[0] == PRE and [id for id in ids if id in (PRE, SUF, MID)] == [PRE, SUF, MID]
    suffix, middle = ids.index(SUF), ids.index(MID)
    return ids[1:suffix] + ids[middle + 1 :] + ids[suffix + 1 : middle]
