"""The quality rules beside datatrove's, on your documents. Usage: python -m benchmarks.quality FILE.jsonl[.gz] ..."""

import argparse
import gzip
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from benchmarks.timing import measure
from corpusio.batches.batch import Batch, lengths
from transforms.arrays import spans
from transforms.steps.base import through
from transforms.steps.stock import STOCK_STEPS

# Each step's options, and its filter in datatrove with that one's.
_RULES = {
    "gopher_repetition": ({}, "GopherRepetitionFilter", {}),
    "gopher_quality": ({}, "GopherQualityFilter", {}),
    "c4": ({"terminal_punctuation": False}, "C4QualityFilter", {"filter_no_terminal_punct": False}),
    "fineweb_quality": ({}, "FineWebQualityFilter", {}),
}
_DATATROVE = f"""
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters, readers, writers
rules = [getattr(filters, name)(**options) for _, name, options in {list(_RULES.values())}]
steps = [readers.JsonlReader(sys.argv[1]), *rules, writers.JsonlWriter(sys.argv[2])]
LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=sys.argv[2] + "-logs", start_method="fork").run()
"""


def _rows(files: Iterable[Path]) -> list[dict]:
    contents = (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files)
    return [json.loads(line) for content in contents for line in content.splitlines()]


def _ours(names: list[str], texts: list[str]) -> dict[int, str]:
    steps, kept = [STOCK_STEPS[name](**_RULES[name][0]) for name in names], {}
    for span in spans(lengths(texts), 10**6):
        batch = through(steps, Batch({"text": texts[span], "row": range(len(texts))[span]}))
        kept.update(zip(batch["row"], batch["text"], strict=True))
    return kept


def _theirs(names: list[str], texts: list[str]) -> dict[int, str]:
    from datatrove.data import Document
    from datatrove.pipeline import filters

    rules = [getattr(filters, _RULES[name][1])(**_RULES[name][2]) for name in names]
    documents = (Document(text, str(row)) for row, text in enumerate(texts))
    return {int(each.id): each.text for each in documents if all(rule.filter(each) is True for rule in rules)}


def _on_one_core(names: list[str], texts: list[str]) -> tuple[float, float, int]:
    """Each side's processor time, and the documents with another verdict or another text."""
    seconds, kept = [], []
    for side in (_ours, _theirs):
        side(names, texts[:20])  # for its imports
        start = time.process_time()
        kept.append(side(names, texts))
        seconds.append(time.process_time() - start)
    return *seconds, sum(kept[0].get(row) != kept[1].get(row) for row in range(len(texts)))


def _whole_processes(texts: list[str], work: Path) -> tuple[float, float, int]:
    (folder := work / "in").mkdir()
    for half in (0, 1):
        rows = (json.dumps({"id": str(row), "text": texts[row]}) + "\n" for row in range(half, len(texts), 2))
        (folder / f"{half}.jsonl").write_text("".join(rows))
    steps = [f"--step={name}:" + ",".join(f"{k}={v}" for k, v in own.items()) for name, (own, *_) in _RULES.items()]
    commands = {
        "ours": ["-m", "tokenloom", "export", folder, *steps, "--workers=2", "--output"],
        "theirs": ["-c", _DATATROVE, folder],
    }
    seconds, kept = [], []
    for name, words in commands.items():
        seconds.append(measure([sys.executable, *map(str, words), str(work / name)]).seconds)
        kept.append({row["id"]: row["text"] for row in _rows((work / name).glob("*.jsonl.gz"))})
    return *seconds, sum(kept[0].get(row) != kept[1].get(row) for row in kept[0].keys() | kept[1].keys())


def _print_row(work: str, texts: list[str], ours: float, theirs: float, differing: int) -> None:
    size = sum(len(text.encode()) for text in texts) / 1e6
    cells = f"{len(texts):,} documents, {size:.1f} MB", f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.0f}x"
    print(f"| {work} | {' | '.join(cells)} | {1 - differing / len(texts):.2%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quality", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument(
        "--copies", type=int, default=1, help="of the documents, for the whole processes; 0 skips those"
    )
    arguments = parser.parse_args()
    texts = [row["text"] for row in _rows(arguments.files) if row["text"]]
    print("| Rules | Input | Tokenloom | datatrove | As fast | Equal verdicts |\n|-|-|-|-|-|-|")
    for name, names in ({name: [name] for name in _RULES} | {"all four": list(_RULES)}).items():
        _print_row(f"{name}, one core", texts, *_on_one_core(names, texts))
    if texts := texts * arguments.copies:
        with tempfile.TemporaryDirectory() as work:
            _print_row("all four, whole processes, two workers", texts, *_whole_processes(texts, Path(work)))


if __name__ == "__main__":
    main()
