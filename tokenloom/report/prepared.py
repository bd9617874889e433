"""The report of a prepared folder, from its manifest and its index."""

from msgspec.structs import astuple, replace

from corpusio import storage
from corpusio.folders.evidence import Pair, read_pairs
from corpusio.folders.places import Place
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format
from corpusio.manifests.counts import TokenCounts
from corpusio.manifests.manifest import MANIFEST, Manifest, SourceAccount
from corpusio.messages.errors import DamagedFile
from corpusio.messages.phrases import plural
from pipelines.inspect.lookup import place_of
from pipelines.inspect.matches import MatchedTexts
from pipelines.inspect.places import place_in
from pipelines.inspect.sampling import document_lengths, first_examples, first_runs, spread
from pipelines.inspect.view import SplitView
from tokenloom.funnel import prepared_lines
from tokenloom.printing import ITEMS_MATCHED, describe_epochs, size
from tokenloom.report import page
from tokenloom.report.charts import Chart, Column, colours_of, histogram, stacked
from tokenloom.report.page import Page, Preview, Snippet, Table
from tokenloom.report.steps import funnel_section
from transforms.rules import describe

_OUT_OF_REACH = "(No excerpt: this text is out of reach, or has changed since the folder was prepared.)"


def prepared_page(folder: PreparedFolder, shown_as: str, counts: TokenCounts) -> Page:
    """`shown_as` is how the snippets spell the folder."""
    url, manifest = folder.url, folder.manifest
    split = manifest.shards[0].split  # train, unless it has only validation
    view, matches = SplitView(folder, split), MatchedTexts(folder)
    layout, colours = view.layout, colours_of([source.name for source in manifest.sources])
    accounts = {source.name: source.splits[split] for source in manifest.sources if split in source.splits}
    asked = {name: each.got if each.asked is None else each.asked for name, each in accounts.items()}
    got = {name: each.got for name, each in accounts.items()}
    budgeted = any(each.asked is not None for each in accounts.values())
    markers = len(layout.prefix + layout.suffix)
    unmarked = {
        name: replace(each, tokens=each.tokens and each.tokens - markers * each.documents)
        for name, each in counts.sources.items()
    }
    languages = {source.name: source.language for source in manifest.sources}
    local = shown_as if storage.is_local(url) else url.rpartition("/")[2]
    copy_first = "" if storage.is_local(url) else f"Copy {url} to a local folder, {local}, first. "
    return Page(
        name=folder.settings.name,
        kind="Prepared dataset",
        settings={
            "tokenizer": manifest.tokenizer and manifest.tokenizer.name,
            "ids": manifest.tokenizer and f"{8 * int(layout.dtype[-1])}-bit",
            "markers": manifest.tokenizer and layout.markers,
            "unit": layout.unit,
            "max length": folder.settings.max_length,
            "packed row": layout.pack,
            "pad id": layout.pad_id,
            "block size": layout.block_size,
            "seed": folder.settings.seed,
            "on disk": size(sum(file.size for file in manifest.all_files())),
        },
        figures={
            **{f"{name} {layout.unit}": getattr(own.totals, layout.unit) for name, own in counts.splits.items()},
            **({"tokens with loss": counts.totals.trained_tokens or 0} if layout.masks_text else {}),
            "documents": counts.totals.documents,
            "bytes of text": counts.totals.bytes,
            "shards": len(manifest.shards),
        },
        colours=colours,
        shares={"Asked": asked, "Got": got} if budgeted else {"Got": got},
        mix=_mix(manifest, split, layout.unit),
        charts=[*_lengths(view, colours), _balance(view, colours)],
        tables=page.ratio_tables(unmarked, languages, "Markers are left out." if markers else "")
        + page.language_tables(manifest.shards)
        + _losses(counts)
        + _packing(counts, layout.pack)
        + _sets(manifest),
        funnels=[
            funnel_section(
                source, own.commit, own.inputs, own.funnel, prepared_lines(own, counts.sources[own.name]), colours
            )
            for source, own in zip(folder.settings.sources, manifest.sources, strict=True)
            if own.funnel
        ],
        rows=counts.rows,
        dropped=_dropped(folder, layout.unit),
        rejected=counts.rejected_rows,
        samples=_samples(view, [name for name, own in counts.splits[split].sources.items() if own.documents]),
        pairs=[_pair(pair, manifest, matches) for pair in read_pairs(folder)],
        cautions=folder.cautions(),
        snippets=[snippet for each in folder.formats for snippet in _snippets(folder, each, local, split)],
        snippets_note=f"{copy_first}The Python under each format's name opens the {split} split.",
    )


def _snippets(folder: PreparedFolder, format: Format, local: str, split: str) -> list[Snippet]:
    files = format.trainer_files(local, folder.manifest, folder.layout)
    opening = Snippet(format.name, format.readers, format.snippet(local, split, folder.layout))
    return [opening, *(Snippet(name, f"to train on {format.name}", text) for name, text in files.items())]


def _losses(counts: TokenCounts) -> list[Table]:
    rows: list[list[str | int | float | None]] = [
        [source, split, each.tokens, each.trained_tokens, page.ratio(100 * each.trained_tokens, each.tokens)]
        for split, own in counts.splits.items()
        for source, each in own.sources.items()
        if each.trained_tokens
    ]
    header = ["Source", "Split", "Tokens", "With loss", "Percent"]
    return [Table("Loss", header, rows, "The samples below highlight what carries loss.")] if rows else []


