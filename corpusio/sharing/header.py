"""The YAML of a dataset card, from which `datasets.load_dataset(FOLDER)` learns the splits' files and their columns."""

import re
from collections import Counter
from typing import Any

import xxhash

from corpusio import storage
from corpusio.batches.shapes import Shape
from corpusio.formats import FORMATS
from corpusio.manifests.manifest import Manifest, Shard
from corpusio.settings.jobs import TEXT_FORMAT, FormatName
from corpusio.sharing.features import features_of, json_schema
from corpusio.storage import Written

# `datasets` reads one kind of file from a folder. It gets the first of these that the folder has.
_LOADABLE: tuple[FormatName, ...] = (TEXT_FORMAT, "parquet")
# It cannot be told that there is nothing for it, and would look for itself. It quotes a file that it cannot find.
_NOTHING = "this folder has no jsonl or parquet shard, so see its README"
_NUMBER = re.compile(r"\d+(?=(?:-of-\d+)?\.(?:jsonl(?:\.\w+)?|parquet)\Z)")


def loaded_format(manifest: Manifest) -> FormatName | None:
    held = manifest.layout.formats if manifest.layout else [TEXT_FORMAT]
    return next((name for name in _LOADABLE if name in held), None) if manifest.shards else None


def _file(manifest: Manifest, shard: Shard, format: FormatName) -> Written:
    paths = FORMATS[format].paths(shard, manifest.layout) if manifest.layout else [shard.files[0].path]
    return next(file for file in shard.files if file.path in paths)


def header_of(url: str, manifest: Manifest) -> dict[str, Any]:
    if (format := loaded_format(manifest)) is None:
        return {"viewer": False, "configs": [{"config_name": "default", "data_files": _NOTHING}]}
    files, patterns, rows, sizes = [], dict[str, dict[str, None]](), Counter[str](), Counter[str]()
    for shard in manifest.shards:
        files.append(file := _file(manifest, shard, format))
        split = shard.split or "train"
        patterns.setdefault(split, {})[_NUMBER.sub(lambda digits: "?" * len(digits[0]), file.path, 1)] = None
        rows[split] += shard.examples if format == TEXT_FORMAT else shard.sequences
        sizes[split] += file.size
    if format == TEXT_FORMAT:
        schema = json_schema(manifest.shape or Shape())
    else:
        import pyarrow.parquet as pq

        with storage.open_in(url, files[0].path) as stream:
            schema = pq.read_schema(stream)
    checksum = xxhash.xxh3_128_hexdigest("".join(file.xxh3_128 for file in files).encode())
    config = {
        "config_name": "default",
        "description": f"Shards {checksum}",  # the key of its cache is this header, and the folder's last name
        "data_files": [{"split": split, "path": list(own)} for split, own in patterns.items()],
    }
    splits = [{"name": split, "num_bytes": sizes[split], "num_examples": rows[split]} for split in rows]
    return {"configs": [config], "dataset_info": {"features": features_of(schema), "splits": splits}}
