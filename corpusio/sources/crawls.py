"""A crawl's listing, such as Common Crawl's warc.paths.gz: a file of data on each line."""

import posixpath
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from corpusio import storage
from corpusio.messages.errors import InputError
from corpusio.sources import filenames
from corpusio.sources.files import InputFile
from corpusio.sources.opening import Opener
from corpusio.sources.unpacking import peek
from corpusio.storage import Entry

_LARGEST = 1 << 28  # bytes. A crawl's 100,000 lines take a twentieth of that
_WHOLE = re.compile(r"/|\w+://")


def is_listing(url: str) -> bool:
    return filenames.extensions(filenames.base_name(url))[0] == ".paths"


def _lines(file: InputFile) -> list[str]:
    with Opener() as opener, opener.blocks(file) as blocks:
        data, _ = peek(blocks, _LARGEST)
    if len(data) == _LARGEST:
        raise InputError(f"{file.label} is too long for a list of files. Split it.")
    return [line for line in map(str.strip, data.decode("utf-8-sig", "replace").splitlines()) if line]


def _roots(url: str) -> list[str]:
    """The folders above a file, nearest first."""
    store, path = re.findall(r"(?s)(\w+://[^/]*|)(.*)", url.partition("?")[0] if storage.is_web(url) else url)[0]
    names = posixpath.dirname(path).rstrip("/").split("/")
    return [store + "/".join(names[:depth]) + "/" for depth in range(len(names), 0, -1)]


def _below(root: str, line: str) -> str:
    return root + (quote(line, "/=:+,@") if storage.is_web(root) else line)


def _root(url: str, line: str) -> str | None:
    """A line begins with the folders between the root and the listing. A copy may lie anywhere below the root."""
    roots = _roots(url)
    if root := next((root for root in roots[:0:-1] if _below(root, line).startswith(roots[0])), None):
        return root
    return next((root for root in roots if storage.stat(_below(root, line))), None)


def listed_files(entry: Entry) -> list[Entry]:
    """In the listing's order."""
    file = InputFile(entry, "text", filenames.extensions(filenames.base_name(entry.url))[1])
    lines = _lines(file)
    relative = [line for line in lines if not _WHOLE.match(line)]
    if not storage.is_local(entry.url) and (len(relative) < len(lines) or any(".." in n.split("/") for n in lines)):
        raise InputError(f"{file.label} lists files outside its own crawl. If you trust it, download it and name that.")
    if (root := _root(entry.url, relative[0]) if relative else "") is None:
        raise InputError(
            f"{file.label} lists {relative[0]!r}, which is below none of the folders that hold it. Name the listing "
            "by its URL in the crawl, or begin each line with the crawl's URL."
        )
    urls = [storage.absolute(line if _WHOLE.match(line) else _below(root, line)) for line in lines]

    def pinned(url: str) -> Entry:
        if (found := storage.stat(url)) is None:
            raise InputError(
                f"{file.label} lists {storage.redact(url)}, which does not exist. Fetch it, or remove its line."
            )
        return found

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(pinned, urls))