def _packing(counts: TokenCounts, size: int | None) -> list[Table]:
    rows: list[list[str | int | float | None]] = [
        [split, own.packed_rows, own.totals.tokens, own.padding_tokens, own.cut_documents]
        for split, own in counts.splits.items()
    ]
    header = ["Split", "Packed rows", "Tokens", "Padding", "Documents cut"]
    return [Table("Packing", header, rows, f"Only a document of more than {size:,} tokens is cut.")] if size else []


def _sets(manifest: Manifest) -> list[Table]:
    rows = [[name, *astuple(each)] for name, each in manifest.decontamination.items()]
    header = ["Set", "Items", "Too short to check", "Items matched", "Documents removed"]
    return [Table("Decontamination", header, rows, ITEMS_MATCHED)] if rows else []


def _pair(pair: Pair, manifest: Manifest, matches: MatchedTexts) -> tuple[str, Preview, Preview]:
    def sample(place: Place, text: str | None) -> Preview:
        text = text or _OUT_OF_REACH
        if place.item:
            return Preview(place.set or "", place.item, text)
        files = (each for source in manifest.sources for each in source.inputs if each.url == place.file)
        if (file := next(files, None)) is None:
            raise DamagedFile(MANIFEST, f"it lacks the input {place.file}, which the evidence names")
        return Preview(place.source, place_in(file, place.row, place.from_byte).name, text)

    removal, (text, matched) = pair.removal, matches.excerpts(pair)
    return describe(removal.reason), sample(removal.document, text), sample(removal.matched, matched)


def _epochs(source: SourceAccount) -> str | float:
    described = describe_epochs(source)
    return described if described.startswith("~") else float(described)


def _mix(manifest: Manifest, split: str, unit: str) -> Table:
    rows: list[list[str | int | float | None]] = []
    for shown in manifest.splits:
        for source in manifest.sources:
            if each := source.splits.get(shown):
                available, epochs = (each.available, _epochs(source)) if shown == "train" else (None, None)
                rows.append([source.name, shown, available, each.asked, each.got, each.shortfall, epochs])
    notes = [f"In {unit}. The bars show the {split} split."]
    notes += ["A source with no budget gives all that it has."] if any(row[3] is None for row in rows) else []
    notes += [
        f"Only {source.pieces_read:,} of {source.name}'s {source.pieces:,} pieces had to be read, so it has more, "
        "and its epochs are an estimate (~) over the whole of it."
        for source in manifest.sources
        if source.pieces_read < source.pieces
    ]
    header = ["Source", "Split", "Available", "Asked", "Got", "Short by", "Epochs"]
    return Table("The mix", header, rows, " ".join(notes))


def _lengths(view: SplitView, colours: dict[str, int]) -> list[Chart]:
    lengths = document_lengths(view)
    measured = sum(int(bins.sum()) for bins in lengths.bins.values())
    note = f"{plural(measured, f'{view.split} documents')} in all, as written."
    if lengths.shards_sampled:
        shards = plural(lengths.shards_sampled, "evenly spaced shards")
        note = f"A sample: the first {plural(measured, 'documents')} of {shards}."
    return histogram(lengths.unit, note, {name: bins.tolist() for name, bins in lengths.bins.items()}, colours)


def _balance(view: SplitView, colours: dict[str, int]) -> Chart:
    unit = view.layout.unit
    columns = [
        Column(str(n), f"{s.name} shard {s.number}", {name: getattr(own, unit) for name, own in s.counts.items()})
        for n, s in spread(list(enumerate(view.shards)), page.MOST_COLUMNS)
    ]
    note = page.describe_balance([shard.units for shard in view.shards], f"{view.split} shard")
    note = f"A shard is one part of the output, stored once in each format. {note}"
    return stacked(f"Shard balance, in {unit}", note, columns, colours)


def _dropped(folder: PreparedFolder, unit: str) -> Table:
    rows: list[list[str | int | float | None]] = []
    for source in folder.manifest.sources:
        rows += page.rows_left_out(source.name, source.rows, bool(source.funnel))
        for split, each in source.splits.items():
            for reason, count in () if source.funnel else each.dropped.items():
                rows.append([source.name, f"{describe(reason)} ({split})", "documents", count])
            if each.units_cut:
                rows.append([source.name, f"Remainders under the maximum length ({split})", unit, each.units_cut])
    rows += [
        ["all", why, "tokens", lost] for each in folder.formats for why, lost in each.losses(folder.manifest).items()
    ]
    return Table("What was dropped", ["Source", "Why", "Counted in", "Count"], rows)


def _samples(view: SplitView, sources: list[str]) -> list[Preview]:
    samples = []
    for source in sources[: page.MOST_SAMPLED_SOURCES]:
        for entry, text in first_examples(view, source, page.samples_each(len(sources))):
            place = f"{view.split}:{view.number_of(entry)} · {place_of(view, entry).name}"
            samples.append(Preview(source, place, text, [(run.loss, run.text) for run in first_runs(view, entry)]))
    return samples
