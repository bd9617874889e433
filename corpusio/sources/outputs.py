"""Tokenloom's own outputs as input. Each file is held to its folder's manifest, however the user named it."""

import logging
import posixpath
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

import xxhash
from msgspec.structs import replace

from corpusio import storage
from corpusio.folders.opening import examine_manifest, find_manifest
from corpusio.manifests.manifest import JOURNAL, MANIFEST, Manifest, Shard
from corpusio.messages.errors import InputError
from corpusio.messages.phrases import summary
from corpusio.settings.jobs import TEXT_FORMAT, MixSource
from corpusio.sources import filenames
from corpusio.sources.dataset_folders import choose_split
from corpusio.sources.files import InputFile, PreparedShard
from corpusio.storage import Entry, Written

if TYPE_CHECKING:
    from corpusio.folders.prepared import PreparedFolder

# Only a file with a shard's name costs a look for a manifest.
_SHARD = re.compile(r"(.*?)/(?:jsonl/[^/]+-\d{8,}|[^/]+-\d{5,}-of-\d{5,})\.jsonl(?:\.\w+)?")


def unfinished(folder: str) -> InputError:
    return InputError(
        f"{folder} is the output of a job that has not finished (it has {JOURNAL} and no manifest). "
        "Run that job again, or remove the folder."
    )


def _text_file(shard: Shard) -> Written | None:
    return next((file for file in shard.files if file.path.startswith(f"{TEXT_FORMAT}/")), None)


def _checksum(manifest: Manifest) -> str:
    return xxhash.xxh3_128_hexdigest("".join(file.xxh3_128 for file in manifest.all_files()).encode())


def _is_masked(source: dict) -> bool:
    return source.get("train_on") == "assistant" and bool(source.get("chat_field") or source.get("prompt_field"))


def text_shards(folder: str, manifest: Manifest, files: Mapping[str, Entry], split: str | None) -> list[InputFile]:
    """`files` is all that the folder holds, by relative path."""
    shards = manifest.all_files()
    if manifest.layout:
        split = choose_split(folder, split, manifest.splits)
        if TEXT_FORMAT not in manifest.layout.formats:
            raise InputError(
                f"{folder} was prepared without the {TEXT_FORMAT} format, so it holds no text. Read its sources."
            )
        shards = list(filter(None, map(_text_file, manifest.shards_of(split))))
    entries = [shard.expected_at(storage.join(folder, shard.path), files.get(shard.path)) for shard in shards]

    beside = {posixpath.dirname(shard.path) for shard in shards}
    elsewhere = []
    for path in sorted(files.keys() - {file.path for file in manifest.all_files()}):
        parent, name = posixpath.split(path)
        if filenames.is_clutter(name) or not (
            filenames.extensions(name)[0] in filenames.KINDS or filenames.is_zip(name)
        ):
            continue
        if parent in beside:
            raise InputError(f"{files[path].url} looks like data, but the folder's manifest omits it. Move it out.")
        elsewhere.append(path)
    if elsewhere:
        logging.getLogger("tokenloom").warning(
            "%s: passed over what its manifest omits: %s.", folder, summary(elsewhere)
        )
    return [InputFile(entry, "jsonl", filenames.extensions(entry.url)[1]) for entry in entries]


class Manifests:
    """Those that one listing meets."""

    def __init__(self, held_out: bool) -> None:
        self._held_out = held_out  # validation needs the index, to bar the whole of a document that was cut short
        self._found: dict[str, Manifest | None] = {}
        self._listed: dict[str, Written] = {}  # by URL, as are the shards
        self._shards: dict[str, PreparedShard] = {}
        self._sources: dict[str, list[dict]] = {}  # the settings of those whose texts a shard holds

    def find(self, folder: str) -> Manifest | None:
        if folder not in self._found:
            manifest = self._found[folder] = find_manifest(folder)
            if manifest:
                self._note(folder, manifest)
        return self._found[folder]

    def _note(self, folder: str, manifest: Manifest) -> None:
        self._listed |= {storage.join(folder, file.path): file for file in manifest.all_files()}
        sources = manifest.settings.get("sources", ())
        for shard in manifest.shards:
            own = [source for source in sources if source["name"] in (shard.name, *shard.counts)]
            self._sources |= {storage.join(folder, file.path): own for file in shard.files}
        # Otherwise each row is a document, and the shard is read as any JSON lines are.
        is_code = any(source.get("fim") or source.get("group_by") for source in sources)
        if manifest.layout and (
            self._held_out or is_code or manifest.layout.pack or manifest.settings.get("max_length")
        ):
            checksum = _checksum(manifest)
            for number, shard in enumerate(manifest.shards):
                if file := _text_file(shard):
                    self._shards[storage.join(folder, file.path)] = PreparedShard(folder, checksum, number)

    def applied(self, file: InputFile, real: str) -> InputFile:
        """With what a manifest says of it, if one lists it or the `real` file that it links to."""
        own = file.entry.url
        for url in dict.fromkeys([own, real]):
            if not storage.is_read_only(url) and (named := _SHARD.fullmatch(url)):
                self.find(named[1])
            if listed := self._listed.get(url):
                sources = self._sources.get(url, ())
                return replace(
                    file,
                    entry=listed.expected_at(own, file.entry),
                    shard=self._shards.get(url),
                    has_chats=any(source.get("chat") for source in sources),
                    was_masked=any(map(_is_masked, sources)),
                )
        return file


def check_chats(source: MixSource, files: list[InputFile], trains: bool = False) -> None:
    """For a job that tokenizes: a mask would be lost, or a template's special tokens encoded as ordinary text."""
    asks = source.train_on == "assistant"
    had_replies = (file for file in files if (file.was_masked and (asks or trains)) or (file.has_chats and asks))
    if source.train_on != "all" and not source.masked and (file := next(had_replies, None)):
        raise InputError(
            f"{file.label} holds replies as plain text, with no mask, so the questions would be learned too. Read the "
            f"rows that it was made from, or give {source.name} `train_on: all` (--train-on all)."
        )
    if not source.gives_special and (file := next((file for file in files if file.has_chats), None)):
        raise InputError(
            f"{file.label} holds conversations, and their special tokens would be encoded as ordinary text. "
            f"Give {source.name} allow_special (--allow-special), or read the conversations with --chat-field."
        )


@lru_cache(maxsize=8)
def _opened(url: str, checksum: str) -> "PreparedFolder":
    from corpusio.folders.prepared import PreparedFolder  # brings Arrow, which most readers do without

    if not (found := examine_manifest(url)) or found.contradictions or _checksum(found.manifest) != checksum:
        raise InputError(f"{storage.join(url, MANIFEST)} changed during the run. Run again once nothing writes to it.")
    return PreparedFolder(url, found.manifest)


def folder_of(shard: PreparedShard) -> "PreparedFolder":
    """As it was when it was listed."""
    return _opened(shard.folder, shard.checksum)
