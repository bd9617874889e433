"""How often --step language is right, and how fast."""

import argparse
import gzip
import json
import sys
import time
from collections import Counter

from corpusio.batches.batch import Batch
from transforms.steps.language import Language

_TARGET = 0.98


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.languages", description=__doc__)
    parser.add_argument("file", help="gzipped JSON Lines, with each row's `text` and its `expected` tag")
    parser.add_argument("--model", help="the absolute path of a fastText model")
    arguments = parser.parse_args()
    with gzip.open(arguments.file) as lines:
        rows = list(map(json.loads, lines))
    step, batch = Language(model=arguments.model), Batch({"text": [row["text"] for row in rows], "fields": rows})
    step(batch.take([0]))  # loads the model
    start = time.process_time()
    found = step(batch)["fields"]
    speed = len(rows) / (time.process_time() - start)
    wrong = Counter(f"{row['expected']} as {row['language']}" for row in found if row["language"] != row["expected"])
    right = 1 - wrong.total() / len(rows)
    print(f"{right:.1%} of {len(rows):,} texts are right, at {speed:,.0f} a CPU second. Wrong: {dict(wrong) or 'none'}")
    sys.exit(right < _TARGET)


if __name__ == "__main__":
    main()
