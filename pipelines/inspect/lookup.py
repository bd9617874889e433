"""Examples and tokens of a prepared split, and the rows of input that they came from."""

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.errors import TokenloomError, UsageError
from corpusio.folders.manifest import InputRecord
from corpusio.readers.decoding import lines_before
from corpusio.sources.records import InputFile
from pipelines.inspect.view import IndexEntry, SplitView

MOST_TOKENS = 1_000_000  # decoded at once


class Origin(Struct, frozen=True, kw_only=True):
    split: str
    format: str  # whose order and offsets these are
    example: int  # from 0, within the split
    source: str
    file: str
    row: int  # from 1: the line of a text file, or the row of a table
    from_byte: int  # 0, unless `row` counts from this byte because the file is gone or has changed
    epoch: int
    chunk: int
    truncated: bool
    hash: str  # of the whole document, as --exclude reads it


class Example(Origin, frozen=True, kw_only=True):
    offset: int | None  # of its first token; None if it has none that the reader serves
    text: str
    ids: list[int] | None


class Trace(Origin, frozen=True, kw_only=True):
    offset: int
    shard: str  # the file that holds the token
    offset_in_shard: int
    offset_in_example: int
    id: int
    token: str
    before: str
    after: str


class Tokens(Struct, frozen=True, kw_only=True):
    split: str
    format: str
    start: int
    stop: int
    text: str
    ids: list[int]


def _lines_before(record: InputRecord, byte: int) -> int | None:
    """None unless the input is still what was read."""
    try:
        entry = storage.stat(record.url)
        if entry is None or not record.version or (entry.size, entry.version) != (record.size, record.version):
            return None
        return lines_before(InputFile(entry, "text"), byte)
    except TokenloomError:
        return None


def input_of(view: SplitView, entry: IndexEntry) -> InputRecord:
    return next(source for source in view.manifest.sources if source.name == entry.source).inputs[entry.file]


def _origin(view: SplitView, entry: IndexEntry) -> dict:
    record = input_of(view, entry)
    earlier = _lines_before(record, entry.from_byte) if entry.from_byte else 0
    return {
        "split": view.split,
        "format": view.format.name,
        "example": view.number_of(entry),
        "source": entry.source,
        "file": record.url,
        "row": entry.row + (earlier or 0),
        "from_byte": entry.from_byte if earlier is None else 0,
        "epoch": entry.epoch,
        "chunk": entry.chunk,
        "truncated": entry.truncated,
        "hash": entry.hash.hex(),
    }


def example(view: SplitView, number: int) -> Example:
    if not 0 <= number < view.examples:
        raise UsageError(
            f"The {view.split} split has no example {number:,}. Choose one from 0 to {view.examples - 1:,}."
        )
    entry = view.entry_numbered(number)
    positions, stream = view.positions_of(entry), entry.shard.name
    ids = view.ids(stream, positions) if view.manifest.tokenizer else None
    return Example(
        **_origin(view, entry),
        offset=view.offset_of(stream, positions.start) if positions else None,
        text=view.encoder.decode(ids) if ids is not None and view.format.holds_ids else view.text(entry),
        ids=None if ids is None else ids.tolist(),
    )


def _check_offsets(view: SplitView, start: int, stop: int) -> None:
    if view.manifest.tokenizer is None:
        raise UsageError(f"{view.folder.url} was prepared without a tokenizer, so it has no tokens. Use --example.")
    if not 0 <= start < stop <= view.tokens:
        outside = start if not 0 <= start < view.tokens else stop - 1
        remedy = f"Choose offsets from 0 to {view.tokens - 1:,}." if view.tokens else "Use --example."
        raise UsageError(
            f"The {view.split} split has {view.tokens:,} tokens as {view.format.name} serves it, "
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
    text = view.encoder.decode(ids)
    return Tokens(split=view.split, format=view.format.name, start=start, stop=stop, text=text, ids=ids.tolist())


def trace(view: SplitView, offset: int, context: int) -> Trace:
    """`context` is how many tokens to decode on each side, as the trainer saw them: across documents and shards."""
    _check_offsets(view, offset, offset + 1)
    (run,) = view.runs(offset, offset + 1)
    position, start = run.positions.start, max(0, offset - context)
    entry = view.entry_at(run.shard.name, position)
    before, token, after = np.split(_ids(view, start, offset + context + 1), [offset - start, offset - start + 1])
    return Trace(
        **_origin(view, entry),
        offset=offset,
        shard=view.format.paths(run.shard, view.layout)[0],
        offset_in_shard=position - view.format.window(run.shard, view.layout).start,
        offset_in_example=position - view.positions_of(entry).start,
        id=int(token[0]),
        token=view.encoder.decode(token),
        before=view.encoder.decode(before),
        after=view.encoder.decode(after),
    )
