"""Small things that many tests need."""

import gzip
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

COMMAND = str(Path(sys.executable).with_name("tokenloom"))
ALL_FORMATS = "jsonl,llmc,litdata,megatron,parquet,datatrove,mds,olmo"
OF_THE_RUN = ("manifest.json", "token-counts.json", "README.md", "recipe.yaml")
WORDS = [
    "the",
    "a",
    "of",
    "class",
    "object",
    "value",
    "name",
    "list",
    "function",
    "is",
    "to",
    "in",
    "returns",
    "method",
    "string",
    "loop",
]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def run_command(*arguments, **options):
    """The installed command, in a process of its own."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def write_jsonl(path, rows):
    """Rows are dicts, or texts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row if isinstance(row, dict) else {"text": row}) + "\n" for row in rows))
    return path


def sentences(count, tag="doc", seed=0, longest=40):
    """Distinct texts of uneven length, each starting with its tag and number."""
    chance = random.Random(seed)
    return [f"{tag}{n} " + " ".join(chance.choices(WORDS, k=chance.randint(1, longest))) for n in range(count)]


def read_rows(folder, pattern):
    return [json.loads(line) for path in sorted(folder.glob(pattern)) for line in gzip.open(path)]


def rows_of(folder, split="train"):
    return read_rows(folder, f"jsonl/*-{split}-*.jsonl.gz")


def texts_of(folder, split="train"):
    return [row["text"] for row in rows_of(folder, split)]


def llmc_ids(folder, split="train"):
    files = sorted(folder.glob(f"llmc/*_{split}_*.bin"))
    kind = {20240520: "<u2", 20240801: "<u4"}[int(np.fromfile(files[0], "<i4", 1)[0])]
    return np.concatenate([np.fromfile(file, kind, offset=1024) for file in files]).tolist()


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def unsealed(manifest):
    """As the first release wrote it, with no checksum of its own."""
    return {key: value for key, value in manifest.items() if not key.startswith("checksum")}


def shard_bytes(folder):
    """Every file of an output folder but those that describe the run."""
    files = (p for p in folder.rglob("*") if p.is_file() and p.name not in OF_THE_RUN)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def reference(tokenizer_folder):
    """A function from text to ids, by `tokenizers` alone."""
    tokenizer = Tokenizer.from_file(str(Path(tokenizer_folder, "tokenizer.json")))
    tokenizer.encode_special_tokens = True
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids
