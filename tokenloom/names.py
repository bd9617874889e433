"""What sources and evaluation sets are called."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from corpusio import storage
from corpusio.messages.errors import UsageError
from corpusio.settings.source import Source, can_name_files, numbered


def default_name(location: str) -> str:
    """The last part of a location that is no pattern, without its extensions."""
    parts = storage.redact(location).partition("::")[0].split("/")
    plain = next((part for part in reversed(parts) if part and not re.search(r"[*?]", part)), "")
    extension = r"jsonl?|ndjson|parquet|pq|arrow|feather|[ct]sv|te?xt|raw|tokens|md|zip|ya?ml|gz|zstd?|bz2|xz"
    stem = re.sub(rf"(\.({extension}))+$", "", plain.partition("@")[0], flags=re.IGNORECASE)
    return re.sub(r"[^\w.+-]+", "-", stem)[:60].strip(".+-") or "data"


def source_name(keys: Mapping[str, Any]) -> str:
    """That of a source with these keys, unless it gives one."""
    return default_name(keys.get("dataset") or keys["path"][0])


def check_name(name: str) -> None:
    if not can_name_files(name):
        raise UsageError(
            f"The name {name!r} cannot be part of a file's name. Use up to 100 letters, digits and _, "
            "with . + or - between them."
        )


def named_apart(sources: list[Source]) -> tuple[Source, ...]:
    """Each under its own name or its location's."""
    return numbered([replace(each, name=each.name or default_name(each.dataset or each.path[0])) for each in sources])
