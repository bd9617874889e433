"""Listing a job's sources, reading their pieces, and accounting for every row."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, groupby

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from corpusio import storage, tuning
from corpusio.batches.batch import Batch
from corpusio.manifests.counts import MAX_REJECTED_LISTED
from corpusio.manifests.funnel import WHERE, Tally, funnel_of, moved, packed, tally_of
from corpusio.manifests.manifest import JOURNAL, MANIFEST, FileVersion, RejectedRow, Rows, SourceAccount
from corpusio.messages.errors import InputError
from corpusio.messages.phrases import plural, summary
from corpusio.readers.pieces import plan_pieces
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Listing, Piece, Section, Slice
from corpusio.sources.hub import unpinned
from corpusio.sources.listing import list_source
from corpusio.storage import Entry
from corpusio.storage.local import explained
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Stage, Task, advance
from transforms.presence import Search, Sighting, check_fields, check_sightings, joined, look, sought_late
from transforms.reading import Store, read_piece, reading_key, rejected, rows_of
from transforms.steps import named_steps
from transforms.steps.base import TextStep

TYPICAL_COMPRESSION = 3
_FEWEST_LISTED = 2

log = logging.getLogger("tokenloom")


@dataclass(frozen=True)
class Input:
    """A source, listed and cut into pieces."""

    source: Source
    listing: Listing
    pieces: list[Piece]

    @classmethod
    def of(
        cls,
        source: Source,
        exclude: tuple[str, ...] = (),
        without: Iterable[InputFile] = (),
        split: str = "train",
    ) -> "Input":
        """`exclude` holds the job's own folders. `split` is the one to take of a folder that has several."""
        listing = list_source(source, exclude=exclude, default_split=split)
        if taken := set(map(_place, without)) & set(map(_place, listing.files)):
            labels = sorted(label for label, _ in taken)
            log.info("%s: %s is validation, and is left out of training.", source.name, summary(labels))
            listing = Listing([file for file in listing.files if _place(file) not in taken], listing.commit)
        return cls(source, listing, plan_pieces(source, listing.files) if listing.files else [])

    def narrowed(self, files: list[InputFile]) -> "Input":
        if len(files) == len(self.listing.files):
            return self
        return Input(self.source, Listing(files, self.listing.commit), plan_pieces(self.source, files))

    @cached_property
    def files_key(self) -> str:
        files = [(file.kind, file.compression, _inode_time(file.entry)) for file in self.listing.files]
        return checkpoint_key("files", files, self.contents, self.source.sequential)

    @cached_property
    def key(self) -> str:
        """All that decides the documents read from it, and their identities."""
        return checkpoint_key("input", self.files_key, self.source.name, reading_key(self.source))

    def store(self, scratch: str, cache: str | None = None) -> Store:
        """For its costly steps' output. A server that gives no version gives no sign of a change to a later job."""
        shows_changes = all(file.entry.version for file in self.listing.files)
        return Store(cache if cache and shows_changes else scratch, self.files_key)

    def cached(self, cache: str | None) -> Store | None:
        """The same for a job that reads each piece once, so that only a later job could gain."""
        return store if (store := self.store("", cache)).folder else None

    @property
    def contents(self) -> list[object]:
        """Its files as they are now. A commit on the Hub that leaves them alone changes nothing here."""
        return [(unpinned(f.label), f.entry.size, f.entry.version, f.card, f.shard) for f in self.listing.files]

    def tasks(self, group: int) -> list[Task[Piece]]:
        """The slices of a very large source list fewer rejected rows each, since all lists reach the driver."""
        most = max(
            _FEWEST_LISTED, tuning.MOST_GATHERED_REJECTS // (sum(len(piece.slices) for piece in self.pieces) or 1)
        )
        pieces = self.pieces if most >= MAX_REJECTED_LISTED else (replace(p, most_listed=most) for p in self.pieces)
        return [Task(group, number, piece.size, piece) for number, piece in enumerate(pieces)]

    @property
    def versions(self) -> list[FileVersion]:
        return [file.pinned for file in self.listing.files]


def _place(file: InputFile) -> tuple[str, str]:
    """A web file's label lacks its query, for which its version stands."""
    return file.label, file.entry.version if storage.is_web(file.entry.url) else ""


def _inode_time(entry: Entry) -> int | None:
    """A tool such as `cp -p` can change a file and keep its version, but not the time at which its inode changed."""
    if not storage.is_local(entry.url):
        return None
    with explained("read", entry.url):
        return os.stat(entry.url).st_ctime_ns


def written_before(*outputs: str | None) -> tuple[str, ...]:
    """A folder that the job wrote before is no input. Other data in its place is, or it would go unnoticed."""
    marks = (MANIFEST, JOURNAL, "tokenizer.json")
    return tuple(folder for folder in outputs if folder and any(storage.stat(storage.join(folder, m)) for m in marks))


def _search(search: Search, task: Task[Piece]) -> Sighting:
    return search(task.item)


