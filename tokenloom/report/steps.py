"""The report's part on a source's steps: the funnel, the spread of each score, and examples of each reason."""

import math
from bisect import bisect_left
from decimal import Decimal
from itertools import accumulate

from corpusio import tuning
from corpusio.manifests.funnel import Passed, Removed, Spread
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import MixSource
from corpusio.sources.hub import unpinned
from pipelines.inspect.places import place_in
from pipelines.inspect.removed import removed_texts
from tokenloom.funnel import Line
from tokenloom.report.charts import Chart, Column, stacked
from tokenloom.report.page import Funnel, Preview, Table, describe_filter

_SHARES = {"Lowest": 0, "1%": 1, "10%": 10, "25%": 25, "Median": 50, "75%": 75, "90%": 90, "99%": 99, "Highest": 100}
_MOST_COLUMNS = 50
_NO_EXCERPT = "(No excerpt: this text is out of reach, or has changed since, or a step of your own had changed it.)"


def _percentiles(spread: Spread, *percents: int) -> list[float]:
    values, totals = list(spread.counts), list(accumulate(spread.counts.values()))
    return [values[bisect_left(totals, totals[-1] * percent / 100)] for percent in percents]


def _spelled(value: float | Decimal) -> str:
    return f"{float(value):.10g}"


def _chart(title: str, spread: Spread, source: str, colours: dict[str, int]) -> Chart:
    """Columns of a round width, which no stored bin crosses. The outer two also hold the furthest hundredths."""
    low, high = (Decimal(repr(value)) for value in _percentiles(spread, 1, 99))
    finest = Decimal(10) ** (max(-3, max(abs(low), abs(high)).adjusted()) - spread.digits + 1)
    least = max((high - low) / _MOST_COLUMNS, finest, Decimal(all(value % 1 == 0 for value in spread.counts)))
    width = next(each for n in (1, 2, 5, 10) if (each := n * Decimal(10) ** least.adjusted()) >= least)
    first, last = math.floor(low / width), math.floor(high / width)
    counts = dict.fromkeys(range(first, last + 1), 0)
    for value, count in spread.counts.items():
        counts[min(last, max(first, math.floor(Decimal(repr(value)) / width)))] += count
    columns, total, below = [], sum(counts.values()), 0
    for number, count in counts.items():
        start, stop = _spelled(number * width), _spelled((number + 1) * width)
        span = f"{start} to {stop}" if number < last else f"{start} or more"
        hover = f"{span}, with {below / total:.1%} below" if number > first else f"Under {stop}"
        columns.append(Column(start, hover if first < last else "All", {source: count}))
        below += count
    return stacked(title, f"{plural(total, 'rows')} of {source}.", columns, colours, at_edges=True)


def funnel_section(
    source: MixSource,
    commit: str | None,
    inputs: list[FileVersion],
    funnel: list[Passed],
    lines: list[Line],
    colours: dict[str, int],
) -> Funnel:
    rows: list[list[str | int | float | None]] = []
    charts, examples = [], {}
    wanted = [row for each in funnel for own in each.examples.values() for row in own]
    texts, files = removed_texts(source, commit, inputs, wanted), {unpinned(file.url): file for file in inputs}

    def preview(row: Removed) -> Preview:
        near = row.from_byte <= tuning.LARGE_PIECE  # or else numbering its line would read too much of the file
        file = (near and files.get(unpinned(row.file))) or FileVersion(row.file, 0, "")
        place = place_in(file, row.lines_before + row.line, row.from_byte)
        return Preview(source.name, place.name, texts.get(row, "(No text.)" if row.blank else _NO_EXCERPT))

    names = [each.step for each in funnel]
    for number, each in enumerate(funnel):
        again = f" (step {number})" if names.count(each.step) > 1 else ""
        for field, spread in each.scores.items():
            figures = map(_spelled, _percentiles(spread, *_SHARES.values()))
            rows.append([field, each.step + again, sum(spread.counts.values()), *figures])
            charts.append(_chart(f"{field}, from {each.step}{again}", spread, source.name, colours))
        for reason, own in each.examples.items():
            examples[describe_filter(reason) + again] = list(map(preview, own))
    note = "over every row that the step scored, kept or not, and rounded down"
    return Funnel(
        source.name, lines, Table("Scores", ["Score", "Step", "Rows", *_SHARES], rows, note), charts, examples
    )
