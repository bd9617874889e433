"""A prepared folder's settings against its account of what they gave. A manifest with no checksum has only this."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from corpusio.folders.prepared import PreparedFolder
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import PrepareSettings
from pipelines.prepare.plan import UNITS_PER_SHARD
from transforms.feeds import training_budgets

_WIDEST_CHARACTER = 4  # bytes
_MANY_CHUNKS = 8


def check_settings(folder: PreparedFolder) -> list[str]:
    return [*_check_budgets(folder), *_check_dropped(folder), *_check_shard_size(folder)]


def _check_budgets(folder: PreparedFolder) -> Iterator[str]:
    manifest, settings = folder.manifest, folder.settings
    try:
        budgets = training_budgets(settings)
    except (UsageError, ArithmeticError):
        yield "its weights and train_units cannot go together"
        return
    for source, account, budget in zip(settings.sources, manifest.sources, budgets, strict=True):
        train, validation = account.splits.get("train"), account.splits.get("validation")
        if train and train.asked != budget:
            yield f"its weights and train_units do not give the budget that {source.name} had"
        if validation:
            fits = source.has_validation and validation.asked == source.validation_units
        else:  # it may have its validation in an earlier folder, or be waiting for it
            fits = not source.validation_units or bool(manifest.after) or settings.only == "train"
        if not fits:
            yield f"its validation_units are not the budget that {source.name} had"


def _check_dropped(folder: PreparedFolder) -> Iterator[str]:
    """Each document that was read is in a shard or has a reason. Some folders give only a bound."""
    manifest, held = folder.manifest, Counter[str]()
    for shard in manifest.shards:
        held.update({name: shard.rows_of(name) for name in shard.counts})
    for source, account in zip(folder.settings.sources, manifest.sources, strict=True):
        dropped, read = sum(sum(each.dropped.values()) for each in account.splits.values()), account.rows.documents
        repeats = (source.epochs or source.max_epochs) > 1
        lost = read - dropped - held[source.name]
        if dropped > read or (lost < 0 and not repeats) or (lost > 0 and not folder.settings.only):
            yield f"{source.name}'s documents in shards and dropped are not the {read:,} that were read"


def _check_shard_size(folder: PreparedFolder) -> Iterator[str]:
    """A long example can make fewer shards, but nothing makes more."""
    size = folder.settings.units_per_shard or UNITS_PER_SHARD[folder.layout.unit]
    for (split, name), shards in folder.manifest.streams().items():
        units = sum(shard.units + shard.padding_tokens for shard in shards)
        if len(shards) > max(1, -(-units // size)):
            yield f"{name} {split} has more shards than its units_per_shard gives"


def fits_max_length(settings: PrepareSettings, columns: dict[str, np.ndarray], cut: np.ndarray) -> bool:
    """Whether some examples of an index were cut as the settings say. Those that are `cut` end for want of room."""
    length = settings.pack or settings.max_length
    if length is None or settings.unit not in columns:
        return length is None and not cut.any() and not settings.drop_remainder
    units, full = columns[settings.unit], cut | settings.drop_remainder
    if settings.unit == "bytes":  # a cut keeps a character whole
        return bool(
            (units <= max(length, _WIDEST_CHARACTER)).all() and (units[full] > length - _WIDEST_CHARACTER).all()
        )
    if settings.unit == "words" and not settings.drop_remainder:
        # A dictionary or a long word can make a chunk short, but not many by more than a word.
        return bool((units <= length).all() and (full.sum() < _MANY_CHUNKS or units.max() >= length - 1))
    return bool((units <= length).all() and (units[full] == length).all())