def _spread(runner: Runner, search: Search, pieces: list[Piece]) -> list[Sighting]:
    tasks = [Task(0, number, piece.size, piece) for number, piece in enumerate(pieces)]
    return runner.map(Stage("Looking for fields", _search, Sighting, search, tasks))


def check_inputs(runner: Runner | None, inputs: Iterable[Input], more: dict[str, str] | None = None) -> None:
    """Refuse a field that a job looks for, and that no row of a source has."""
    for each in inputs:
        check_fields(each.source, each.pieces, more, partial(_spread, runner) if runner else map)


def rough_size(parts: Iterable[InputFile | Slice]) -> int:
    """About how many bytes of rows some files, or slices of files, hold."""
    sizes = ((part.size, part.file if isinstance(part, Slice) else part) for part in parts)
    packed = ("parquet", "datasets")
    return sum(size * (TYPICAL_COMPRESSION if file.compression or file.kind in packed else 1) for size, file in sizes)


def files_of(inputs: Iterable[Input]) -> list[InputFile]:
    return [file for each in inputs for file in each.listing.files]


class Rejection(Struct, frozen=True):
    """A row left out under --on-bad-row skip."""

    line: int
    reason: str


class SliceRead(Struct):
    """What reading a slice met."""

    start: int = 0
    lines: int = 0
    rows: Rows = Rows()
    rejected: list[Rejection] = []
    sighting: Sighting | None = None  # of the fields that are sought as the job reads
    tally: bytes = b""  # of its steps


def joined_reads(sections: list[list[SliceRead]], piece: Piece) -> list[SliceRead]:
    """What reading a piece as a whole would have met."""
    reads = [seen for (seen,) in sections]
    rejected = [row for seen in reads for row in seen.rejected][: piece.most_listed]
    rows, sighting = sum((seen.rows for seen in reads), Rows()), joined(seen.sighting for seen in reads)
    tally = packed(tally_of(seen.tally) for seen in reads)
    return [SliceRead(0, max(seen.lines for seen in reads), rows, rejected, sighting, tally)]


def reads_by_input(
    inputs: int, tasks: Sequence[Task[Piece]], reads: Iterable[list[SliceRead]]
) -> list[dict[int, list[SliceRead]]]:
    """From what each task met to what each input's pieces did, by their numbers."""
    found: list[dict[int, list[SliceRead]]] = [{} for _ in range(inputs)]
    for (group, number), pairs in groupby(zip(tasks, reads, strict=True), lambda pair: pair[0][:2]):
        (task, *_), own = zip(*pairs, strict=True)
        found[group][number] = own[0] if task.section is None else joined_reads(list(own), task.item)
    return found


def _in_its_file(batch: Batch, section: Section) -> Batch:
    lines = np.asarray(batch["line"], np.int64) + section.lines_before
    cursor = batch.cursor._replace(start=0, last_line=batch.cursor.last_line + section.lines_before)
    placed = batch.add(line=lines.tolist(), position=batch["position"] + section.positions_before)
    return dataclasses.replace(placed, cursor=cursor)


