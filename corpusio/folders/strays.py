"""Files in an output folder that its manifest does not list. A stray is one that a reader could take for the job's."""

import re
from collections.abc import Iterable

from corpusio import storage
from corpusio.formats import FORMATS
from corpusio.manifests.manifest import (
    COUNT_SETTINGS,
    COUNT_TOKENIZERS,
    DESCRIPTIONS,
    EVIDENCE_FOLDER,
    INDEX_FOLDER,
    SIDECARS,
    TOKENIZER_FOLDER,
)

_EXPORTED = re.compile(r"\.(jsonl|json|ndjson|parquet|arrow|csv|tsv)(\.\w+)?$", re.IGNORECASE)
_PREPARED = re.compile(r"\.(jsonl\.gz|parquet|bin|idx|ds|mds|npy)$", re.IGNORECASE)


def find_unlisted(folder: str, kind: str, own: Iterable[str]) -> tuple[list[str], list[str]]:
    """The strays, and the others, such as notes. Hidden files, and what other jobs keep beside shards, are neither."""
    paths = [entry.url.removeprefix(storage.join(folder, "")) for entry in storage.walk(folder)]
    counts = [path.removesuffix(COUNT_SETTINGS) for path in paths if path.rpartition("/")[2] == COUNT_SETTINGS]
    tokenizers = tuple(f"{count}{COUNT_TOKENIZERS}/" for count in counts)
    listed = {*own, *SIDECARS, *DESCRIPTIONS}
    listed |= {count + name for count in counts for name in SIDECARS}

    def is_unlisted(path: str) -> bool:
        hidden = any(part.startswith(".") for part in path.removeprefix(f"{INDEX_FOLDER}/").split("/"))
        return not (hidden or path in listed or path.startswith(tokenizers))

    def is_stray(path: str) -> bool:
        if kind == "export":
            return bool(_EXPORTED.search(path))
        top, _, inside = path.partition("/")
        return (
            top in (INDEX_FOLDER, TOKENIZER_FOLDER, EVIDENCE_FOLDER, *FORMATS)
            if inside
            else bool(_PREPARED.search(top))
        )

    unlisted = sorted(filter(is_unlisted, paths))
    return [path for path in unlisted if is_stray(path)], [path for path in unlisted if not is_stray(path)]
