"""Counting files in parallel, reusing what an earlier count of the same file found."""

import uuid
from collections import Counter
from itertools import zip_longest

import numpy as np
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from corpusio.batches.batch import LOSS_MASK, Batch
from corpusio.batches.fields import value_or_null
from corpusio.manifests.counts import MAX_REJECTED_LISTED, Reuse, TokenCounts, TokenizerCounts
from corpusio.manifests.funnel import figures, packed
from corpusio.manifests.manifest import FORMAT_VERSION, Counts, Rows, TokenizerUsed
from corpusio.manifests.saved_count import FileCount, funnel_of_files, trained_key, with_tokens
from corpusio.readers.pieces import plan_pieces
from corpusio.settings.jobs import CountSettings, MixSource
from corpusio.sources.files import InputFile, Listing, Piece, Slice
from corpusio.sources.hub import unpinned
from pipelines.count.groups import Groups, add_groups, count_groups, summarise_groups
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Stage, Task
from pipelines.inputs import (
    Input,
    SliceRead,
    check_inputs,
    check_some_rows_are_good,
    files_of,
    read,
    reads_by_input,
    rejected_rows,
    tallies_of,
    warn_if_all_filtered,
)
from pipelines.sections import shared_out
from tokenizer.encode import get_encoder
from tokenizer.spec import TokenizerSpec
from tokenizer.spellings import Spellings, warn_of_spellings
from transforms.count import count_text
from transforms.presence import check_sightings
from transforms.reading import Store, reading_key
from transforms.segment import Segmenter
from transforms.steps.loss import MarkLoss
from transforms.steps.tokens import MakeIds

_SAMPLE_CHARS = 200


class _SliceCount(Struct):
    read: SliceRead
    counts: Counts = Counts()
    tokens: list[int] = []
    lengths: list[int] = []
    sample: str = ""
    groups: Groups = {}
    spellings: Spellings = field(default_factory=Spellings)


def _add(ours: list[int], theirs: list[int]) -> list[int]:
    return [a + b for a, b in zip_longest(ours, theirs, fillvalue=0)]


def _keys(settings: CountSettings, hashes: list[str]) -> list[str]:
    """Of what is counted with these tokenizers."""
    return hashes + list(map(trained_key, hashes)) * any(source.masked for source in settings.sources)


def _tokens(batch: Batch, spec: TokenizerSpec) -> dict[str, list[int]]:
    """Each document's, by their key."""
    if "spans" not in batch:
        own = list(map(len, get_encoder(spec).encode(batch["text"])))
        return {spec.sha256: own, trained_key(spec.sha256): own}
    batch = MarkLoss(spec)(MakeIds(spec)(batch))
    return {spec.sha256: batch.lengths.tolist(), trained_key(spec.sha256): batch.totals(LOSS_MASK).tolist()}


def _count_piece(
    job: tuple[CountSettings, list[TokenizerSpec], str, list[Store | None]], task: Task[Piece]
) -> list[_SliceCount]:
    settings, tokenizers, run, stores = job
    source = settings.sources[task.group]
    tokenizers = [spec.for_source(source) for spec in tokenizers]
    segmenter = Segmenter(settings.segmenter, settings.max_bytes_per_word)
    keys = _keys(settings, [spec.sha256 for spec in tokenizers])
    reads: list[SliceRead] = []
    results = [_SliceCount(SliceRead(), tokens=[0] * len(keys)) for _ in task.item.slices]
    for batch in read(source, task, reads, (settings.by,) if settings.by else (), store=stores[task.group]):
        if texts := batch["text"]:
            result, units = results[batch.cursor.slice], count_text(texts, segmenter)
            result.counts += Counts(len(texts), *(int(column.sum()) for column in units))
            tokens = {key: own for spec in tokenizers for key, own in _tokens(batch, spec).items() if key in keys}
            result.tokens = _add(result.tokens, [sum(tokens[key]) for key in keys])
            result.spellings.look(texts, next(iter(tokenizers), None))
            if by := settings.by:
                values = [value_or_null(row, by) for row in batch["fields"]]
                add_groups(result.groups, [count_groups(by, run, values, units, tokens)])
            result.lengths = _add(result.lengths, np.bincount(np.log2(units.bytes).astype(np.int64)).tolist())
            result.sample = result.sample or texts[0][:_SAMPLE_CHARS]
    return [replace(result, read=seen) for result, seen in zip(results, reads, strict=True)]


