"""Examples and tokens of a prepared split, and the rows of input that they came from."""

import msgspec
import numpy as np
from msgspec import UNSET, Struct, UnsetType

from corpusio.folders.places import Place
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import plural
from pipelines.inspect.places import place_in
from pipelines.inspect.view import IndexEntry, Run, SplitView

DocumentId = str | int | None | UnsetType  # None: it has none. Left out: the folder does not say
MOST_TOKENS = 1_000_000  # decoded at once


class Located(Struct, frozen=True, kw_only=True):
    example: int  # from 0, within the split
    packed_row: int | None  # likewise
    source: str
    file: str
    row: int  # from 1: the line of a text file, or the row of a table
    from_byte: int  # 0, unless `row` counts from this byte because the file is gone or has changed
    epoch: int
    chunk: int
    truncated: bool
    hash: str  # of the whole document, as --exclude reads it
    group: str | UnsetType = UNSET  # under --group-by. A token's place is then its part's, and so are `hash` and `path`
    path: str | UnsetType = UNSET

    @property
    def place(self) -> Place:
        return Place(self.source, self.file, self.row, self.from_byte)


class Listed(Located, frozen=True, kw_only=True):
    """A document, or a chunk of one, in a range of tokens."""

    id: DocumentId = UNSET
    start: int  # the offsets of its tokens in that range
    stop: int


class InSplit(Located, frozen=True, kw_only=True):
    split: str
    format: str  # whose order and offsets these are
    document_id: DocumentId = UNSET


class Example(InSplit, frozen=True, kw_only=True):
    offset: int | None  # of its first token; None if it has none that the reader serves
    text: str
    ids: list[int] | None
    loss_mask: list[int] | UnsetType = UNSET  # these two only in a folder that has a masked source
    runs: list[Run] | UnsetType = UNSET


class Trace(InSplit, frozen=True, kw_only=True):
    offset: int
    shard: str  # the file that holds the token
    offset_in_shard: int
    offset_in_example: int
    padding: bool  # whether the token only fills the packed row after the example
    id: int
    token: str
    before: str
    after: str
    loss: bool | UnsetType = UNSET


class Tokens(Struct, frozen=True, kw_only=True):
    split: str
    format: str
    start: int
    stop: int
    text: str
    ids: list[int]
    documents: list[Listed]
    loss_mask: list[int] | UnsetType = UNSET
    runs: list[Run] | UnsetType = UNSET


def place_of(view: SplitView, entry: IndexEntry) -> Place:
    return place_in(view.folder.input(entry.source, entry.file), entry.row, entry.from_byte)


def _document_id(view: SplitView, entry: IndexEntry) -> DocumentId:
    if not any(source.id_field for source in view.folder.settings.sources if source.name == entry.source):
        return None
    return UNSET if entry.id is UNSET else msgspec.json.decode(entry.id or b"null")


def _located(view: SplitView, entry: IndexEntry) -> dict:
    place = place_of(view, entry)
    return {
        "file": place.file,
        "row": place.row,
        "from_byte": place.from_byte,
        "example": view.number_of(entry),
        "packed_row": view.packed_row_of(entry),
        "source": entry.source,
        "epoch": entry.epoch,
        "chunk": entry.chunk,
        "truncated": entry.truncated,
        "hash": entry.hash.hex(),
        "group": entry.group or UNSET,
        "path": entry.path or UNSET,
    }


def _in_split(view: SplitView, entry: IndexEntry) -> dict:
    document_id = _document_id(view, entry)
    return _located(view, entry) | {"split": view.split, "format": view.format.name, "document_id": document_id}


def _listed(view: SplitView, start: int, stop: int) -> list[Listed]:
    found: dict[tuple[int, int], tuple[IndexEntry, int, int]] = {}  # since an example may lie in two files
    for run in view.runs(start, stop):
        for entry in view.entries_within(run.shard.name, run.positions):
            own, shift, number = view.positions_of(entry), run.offset - run.positions.start, view.number_of(entry)
            low = max(own.start, run.positions.start)
            for part, end in entry.by_parts():
                if low < (high := min(end, own.stop, run.positions.stop)):
                    first = found[number, end][1] if (number, end) in found else low + shift
                    found[number, end], low = (part, first, high + shift), high
    return [
        Listed(**_located(view, entry), id=_document_id(view, entry), start=low, stop=high)
        for entry, low, high in found.values()
    ]


