"""Finding a folder's manifest, and what is wrong with it. Only here is a folder of an earlier release special."""

import logging
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from corpusio import storage
from corpusio.folders.contradictions import contradictions
from corpusio.formats.base import TextRow
from corpusio.manifests import seal
from corpusio.manifests.manifest import MANIFEST, Manifest, check_paths, from_json
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import FORMAT_NAMES

EDITED = "it has been changed since it was written"
_REMEDY = "Restore it, or run its job again with --overwrite."
# Any two tell our manifest, however damaged, from another program's. Its shards must not be read as plain files.
_MARKS = (b'"format_version"', b'"libraries"', b'"max_document_size"', b'"pieces_read"', b'"xxh3_128"')


class Examined(NamedTuple):
    manifest: Manifest
    edited: bool | None  # None in the first release's, which have no checksum
    contradictions: list[str]


def _estimate_epochs(manifest: Manifest) -> None:
    """The first release gave a source's epochs over the sample that it read, and not over the whole."""
    for source in manifest.sources:
        train = source.splits.get("train")
        if train and train.epochs_estimated is None and train.asked and source.pieces_read < source.pieces:
            share = source.bytes_read / (sum(file.size for file in source.inputs) or 1)
            train.epochs, train.epochs_estimated = float(f"{train.epochs * share:.4g}"), True


def with_ids(index: Iterator[Any], rows: Iterator[TextRow]) -> Iterator[Any]:
    """An index's Arrow batches. The first release kept documents' ids only in the rows of text."""
    for batch in index:
        if "id" in batch.schema.names:
            yield batch
        else:
            yield batch.append_column("id", [msgspec.json.encode(next(rows).id) for _ in range(len(batch))])


def examine_manifest(folder: str, each_shard: bool = True) -> Examined | None:
    """The folder's manifest, and what is wrong with it. None if it has none, or if that is another program's.

    Without `each_shard`, a prepared shard's own entry is left to `PreparedFolder.check_shard`, which is quicker for a
    reader of a few among many.
    """
    url = storage.join(folder, MANIFEST)
    if (entry := storage.stat(url)) is None:
        return None
    data = storage.read(entry)
    if len(list(islice((mark for mark in _MARKS if mark in data), 2))) < 2:
        return None
    manifest = from_json(url, data, Manifest, _REMEDY)
    check_paths(url, [file.path for file in (manifest.all_files() if each_shard else manifest.files)])
    _estimate_epochs(manifest)
    return Examined(manifest, seal.is_edited(data), contradictions(url, manifest, each_shard))


def refuse_damaged(folder: str, problems: list[str]) -> None:
    if problems:
        raise InputError(f"{storage.join(folder, MANIFEST)} is damaged ({problems[0]}). {_REMEDY}")


def find_manifest(folder: str, *, unedited: bool = False, each_shard: bool = True) -> Manifest | None:
    """One that agrees with itself. An edit is a warning, unless the caller would carry it into a new manifest."""
    if (found := examine_manifest(folder, each_shard)) is None:
        return None
    url = storage.join(folder, MANIFEST)
    refuse_damaged(folder, found.contradictions + [EDITED] * bool(unedited and found.edited))
    if found.edited:
        logging.getLogger("tokenloom").warning("%s: %s, so it may be wrong. See `tokenloom verify`.", url, EDITED)
    return found.manifest


def no_manifest(folder: str) -> InputError:
    return InputError(
        f"{folder} has no Tokenloom {MANIFEST}: it is not an output folder, or its job did not finish. "
        "Check the path, or run the job again."
    )


def read_manifest(folder: str, *, each_shard: bool = True) -> Manifest:
    if (manifest := find_manifest(folder, each_shard=each_shard)) is None:
        parent, _, last = folder.rstrip("/").rpartition("/")
        if parent and last in FORMAT_NAMES and find_manifest(parent):
            raise UsageError(f"{folder} is one format of a prepared folder. Give the folder itself, {parent}.")
        raise no_manifest(folder)
    return manifest
