"""Prepared text as a `datasets` dataset."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from corpusio import storage
from corpusio.errors import UsageError
from corpusio.folders.manifest import read_manifest

if TYPE_CHECKING:
    import datasets


def _rows(folder: str, split: str, columns: tuple[str, ...], checksums: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """`checksums` are here for `datasets` to key its cache on, so that a rewritten folder is read again."""
    from corpusio.formats.jsonl import Jsonl

    manifest = read_manifest(folder)
    assert manifest.layout is not None
    for shard in manifest.shards:
        for row in Jsonl().read_rows(folder, shard, manifest.layout) if shard.split == split else ():
            row.id = None if row.id is None else str(row.id)
            yield {column: getattr(row, column) for column in columns}


def load(folder: str | os.PathLike[str], split: str = "train") -> "datasets.Dataset":
    """Open one split of a folder prepared with the `jsonl` format. It needs no network, if the folder is local.

    The columns are `text` and `source`; `language` and `id` (as text) if any source has them; and `input_ids` if
    ids were cut by --max-length.
    """
    url = storage.absolute(os.fspath(folder))
    manifest = read_manifest(url)
    if manifest.layout is None or "jsonl" not in manifest.layout.formats:
        raise UsageError(f"{url} holds no prepared text. Run `tokenloom prepare` with jsonl in --format.")
    if not (files := manifest.text_files(split)):
        raise UsageError(f"{url} has no {split} split. It has: {', '.join(manifest.splits)}.")
    from datasets import Dataset, Features, List, NamedSplit, Value

    sources = manifest.settings["sources"]
    features = {"text": Value("large_string"), "source": Value("string")}
    for column, setting in (("language", "language"), ("id", "id_field")):
        if any(source[setting] for source in sources):
            features[column] = Value("string")
    if manifest.layout.unit == "tokens" and manifest.settings["max_length"]:
        features["input_ids"] = List(Value("int32"))
    arguments = {"folder": url, "split": split, "columns": (*features,), "checksums": (*(f.xxh3_128 for f in files),)}
    return Dataset.from_generator(_rows, Features(features), gen_kwargs=arguments, split=NamedSplit(split))
