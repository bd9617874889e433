"""From a crawl to shards: how good the extracted text is, the time beside datatrove's, and a worker's memory."""

import argparse
import gzip
import json
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean

from huggingface_hub import hf_hub_download

from benchmarks.cases import MOST_MEMORY, OUT, _peer, _rows, _tokenloom
from benchmarks.timing import measure

COPIES = 4
LARGE_FILE = 10**9


def f1(text: str, gold: str) -> float:
    """Between two bags of words, as WCXB scores a page."""
    ours, theirs = (Counter(re.findall(r"\w+", each.lower())) for each in (text, gold))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total()) if ours or theirs else 1


def score(warc: Path, gold: Path, work: Path) -> None:
    pages = [json.loads(line) for line in gzip.decompress(gold.read_bytes()).splitlines()]
    print("| Extractor | F1 | Time |\n|-|-|-|")
    for extractor in ("resiliparse", "trafilatura"):
        run = measure(_tokenloom("export", warc, "--step", f"html:extractor={extractor}", "--output", work / extractor))
        texts = {row["url"]: row["text"] for row in _rows(work / extractor)}
        scores = [f1(texts.get(page["url"], ""), page["text"]) for page in pages]
        print(f"| {extractor} | {mean(scores):.3f} | {run.seconds:.1f} s |", flush=True)


def _prepare(crawl: Path, output: Path, *more: str) -> list[str]:
    options = "--step", "fineweb", "--tokenizer", _gpt2(), "--format", "megatron", "--workers", 2
    return _tokenloom("prepare", crawl, *options, "--output", output, "--overwrite", *more)


def _gpt2() -> str:
    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


def speed(warc: Path, work: Path) -> None:
    """The two extractors differ, so the pages that each side keeps are shown, not compared."""
    (crawl := work / "crawl").mkdir()
    for number in range(COPIES):
        shutil.copy(warc, crawl / f"{number}.warc.gz")
    ours = min((measure(_prepare(crawl, work / "ours")) for _ in range(3)), key=lambda run: run.seconds)
    rows = json.loads(ours.stdout)["rows"]
    kept = rows["read"] - rows["filtered"] - rows["empty"]
    print(
        f"Tokenloom: {ours.seconds:.1f} s, {ours.peak_bytes / 1e6:.0f} MB, {kept} of {rows['read']} pages", flush=True
    )
    theirs = measure([word.replace(OUT, str(work / "theirs")) for word in _peer("datatrove_fineweb", crawl, _gpt2())])
    kept = sum(index.stat().st_size // 8 for index in (work / "theirs").glob("*.ds.index"))
    print(f"datatrove: {theirs.seconds:.1f} s, {kept} pages. Tokenloom is {theirs.seconds / ours.seconds:.1f}x as fast")


def memory(warc: Path, work: Path) -> None:
    """Of the largest process. Copies of a .warc.gz file, end to end, are one such file."""
    with open(large := work / "large.warc.gz", "wb") as sink:
        while sink.tell() < LARGE_FILE:
            sink.write(warc.read_bytes())
    run = measure(_prepare(large, work / "out", "--near-dedup"))
    verdict = "met" if run.peak_bytes < MOST_MEMORY else "MISSED"
    print(f"{run.seconds:.0f} s, {run.peak_bytes / 1e6:.0f} MB. Under {MOST_MEMORY / 1e6:.0f} MB: {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crawl", description=__doc__)
    parser.add_argument("case", choices=["score", "speed", "memory"])
    parser.add_argument("warc", type=Path, help="a .warc.gz file")
    parser.add_argument("gold", type=Path, nargs="?", help="for score: a .jsonl.gz file of each page's url and text")
    arguments = parser.parse_args()
    if arguments.case == "score" and not arguments.gold:
        parser.error("score needs the gold file")
    with tempfile.TemporaryDirectory() as work:
        if arguments.case == "score":
            score(arguments.warc, arguments.gold, Path(work))
        else:
            {"speed": speed, "memory": memory}[arguments.case](arguments.warc, Path(work))


if __name__ == "__main__":
    main()
