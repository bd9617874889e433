"""--step urls."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import unquote

import numpy as np
from xxhash import xxh3_64_intdigest

from corpusio import storage
from corpusio.batches.batch import BadRow, Batch, lengths
from corpusio.batches.fields import value_or_null
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import InputError
from corpusio.settings.options import Group, option
from corpusio.sources.filenames import extensions
from corpusio.sources.unpacking import as_stream, peek, unpacked
from corpusio.storage import Entry
from transforms.conditions.comparing import comparable
from transforms.steps.consulted import consulted, described
from transforms.steps.named import NamedStep

_LONGEST_NAME = 253
_REMEDY = "Name the one that holds the address, as in --step urls:block=FILE,field=meta.url."
_URL = re.compile(r"(?:(?:[a-z][a-z0-9+.-]*:)?//)?(?:[^/\\?#]*@)?(\[[^\]]*\]|[^/\\?#:]*)(?::\d*)?(.*)", re.I | re.S)
_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|[0-9a-f]*:[0-9a-f:.]+")
_PLAIN_LINE = re.compile(r"(?:0\.0\.0\.0 |127\.0\.0\.1[ \t])?([a-z0-9_-][a-z0-9_.-]*[a-z0-9])\n")
_ADDRESS = re.compile(r"[\d.]+|[\da-f]*:[\da-f]*:\S*", re.I)


def _split(url: str) -> tuple[str, str]:
    """Its host, spelled as DNS has it, and what follows the port."""
    host, rest = _URL.match(url.strip()).groups()  # type: ignore[union-attr]
    if not (host := unquote(host)[-_LONGEST_NAME:].strip("[]")).isascii():
        import idna

        with suppress(idna.IDNAError):
            labels = idna.uts46_remap(host, std3_rules=False).split(".")
            host = ".".join(each if each.isascii() else f"xn--{each.encode('punycode').decode()}" for each in labels)
    return host.lower().strip("."), rest


def _names_on(line: str) -> Iterator[str]:
    """As plain lists, hosts files and ad blockers' lists write them. Raises ValueError."""
    line = re.sub(r"^\s*(!|#|\[Adblock).*|\s#.*|(?<!#)#(?![#@?$]).*", "", line.replace("\ufeff", ""))
    words = line.split()
    for word in words[1:] if len(words) > 1 and _ADDRESS.fullmatch(words[0]) else [line.strip()] * bool(words):
        host, rest = _split(word.removeprefix("||").removesuffix("^").removeprefix("*."))
        if rest not in ("", "/") or "@" in word or not _NAME.fullmatch(host):
            raise ValueError(word)
        yield host


def _listed(file: Entry) -> Iterator[str]:
    place = storage.redact(file.url)
    with storage.open(file) as stream:
        head, blocks = peek(unpacked(stream, extensions(place)[1], place), 4)
        lines = io.TextIOWrapper(as_stream(blocks), json.detect_encoding(head), errors="replace")
        for number, line in enumerate(lines, 1):
            try:
                yield from plain.groups() if (plain := _PLAIN_LINE.fullmatch(line)) else _names_on(line)
            except ValueError as error:
                remedy = "Save the file as UTF-8." if "\ufffd" in line else "Write one on each line, as example.com."
                raise InputError(f"{place}, line {number}: {str(error)[:80]!r} is not a domain. {remedy}") from None


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, names)), np.uint64)


@lru_cache(maxsize=8)
def _blocked(file: Entry) -> np.ndarray:
    """Sorted hashes, so 8 bytes for each domain."""
    if not len(hashes := _hashes(_listed(file))):
        raise InputError(f"{storage.redact(file.url)} lists no domain. Fetch it again, or drop --step urls.")
    hashes.sort()
    return hashes


class Urls(NamedStep, frozen=True, kw_only=True):
    """Leaves out the rows from some domains, and from their subdomains."""

    name = "urls"
    costly = False

    block: Annotated[str, option(Group.CLEANING, "A file with a domain on each line.", kind="location")]
    field: Annotated[str, option(Group.CLEANING, "The field with each row's address.")] = "url"

    def looks_for(self) -> dict[str, str]:
        return {self.field: _REMEDY}

    def consults(self) -> list[FileVersion]:
        return [described(consulted(self.block, self.version))]

    def check(self) -> None:
        _blocked(consulted(self.block, self.version))

    def _domains(self, row: dict[str, Any]) -> list[str]:
        """Its host, and each that is above it."""
        if not isinstance(url := comparable(value_or_null(row, self.field)), str | None):
            raise BadRow(f"{self.field!r} is not text. {_REMEDY}")
        labels = _split((url or "").encode(errors="replace").decode())[0].split(".")
        return [".".join(labels[first:]) for first in range(len(labels))]

    def apply(self, batch: Batch) -> Batch:
        blocked = _blocked(consulted(self.block, self.version))
        judged = batch.compute("domains", self._domains, "fields")
        hashes = _hashes(name for names in judged["domains"] for name in names)
        is_listed = blocked.take(blocked.searchsorted(hashes), mode="clip") == hashes
        rows = np.repeat(np.arange(len(judged)), lengths(judged["domains"]))[is_listed]
        return judged.only(batch.columns).drop(np.isin(np.arange(len(judged)), rows), "blocked_domain")
