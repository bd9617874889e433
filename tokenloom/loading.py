"""Prepared text as a `datasets` dataset."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from corpusio import storage
from corpusio.errors import UsageError
from corpusio.folders.manifest import read_manifest
from corpusio.formats import TEXT_FORMAT

if TYPE_CHECKING:
    import datasets


def _rows(folder: str, split: str, columns: tuple[str, ...], checksums: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """`checksums` are here for `datasets` to key its cache on, so that a rewritten folder is read again."""
    from corpusio.folders.prepared import PreparedFolder

    prepared = PreparedFolder(folder, read_manifest(folder))
    kept = prepared.settings.keep_fields
    for shard in prepared.shards(split):
        for row in prepared.rows(shard, kept):
            row.id, row.language = None if row.id in (None, "") else str(row.id), row.language or None
            yield {column: row.fields[column] if column in kept else getattr(row, column) for column in columns}


def load(folder: str | os.PathLike[str], split: str = "train") -> "datasets.Dataset":
    """Open one split of a folder prepared with the `jsonl` format. It needs no network, if the folder is local.

    The columns are `text` and `source`; `language` and `id` (as text) if any source has them; `input_ids` if
    ids were cut by --max-length or --pack; and those of --keep-fields.
    """
    import pyarrow as pa

    from corpusio.field_types import arrow_type
    from corpusio.folders.prepared import PreparedFolder

    url = storage.absolute(os.fspath(folder))
    manifest = read_manifest(url)
    if manifest.kind != "prepare" or not (prepared := PreparedFolder(url, manifest)).has_text:
        raise UsageError(f"{url} holds no prepared text. Run `tokenloom prepare` with {TEXT_FORMAT} in --format.")
    if not (files := prepared.text_files(split)):
        raise UsageError(f"{url} has no {split} split. It has: {', '.join(manifest.splits)}.")
    from datasets import Dataset, Features, List, NamedSplit, Value

    features = {"text": Value("large_string"), "source": Value("string")}
    if any(source.language or source.language_field for source in prepared.settings.sources):
        features["language"] = Value("string")
    if any(source.id_field for source in prepared.settings.sources):
        features["id"] = Value("string")
    if prepared.layout.pack or (prepared.layout.unit == "tokens" and prepared.settings.max_length):
        features["input_ids"] = List(Value("int32"))
    kept = pa.schema([(name, arrow_type(kind)) for name, kind in (manifest.fields or {}).items()])
    features |= Features.from_arrow_schema(kept)
    arguments = {"folder": url, "split": split, "columns": (*features,), "checksums": (*(f.xxh3_128 for f in files),)}
    return Dataset.from_generator(_rows, Features(features), gen_kwargs=arguments, split=NamedSplit(split))
