"""Where each kind of `prepare` spends its CPU time, by stage. Usage: python -m benchmarks.stages CORPUS"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.cases import _items
from benchmarks.corpus import ensure
from benchmarks.serial import figures_of

_LEAST_SHOWN = 0.3  # seconds


def print_table(root: Path, work: Path) -> None:
    gpt2, items = hf_hub_download("openai-community/gpt2", "tokenizer.json"), ensure(root, "english").glob("*.jsonl")
    prepare = ["prepare", str(ensure(root, "code")), "--tokenizer", gpt2, "--format", "llmc"]
    unprotected = ["--validation-units", "5M", "--no-decontaminate-validation"]
    jobs = {
        "`--no-shuffle`": ["--no-shuffle"],
        "shuffled, with validation": unprotected,
        "with a budget too": [*unprotected, "--train-units", "600M"],
        "near copies of validation kept out": unprotected[:2],
        "`--decontaminate`": ["--decontaminate", str(_items(sorted(items), work))],
        "`--near-dedup`": ["--near-dedup"],
    }
    print("| Job | Serial | CPU seconds in each stage's tasks |\n|-|-|-|")
    for name, flags in jobs.items():
        figures, by_label = figures_of([*prepare, *flags]), Counter()
        for (label, _), tasks in figures.stages.items():
            by_label[label.lower()] += sum(tasks)
        shown = (f"{label} {seconds:.1f}" for label, seconds in by_label.items() if seconds >= _LEAST_SHOWN)
        print(f"| {name} | {figures.serial:.1f} s | {', '.join(shown)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(Path(sys.argv[1]).resolve(), Path(folder))
