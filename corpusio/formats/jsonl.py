"""Gzipped JSON lines: a row per example, and a metadata file per stream."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

import msgspec

from corpusio import storage
from corpusio.batches.batch import INPUT_IDS, Batch
from corpusio.batches.shapes import Shape, joined, shape_of
from corpusio.batches.values import decoded, parsed, with_leaves
from corpusio.formats.base import Format, ShardBatches, TextRow
from corpusio.manifests.manifest import MANIFEST, Layout, Manifest, Shard, to_json
from corpusio.messages.errors import DamagedFile
from corpusio.settings.jobs import MixSource, PrepareSettings
from corpusio.settings.storing import restored
from corpusio.storage import Written
from corpusio.storage.compression import compress

_IDS_AT_ONCE = 1 << 16  # as Python's own integers, which take 40 bytes each
_GAP: Any = msgspec.Raw(b"[\0]")  # for a row's ids. JSON has that byte nowhere else


class Jsonl(Format):
    name = "jsonl"
    keeps_apart = True
    readers = "datasets, or anything that reads JSON lines"
    token_columns = ()
    holds_fields = True
    pads = False

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        return [f"jsonl/{shard.name}-{shard.split}-{shard.number:08d}.jsonl.gz"]

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        (path,) = self.paths(shard, layout)
        with storage.create(folder, path) as sink, compress(sink, "gzip") as stream:
            stream.writelines(_lines(content))
        return [sink.written]

    def read_rows(self, folder: str, shard: Shard, layout: Layout, fields: tuple[str, ...] = ()) -> Iterator[TextRow]:
        from isal import igzip, isal_zlib

        (path,) = self.paths(shard, layout)
        with storage.open_in(folder, path) as stream, igzip.open(stream) as lines:
            try:
                yield from map(partial(_row, fields), lines)
            except (ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
                raise DamagedFile(path, f"it cannot be read ({error})") from error

    def sidecar_paths(self, shard: Shard) -> list[str]:
        return [f"jsonl/{shard.name}-{shard.split}-metadata.json"]

    def sidecar(self, manifest: Manifest, layout: Layout, shards: list[Shard], path: str) -> bytes:
        return to_json(_metadata(manifest, layout, shards))

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return f"import tokenloom\n\ndataset = tokenloom.load({folder!r}, split={split!r})"


def _lines(content: ShardBatches) -> Iterator[bytes]:
    encoder, names = msgspec.json.Encoder(), ("text", "source", "language", "id", "exact", "fields", INPUT_IDS)
    for batch in content.batches(*(name for name in names if name in content.columns)):
        ids = (id and msgspec.json.decode(id) for id in batch["id"]) if "id" in batch else repeat(None)
        rows = list(map(TextRow, batch["text"], batch["source"], batch["language"], ids))
        for number in (cut := (~batch["exact"]).nonzero()[0].tolist()):
            rows[number].input_ids = _GAP
        lines = encoder.encode_lines(_widened(rows, batch, content) if content.fields or content.tagged else rows)
        *parts, last = lines.split(b"\0") if cut else [lines]
        for part, own in zip(parts, map(batch.tokens_of, cut), strict=True):
            yield part
            for at in range(0, len(own), _IDS_AT_ONCE):
                yield b"," * bool(at) + encoder.encode(own[at : at + _IDS_AT_ONCE].tolist())[1:-1]
        yield last


def shape_of_rows(content: ShardBatches) -> Shape:
    """Of the lines that are written for a shard, found without reading its text."""
    shape, names = shape_of([{"text": ""}]), ("source", "language", "id", "exact", "fields")
    for batch in content.batches(*(name for name in names if name in content.columns)):
        rows: list[dict[str, Any]] = [{"source": name} for name in set(batch["source"])]
        rows += [{"language": tag} for tag in set(batch["language"]) if tag is not None or content.tagged]
        ids = map(msgspec.json.decode, filter(None, batch.columns.get("id", ())))
        rows += [{"id": id} for id in ids if id is not None]
        rows += [{INPUT_IDS: [0]}] * (not batch["exact"].all())
        rows += [dict.fromkeys(content.fields), *map(decoded, batch["fields"])] if content.fields else []
        shape = joined([shape, shape_of(rows)])
    return shape


def _widened(rows: list[TextRow], batch: Batch, content: ShardBatches) -> list[dict[str, Any]]:
    """Every row gets every added key, null or not, since `datasets` refuses a file whose columns differ."""
    kept = (
        [dict.fromkeys(content.fields) | decoded(row) for row in batch["fields"]]
        if content.fields
        else [{}] * len(rows)
    )
    start = dict.fromkeys(["text", "source", *(["language"] if content.tagged else [])])
    given = ({key: value for key, value in msgspec.structs.asdict(row).items() if value is not None} for row in rows)
    return [start | row | own for row, own in zip(given, kept, strict=True)]


def _row(fields: tuple[str, ...], line: bytes) -> TextRow:
    if not fields:
        with suppress(ValueError):  # as when a kept field holds NaN
            return msgspec.json.decode(line, type=TextRow)
    row = msgspec.convert(typed := decoded(line), TextRow)
    row.fields = {name: with_leaves(typed.get(name), parsed) for name in fields}
    return row


def _metadata(manifest: Manifest, layout: Layout, stream: list[Shard]) -> dict[str, object]:
    settings = restored(manifest.settings, PrepareSettings, MANIFEST)
    split, names = stream[0].split, {name for shard in stream for name in shard.counts}
    sources = [source for source in settings.sources if source.name in names]
    tags = sorted({tag for shard in stream for tag in shard.languages})

    def described(values: list[str | None]) -> str | None:
        """The one value or, for a mix, the different ones."""
        return ", ".join(dict.fromkeys(filter(None, values))) or None

    def origin(source: MixSource) -> str | None:
        own = source.validation_split if split == "validation" else None
        return own or source.split or ("train" if source.dataset else None)

    return {
        "split": split,
        "unit_type": layout.unit,
        "total_units": sum(shard.units for shard in stream),
        "num_examples": sum(shard.examples for shard in stream),
        "num_shards": len(stream),
        "language": described([*tags] or [source.language for source in sources if not source.language_field]),
        "seed": settings.seed,
        "source_dataset": described([source.dataset or source.name for source in sources]),
        "source_config": described([source.config for source in sources]),
        "source_split": described([origin(source) for source in sources]),
        "created_with_another_split": settings.has_validation,
    }


FORMAT = Jsonl()
