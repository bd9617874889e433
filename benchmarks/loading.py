"""The loader's tokens for each CPU second beside LitData's, and the time to open a folder of many shards.

Usage: python -m benchmarks.loading CORPUS [NAME]
"""

import os
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from huggingface_hub import hf_hub_download
from msgspec.structs import replace

import tokenloom
from benchmarks.corpus import ensure
from benchmarks.timing import measure
from corpusio.folders.opening import read_manifest
from corpusio.formats import shard_paths
from corpusio.manifests.manifest import to_json
from corpusio.manifests.seal import sealed

LENGTH, ROWS, SHARDS = 1024, 64, 100_000
_CALL = "import sys; sys.path.append(sys.argv[1]); from benchmarks import loading; print(*loading.{}(*sys.argv[2:]))"


def ours(folder: str, format: str, *columns: str) -> tuple[float, int]:
    """Tokens for each CPU second of all threads, from opening the folder on; and a sum of each step's first id."""
    from tokenloom import Loader

    start = time.process_time()
    loader = Loader(folder, sequence_length=LENGTH, batch_size=ROWS, format=format, columns=columns)
    total = sum(int(batch["input_ids"][0, 0]) for batch in loader)
    return len(loader) * ROWS * LENGTH / (time.process_time() - start), total


def litdata(folder: str) -> tuple[float, int]:
    """The same of its rows as they come, which is its fastest: they are not stacked, widened or checked."""
    from litdata import StreamingDataset, TokensLoader

    start = time.process_time()
    rows = StreamingDataset(f"{folder}/litdata/train", item_loader=TokensLoader(block_size=LENGTH))
    count = len(rows) // ROWS * ROWS
    total = sum(int(row[0]) for row in islice(rows, 0, count, ROWS))
    return count * LENGTH / (time.process_time() - start), total


def reach(folder: str) -> tuple[float, float]:
    """Seconds, and CPU seconds, to open it and read its last step, imports aside."""
    from tokenloom import Loader

    start, cpu = time.perf_counter(), time.process_time()
    loader = Loader(folder, sequence_length=LENGTH, batch_size=ROWS)
    loader[len(loader) - 1]
    return time.perf_counter() - start, time.process_time() - cpu


def multiply(folder: Path, count: int) -> None:
    """Make a folder of one shard into one of many. Only the last two get their files, as links to that shard's."""
    manifest = read_manifest(str(folder))
    (first,), layout, account = manifest.shards, manifest.layout, manifest.sources[0].splits["train"]
    manifest.shards, account.got, account.asked = [], account.got * count, None
    for number in range(count):
        places = {"number": number, "of": count, "split_number": number, "split_of": count}
        shard = replace(first, start=number * first.tokens, **places)
        shard.files = [
            replace(file, path=path) for file, path in zip(first.files, shard_paths(shard, layout), strict=True)
        ]
        for old, new in zip(first.files, shard.files, strict=True) if number >= count - 2 else ():
            os.symlink(folder / old.path, folder / new.path)
        manifest.shards.append(shard)
    (folder / "manifest.json").write_bytes(to_json(sealed(manifest)))


def _run(function: str, *arguments: object) -> list[float]:
    command = [sys.executable, "-c", _CALL.format(function), str(Path(__file__).parents[1]), *map(str, arguments)]
    return [float(word) for word in measure(command).stdout.splitlines()[-1].split()]


def print_table(root: Path, name: str = "code", repeats: int = 3) -> None:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    gpt2, corpus = hf_hub_download("openai-community/gpt2", "tokenizer.json"), ensure(root, name)
    with tempfile.TemporaryDirectory() as work:
        folder, many = Path(work, "shards"), Path(work, "many")
        tokenloom.prepare(corpus, folder, tokenizer=gpt2, format="litdata,parquet", block_size=LENGTH)
        sides = {
            "LitData, ids alone": ("litdata", folder),
            "`Loader`, ids alone, from the same files": ("ours", folder, "litdata", "input_ids"),
            "with `labels` and `position_ids`": ("ours", folder, "litdata", "input_ids", "labels", "position_ids"),
            "ids alone, from `parquet`": ("ours", folder, "parquet", "input_ids"),
        }
        runs = [[_run(*side) for side in sides.values()] for _ in range(repeats)]
        if len({total for turn in runs for _, total in turn}) != 1:
            sys.exit("The loader's rows differ from LitData's.")
        rates = [max(rate for rate, _ in own) for own in zip(*runs, strict=True)]
        print(f"| Loading {name} | Tokens for each CPU second | Times LitData's |\n|-|-|-|")
        for side, rate in zip(sides, rates, strict=True):
            print(f"| {side} | {rate / 1e6:,.0f}M | {rate / rates[0]:.1f} |")
        print(f"\nAt least 5 times, for ids alone: {'met' if rates[1] >= 5 * rates[0] else 'MISSED'}.")
        tokenloom.prepare(corpus, many, tokenizer=gpt2, format="megatron", train_units=100_000, limit=500)
        multiply(many, SHARDS)
        seconds, cpu = min(_run("reach", many) for _ in range(repeats))
        print(f"Opening {SHARDS:,} shards and reading the last step: {seconds:.2f} s, or {cpu:.2f} s of CPU.")
        print(f"Under two seconds: {'met' if seconds < 2 else 'MISSED'}.")


if __name__ == "__main__":
    print_table(Path(sys.argv[1]), *sys.argv[2:])
