"""A trained tokenizer's folder, and the record in it by which a rerun knows its own work."""

from typing import Any

import msgspec
import xxhash
from msgspec import Struct

from corpusio import storage
from corpusio.errors import UsageError
from corpusio.folders.manifest import FORMAT_VERSION, to_json
from corpusio.storage import Written
from pipelines.engine.records import intact
from pipelines.results import TrainedTokenizer
from pipelines.train_tokenizer.fit import Files

RECORD = "training.json"
_FILES = ("tokenizer_config.json", "tokenizer.json")
_OVERRIDING = ("special_tokens_map.json", "added_tokens.json")  # an earlier tokenizer's would apply to the new one
_NEWER = (
    *("where", "language_field", "chat_field", "chat_template", "chat", "allow_special", "epochs"),
    *("join_lists", "records_field", "no_header", "quoting"),
)


class TrainingRecord(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    fingerprint: str  # of the settings and the inputs' versions
    settings: dict[str, Any]
    libraries: dict[str, str]
    result: TrainedTokenizer
    files: list[Written] = []


def as_first_stored(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the sources' newer keys where they are unused, so that an earlier release's fingerprint still fits."""
    sources = [
        {key: value for key, value in each.items() if value not in (None, False) or key not in _NEWER}
        for each in settings["sources"]
    ]
    return settings | {"sources": sources}


def earlier(folder: str, fingerprint: str, overwrite: bool) -> tuple[TrainingRecord, Files] | None:
    """What the same training left in the folder, if anything. Another tokenizer there needs `overwrite`."""
    if overwrite or storage.stat(storage.join(folder, "tokenizer.json")) is None:
        return None
    entry = storage.stat(storage.join(folder, RECORD))
    try:
        record = msgspec.json.decode(storage.read(entry), type=TrainingRecord) if entry else None
    except msgspec.DecodeError:
        record = None
    if not (
        record
        and record.fingerprint == fingerprint
        and tuple(file.path for file in record.files) == _FILES
        and intact(folder, record.files)
    ):
        raise UsageError(
            f"{folder} holds another tokenizer, or one trained on other input or settings. "
            "Add --overwrite to replace it, or choose another --output."
        )
    return record, {name: storage.read(storage.join(folder, name)) for name in _FILES}


def save(folder: str, record: TrainingRecord, files: Files) -> None:
    """tokenizer.json goes first and comes last, so that a half-written folder does not load."""
    stale = (storage.join(folder, name) for name in ("tokenizer.json", *_OVERRIDING))
    storage.delete([url for url in stale if storage.stat(url)])
    written = [Written(name, len(files[name]), xxhash.xxh3_128_hexdigest(files[name])) for name in _FILES]
    storage.write(folder, RECORD, to_json(msgspec.structs.replace(record, files=written)))
    for name in _FILES:
        storage.write(folder, name, files[name])
