"""Seeing what each step does to a piece's rows, for the funnel.

A step's output may be replayed, with nothing before it run, and a step may join batches. So what a step got travels
with each row, in columns, and is compared with what comes out when the row reaches the next step.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import ne
from typing import Any

import numpy as np
import xxhash

from corpusio.batches.batch import EMPTY, REJECTED, Batch
from corpusio.manifests.funnel import MOST_EXAMPLES, READ, WHERE, Passed, Removed, Spread, Tally
from transforms.steps.base import TextStep
from transforms.steps.html import Html, Pages
from transforms.steps.named import NamedStep
from transforms.steps.where import Where

_SIZE, _STEP, _TEXT, _FIELDS = _OURS = "\0size", "\0step", "\0text", "\0fields"


def is_watched(step: TextStep) -> bool:
    return isinstance(step, NamedStep | Where)


def check_of(text: str) -> int:
    """Enough to know a text again, whatever its spacing, and too little to give it away."""
    return xxhash.xxh32_intdigest("".join(text.split()).encode())


def _sizes(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(len, map(str.encode, texts)), np.int64, len(texts))


def _new_numbers(old: Any, new: dict[str, Any], declared: tuple[str, ...] = ()) -> Iterator[tuple[str, float]]:
    """After their dotted paths."""
    for name, value in new.items() if new is not old else ():
        before = old.get(name) if isinstance(old, dict) and name not in declared else None
        if isinstance(value, dict):
            yield from ((f"{name}.{path}", number) for path, number in _new_numbers(before, value))
        elif value is not before and type(value) in (int, float) and abs(value) < 1e300:
            yield name, value


def _scores(step: TextStep, parts: list[Batch]) -> dict[str, Spread]:
    found, declared = defaultdict[str, Counter](Counter), step.adds
    for part in parts:
        for old, new in zip(part[_FIELDS], part["fields"], strict=True):
            for name, value in _new_numbers(old, new, declared):
                found[name][value] += 1
    return {name: Spread(counts=counts) for name, counts in found.items()}


def _examples(part: Batch) -> list[Removed]:
    texts, positions = part.columns.get(_TEXT, part["text"]), part["position"]
    first = np.argsort(positions < 0, kind="stable")[:MOST_EXAMPLES].tolist()
    return [Removed(not texts[n], int(positions[n]), "", 0, int(part["line"][n]), check_of(texts[n])) for n in first]


def _losses(name: str, parts: list[tuple[str, Batch]]) -> Passed:
    line = Passed(name, 0, 0)
    for reason, part in parts:
        if reason != EMPTY and len(part):
            examples = {reason: _examples(part)} if reason != REJECTED and "position" in part else {}
            line.add(Passed(name, 0, 0, left_out={reason: len(part)}, examples=examples))
    return line


class Watch:
    """Over one piece. A step that nobody asked for counts with the one before it."""

    def __init__(self, seen: list[Tally] | None) -> None:
        self._is_on, self._seen = seen is not None, [] if seen is None else seen
        self._steps: list[TextStep] = []

    def before(self, step: TextStep | None, batches: Iterator[Batch]) -> Iterator[Batch]:
        """To be called for each step in turn, and then with None."""
        if not (self._is_on and (is_watched(step) if step else self._steps)):
            return batches
        done = list(self._steps)
        self._steps += [step] if step else []
        return (self._passing(done, step, batch) for batch in batches)

    def _passing(self, done: list[TextStep], step: TextStep | None, batch: Batch) -> Batch:
        sizes = self._note(done, batch) if done else _sizes(batch["text"])
        batch = batch.only(name for name in batch.columns if name not in _OURS)
        if step is None:
            return batch
        got = {} if isinstance(step, Pages | Where) else {_TEXT: batch["text"], _FIELDS: batch["fields"]}
        return batch.add(**{_SIZE: sizes, _STEP: np.full(len(batch), len(done), np.int16)}, **got)

    def _note(self, done: list[TextStep], batch: Batch) -> np.ndarray:
        """What the last of them did. Gives the size of each text."""
        step, texts = done[-1], batch["text"]
        own = [(why, part) for why, part in batch.dropped if _STEP in part and (part[_STEP] == len(done) - 1).all()]
        parts = [batch, *(part for _, part in own)]
        line = _losses(step.name if isinstance(step, NamedStep) else WHERE, own)
        if isinstance(step, Pages):  # its HTML is too large to keep
            line.changed = int(np.count_nonzero((sizes := _sizes(texts)) != batch[_SIZE]))
        elif isinstance(step, Where):
            sizes = batch[_SIZE]
        else:
            line.changed, line.scores = sum(map(ne, texts, batch[_TEXT])), _scores(step, parts)
            sizes = _sizes(texts) if line.changed else batch[_SIZE]
        got = sum(int(part[_SIZE].sum()) for part in parts)
        line.bytes = int(sizes.sum()) - got
        # Only `html` comes and goes with a piece's files, so the others give the order.
        self._seen.append({1 + 2 * sum(not isinstance(each, Html) for each in done) + isinstance(step, Html): line})
        if len(done) == 1:
            read = _losses(READ, [pair for pair in batch.dropped if _STEP not in pair[1] and pair[0] != REJECTED])
            read.bytes = got
            self._seen.append({0: read})
        return sizes
