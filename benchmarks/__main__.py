"""Run each comparison's two commands in turn, check that they agree, and print a Markdown table."""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import tokenizing, training
from benchmarks.cases import OUT, Case, Side, cases
from benchmarks.timing import Run, measure


def run_side(side: Side, folder: Path, check: bool) -> tuple[Run, object]:
    folder.mkdir()
    os.sync()  # or this run would pay for writing out the last one's files
    run = measure([word.replace(OUT, str(folder)) for word in side.command])
    result = side.result(folder, run.stdout) if check else None
    shutil.rmtree(folder)
    return run, result


def compare(case: Case, work: Path, repeats: int) -> tuple[str, int]:
    """The table's row, and our peak memory."""
    pairs = []
    for number in range(repeats):
        (ours, our_result), (theirs, their_result) = (
            run_side(side, work / "out", check=number == 0) for side in (case.ours, case.theirs)
        )
        if our_result != their_result:
            sys.exit(f"{case.work}: the output differs from that of {case.against}.")
        pairs.append((ours, theirs))
    ratio = median(ours.seconds / theirs.seconds for ours, theirs in pairs)
    outcome = (
        f"{1 / ratio:.1f}x as fast" if case.faster or (not case.slower and ratio < 1) else f"{ratio:.2f}x the time"
    )
    target = ""
    if case.faster or case.slower:
        met = ratio <= (case.slower or 1 / (case.faster or 1))
        target = (
            f"{'at least' if case.faster else 'at most'} {case.faster or case.slower}x: {'met' if met else 'MISSED'}"
        )
    peaks = [max(run.peak_bytes for run in side) for side in zip(*pairs, strict=True)]
    times = [median(run.seconds for run in side) for side in zip(*pairs, strict=True)]
    figures = [
        f"{seconds:.1f} s" + f", {peak / 1e6:,.0f} MB" * side.reaps_workers
        for seconds, peak, side in zip(times, peaks, (case.ours, case.theirs), strict=True)
    ]
    return f"| {case.work} | {figures[0]} | {case.against} | {figures[1]} | {outcome} | {target} |", peaks[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds english/, world/ and code/; any that is missing is built")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        folders = arguments.corpus.resolve(), Path(work)
        more = tokenizing.CASES | training.CASES
        known = cases(*folders) | {name: partial(case, *folders) for name, case in more.items()}
        if unknown := set(arguments.only or ()) - set(known):
            parser.error(f"no case {unknown.pop()}; choose from {', '.join(known)}")
        print("| Work | Tokenloom | Against | Theirs | Result | Target |\n|-|-|-|-|-|-|")
        peaks = {}
        for name in arguments.only or known:
            row, peaks[name] = compare(known[name](), Path(work), arguments.repeats)
            print(row, flush=True)
    if {"datatrove", "limit"} <= set(peaks):
        code, english = peaks["limit"], peaks["datatrove"]
        met = "met" if code <= 1.3 * english and code < 1e9 else "MISSED"
        print(
            f"| peak memory of a process, code | {code / 1e6:,.0f} MB | the same job on english "
            f"| {english / 1e6:,.0f} MB | {code / english:.2f}x | at most 1.3x, and under 1 GB: {met} |"
        )
    if peak := peaks.get("train-all"):
        met = "met" if peak < 1e9 else "MISSED"
        print(f"| peak memory of a process, training on code | {peak / 1e6:,.0f} MB | | | | under 1 GB: {met} |")


main()