def _loss(view: SplitView, ids: np.ndarray | None, masks: list[np.ndarray | None]) -> dict:
    if ids is None or not (known := [each for each in masks if each is not None]):
        return {}
    return {"loss_mask": (mask := np.concatenate(known)).tolist(), "runs": view.loss_runs(ids, mask)}


def example(view: SplitView, number: int) -> Example:
    if not 0 <= number < view.examples:
        raise UsageError(
            f"The {view.split} split has no example {number:,}. Choose one from 0 to {view.examples - 1:,}."
        )
    entry = view.entry_numbered(number)
    positions, stream = view.positions_of(entry), entry.shard.name
    ids = view.ids(stream, positions) if view.manifest.tokenizer else None
    return Example(
        **_in_split(view, entry),
        offset=view.offset_of(stream, positions.start) if positions else None,
        text=view.encoder.decode(ids) if ids is not None and view.format.holds_ids else view.text(entry),
        ids=None if ids is None else ids.tolist(),
        **_loss(view, ids, [view.mask(stream, positions)]),
    )


def _check_offsets(view: SplitView, start: int, stop: int) -> None:
    if view.manifest.tokenizer is None:
        raise UsageError(f"{view.folder.url} was prepared without a tokenizer, so it has no tokens. Use --example.")
    if not 0 <= start < stop <= view.tokens:
        outside = start if not 0 <= start < view.tokens else stop - 1
        remedy = f"Choose offsets from 0 to {view.tokens - 1:,}." if view.tokens else "Use --example."
        raise UsageError(
            f"The {view.split} split has {plural(view.tokens, 'tokens')} as {view.format.name} serves it, "
            f"so none is at offset {outside:,}. {remedy}"
        )


def _ids(view: SplitView, start: int, stop: int) -> np.ndarray:
    return np.concatenate([view.ids(run.shard.name, run.positions) for run in view.runs(start, stop)])


def tokens(view: SplitView, start: int, stop: int) -> Tokens:
    if stop <= start:
        raise UsageError(f"The range {start:,} to {stop:,} is empty. STOP is the offset after the last token wanted.")
    _check_offsets(view, start, stop)
    if stop - start > MOST_TOKENS:
        raise UsageError(f"The range has {stop - start:,} tokens. Ask for at most {MOST_TOKENS:,} at a time.")
    ids = _ids(view, start, stop)
    return Tokens(
        split=view.split,
        format=view.format.name,
        start=start,
        stop=stop,
        text=view.encoder.decode(ids),
        ids=ids.tolist(),
        documents=_listed(view, start, stop),
        **_loss(view, ids, [view.mask(run.shard.name, run.positions) for run in view.runs(start, stop)]),
    )


def packed_row(view: SplitView, number: int) -> Tokens:
    if not view.layout.pack:
        raise UsageError(f"{view.folder.url} was prepared without --pack, so it has no packed rows. Use --example.")
    left = number
    for shard in view.shards:
        if left < shard.packed_rows:
            entries = view.packed_entries(shard, left)
            start = view.offset_of(shard.name, entries[0].position) or 0
            return tokens(
                view, start, start + (view.layout.pack if view.format.pads else sum(e.tokens for e in entries))
            )
        left -= shard.packed_rows
    raise UsageError(
        f"The {view.split} split has no packed row {number:,}. Choose one from 0 to {number - left - 1:,}."
    )


def trace(view: SplitView, offset: int, context: int) -> Trace:
    """`context` is how many tokens to decode on each side, as the trainer saw them: across documents and shards."""
    _check_offsets(view, offset, offset + 1)
    (run,) = view.runs(offset, offset + 1)
    position, start = run.positions.start, max(0, offset - context)
    entry = next(part for part, end in view.entry_at(run.shard.name, position).by_parts() if position < end)
    before, token, after = np.split(_ids(view, start, offset + context + 1), [offset - start, offset - start + 1])
    return Trace(
        **_in_split(view, entry),
        offset=offset,
        shard=view.format.paths(run.shard, view.layout)[0],
        offset_in_shard=position - view.format.window(run.shard, view.layout).start,
        offset_in_example=position - view.positions_of(entry).start,
        padding=position not in view.positions_of(entry),
        id=int(token[0]),
        token=view.encoder.decode(token),
        before=view.encoder.decode(before),
        after=view.encoder.decode(after),
        loss=UNSET if (mask := view.mask(run.shard.name, run.positions)) is None else bool(mask[0]),
    )
