"""--group-by: the shuffle has sorted each group's parts side by side, and here they become one document.

A part arrives as examples that could stand alone. One that follows another loses its lead, and the markers between
them. Only the example in the making is held, so a large group is a document of several chunks.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK, Batch, offsets
from corpusio.batches.columns import HASH, from_arrow, to_arrow
from corpusio.batches.values import decoded
from corpusio.folders.parts import Part
from tokenizer.encode import get_encoder
from transforms.filling import Filling
from transforms.hashing import grouped
from transforms.identity import group_hashes
from transforms.steps.base import Shaping
from transforms.steps.parts import Joint

_BATCH_BYTES = 4 << 20
_PART_TOKENS = 32  # as much as a part's entry weighs
_COUNTS = "bytes", "chars", "words"
_JOINT = msgspec.msgpack.Decoder(Joint)

Row = dict[str, Any]
Tokens = dict[str, np.ndarray]


@dataclass(frozen=True)
class Joining:
    shapings: list[tuple[int, Shaping]]  # of each feed, after the number of its first slice
    token_types: dict[str, str]
    length: int  # of an example, in tokens


def _shared(name: str, one: Any, other: Any) -> Any:
    """An example of several parts has only the values that they all have."""
    if name != "fields" or one == other:
        return one if one == other else None
    encode, others = msgspec.json.encode, decoded(other)
    return encode({key: own for key, own in decoded(one).items() if encode(own) == encode(others.get(key))})


@dataclass
class _Example:
    row: Row  # of its first part
    tokens: list[Tokens] = field(default_factory=list)
    size: int = 0
    texts: list[str] = field(default_factory=list)
    chars: int = 0
    parts: list[Part] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class _Document:
    """Takes a group's rows, and puts its examples in `done`."""

    def __init__(self, job: Joining, first: Row, done: list[tuple[Row, Tokens]]) -> None:
        self.key, self._done, self._length = (first["stream"], first["key"]), done, job.length
        self._shaping = next(shaping for start, shaping in reversed(job.shapings) if start <= first["slice"])
        self._hash = group_hashes([first["group"]]).tobytes() if first["group"] else first["hash"]
        self._cuts = not self._shaping.fim and self._shaping.max_length is not None  # between any two ids
        self._filling, self._example, self._chunk = Filling(job.length), _Example(first), 0
        self._closing: Tokens = {}  # the markers after the last part

    def add(self, row: Row, tokens: Tokens) -> None:
        shaping, joint, example = self._shaping, _JOINT.decode(row["parts"]), self._example
        before, stop = len(shaping.prefix), row["tokens"] - len(shaping.suffix)
        follows = bool(example.parts)
        if shaping.fim:
            saving = joint.lead + (before if shaping.markers_part_files else shaping.markers)
            follows = not row["chunk"] and self._filling.joins(joint.units, saving)
            if example.parts and (not follows or shaping.markers_part_files):
                self._extend(self._closing)
            if example.parts and not follows:
                self._finish(row)
        elif follows and not self._cuts:
            weight = (example.size or example.counts["bytes"] // 4) + _PART_TOKENS * len(example.parts)
            if weight >= self._length:
                self._finish(row)
        if not follows:
            self._extend({name: values[:before] for name, values in tokens.items()})
        start = before + (joint.header if row["chunk"] else joint.lead * follows)
        if row["chunk"]:
            self._extend({name: values[before:start] for name, values in tokens.items()})
        if self._cuts and self._example.size == self._length:
            self._finish(row)
        self._begin(row, joint, before + joint.header - start, joint.lead_chars * follows)
        self._extend({name: values[start:stop] for name, values in tokens.items()}, row)
        self._closing = {name: values[stop:] for name, values in tokens.items()}

    def _begin(self, row: Row, joint: Joint, header: int, skipped: int) -> None:
        example, text, id = self._example, row.get("text", "")[skipped:], row.get("id")
        shift = example.chars - skipped
        part = Part(
            row["slice"],
            row["line"],
            row["hash"].hex(),
            path=joint.path,
            id=msgspec.json.decode(id) if id else None,
            tokens=(example.size, example.size),
            header=header,
            chars=(joint.chars[0] + shift, joint.chars[1] + shift) if joint.chars and "text" in row else None,
            newline=joint.newline,
            first=not row["chunk"],
            last=row["last"],
            truncated=row["truncated"],
        )
        if example.parts:
            shared = {
                name: _shared(name, example.row[name], row[name])
                for name in ("id", "language", "fields")
                if name in row
            }
            example.row = example.row | shared if shared else example.row
        example.parts.append(part)
        example.texts.append(text)
        example.chars += len(text)
        for name in _COUNTS:
            example.counts[name] += row[name]

    def _extend(self, tokens: Tokens, row: Row | None = None) -> None:
        """With those of the last part, whose `row` is then given, or else with markers or a repeated header."""
        while size := len(tokens.get(INPUT_IDS, ())):
            example = self._example
            if self._cuts and example.size == self._length:
                self._finish(row or example.row)
                if row:
                    part = example.parts[-1]
                    header = max(0, part.header - part.tokens[1] + part.tokens[0])
                    self._example.parts.append(msgspec.structs.replace(part, first=False, header=header))
                continue
            taken = min(size, self._length - example.size) if self._cuts else size
            example.tokens.append({name: values[:taken] for name, values in tokens.items()})
            tokens, example.size = {name: values[taken:] for name, values in tokens.items()}, example.size + taken
            if row:
                part = example.parts[-1]
                part.tokens, part.last = (example.size - taken, example.size), row["last"] and taken == size

    def close(self) -> None:
        self._extend(self._closing)
        self._finish(None)

    def _finish(self, following: Row | None) -> None:
        example, shaping, last = self._example, self._shaping, following is None
        names = example.tokens[0] if example.tokens else ()
        tokens = {name: np.concatenate([each[name] for each in example.tokens]) for name in names}
        alone, text = last and not self._chunk, "".join(example.texts)
        if self._cuts and not alone:
            for part in example.parts:
                part.chars = None
            if shaping.keep_text and shaping.tokenizer:
                start, stop = len(shaping.prefix) * (not self._chunk), example.size - len(shaping.suffix) * last
                text = get_encoder(shaping.tokenizer).decode(tokens[INPUT_IDS][start:stop])
        counts = {name: example.counts[name] for name in _COUNTS} | {"tokens": example.size}
        own = {
            "chunk": self._chunk,
            "last": last,
            "truncated": any(part.truncated for part in example.parts),
            "exact": example.row["exact"] and (alone or not tokens),
            "hash": self._hash,
            "units": counts.get(shaping.unit, int(not self._chunk)),
            "text": text,
            "parts": msgspec.json.encode(example.parts),
        }
        self._done.append((example.row | counts | own, tokens))
        self._example, self._chunk = _Example(following or {}), self._chunk + 1


def _as_arrow(job: Joining, done: list[tuple[Row, Tokens]], schema: pa.Schema) -> pa.RecordBatch:
    columns: dict[str, Any] = {name: [row[name] for row, _ in done] for name in done[0][0]}
    tokens = {
        name: np.concatenate([own.get(name, np.empty(0, kind)) for _, own in done])
        for name, kind in job.token_types.items()
    }
    batch = Batch(columns, tokens, offsets(np.array(columns["tokens"])))
    trained = {"trained_tokens": batch.totals(LOSS_MASK)} if LOSS_MASK in tokens else {}
    return to_arrow(batch.add(hash=np.frombuffer(b"".join(columns["hash"]), HASH), **trained), schema)


def _small(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        sizes = np.cumsum(500 + batch["bytes"].to_numpy() + 4 * batch["tokens"].to_numpy())
        yield from (batch.slice(rows[0], len(rows)) for _, rows in grouped(sizes // _BATCH_BYTES))


def joined(job: Joining, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """From sorted examples to sorted examples. Those of other sources, which have no `parts`, pass untouched."""
    done, document, schema = list[tuple[Row, Tokens]](), None, None
    for batch in _small(batches):
        schema, others = batch.schema, batch.filter(batch["parts"].is_null())
        own = batch.filter(batch["parts"].is_valid()) if len(others) else batch
        tokens = from_arrow(own.select(list(job.token_types)), job.token_types) if len(own) else Batch({})
        bounds = tokens.bounds.tolist()
        columns = {n: own[n].to_numpy(zero_copy_only=False).tolist() for n in schema.names if n not in job.token_types}
        for number, values in enumerate(zip(*columns.values(), strict=True)):
            row = dict(zip(columns, values, strict=True))
            if document and document.key != (row["stream"], row["key"]):
                document.close()
                document = None
            document = document or _Document(job, row, done)
            document.add(row, {name: each[bounds[number] : bounds[number + 1]] for name, each in tokens.tokens.items()})
        if document and not batch["parts"][-1].is_valid:
            document.close()
            document = None
        made = [_as_arrow(job, done, schema)] if done else []
        done.clear()
        if made and len(others):
            yield pa.concat_batches([*made, others]).sort_by([("stream", "ascending"), ("key", "ascending")])
        else:
            yield from made or [others]
    if document:
        document.close()
        yield _as_arrow(job, done, schema)
