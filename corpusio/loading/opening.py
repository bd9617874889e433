"""The folders that a loader is given, and why they could not be read as one."""

import logging
import os
from typing import Any

from corpusio import storage
from corpusio.folders.chain import fingerprint, validation_of
from corpusio.folders.opening import read_manifest
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format
from corpusio.loading.cache import Cache
from corpusio.loading.order import phases_of
from corpusio.loading.streams import Stream
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean


def _open(url: str) -> PreparedFolder:
    manifest = read_manifest(url, each_shard=False)
    if manifest.kind != "prepare" or not (folder := PreparedFolder(url, manifest)).id_formats:
        raise UsageError(f"{url} holds text and no ids. Run `tokenloom prepare` with --tokenizer and --format parquet.")
    return folder


def open_folders(given: Any) -> list[PreparedFolder]:
    paths = list(given) if isinstance(given, list | tuple) else [given]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError("Give the loader a prepared folder, or a list of them in the order in which to read them.")
    urls = [storage.absolute(os.fspath(path)) for path in paths]
    opened = {url: _open(url) for url in dict.fromkeys(urls)}
    tokenizers = {each.manifest.tokenizer.sha256: url for url, each in opened.items() if each.manifest.tokenizer}
    if len(tokenizers) > 1:
        raise UsageError(
            f"{' and '.join(tokenizers.values())} have different tokenizers, so their ids do not mean the same. "
            "Prepare them with one."
        )
    return [opened[url] for url in urls]


def with_earlier_validation(folders: list[PreparedFolder], length: int | None) -> list[PreparedFolder]:
    """A source's validation stays in the phase that first held it out. Those that are not listed come first."""
    known, earlier, last = set(map(fingerprint, folders)), [], folders[-1]
    for folder in folders:
        if known.issuperset(link.fingerprint for link in folder.manifest.after):
            continue
        for each, _ in validation_of(folder):
            if fingerprint(each) not in known:
                known.add(fingerprint(each))
                earlier.append(each)
    length = length or next((each.layout.pack for each in folders + earlier if each.streams("validation")), None)
    ids = last.manifest.tokenizer and last.manifest.tokenizer.sha256
    fitting = []
    for each in earlier:
        same_ids = each.id_formats and each.manifest.tokenizer and each.manifest.tokenizer.sha256 == ids
        if same_ids and each.layout.pack in (None, length or each.layout.pack):
            fitting.append(each)
        else:
            logging.getLogger("tokenloom").warning(
                f"The validation in {each.url} has other ids or rows, so it is not read. Give it a loader of its own."
            )
    return fitting + folders


def row_length(folders: list[PreparedFolder], split: str, given: int | None) -> int:
    if not (holding := [folder for folder in folders if folder.streams(split)]):
        held = dict.fromkeys(name for folder in folders for name in folder.manifest.splits if folder.streams(name))
        raise UsageError(
            f"There is no {split!r} split in {' or '.join(folder.url for folder in folders)}. "
            f"Choose from: {', '.join(held)}.{did_you_mean(str(split), held)}"
        )
    for folder in holding:
        if (pack := folder.layout.pack) and pack != (given := given or pack):
            raise UsageError(
                f"{folder.url} is packed in rows of {pack:,} tokens, not {given:,}. "
                f"Set sequence_length={pack}, or prepare it with --pack {given}."
            )
    if given is None:
        raise UsageError(f"{holding[0].url} is not packed, so the loader needs a sequence_length.")
    return given


def _format(folder: PreparedFolder, name: str | None) -> Format:
    """By default, one that need not be decoded."""
    formats = {format.name: format for format in folder.id_formats}
    if name is None:
        return min(formats.values(), key=lambda each: not each.is_bare)
    if name not in formats:
        raise UsageError(f"{folder.url} has no ids in the format {name!r}. Choose from: {', '.join(formats)}.")
    return formats[name]


def streams_of(
    folders: list[PreparedFolder], split: str, format: str | None, names: set[str], cache: Cache
) -> list[tuple[int, Stream, int | None]]:
    """As `Order` takes them. A folder that lacks the split, as a later phase may, adds nothing."""
    return [
        (number, Stream(phase.folder, _format(phase.folder, format), shards, names, cache), stops.get((split, name)))
        for number, phase in enumerate(phases_of(folders))
        for stops in [phase.stops()]
        for name, shards in phase.folder.streams_in_order(split).items()
    ]
