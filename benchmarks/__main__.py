"""Run each comparison's two commands in turn, check that they agree, and print a Markdown table."""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import chat, code, growth, loading, serial, tokenizing, training
from benchmarks.cases import OUT, Case, Side, cases
from benchmarks.timing import Run, measure


def run_side(side: Side, folder: Path, check: bool) -> tuple[Run, object]:
    folder.mkdir()
    os.sync()  # or this run would pay for writing out the last one's files
    run = measure([word.replace(OUT, str(folder)) for word in side.command])
    result = side.result(folder, run.stdout) if check else None
    shutil.rmtree(folder)
    return run, result


def _verdicts(case: Case, ratio: float, peak: int) -> str:
    targets = {
        f"at least {case.faster}x": case.faster and 1 / ratio >= case.faster,
        f"at most {case.slower}x": case.slower and ratio <= case.slower,
        f"under {(case.memory or 0) / 1e6:,.0f} MB": case.memory and peak < case.memory,
    }
    return "; ".join(f"{target}: {'met' if met else 'MISSED'}" for target, met in targets.items() if met is not None)


def compare(case: Case, work: Path, repeats: int) -> str:
    """The table's row. Each side counts with its best time, since a peer's slow runs would flatter us."""
    pairs = []
    for number in range(repeats):
        (ours, our_result), (theirs, their_result) = (
            run_side(side, work / "out", check=number == 0) for side in (case.ours, case.theirs)
        )
        if our_result != their_result:
            sys.exit(f"{case.work}: the output differs from that of {case.against}.")
        print(f"{case.work}: {ours.seconds:.2f} s against {theirs.seconds:.2f} s", file=sys.stderr)
        pairs.append((ours, theirs))
    peaks = [max(run.peak_bytes for run in side) for side in zip(*pairs, strict=True)]
    times = [min(run.seconds for run in side) for side in zip(*pairs, strict=True)]
    ratio = times[0] / times[1]
    faster = case.faster or (not case.slower and ratio < 1)
    outcome = f"{1 / ratio:.{1 + (ratio > 0.5)}f}x as fast" if faster else f"{ratio:.2f}x the time"
    figures = [
        f"{seconds:.1f} s" + f", {peak / 1e6:,.0f} MB" * side.reaps_workers
        for seconds, peak, side in zip(times, peaks, (case.ours, case.theirs), strict=True)
    ]
    verdicts = _verdicts(case, ratio, peaks[0])
    return f"| {case.work} | {figures[0]} | {case.against} | {figures[1]} | {outcome} | {verdicts} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds english/, world/ and code/; any that is missing is built")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", metavar="CASE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        folders = arguments.corpus.resolve(), Path(work)
        more = chat.CASES | code.CASES | tokenizing.CASES | training.CASES
        known = cases(*folders) | {name: partial(case, *folders) for name, case in more.items()}
        if unknown := set(arguments.only or ()) - set(known):
            parser.error(f"no case {unknown.pop()}; choose from {', '.join(known)}")
        print("| Work | Tokenloom | Against | Theirs | Result | Target |\n|-|-|-|-|-|-|")
        for name in arguments.only or known:
            print(compare(known[name](), Path(work), arguments.repeats), flush=True)
    if not arguments.only:
        print()
        serial.print_table(folders[0], repeats=arguments.repeats)
        print()
        growth.print_table()
        print()
        loading.print_table(folders[0], repeats=arguments.repeats)


main()
