"""A small project on text that every Python has: its own manual and library. Usage: python examples/demo.py FOLDER

The guides in docs/guides/ run in the folder that this leaves.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

RECIPE = """\
name: python
format: [jsonl, llmc]
unit: tokens
train_units: 200k
validation_units: 5k
near_dedup: true
decontaminate: quiz.jsonl
pack: 1024
sources:
  - {name: manual, path: manual.jsonl, language: eng_Latn, weight: 1}
  - {name: code, path: code.jsonl, weight: 3}
"""
COMMANDS = [
    "export manual.jsonl --output export --num-shards 4 --overwrite",
    "train-tokenizer --recipe mix.yaml --output tokenizer --vocab-size 4096 --overwrite",
    "count export --tokenizer tokenizer --output counts",
    "prepare --recipe mix.yaml --tokenizer tokenizer --output shards --overwrite",
    "prepare --recipe mix.yaml --tokenizer tokenizer --after shards --train-units 40k --output phase2 --overwrite",
    "verify phase2",
    "report shards",
]


def crawl() -> list[dict]:
    """The manual as a crawler might find it: among mirrors, scraped copies, spam and one broken page."""
    pages = list(topics.items())
    sites = [
        ("docs", 4, pages),
        ("mirror", 4, pages[::8]),
        ("scraper", 3, [(name, f"{text}\nSubscribe to our newsletter!") for name, text in pages[4::8]]),
        ("spam", 1, [(name, f"Best prices on {name}. Order today!") for name, _ in pages[:20]]),
        ("broken", 3, [("menu", "Home | Next | " * 600)]),
    ]
    return [
        {"url": f"https://{site}.example/{name}", "site": site, "score": score, "text": text}
        for site, score, own in sites
        for name, text in own
    ]


def write_data(folder: Path) -> None:
    modules = sorted(Path(os.__file__).parent.glob("[a-m]*.py"))
    files = {
        "manual": [{"text": text} for text in topics.values()],
        "code": [{"text": module.read_text(encoding="utf-8")} for module in modules],
        "web": crawl(),
        # A benchmark that has leaked: each question is a paragraph of the manual.
        "quiz": [{"question": max(topics[name].split("\n\n"), key=len)} for name in ("assert", "global", "lambda")],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "mix.yaml").write_text(RECIPE)
    shutil.copy(Path(__file__).with_name("train.py"), folder)


def main(folder: Path) -> None:
    write_data(folder)
    for command in COMMANDS:
        print(f"\n$ tokenloom {command}", flush=True)
        if code := subprocess.call([sys.executable, "-m", "tokenloom", *shlex.split(command)], cwd=folder):
            sys.exit(code)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
