"""The one reader of a prepared folder's documents: whole and without markers, however they were cut or rearranged."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from corpusio import tuning
from corpusio.batches.batch import Batch, Cursor
from corpusio.batches.columns import HASH
from corpusio.folders.chunks import later_chunks
from corpusio.folders.ids import example_ids
from corpusio.folders.prepared import PreparedFolder
from corpusio.folders.rearranged import in_order, original_text
from corpusio.formats.base import TextRow
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import DamagedFile

Decode = Callable[[np.ndarray], str]

_BATCH_CHARS = 1 << 20
_INDEXED = ("source", "file", "row", "from_byte", "epoch")


class _Stored(NamedTuple):
    line: int  # its row of its shard, from 1
    entry: dict[str, Any]  # in the index
    row: TextRow | None  # if the folder has text
    ids: list[int] | np.ndarray | None  # with markers. None if its row's text says it all


_Documents = Iterator[tuple[_Stored, str]]  # each one's first example, and its whole text


def read_documents(folder: PreparedFolder, shard: Shard, decode: Decode) -> Iterator[Batch]:
    """Those that begin in a shard, in order, though they may end in another. It yields at least once.

    `decode` is called only where the folder lacks the exact text. The columns are:

    - `text`, and `line`, which is the row of the shard at which a document begins;
    - `fields`: that row as it is stored, but with the whole text and no ids;
    - `source`, `file`, `row`, `from_byte` and `epoch`, from the index;
    - `original`: the index's hash, which is of the text before a budget or a tokenizer took anything from it.
    """
    held, size = list[tuple[_Stored, str]](), 0
    for document in _documents(folder, shard, decode):
        held.append(document)
        if (size := size + len(document[1])) >= _BATCH_CHARS or len(held) == tuning.MAX_BATCH_ROWS:
            yield _batch(folder, held, document[0].line)
            held, size = [], 0
    yield _batch(folder, held, shard.examples)


def read_texts(folder: PreparedFolder, shard: Shard, decode: Decode) -> Iterator[str]:
    return (text for batch in read_documents(folder, shard, decode) for text in batch["text"])


def _batch(folder: PreparedFolder, documents: list[tuple[_Stored, str]], last_line: int) -> Batch:
    firsts, tagged = [first for first, _ in documents], any(each.language_field for each in folder.settings.sources)
    columns = {
        "text": [text for _, text in documents],
        "line": [first.line for first in firsts],
        "fields": [_fields(first, text, tagged) for first, text in documents],
        "original": np.frombuffer(b"".join(first.entry["hash"] for first in firsts), HASH),
    }
    indexed = {name: [first.entry[name] for first in firsts] for name in _INDEXED}
    return Batch(columns | indexed, cursor=Cursor(last_line))


def _fields(first: _Stored, text: str, tagged: bool) -> dict[str, Any]:
    fields = {"text": text, "source": first.entry["source"]}
    if (row := first.row) is None:
        return fields
    if tagged or row.language is not None:
        fields["language"] = row.language
    if row.id is not None:
        fields["id"] = row.id
    return fields | (row.fields or {})


def _examples(folder: PreparedFolder, start: Shard) -> Iterator[_Stored]:
    """From a shard to the end of its stream."""
    for shard in folder.onward(start):
        rows = folder.rows_from(shard, 0, folder.settings.keep_fields) if folder.has_text else repeat(None)
        batches, ids = folder.index(shard, [*_INDEXED, "hash", "chunk", "last"]), example_ids(folder, shard)
        entries = (entry for batch in batches for entry in batch.to_pylist())
        for line, (entry, row) in enumerate(zip(entries, rows, strict=False), 1):
            yield _Stored(line, entry, row, next(ids) if row is None else row.input_ids)


def _content(folder: PreparedFolder, example: _Stored) -> str | np.ndarray:
    """Its exact text or else its ids, in their own order and without markers."""
    layout, (_, entry, row, ids) = folder.layout, example
    opens, closes, has_fim = not entry["chunk"], entry["last"], entry["source"] in folder.with_fim
    if row and (ids is None or (opens and closes)) and (text := original_text(folder, row)) is not None:
        return text
    assert ids is not None
    own = ids[len(layout.prefix) * (opens or has_fim) : len(ids) - len(layout.suffix) * (closes or has_fim)]
    return in_order(np.asarray(own, layout.dtype), layout.code_tokens) if has_fim else np.asarray(own, layout.dtype)


def _text(folder: PreparedFolder, chunks: list[_Stored], decode: Decode) -> str:
    contents: list[Any] = [_content(folder, each) for each in chunks]
    if len(contents) > 1 and folder.layout.unit == "tokens":  # a cut between ids may fall inside a character
        contents = [np.concatenate(contents)]
    return "".join(each if isinstance(each, str) else decode(each) for each in contents)


def _documents(folder: PreparedFolder, shard: Shard, decode: Decode) -> _Documents:
    examples, left = _examples(folder, shard), shard.examples
    packed = (_Stored(0, entry, None, ids) for entry, ids in later_chunks(folder, shard))
    while left > 0:
        chunks, left = [next(examples)], left - 1
        if chunks[0].entry["chunk"]:
            continue
        while not chunks[-1].entry["last"]:
            if (following := next(packed if folder.layout.pack else examples, None)) is None:
                raise DamagedFile(shard.index_path, "a document lacks one of its chunks")
            chunks.append(following)
            left -= not folder.layout.pack
        yield chunks[0], _text(folder, chunks, decode)
