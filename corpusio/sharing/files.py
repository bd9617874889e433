"""Writing a folder's card and recipe. People edit them, so no manifest lists them.

Each ends with a checksum of the rest. While that fits, the file is Tokenloom's to replace. Otherwise it is the user's.
"""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

import xxhash

from corpusio import storage
from corpusio.manifests.manifest import CARD, CARD_HEADER, DESCRIPTIONS, MANIFEST, RECIPE, Manifest
from corpusio.settings.jobs import ExportSettings, PrepareSettings
from corpusio.settings.storing import restored
from corpusio.sharing.card import card_of
from corpusio.sharing.header import header_of
from corpusio.sharing.recipe import recipe_of
from corpusio.storage import Entry, Written

log = logging.getLogger("tokenloom")


def _sealed(path: str, body: bytes) -> bytes:
    words = f"Once you edit this file, Tokenloom never replaces it. {xxhash.xxh3_64_hexdigest(body)}"
    return body + (f"<!-- {words} -->\n" if path == CARD else f"# {words}\n").encode()


def _is_ours(path: str, data: bytes) -> bool:
    return data == _sealed(path, data[: data.rfind(b"\n", 0, -1) + 1])


def _yaml(values: dict[str, Any]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    # PyYAML would leave the text 1e3 bare, which is a number to later versions of YAML.
    Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), "-+.0123456789")

    return yaml.dump(values, Dumper=Dumper, sort_keys=False, width=math.inf)


def describe_folder(
    folder: str, manifest: Manifest, delete: Callable[[list[Entry]], None] = storage.delete
) -> list[Written]:
    """Write them beside the finished shards, and `delete` any of an earlier job's that this one has no use for."""
    settings = restored(manifest.settings, PrepareSettings if manifest.layout else ExportSettings, MANIFEST)
    found = {path: entry for path in DESCRIPTIONS if (entry := storage.stat(storage.join(folder, path)))}
    theirs = {path: data for path, entry in found.items() if not _is_ours(path, data := storage.read(entry))}
    header = _yaml(header_of(folder, manifest))
    texts = {CARD: f"---\n{header}---\n\n{card_of(settings, manifest)}\n"}
    if CARD in theirs and header.encode() not in theirs[CARD]:  # `datasets` lays this file over a card's own header
        texts[CARD_HEADER] = header
    if settings.sources:
        texts[RECIPE] = _yaml(recipe_of(settings, manifest))
    for path in sorted(texts.keys() & theirs):
        where = f" load_dataset finds the shards by {CARD_HEADER}." * (path == CARD and CARD_HEADER in texts)
        log.warning("%s is yours, so it stays as it is, and may not describe this job.%s", found[path].url, where)
    ours = {path: _sealed(path, text.encode()) for path, text in texts.items() if path not in theirs}
    if outdated := [entry for path, entry in found.items() if path not in texts and path not in theirs]:
        delete(outdated)
    return [storage.write(folder, path, data) for path, data in ours.items()]
