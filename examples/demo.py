"""From a crawl to a batch, on text that every Python has: its own manual and library.

Usage: python examples/demo.py FOLDER. The guides in docs/guides/ run in the folder that this leaves.
"""

import html
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import tokenloom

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
    "prepare crawl --step fineweb --near-dedup --tokenizer tokenizer --format megatron --output from-crawl --overwrite",
]


def page(text: str) -> str:
    prose = (part for part in text.split("\n\n") if part.endswith(".") and '"' not in part)
    paragraphs = "".join(f"<p>{html.escape(part)}</p>" for part in prose)
    return f"<nav>Home | Next</nav><main>{paragraphs}</main><footer>Privacy</footer>"


def write_crawl(folder: Path) -> None:
    """The manual's prose as web pages, with a mirror, a French page, a redirect and a PDF."""
    texts = {f"docs.example/{name}": text for name, text in topics.items()}
    texts["mirror.example/naming"] = "Our copy of the manual follows.\n\n" + topics["naming"]
    texts["docs.example/fr"] = "Cette page n'est pas encore traduite en français."
    fetched = [(url, "200 OK", "text/html", page(text)) for url, text in texts.items()]
    fetched += [
        ("docs.example/old", "301 Moved Permanently", "text/html", ""),
        ("docs.example/all.pdf", "200 OK", "application/pdf", "%PDF-1.7"),
    ]
    folder.mkdir(exist_ok=True)
    with (folder / "tiny.warc.gz").open("wb") as file:
        writer = WARCWriter(file)
        for url, status, kind, body in fetched:
            headers, data = StatusAndHeaders(status, [("Content-Type", kind)], "HTTP/1.1"), io.BytesIO(body.encode())
            writer.write_record(writer.create_warc_record(f"https://{url}", "response", data, http_headers=headers))


def scored_pages() -> list[dict]:
    """The manual as a web dataset might have it: among mirrors, scraped copies, spam and one broken page."""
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
        "web": scored_pages(),
        # A benchmark that has leaked: each question is a paragraph of the manual.
        "quiz": [{"question": max(topics[name].split("\n\n"), key=len)} for name in ("assert", "global", "lambda")],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_crawl(folder / "crawl")
    (folder / "mix.yaml").write_text(RECIPE)
    shutil.copy(Path(__file__).with_name("train.py"), folder)


def main(folder: Path) -> None:
    write_data(folder)
    for command in COMMANDS:
        print(f"\n$ tokenloom {command}", flush=True)
        if code := subprocess.call([sys.executable, "-m", "tokenloom", *shlex.split(command)], cwd=folder):
            sys.exit(code)
    print('\n>>> loader = tokenloom.Loader("from-crawl", sequence_length=128, batch_size=4)')
    loader = tokenloom.Loader(folder / "from-crawl", sequence_length=128, batch_size=4)
    print(f'>>> len(loader)\n{len(loader)}\n>>> loader[0]["input_ids"]\n{loader[0]["input_ids"][:, :8]} ...')


if __name__ == "__main__":
    main(Path(sys.argv[1]))
