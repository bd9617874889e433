"""What a report shows, whatever job wrote the folder, and how that becomes HTML."""

from dataclasses import dataclass, field
from statistics import median_low

from jinja2 import Environment, PackageLoader, StrictUndefined

from corpusio.manifests.funnel import WHERE
from corpusio.manifests.manifest import Counts, RejectedRow, Rows, Shard
from corpusio.messages.phrases import plural, shortened
from tokenloom.funnel import Line
from tokenloom.printing import UNITS, size
from tokenloom.report import charts
from tokenloom.report.charts import Chart
from tokenloom.terminal import printable

MOST_COLUMNS = 150
MOST_SAMPLED_SOURCES = 12
_MOST_GROUPS = 200
_SAMPLES = 6
_SAMPLE_CHARS = 420
_MOST_RUNS = 7


@dataclass(frozen=True)
class Table:
    """Numbers are set to the right. A first cell that names a source gets its colour."""

    title: str
    header: list[str]
    rows: list[list[str | int | float | None]]
    note: str = ""


@dataclass(frozen=True)
class Preview:
    source: str
    place: str
    text: str
    runs: list[tuple[bool, str]] = field(default_factory=list)  # under a mask: its parts, after whether they have loss

    @property
    def parts(self) -> list[tuple[bool, str]]:
        """Both ends of each run, since a mask goes wrong at its edges."""
        if not self.runs:
            return [(False, self.start)]
        shown = [(loss, shortened(text, _SAMPLE_CHARS // min(len(self.runs), 3))) for loss, text in self.runs]
        return shown[:_MOST_RUNS] + [(False, "…")] * (len(shown) > _MOST_RUNS)

    @property
    def start(self) -> str:
        return self.text[:_SAMPLE_CHARS] + "…" * (len(self.text) > _SAMPLE_CHARS)


@dataclass(frozen=True)
class Funnel:
    source: str
    lines: list[Line]
    scores: Table
    charts: list[Chart]
    examples: dict[str, list[Preview]]  # by a heading for their reason


@dataclass(frozen=True)
class Snippet:
    format: str
    readers: str
    code: str


@dataclass(frozen=True, kw_only=True)
class Page:
    name: str
    kind: str
    settings: dict[str, object]
    figures: dict[str, int]
    colours: dict[str, int]  # by source
    shares: dict[str, dict[str, int]]  # bars, each by source
    mix: Table
    charts: list[Chart]
    tables: list[Table]
    rows: Rows
    dropped: Table
    rejected: list[RejectedRow]
    samples: list[Preview]
    funnels: list[Funnel]
    pairs: list[tuple[str, Preview, Preview]] = field(default_factory=list)  # a reason, a document, and its match
    cautions: list[str] = field(default_factory=list)
    snippets: list[Snippet] = field(default_factory=list)
    snippets_note: str = ""


def heading_of(unit: str) -> str:
    return unit.replace("_", " ").capitalize()


def ratio(above: int | None, below: int | None) -> float | None:
    return above / below if above is not None and below else None


def samples_each(sources: int) -> int:
    return max(1, _SAMPLES // max(sources, 1))


def describe_balance(sizes: list[int], what: str) -> str:
    shown = f" The chart shows {MOST_COLUMNS} of them, evenly spaced." if len(sizes) > MOST_COLUMNS else ""
    if len(sizes) == 1:
        return f"One {what}, of {sizes[0]:,}."
    return (
        f"{len(sizes):,} {what}s: smallest {min(sizes):,}, median {median_low(sizes):,}, largest {max(sizes):,}.{shown}"
    )


def describe_filter(reason: str) -> str:
    return "Filtered by --where" if reason == WHERE else reason


def rows_left_out(source: str, rows: Rows, has_funnel: bool) -> list[list[str | int | float | None]]:
    """A funnel shows the filtered ones. Earlier releases stored none."""
    reasons = {
        "Empty or null text": rows.empty,
        "Rejected: could not be read": rows.rejected,
    }
    for reason, count in () if has_funnel else (rows.filtered_by or {}).items():
        reasons[describe_filter(reason)] = count
    return [[source, reason, "rows", count] for reason, count in reasons.items() if count]


def group_tables(title: str, heading: str, groups: dict[str, Counts]) -> list[Table]:
    """Every unit of each group, in the order given."""
    units = [unit for unit in UNITS if any(getattr(counts, unit) is not None for counts in groups.values())]
    rows = [[name, *(getattr(counts, unit) for unit in units)] for name, counts in list(groups.items())[:_MOST_GROUPS]]
    note = f"The largest {len(rows):,} of {len(groups):,}." if len(groups) > len(rows) else ""
    return [Table(title, [heading, *map(heading_of, units)], rows, note)] if rows else []


def language_tables(shards: list[Shard]) -> list[Table]:
    """Of the tags that --language-field found."""
    found: dict[str, Counts] = {}
    for shard in shards:
        for tag, counts in shard.languages.items():
            found[tag] = found.get(tag, Counts()) + counts
    return group_tables("By language", "Language", dict(sorted(found.items(), key=lambda pair: -pair[1].bytes)))


def ratio_tables(sources: dict[str, Counts], languages: dict[str, str | None], note: str = "") -> list[Table]:
    """By source and, where a language has several sources, by language."""
    with_tokens = any(counts.tokens is not None for counts in sources.values())
    header = ["Bytes per token", "Tokens per word"] * with_tokens + ["Bytes per word"]

    def ratios(c: Counts) -> list[float | None]:
        return [ratio(c.bytes, c.tokens), ratio(c.tokens, c.words)] * with_tokens + [ratio(c.bytes, c.words)]

    by_language: dict[str, list[Counts]] = {}
    for name, counts in sources.items():
        by_language.setdefault(languages.get(name) or "not given", []).append(counts)
    title = "Cost in tokens" if with_tokens else "Word sizes"
    tables = [
        Table(
            f"{title}, by source",
            ["Source", "Language", *header],
            [[name, languages.get(name), *ratios(counts)] for name, counts in sources.items()],
            note,
        )
    ]
    if any(languages.values()) and len(by_language) < len(sources):
        rows: list[list[str | int | float | None]] = [
            [language, len(own), *ratios(sum(own, Counts()))] for language, own in by_language.items()
        ]
        tables.append(Table(f"{title}, by language", ["Language", "Sources", *header], rows))
    return tables


def render(page: Page) -> bytes:
    environment = Environment(
        loader=PackageLoader("tokenloom"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"short": charts.short, "size": size, "grouped": "{:,}".format, "plural": plural}
    html = environment.get_template("report.html").render(page=page, plot=charts)
    return printable(html).encode(errors="backslashreplace")