def read(
    source: Source,
    task: Task[Piece],
    reads: list[SliceRead],
    others: tuple[str, ...] | None = (),
    *,
    keep_empty: bool = False,
    store: Store | None = None,
    steps: list[TextStep] | None = None,
) -> Iterator[Batch]:
    """Like `read_piece`. It fills `reads` with an entry for each slice, which accounts for the dropped rows."""
    piece, store = task.item, store and store._replace(name=task.name)
    reads[:] = [SliceRead() for _ in piece.slices]
    unpacked, before = (Piece((piece.unpacked,)), piece.lines_before) if isinstance(piece, Section) else (piece, 0)
    late = sought_late(source, others)
    tallies, positions = list[Tally](), piece.positions_before if isinstance(piece, Section) else 0
    for batch in read_piece(source, unpacked, others, keep_empty=keep_empty, store=store, steps=steps, tallies=tallies):
        batch = _in_its_file(batch, piece) if isinstance(piece, Section) else batch
        seen, file = reads[batch.cursor.slice], piece.slices[batch.cursor.slice].file
        seen.start, seen.lines = batch.cursor.start, batch.cursor.last_line
        seen.rows += rows_of(source, batch, file.has_pages)
        seen.sighting = joined([seen.sighting, look(batch, late)]) if late else None
        if tallies:
            seen.tally = packed([tally_of(seen.tally), *(moved(each, before, positions) for each in tallies)])
            tallies.clear()
        listed = rejected(batch)[: piece.most_listed - len(seen.rejected)]
        seen.rejected += [Rejection(before + line, bad.reason) for line, bad in listed]
        yield dataclasses.replace(batch, dropped=()) if batch.dropped else batch
        advance(sum(map(len, batch["text"])) // (TYPICAL_COMPRESSION if file.compression else 1))


def line_bases(reads: list[tuple[Slice, SliceRead]]) -> list[int | None]:
    """For slices in input order, the lines of its file before each. None where some of those were not read."""
    bases: list[int | None] = []
    for number, (part, seen) in enumerate(reads):
        before, seen_before = reads[number - 1]
        if seen.start == 0:
            bases.append(0)
        elif number and (before.ordinal, before.part) == (part.ordinal, part.part - 1) and bases[-1] is not None:
            bases.append(bases[-1] + seen_before.lines)
        else:
            bases.append(None)
    return bases


def rejected_rows(reads: list[tuple[Slice, SliceRead]]) -> list[RejectedRow]:
    rows = [
        RejectedRow(part.file.label, row.line + (base or 0), row.reason, seen.start if base is None else 0)
        for (part, seen), base in zip(reads, line_bases(reads), strict=True)
        for row in seen.rejected
    ]
    return rows[:MAX_REJECTED_LISTED]


def tallies_of(reads: list[tuple[Slice, SliceRead]]) -> Iterator[Tally]:
    for (part, seen), base in zip(reads, line_bases(reads), strict=True):
        if seen.tally:
            place = {"file": part.file.label, "part": part.part, "parts": part.parts, "lines_before": base or 0}
            yield moved(tally_of(seen.tally), 0, 0, from_byte=seen.start if base is None else 0, **place)


def check_some_rows_are_good(name: str, rows: Rows, rejected: list[RejectedRow]) -> None:
    """Skipping is for stray rows. If all are bad, the settings are wrong."""
    if rows.read and rows.rejected == rows.read:
        first = rejected[0]
        raise InputError(f"Every row of {name} was rejected. {first.file}, line {first.line}: {first.reason}")


def by_reason(rows: Rows) -> list[str]:
    """For a message: why rows were filtered, the commonest reason first."""
    reasons = Counter(rows.filtered_by).most_common()
    return [f"{'failed --where' if reason == WHERE else reason}: {count:,}" for reason, count in reasons]


def warn_if_all_filtered(name: str, rows: Rows) -> None:
    if rows.documents or not rows.filtered_by:
        return
    if (count := rows.filtered_by.get(WHERE)) == rows.filtered and count:
        log.warning(f"--where leaves no document of {name}: it left out {plural(count, 'rows')}. Check the condition.")
    else:
        log.warning(f"The steps leave no document of {name} ({summary(by_reason(rows), 9)}). Check their options.")


def paired(pieces: list[Piece], reads_by_piece: dict[int, list[SliceRead]]) -> list[tuple[Slice, SliceRead]]:
    """The slices of the pieces that were read, in input order, with what each met."""
    return [pair for n in sorted(reads_by_piece) for pair in zip(pieces[n].slices, reads_by_piece[n], strict=True)]


def source_account(parts: list[tuple[Input, dict[int, list[SliceRead]]]]) -> SourceAccount:
    """The account of a source, given its inputs (one, or two with its own validation) and the pieces read of each."""
    first = parts[0][0]
    reads = [paired(each.pieces, reads_by_piece) for each, reads_by_piece in parts]
    account = SourceAccount(
        name=first.source.name,
        language=first.source.language,
        commit=first.listing.commit,
        inputs=[file for each, _ in parts for file in each.versions],
        rows=sum((seen.rows for pairs in reads for _, seen in pairs), Rows()),
        rejected=[row for pairs in reads for row in rejected_rows(pairs)][:MAX_REJECTED_LISTED],
        pieces=sum(len(each.pieces) for each, _ in parts),
        pieces_read=sum(len(reads_by_piece) for _, reads_by_piece in parts),
        bytes_read=sum(_exact_size(part) for pairs in reads for part, _ in pairs),
    )
    check_sightings(first.source, (seen.sighting for pairs in reads for _, seen in pairs))
    account.funnel = funnel_of((each for pairs in reads for each in tallies_of(pairs)), account.rows.documents)
    check_some_rows_are_good(account.name, account.rows, account.rejected)
    warn_if_all_filtered(account.name, account.rows)
    if account.pieces_read and not account.rows.documents and not account.rows.filtered:
        log.warning("%s has no row with text.", account.name)
    return account


def _exact_size(part: Slice) -> int:
    return part.file.size * (part.part + 1) // part.parts - part.file.size * part.part // part.parts


def first_slices(inputs: list[Input]) -> list[list[int]]:
    """Number every slice of a job. Gives, per input and piece, the number of its first."""
    totals = accumulate((len(piece.slices) for each in inputs for piece in each.pieces), initial=0)
    return [[next(totals) for _ in each.pieces] for each in inputs]


def urls_of(files: Iterable[InputFile], sources: Iterable[Source], *folders: str | None) -> list[str]:
    """All that workers must reach."""
    consulted = (file.url for source in sources for step in named_steps(source) for file in step.consults())
    return [*dict.fromkeys([*(file.entry.url for file in files), *consulted]), *filter(None, folders)]
