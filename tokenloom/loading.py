"""A prepared folder as a `datasets` dataset."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, overload

from corpusio import storage
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import TokenloomError, UsageError
from corpusio.messages.phrases import did_you_mean
from tokenloom.values import Location

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

    from corpusio.folders.prepared import PreparedFolder

Loadable = Literal["jsonl", "parquet"]
Rows = Iterator[dict[str, Any]]


def _text_features(folder: "PreparedFolder", first: Shard) -> "datasets.Features":
    import pyarrow as pa
    from datasets import Features, List, Value

    from corpusio.batches.field_types import arrow_type

    features = {"text": Value("large_string"), "source": Value("string")}
    if any(source.language or source.language_field for source in folder.settings.sources):
        features["language"] = Value("string")
    if any(source.id_field for source in folder.settings.sources):
        features["id"] = Value("string")
    if folder.layout.pack or (folder.layout.unit == "tokens" and folder.settings.max_length):
        features["input_ids"] = List(Value("int32"))
    kept = pa.schema([(name, arrow_type(kind)) for name, kind in (folder.manifest.fields or {}).items()])
    return Features(features | Features.from_arrow_schema(kept))


def _text_rows(folder: "PreparedFolder", shards: list[Shard], columns: tuple[str, ...]) -> Rows:
    from corpusio.batches.field_types import fitted

    kept, types = folder.settings.keep_fields, folder.manifest.fields
    for shard in shards:
        for row in folder.rows(shard, kept):
            row.id, row.language = None if row.id in (None, "") else str(row.id), row.language or None
            fields = fitted(row.fields, types) if kept else {}
            yield {column: fields[column] if column in kept else getattr(row, column) for column in columns}


def _batches(folder: "PreparedFolder", shard: Shard) -> Iterator["pa.RecordBatch"]:
    from corpusio.formats import FORMATS
    from corpusio.storage.parquet_files import read_parquet

    return read_parquet(folder.checked(shard.files), FORMATS["parquet"].paths(shard, folder.layout)[0])


def _parquet_features(folder: "PreparedFolder", first: Shard) -> "datasets.Features":
    from datasets import Features

    return Features.from_arrow_schema(next(_batches(folder, first)).schema)


def _parquet_rows(folder: "PreparedFolder", shards: list[Shard], columns: tuple[str, ...]) -> Rows:
    for shard in shards:
        for batch in _batches(folder, shard):
            for ids, others in zip(batch["input_ids"], batch.select(columns[1:]).to_pylist(), strict=True):
                yield {"input_ids": ids.values.to_numpy().tolist(), **others}


_LOADERS = {"jsonl": (_text_features, _text_rows), "parquet": (_parquet_features, _parquet_rows)}


def _open(url: str, format: str | None) -> tuple["PreparedFolder", str]:
    """With the format to read."""
    from corpusio.folders.opening import read_manifest
    from corpusio.folders.prepared import PreparedFolder

    if format is not None and format not in _LOADERS:
        hint = did_you_mean(str(format), _LOADERS)
        raise UsageError(f"format cannot be {format!r}: choose from {', '.join(_LOADERS)}.{hint}")
    manifest, wanted = read_manifest(url), [format] if format else list(_LOADERS)
    folder = PreparedFolder(url, manifest) if manifest.kind == "prepare" else None
    if not folder or not (held := [name for name in wanted if name in folder.layout.formats]):
        names = " or ".join(wanted)
        raise UsageError(f"{url} holds no prepared {names}. Run `tokenloom prepare` with {names} in --format.")
    return folder, held[0]


@overload
def load(
    folder: Location, split: str = ..., *, streaming: Literal[False] = ..., format: Loadable | None = ...
) -> "datasets.Dataset": ...
@overload
def load(
    folder: Location, split: str = ..., *, streaming: Literal[True], format: Loadable | None = ...
) -> "datasets.IterableDataset": ...
@overload
def load(
    folder: Location, split: str = ..., *, streaming: bool, format: Loadable | None = ...
) -> "datasets.Dataset | datasets.IterableDataset": ...
def load(
    folder: Location, split: str = "train", *, streaming: bool = False, format: Loadable | None = None
) -> "datasets.Dataset | datasets.IterableDataset":
    """Open one split of a prepared folder, in its order. It needs no network, if the folder is local.

    `format` is by default `jsonl` if the folder has that, else `parquet`.

    With `jsonl`, the columns are `text` and `source`; `language` and `id` (as text) if any source has them;
    `input_ids` if ids were cut by --max-length or --pack; and those of --keep-fields.
    With `parquet`, they are `input_ids`, `source` and the kept fields. A packed row has `input_ids`, `seq_lengths`,
    and each kept field as a list. Under a loss mask, either also has `labels`.

    With `streaming`, shards are read as their rows are asked for, and no copy goes to the cache of `datasets`.
    """
    prepared, chosen = _open(storage.absolute(os.fspath(folder)), format)
    if not (shards := prepared.shards(split)):
        raise UsageError(f"{prepared.url} has no {split} split. It has: {', '.join(prepared.manifest.splits)}.")
    from datasets import Dataset, IterableDataset, NamedSplit
    from datasets.exceptions import DatasetGenerationError

    features_of, rows = _LOADERS[chosen]
    features = features_of(prepared, shards[0])
    # `datasets` deals a list out to workers. It keys its cache on all of this, and so on the shards' checksums.
    arguments = {"folder": prepared, "shards": shards, "columns": (*features,)}
    kind = IterableDataset if streaming else Dataset
    try:
        return kind.from_generator(rows, features=features, gen_kwargs=arguments, split=NamedSplit(split))
    except DatasetGenerationError as error:  # whose message says nothing of the cause
        if isinstance(error.__cause__, TokenloomError):
            raise error.__cause__ from None
        raise
