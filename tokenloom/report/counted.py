"""The report of a folder that `count --output` wrote."""

from itertools import zip_longest

from corpusio.manifests.counts import TokenCounts
from corpusio.manifests.manifest import COUNT_SETTINGS, FILE_COUNTS, HISTORY, FileVersion, Rows
from corpusio.manifests.saved_count import (
    FileCount,
    HistoryEntry,
    SavedSettings,
    funnel_of_files,
    read_json,
    read_lines,
)
from corpusio.messages.phrases import plural
from pipelines.inspect.sampling import spread
from tokenloom.funnel import lines_of
from tokenloom.printing import UNITS
from tokenloom.report import page
from tokenloom.report.charts import FULL, Chart, Column, colours_of, histogram, stacked
from tokenloom.report.page import Page, Preview, Table, ratio
from tokenloom.report.steps import funnel_section


def counted_page(folder: str, counts: TokenCounts) -> Page:
    saved = read_json(folder, COUNT_SETTINGS, SavedSettings)
    assert saved is not None
    settings = saved.settings(folder)
    files = read_lines(folder, FILE_COUNTS, FileCount)
    history = read_lines(folder, HISTORY, HistoryEntry)
    by_source: dict[str, list[FileCount]] = {name: [] for name in counts.sources}
    for file in files:
        by_source.setdefault(file.source, []).append(file)
    colours, unit = colours_of(list(by_source)), "tokens" if counts.tokenizer else "words"
    units = [name for name in UNITS if getattr(counts.totals, name) is not None]
    languages = {source.name: source.language for source in settings.sources}
    bins = {
        name: list(map(sum, zip_longest(*(file.lengths for file in own), fillvalue=0)))
        for name, own in by_source.items()
    }
    dropped = [
        row
        for name, own in by_source.items()
        for row in page.rows_left_out(name, sum((f.rows for f in own), Rows()), name in counts.funnel)
    ]
    funnels = []
    for source in settings.sources:
        if funnel := funnel_of_files(own := by_source.get(source.name, [])):
            inputs, commit = [FileVersion(f.file, f.size, f.version) for f in own], saved.commits.get(source.name)
            funnels.append(funnel_section(source, commit, inputs, funnel, lines_of(funnel), colours))
    return Page(
        name=settings.name,
        kind="Count",
        settings={
            "tokenizer": counts.tokenizer and counts.tokenizer.name,
            "counted": _when(history[-1]) if history else None,
        },
        figures={name.replace("_", " "): getattr(counts.totals, name) for name in reversed(units)},
        colours=colours,
        shares={
            name.title(): {source: getattr(own, name) for source, own in counts.sources.items()}
            for name in (unit, "bytes", "documents")
        },
        mix=Table(
            "The mix",
            ["Source", *map(page.heading_of, units)],
            [[source, *(getattr(own, name) for name in units)] for source, own in counts.sources.items()],
        ),
        charts=[
            *histogram("bytes", f"{plural(counts.totals.documents, 'documents')} in all.", bins, colours),
            *_balance(files, unit, colours),
            *_history(history, colours),
        ],
        tables=[
            *page.group_tables(f"By {settings.by}", "Value", counts.groups or {}),
            *page.ratio_tables(counts.sources, languages),
            *_comparison(counts),
        ],
        funnels=funnels,
        rows=counts.rows,
        dropped=Table("What was dropped", ["Source", "Why", "Counted in", "Count"], dropped),
        rejected=counts.rejected_rows,
        samples=[
            Preview(name, f"the start of {file.file.rpartition('/')[2]}", file.sample)
            for name, own in list(by_source.items())[: page.MOST_SAMPLED_SOURCES]
            for file in spread([file for file in own if file.sample], page.samples_each(len(by_source)))
        ],
    )


def _when(entry: HistoryEntry) -> str:
    return f"{entry.time[:16].replace('T', ' ')} UTC"


def _balance(files: list[FileCount], unit: str, colours: dict[str, int]) -> list[Chart]:
    if not files:
        return []
    columns = [
        Column(str(number), file.file.rpartition("/")[2], {file.source: getattr(file.counts, unit) or 0})
        for number, file in spread(list(enumerate(files)), page.MOST_COLUMNS)
    ]
    note = page.describe_balance([getattr(file.counts, unit) or 0 for file in files], "input file")
    return [stacked(f"Input files, in {unit}", note, columns, colours)]


def _history(history: list[HistoryEntry], colours: dict[str, int]) -> list[Chart]:
    if not history:
        return []
    tokenizers = {entry.tokenizer for entry in history}
    unit = "tokens" if len(tokenizers) == 1 and None not in tokenizers else "bytes"
    one_day = history[0].time[:10] == history[-1].time[:10]
    columns = [
        Column(
            entry.time[11:16] if one_day else entry.time[:10],
            _when(entry),
            {name: getattr(own, unit) for name, own in entry.sources.items()},
        )
        for entry in spread(history, page.MOST_COLUMNS)
    ]
    first, last = (getattr(entry.totals, unit) for entry in (history[0], history[-1]))
    note = f"{len(history):,} counts: from {first:,} on {history[0].time[:10]} to {last:,} on {history[-1].time[:10]}."
    if len(history) == 1:
        note = "One count so far. Each recount adds a column."
    elif len(tokenizers) > 1:
        note += " The tokenizer changed, so their tokens cannot be compared."
    return [stacked(f"History, in {unit}", note, columns, colours, width=FULL)]


def _comparison(counts: TokenCounts) -> list[Table]:
    rows: list[list[str | int | float | None]] = []
    scopes = [(name, own, [each.sources[name] for each in counts.tokenizers]) for name, own in counts.sources.items()]
    if len(scopes) > 1:
        scopes.append(("all", counts.totals, [each.tokens for each in counts.tokenizers]))
    for name, own, found in scopes:
        for each, tokens in zip(counts.tokenizers, found, strict=True):
            ratios = ratio(own.bytes, tokens), ratio(tokens, own.words), ratio(tokens, min(found))
            rows.append([name, each.name, tokens, *ratios])
    header = ["Source", "Tokenizer", "Tokens", "Bytes per token", "Tokens per word", "Times the fewest"]
    return [Table("Tokenizers compared", header, rows)] if rows else []
