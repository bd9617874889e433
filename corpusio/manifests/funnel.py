"""A source's funnel: what each step left of it. People publish folders, so it quotes no text."""

from collections.abc import Iterable
from decimal import ROUND_FLOOR, Context
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

READ, WHERE = "read", "where"  # the funnel's first line, and the name of --where
MOST_EXAMPLES = 3  # of each reason
MOST_SCORES = 16  # of each step
_MOST_BINS = 500


@lru_cache(maxsize=1 << 14)
def _floor(value: float, digits: int) -> float:
    return float(Context(digits, ROUND_FLOOR, Emin=-3).create_decimal(repr(value))) + 0.0


class Spread(Struct):
    """A score's values, rounded down to as many significant digits as leave few bins. Any split adds up the same."""

    digits: int = 4
    counts: dict[float, int] = {}

    def add(self, counts: dict[float, int], digits: int = 4) -> None:
        if digits < self.digits:
            self._coarsen(digits)
        for value, count in counts.items():
            value = _floor(value, self.digits)
            self.counts[value] = self.counts.get(value, 0) + count
        if len(self.counts) > _MOST_BINS and self.digits > 1:
            self._coarsen(self.digits - 1)

    def _coarsen(self, digits: int) -> None:
        counts, self.counts, self.digits = self.counts, {}, digits
        self.add(counts)


class Removed(Struct, frozen=True, order=True, omit_defaults=True):
    """Where to find a row that a step left out. The lowest are kept, since those are the quickest to read again."""

    blank: bool  # whether it has no text to show
    position: int
    file: str
    part: int  # of the `parts` of its file
    line: int  # in that part, which may have `lines_before` it
    check: int  # of its text as the step got it
    parts: int = 1
    lines_before: int = 0
    from_byte: int = 0  # where line 1 begins, if the file's start was not read


class Passed(Struct, omit_defaults=True):
    """A line of a funnel."""

    step: str
    documents: int  # left after it
    bytes: int  # of their text
    changed: int = 0  # of those documents, whose text it changed
    left_out: dict[str, int] = {}  # by reason
    scores: dict[str, Spread] = {}  # by field
    examples: dict[str, list[Removed]] = {}  # by reason

    def add(self, other: "Passed") -> None:
        self.bytes += other.bytes
        self.changed += other.changed
        for reason, count in other.left_out.items():
            self.left_out[reason] = self.left_out.get(reason, 0) + count
        for reason, rows in other.examples.items():
            self.examples[reason] = sorted([*self.examples.get(reason, ()), *rows])[:MOST_EXAMPLES]
        for field, spread in other.scores.items():
            self.scores.setdefault(field, Spread()).add(spread.counts, spread.digits)
        for field in sorted(self.scores)[MOST_SCORES:]:
            del self.scores[field]


# What steps did to some rows, by their order. It has no `documents`, and its `bytes` are those that each step added,
# so that pieces with different steps add up. The driver holds one for each slice, as JSON, which is far smaller.
Tally = dict[int, Passed]
_DECODER = msgspec.json.Decoder(Tally)


def tally_of(data: bytes | msgspec.Raw) -> Tally:
    return _DECODER.decode(data) if len(data) else {}


def added(tallies: Iterable[Tally]) -> Tally:
    total: Tally = {}
    for tally in tallies:
        for order, line in tally.items():
            total.setdefault(order, Passed(line.step, 0, 0)).add(line)
    return total


def packed(tallies: Iterable[Tally]) -> bytes:
    return msgspec.json.encode(total) if (total := added(tallies)) else b""


def moved(tally: Tally, lines: int = 0, positions: int = 0, **place: object) -> Tally:
    """With its examples counted from an earlier start, or with more of their place."""
    for rows in (rows for line in tally.values() for rows in line.examples.values()):
        rows[:] = [
            replace(row, line=row.line + lines, position=row.position + positions * (row.position >= 0), **place)
            for row in rows
        ]
    return tally


def funnel_of(tallies: Iterable[Tally], documents: int) -> list[Passed]:
    """Given the documents that are left at its end."""
    lines, size = [line for _, line in sorted(added(tallies).items())], 0
    for line in lines:
        line.bytes = size = size + line.bytes
        line.left_out = dict(sorted(line.left_out.items(), key=lambda pair: (-pair[1], pair[0])))
        line.examples = {reason: line.examples[reason] for reason in line.left_out if reason in line.examples}
        scores = sorted(line.scores.items())
        line.scores = {field: Spread(each.digits, dict(sorted(each.counts.items()))) for field, each in scores}
    for line in reversed(lines):
        line.documents, documents = documents, documents + sum(line.left_out.values())
    return lines


def figures(funnels: Iterable[tuple[str, list[Passed]]]) -> dict[str, list[Passed]]:
    """For a job's result: those of the sources that have one, without what only the report shows."""
    return {name: [replace(line, scores={}, examples={}) for line in lines] for name, lines in funnels if lines}
