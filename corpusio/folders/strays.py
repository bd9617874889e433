"""Files in an output folder that its manifest does not list, and that a reader could take for shards."""

import re

from corpusio import storage
from corpusio.folders import index
from corpusio.folders.manifest import COUNT_SETTINGS, COUNT_TOKENIZERS, SIDECARS, Manifest
from corpusio.formats import FORMATS

_EXPORTED = re.compile(r"\.(jsonl|json|ndjson|parquet|arrow|csv|tsv)(\.\w+)?$", re.IGNORECASE)


def find_strays(folder: str, manifest: Manifest) -> list[str]:
    paths = [entry.url.removeprefix(storage.join(folder, "")) for entry in storage.walk(folder)]
    counts = [path.removesuffix(COUNT_SETTINGS) for path in paths if path.rpartition("/")[2] == COUNT_SETTINGS]
    tokenizers = tuple(f"{count}{COUNT_TOKENIZERS}/" for count in counts)
    listed = {file.path for file in manifest.all_files()} | SIDECARS
    listed |= {count + name for count in counts for name in SIDECARS}

    def is_stray(path: str) -> bool:
        parts = path.removeprefix(f"{index.FOLDER}/").split("/")
        if path in listed or any(part.startswith(".") for part in parts):
            return False
        if manifest.kind == "export":
            return bool(_EXPORTED.search(path)) and not path.startswith(tokenizers)
        return path.partition("/")[0] in (index.FOLDER, *FORMATS)

    return sorted(filter(is_stray, paths))