class FileCounter:
    """A count in the making: a row per file, each either still good from last time or to be read."""

    def __init__(self, settings: CountSettings, listings: list[Listing], saved: list[FileCount]) -> None:
        self._settings, self.listings = settings, listings
        self._saved = {(row.fingerprint, unpinned(row.file), row.version, row.size): row for row in saved}
        self._fingerprints = [self._fingerprint(*pair) for pair in zip(settings.sources, listings, strict=True)]
        self._by = {settings.by: "Set --by to one of them."} if settings.by else {}
        self.reused = 0

    def _fingerprint(self, source: MixSource, listing: Listing) -> str:
        neighbours = [(unpinned(f.label), f.entry.version) for f in listing.files] if source.sequential else None
        counting = source.allow_special, replace(self._settings, name="", sources=(), tokenizer=(), allow_special=False)
        cards = sorted({file.card.options for file in listing.files if file.card})
        folders = sorted({file.shard.checksum for file in listing.files if file.shard})  # documents cross shards
        return checkpoint_key("count", reading_key(source), neighbours, counting, cards, folders)

    def _saved_row(self, source: int, file: InputFile, hashes: list[str]) -> FileCount | None:
        row = self._saved.get((self._fingerprints[source], unpinned(file.label), file.entry.version, file.size))
        has_all = row and all(each in row.tokens for each in _keys(self._settings, hashes))
        return row if has_all and file.entry.version else None  # a server that gives none gives no sign of a change

    def unread(self, hashes: list[str]) -> list[list[InputFile]]:
        """Per source, the files with no saved count for these tokenizers."""
        stale = [
            [file for file in listing.files if self._saved_row(source, file, hashes) is None]
            for source, listing in enumerate(self.listings)
        ]
        return [
            listing.files if files and source.sequential else files
            for source, listing, files in zip(self._settings.sources, self.listings, stale, strict=True)
        ]

    def rows(self, runner: Runner | None, tokenizers: list[TokenizerSpec], cache: str | None) -> list[FileCount]:
        """Every file's count, in input order. The runner may be None if nothing is unread."""
        sources, hashes = self._settings.sources, [spec.sha256 for spec in tokenizers]
        inputs = [
            Input(source, Listing(files), plan_pieces(source, files) if files else [])
            for source, files in zip(sources, self.unread(hashes), strict=True)
        ]
        keys = _keys(self._settings, hashes)
        self._check_fields(runner, inputs)
        found = self._count(runner, inputs, tokenizers, cache) if runner else {}
        rows = []
        for number, listing in enumerate(self.listings):
            counted = [result for file in listing.files for _, result in found.get((number, file), ())]
            if len(inputs[number].listing.files) == len(listing.files):
                check_sightings(sources[number], (result.read.sighting for result in counted), self._by)
            warn_of_spellings(sources[number].name, (result.spellings for result in counted))
            for file in listing.files:
                parts = found.get((number, file))
                row = self._new_row(number, file, parts, keys) if parts else self._saved_row(number, file, hashes)
                assert row is not None
                self.reused += not parts
                counts = with_tokens(row.counts, row.tokens, keys)
                rows.append(replace(row, source=sources[number].name, file=file.label, counts=counts))
        return rows

    def _count(
        self, runner: Runner, inputs: list[Input], tokenizers: list[TokenizerSpec], cache: str | None
    ) -> dict[tuple[int, InputFile], list[tuple[Slice, _SliceCount]]]:
        """By source and file. The first of a file's sections tells what reading all of them met."""
        run, keys = uuid.uuid4().hex, _keys(self._settings, [spec.sha256 for spec in tokenizers])
        shows_changes = all(file.entry.version for file in files_of(inputs))
        key = checkpoint_key("counts", [each.key for each in inputs], self._fingerprints, keys, shows_changes or run)
        with runner.temporary_folder() as scratch:
            tasks, stores = shared_out(runner, inputs, scratch, cache)
            stage = Stage("Counting", _count_piece, list[_SliceCount], (self._settings, tokenizers, run, stores), tasks)
            results = runner.map_with_checkpoints(stage, key)
        reads = reads_by_input(len(inputs), tasks, ([each.read for each in own] for own in results))
        found: dict[tuple[int, InputFile], list[tuple[Slice, _SliceCount]]] = {}
        for task, own in zip(tasks, results, strict=True):
            for part, result, seen in zip(task.item.slices, own, reads[task.group][task.number], strict=True):
                result.read = SliceRead() if task.section else seen
                found.setdefault((task.group, part.file), []).append((part, result))
        return found

    def _check_fields(self, runner: Runner | None, unread: list[Input]) -> None:
        """A saved count has passed this, unless it has lost or gained files. The unread ones are searched first."""
        saved = Counter(row.fingerprint for row in self._saved.values())
        lost = saved - Counter(
            own for own, each in zip(self._fingerprints, self.listings, strict=True) for _ in each.files
        )
        for each, listing, fingerprint in zip(unread, self.listings, self._fingerprints, strict=True):
            if each.pieces or lost[fingerprint]:
                new = set(each.listing.files)
                old = [file for file in listing.files if file not in new]
                pieces = each.pieces + [Piece((Slice(file, 0),)) for file in old]
                check_inputs(runner, [Input(each.source, listing, pieces)], self._by)

    def _new_row(
        self, source: int, file: InputFile, parts: list[tuple[Slice, _SliceCount]], keys: list[str]
    ) -> FileCount:
        results, reads = [result for _, result in parts], [(part, result.read) for part, result in parts]
        row = FileCount(
            source="",
            file=file.label,
            size=file.size,
            version=file.entry.version,
            fingerprint=self._fingerprints[source],
            counts=sum((result.counts for result in results), Counts()),
            rows=sum((result.read.rows for result in results), Rows()),
            tokens={name: sum(result.tokens[n] for result in results) for n, name in enumerate(keys)},
            lengths=[sum(column) for column in zip_longest(*(result.lengths for result in results), fillvalue=0)],
            sample=next((result.sample for result in results if result.sample), ""),
            rejected_rows=rejected_rows(reads),
            groups=add_groups({}, (result.groups for result in results)),
        )
        return replace(row, tally=Raw(tally)) if (tally := packed(tallies_of(reads))) else row


