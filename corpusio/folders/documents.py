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
from corpusio.folders.parts import PATH, Part, parts_in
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
    part: Part | None = None  # if it stands for only that part of the example


_Documents = Iterator[tuple[_Stored, str]]  # each one's first example, and its whole text


def read_documents(folder: PreparedFolder, shard: Shard, decode: Decode) -> Iterator[Batch]:
    """Those that begin in a shard, in order, though they may end in another. It yields at least once.

    A group gives its parts, each as the document that it was.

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
        "fields": [_fields(first, text, tagged) | _of_part(folder, first) for first, text in documents],
        "original": np.frombuffer(b"".join(first.entry["hash"] for first in firsts), HASH),
    }
    indexed = {name: [first.entry[name] for first in firsts] for name in _INDEXED}
    return Batch(columns | indexed, cursor=Cursor(last_line))


def _of_part(folder: PreparedFolder, first: _Stored) -> dict[str, Any]:
    if first.part is None:
        return {}
    field = next(source.group_by for source in folder.settings.sources if source.name == first.entry["source"])
    own = {str(field): first.entry["group"], PATH: first.part.path or None}
    return own if first.part.id is None else {"id": first.part.id} | own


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
        batches, ids = (
            folder.index(shard, [*_INDEXED, "hash", "chunk", "last", "group", "parts"]),
            example_ids(folder, shard),
        )
        entries = (entry for batch in batches for entry in batch.to_pylist())
        for line, (entry, row) in enumerate(zip(entries, rows, strict=False), 1):
            yield _Stored(line, entry, row, next(ids) if row is None else row.input_ids)


def _stretches(example: _Stored) -> list[_Stored]:
    """Itself, or else a copy for each of its parts, whose entry is that of the part's own row of the input."""
    if (parts := example.entry.get("parts")) is None:
        return [example]
    stretches = []
    for part in parts_in(parts):
        place = {"file": part.file, "row": part.row, "from_byte": part.from_byte, "hash": bytes.fromhex(part.hash)}
        entry = example.entry | place | {"chunk": not part.first, "last": part.last}
        stretches.append(example._replace(entry=entry, part=part))
    return stretches


def _ids(folder: PreparedFolder, stretch: _Stored) -> np.ndarray:
    """In the order of its text, and without markers."""
    layout, (_, entry, _, ids, part), has_fim = folder.layout, stretch, stretch.entry["source"] in folder.with_fim
    assert ids is not None
    start, stop = len(layout.prefix) * (has_fim or not entry["chunk"]), len(layout.suffix) * (has_fim or entry["last"])
    own = np.asarray(ids[slice(*part.tokens)] if part else ids[start : len(ids) - stop], layout.dtype)
    header = part.header if part else 0
    return np.concatenate([own[:header], in_order(own[header:], layout.code_tokens)]) if has_fim else own


def _exact_text(folder: PreparedFolder, stretch: _Stored) -> str | None:
    _, entry, row, ids, part = stretch
    if row and part:
        return part.chars and row.text[slice(*part.chars)]
    return original_text(folder, row) if row and (ids is None or (entry["last"] and not entry["chunk"])) else None


def _text(folder: PreparedFolder, chunks: list[_Stored], decode: Decode) -> str:
    if folder.layout.unit != "tokens" and not chunks[0].part:  # each chunk was tokenized alone
        texts = (_exact_text(folder, each) for each in chunks)
        return "".join(decode(_ids(folder, c)) if text is None else text for c, text in zip(chunks, texts, strict=True))
    if (text := _exact_text(folder, chunks[0])) is not None:
        return text
    ids, part = np.concatenate([_ids(folder, each) for each in chunks]), chunks[0].part  # a cut may be in a character
    if part is None:
        return decode(ids)
    return decode(ids)[len(decode(ids[: part.header])) :].removesuffix("\n" * part.newline)


def _documents(folder: PreparedFolder, shard: Shard, decode: Decode) -> _Documents:
    examples, chunks = _examples(folder, shard), list[_Stored]()
    packed = (_Stored(0, entry, None, ids) for entry, ids in later_chunks(folder, shard))
    for number in range(1, shard.examples + 1):
        for stretch in _stretches(next(examples)):
            if not chunks and stretch.entry["chunk"]:
                continue
            chunks.append(stretch)
            while not chunks[-1].entry["last"] and (folder.layout.pack or number == shard.examples):
                if (following := next(packed if folder.layout.pack else examples, None)) is None:
                    raise DamagedFile(shard.index_path, "a document lacks one of its chunks")
                chunks += _stretches(following)[:1]
            if chunks[-1].entry["last"]:
                yield chunks[0], _text(folder, chunks, decode)
                chunks = []
