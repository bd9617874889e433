"""Files that lie beside a corpus and would repeat its rows, or bring back deleted ones."""

import logging
import os
import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import groupby

import xxhash
from msgspec.structs import replace

from corpusio import storage
from corpusio.messages.errors import InputError
from corpusio.messages.phrases import plural, summary
from corpusio.sources import filenames
from corpusio.sources.files import InputFile, Listing
from corpusio.sources.opening import Opener

log = logging.getLogger("tokenloom")

_CACHE = re.compile(r"cache-[0-9a-f]{16,}(_\d+_of_\d+)?\.arrow")
_MOST_COMPARED = 16  # loose files with the name and size of one member
_LOGS = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table"}
_ICEBERG = "an Iceberg table"
_TABLE_MARK = re.compile(
    r"(.*?)/(?:(_delta_log|\.hoodie)(?:/|$)|metadata/(?:v\d+|\d+-[0-9a-f-]{36})[.\w]*\.metadata\.json$)"
)
_ONLY_LOG = "and only its log says which rows are current. Write it out as plain Parquet with its own library."


def caches_among(paths: Iterable[str]) -> set[str]:
    """What `map` and `filter` of the `datasets` library left beside the Arrow files that they were run on."""
    arrows = [posixpath.split(path) for path in paths if path.endswith(".arrow")]
    with_data = {folder for folder, name in arrows if not _CACHE.fullmatch(name)}
    return {posixpath.join(folder, name) for folder, name in arrows if folder in with_data and _CACHE.fullmatch(name)}


def crawls_among(paths: Iterable[str]) -> set[str]:
    """The WARC files whose text is there too, as WET files. Common Crawl keeps the two in different folders."""
    names = {path: filenames.without_compression(posixpath.basename(path)) for path in paths if ".warc" in path}
    known = set(names.values())
    return {path for path, name in names.items() if f"{name}.wet" in known}


def without_copies(listing: Listing) -> Listing:
    """Of files that differ only in how they are packed, the least packed. Refuses namesakes that differ."""
    files = listing.files
    if caches := caches_among(file.label for file in files if file.member is None):
        raise InputError(
            f"{min(caches)} is what `datasets` made of the Arrow files beside it. Name only those, or only it."
        )
    if not (suspects := _suspects(files)):
        return listing
    doubted = {file for pair in suspects for file in pair[:2]}
    log.info("Comparing %s that may be copies of one another.", plural(len(doubted), "files"))
    by_entry = [list(own) for _, own in groupby((file for file in files if file in doubted), lambda file: file.entry)]
    with ThreadPoolExecutor(8) as threads:
        digests = {file: digest for own in threads.map(_digests, by_entry) for file, digest in own.items()}
    copies = {file for file, other, _ in suspects if digests[file] == digests[other]}
    for file, other, is_namesake in suspects:
        if is_namesake and file not in copies:
            raise InputError(
                f"{file.label} is named as a packed copy of {other.label}, but they differ. "
                "Remove or leave out the one that is out of date. To read both, rename one."
            )
    if copies:
        log.info("Passed over copies of files that are read: %s.", summary(sorted(file.label for file in copies)))
    return replace(listing, files=[file for file in files if file not in copies])


def _suspects(files: list[InputFile]) -> list[tuple[InputFile, InputFile, bool]]:
    """Each file that may be a copy, its original, and whether their very paths say so."""
    first, loose, found = dict[str, InputFile](), dict[tuple[str, int], list[InputFile]](), []
    for file in sorted(files, key=lambda file: (file.member is not None, _compression(file) is not None)):
        path = filenames.without_compression(storage.redact(file.entry.url))
        places, name = [path], (posixpath.basename(file.member or file.label), file.size)
        if file.member is None:
            loose.setdefault(name, []).append(file)
        else:  # it unpacks into a folder of its name or beside itself, where only a loose file is its namesake
            member, stem = filenames.without_compression(file.member), posixpath.splitext(path)[0]
            places = [posixpath.join(stem, member), posixpath.join(posixpath.dirname(path), member)]
        namesakes = [first[place] for place in places if place in first]
        namesakes = [each for each in namesakes if each.member is None or each is first.get(places[0])]
        first.setdefault(places[0], file)
        if namesakes:
            found += [(file, other, True) for other in namesakes if other.label != file.label]
        elif file.member is not None:  # or into any other folder
            found += [(file, other, False) for other in loose.get(name, [])[:_MOST_COMPARED]]
    return found


def _compression(file: InputFile) -> str | None:
    """A file that `datasets` reads is listed without it."""
    return filenames.extensions(file.label)[1] if file.card else file.compression


def _digests(files: list[InputFile]) -> dict[InputFile, bytes]:
    """Of their unpacked bytes. They are one file, or members of one archive in its order."""
    digests = {}
    with Opener() as opener:
        for file in files:
            digest = xxhash.xxh3_128()
            with opener.blocks(replace(file, compression=_compression(file))) as blocks:
                for block in blocks:
                    digest.update(block)
            digests[file] = digest.digest()
    return digests


def refuse_log(archive: str, member: str) -> None:
    """For an archive whose members are not listed."""
    if mark := _TABLE_MARK.match(f"/{member}"):
        raise InputError(f"{archive} holds {_LOGS.get(mark[2], _ICEBERG)}, {_ONLY_LOG}")


class Tables:
    """Folders whose Parquet files hold the rows of every version of a table."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}
        self._around = cache(self._table_around)

    def note(self, url: str) -> None:
        """Of each file and folder that a search meets. An archive is the folder of its members."""
        if ("/_delta_log" in url or "/.hoodie" in url or "/metadata/" in url) and (mark := _TABLE_MARK.match(url)):
            self._seen[mark[1]] = _LOGS.get(mark[2], _ICEBERG)

    def check(self, files: Iterable[InputFile], *, named: bool) -> None:
        """The table's library can list its current files, so those that are named are read."""
        self._around.cache_clear()
        for file in files:
            if file.kind != "parquet":
                continue
            path = file.entry.url if file.member is None else f"{storage.redact(file.entry.url)}/{file.member}"
            if table := self._around(posixpath.dirname(path)):
                if not named:
                    raise InputError(f"{table}, {_ONLY_LOG}")
                log.warning("%s, %s", table, _ONLY_LOG)
                return

    def _table_around(self, folder: str) -> str | None:
        what = self._seen.get(folder)
        if what is None and storage.is_local(folder):
            what = next((what for name, what in _LOGS.items() if os.path.isdir(os.path.join(folder, name))), None)
        if what:
            return f"{folder} is {what}"
        parent = posixpath.dirname(folder)
        return self._around(parent) if parent != folder else None