def summarise(
    rows: list[FileCount], tokenizers: list[TokenizerSpec], reused: int, settings: CountSettings
) -> TokenCounts:
    by_source: dict[str, list[FileCount]] = {}
    for row in rows:
        by_source.setdefault(row.source, []).append(row)
    for name, own in by_source.items():
        check_some_rows_are_good(name, sum((r.rows for r in own), Rows()), [x for r in own for x in r.rejected_rows])
        warn_if_all_filtered(name, sum((r.rows for r in own), Rows()))
    sources = {name: sum((row.counts for row in own), Counts()) for name, own in by_source.items()}
    totals = sum(sources.values(), Counts())
    by, keys, compared = settings.by, _keys(settings, [spec.sha256 for spec in tokenizers]), []
    for spec in tokenizers if len(tokenizers) > 1 else ():
        tokens = {name: sum(row.tokens[spec.sha256] for row in own) for name, own in by_source.items()}
        compared.append(TokenizerCounts(spec.name, spec.sha256, spec.engine, sum(tokens.values()), tokens))
    return TokenCounts(
        training_tokens_count=totals.tokens,
        totals=totals,
        rows=sum((row.rows for row in rows), Rows()),
        funnel=figures((name, funnel_of_files(own)) for name, own in by_source.items()),
        sources=sources,
        groups=summarise_groups(by, (row.groups for row in rows), keys) if by else None,
        shards=Reuse(len(rows), reused),
        tokenizer=next((TokenizerUsed(spec.name, spec.sha256, spec.engine) for spec in tokenizers), None),
        tokenizers=compared,
        rejected_rows=[each for row in rows for each in row.rejected_rows][:MAX_REJECTED_LISTED],
        format_version=FORMAT_VERSION,
    )
