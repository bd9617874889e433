"""What a file's name says: its format, its compression, whether it is data at all, and which globs match it."""

import fnmatch
import posixpath
import re
from collections.abc import Collection
from urllib.parse import unquote, urlsplit

from corpusio import storage
from corpusio.manifests.manifest import SIDECARS

KINDS = {
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".feather"], "arrow"),
    **dict.fromkeys([".txt", ".text", ".raw", ".tokens"], "text"),
    **dict.fromkeys([".warc", ".wet"], "warc"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
}
# Read only when asked for. In a folder these are more often notes about the data.
ON_REQUEST = {".md": "text", ".rst": "text"}
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bzip2", ".xz": "xz"}
_SHORT_TARS = {".tgz": "gzip", ".tzst": "zstd", ".tbz": "bzip2", ".tbz2": "bzip2", ".txz": "xz"}
_PARQUET_CODECS = tuple(f".parquet.{codec}" for codec in ("gzip", "snappy", "brotli", "lz4"))

DATASET_STATE = "state.json"
DATASET_DICT = "dataset_dict.json"

_CLUTTER_FOLDERS = {"__MACOSX", "__pycache__", "_temporary"}
_LANGUAGE = r"[a-z]{2}(?:[-_][a-z]{2})?"
_LICENCE = r"(?:mit|apache|bsd|[al]?gpl|mpl|cc|lesser)(?:[-_.]?(?:v?\d++|by|sa|nc|nd|clause))*"
_PAPERWORK = re.compile(  # such as README_zh.md and LICENSE-MIT, or in capitals README_FIRST.txt
    rf"(?:(?:readme|licen[cs]es?|copying)(?:[-_.](?:{_LANGUAGE}|{_LICENCE}))?"
    r"|(?-i:README|LICEN[CS]E|COPYING)(?P<subject>[-_.][a-z]+))(?: \(\d+\))?(?:\.[a-z0-9]+)?|citation\.cff",
    re.IGNORECASE,
)
_BOOKKEEPING = re.compile(
    r"_success|_metadata|_common_metadata|_(started|committed)_\d+|.*_\$folder\$|thumbs\.db|desktop\.ini"
    r"|(md5|sha\d+)sums(\.txt)?|.*\.(crc|md5|sha\d+)|.*-(train|validation)-metadata\.json",
    re.IGNORECASE,
)
_SIDECARS = {*SIDECARS, DATASET_STATE, DATASET_DICT, "dataset_info.json", "dataset_infos.json"}


def base_name(url: str) -> str:
    return posixpath.basename(unquote(urlsplit(url).path) if storage.is_web(url) else url)


def extensions(name: str) -> tuple[str, str | None]:
    """The extension that gives the format, in lower case, and the compression."""
    stem, extension = posixpath.splitext(name.lower())
    if extension in COMPRESSIONS:
        return posixpath.splitext(stem)[1], COMPRESSIONS[extension]
    if extension in _SHORT_TARS:
        return ".tar", _SHORT_TARS[extension]
    return ".parquet" if name.lower().endswith(_PARQUET_CODECS) else extension, None


def without_compression(name: str) -> str:
    stem, extension = posixpath.splitext(name)
    return stem if extension.lower() in COMPRESSIONS else name


def is_tar(name: str) -> bool:
    return extensions(name)[0] == ".tar"


def may_be_tar(name: str) -> bool:
    """Whether a name says no more than that the file is compressed, as OpenWebText's do."""
    extension, compression = extensions(name)
    return compression is not None and extension not in (*KINDS, *ON_REQUEST)


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER_FOLDERS


def is_clutter(name: str) -> bool:
    """Whether files of this name lie beside data without being data."""
    return name in _SIDECARS or bool(_PAPERWORK.fullmatch(without_compression(name)) or _BOOKKEEPING.fullmatch(name))


def is_hidden_path(path: str) -> bool:
    return any(map(is_hidden, path.split("/")))


def is_never_data(path: str) -> bool:
    return is_clutter(posixpath.basename(path)) or is_hidden_path(path)


def is_doubtful_clutter(name: str) -> bool:
    """Whether a name that is clutter, as `licenses.csv` or `history.jsonl`, might as well be someone's data."""
    kind, paperwork = KINDS.get(extensions(name)[0]), _PAPERWORK.fullmatch(without_compression(name))
    return kind not in (None, "text", "json", "html") or bool(kind and paperwork and paperwork["subject"])


def has_wildcard(text: str) -> bool:
    return any(mark in text for mark in "*?[")


class Glob:
    """A pattern over relative paths. Matching a folder takes all that it holds; the empty pattern takes everything.

    A part with brackets that is in `literal` stands for itself.
    """

    def __init__(self, pattern: str = "", literal: Collection[str] = ()) -> None:
        self.parts = [part for part in pattern.split("/") if part]
        self._tests = [
            re.compile(re.escape(part) + r"\Z" if "[" in part and part in literal else fnmatch.translate(part))
            for part in self.parts
        ]

    def _reached(self, path: str) -> set[int]:
        """How many parts of the pattern the path can have used up."""
        states, end = {0}, len(self.parts)
        for name in path.split("/"):
            if end in states:
                break
            before, states = states, set()
            for state in before:
                while state < end and self.parts[state] == "**":
                    states |= {state, end} if state + 1 == end else {state}
                    state += 1
                if state < end and (self._tests[state].match(name) or self.parts[state] == name):
                    states.add(state + 1)
        return states

    def matches(self, path: str) -> bool:
        return len(self.parts) in self._reached(path)

    def may_match_below(self, folder: str) -> bool:
        return bool(self._reached(folder))

    def hides(self, name: str) -> bool:
        """Whether a name is hidden, and no part of the pattern asks for such a name."""
        return is_hidden(name) and not any(
            is_hidden(part) and test.match(name) for part, test in zip(self.parts, self._tests, strict=True)
        )

    def asks_for(self, extension: str) -> bool:
        return bool(self.parts) and extension in self.parts[-1].lower()
