"""What `count --output` keeps beside token-counts.json, so that a recount reads only what changed."""

from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from corpusio import storage
from corpusio.manifests.funnel import Passed, funnel_of, tally_of
from corpusio.manifests.manifest import COUNT_SETTINGS, FORMAT_VERSION, Counts, RejectedRow, Rows, T, from_json
from corpusio.messages.errors import InputError, decoding
from corpusio.settings.jobs import CountSettings
from corpusio.settings.storing import restored
from corpusio.storage.web import query_of


def trained_key(sha256: str) -> str:
    """Beside a tokenizer's own key, in a count that has a masked source: that of the tokens which carry loss."""
    return f"{sha256}/trained"


def with_tokens(counts: Counts, tokens: dict[str, int], keys: list[str]) -> Counts:
    """Those of the first tokenizer among the keys that are counted."""
    if not keys:
        return replace(counts, tokens=None, trained_tokens=None)
    trained = tokens[key] if (key := trained_key(keys[0])) in keys else None
    return replace(counts, tokens=tokens[keys[0]], trained_tokens=trained)


class GroupCount(Struct, frozen=True):
    """The documents with one value of --by."""

    counts: Counts  # without `tokens`
    tokens: dict[str, int]  # by each tokenizer's SHA-256


class FileCount(Struct, kw_only=True, omit_defaults=True):
    """A line of shard-counts.jsonl: one input file."""

    source: str
    file: str
    size: int
    version: str
    fingerprint: str  # of the settings that these counts depend on
    counts: Counts  # `tokens` is the first tokenizer's
    rows: Rows
    tokens: dict[str, int]  # by each tokenizer's SHA-256
    lengths: list[int]  # lengths[n] documents have from 2**n to 2**(n + 1) - 1 bytes
    sample: str  # the start of its first document
    rejected_rows: list[RejectedRow]
    groups: dict[str, GroupCount] = {}
    tally: msgspec.Raw = msgspec.Raw()  # of its steps


def funnel_of_files(files: list[FileCount]) -> list[Passed]:
    return funnel_of((tally_of(file.tally) for file in files), sum(file.rows.documents for file in files))


class SavedTokenizer(Struct, frozen=True):
    name: str
    sha256: str


class SavedSettings(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    stored_settings: dict[str, Any] = field(name="settings")
    tokenizers: list[SavedTokenizer]
    commits: dict[str, str]  # by source: the Hub commit that was counted
    libraries: dict[str, str]
    without_query: list[str] = []  # the URLs in `settings` that had one

    def settings(self, folder: str) -> CountSettings:
        return restored(self.stored_settings, CountSettings, storage.join(folder, COUNT_SETTINGS))

    def check_repeatable(self, folder: str) -> None:
        if self.without_query:
            raise InputError(
                f"{folder} is the count of {self.without_query[0]} with a query, which was not saved, as it may be a "
                f"secret. Run `tokenloom count` again with the whole URL and --output {folder}. It reads only what "
                "has changed."
            )


def urls_with_query(settings: CountSettings) -> list[str]:
    paths = (path for source in settings.sources for path in source.path)
    return [storage.redact(path) for path in paths if storage.is_web(path) and query_of(path)]


class HistoryEntry(Struct, kw_only=True):
    """A line of history.jsonl: one successful count."""

    time: str  # ISO 8601, UTC
    training_tokens_count: int | None
    totals: Counts
    sources: dict[str, Counts]
    tokenizer: str | None  # its SHA-256
    shards: int
    shards_read: int
    format_version: int = FORMAT_VERSION


def read_json(folder: str, name: str, kind: type[T]) -> T | None:
    """A stored file with a format version, or None if it is absent."""
    entry = storage.stat(storage.join(folder, name))
    return from_json(entry.url, storage.read(entry), kind) if entry else None


def read_lines(folder: str, name: str, kind: type[T]) -> list[T]:
    if (entry := storage.stat(storage.join(folder, name))) is None:
        return []
    with decoding(entry.url):
        return msgspec.json.Decoder(kind).decode_lines(storage.read(entry))
