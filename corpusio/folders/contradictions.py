"""Where a manifest disagrees with itself. Whatever reads a folder may rely on one that does not."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec.structs import astuple

from corpusio.formats import FORMATS, shard_paths
from corpusio.manifests.manifest import Counts, Layout, Manifest, Shard
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import ExportSettings, PrepareSettings
from corpusio.settings.storing import restored


def contradictions(url: str, manifest: Manifest, each_shard: bool = True) -> list[str]:
    """Settings that cannot be read at all are an error."""
    if manifest.kind == "export":
        restored(manifest.settings, ExportSettings, url)
        return [*_in_streams(manifest), *_in_export(manifest)]
    settings = restored(manifest.settings, PrepareSettings, url)
    if (layout := manifest.layout) is None:
        return ["it has no layout"]
    if not {shard.split for shard in manifest.shards} <= set(manifest.splits) <= {"train", "validation"}:
        return ["its splits are not those of its shards"]
    return list(_in_layout(manifest, layout, settings)) or [
        *_in_streams(manifest),
        *(each for shard in manifest.shards * each_shard for each in shard_contradictions(manifest, layout, shard)),
        *_in_splits(manifest, layout),
    ]


def _in_streams(manifest: Manifest) -> Iterator[str]:
    for (split, name), shards in manifest.streams().items():
        tokens = rows = 0
        for number, shard in enumerate(shards):
            if (shard.number, shard.of, shard.start, shard.packed_before) != (number, len(shards), tokens, rows):
                yield f"the shards of {name} {split} do not follow on from one another"
                break
            tokens, rows = tokens + shard.tokens, rows + shard.packed_rows
    for source in manifest.sources:
        if source.rows.documents < 0 or source.pieces_read > source.pieces:
            yield f"what it says was read of {source.name} does not add up"


def _in_export(manifest: Manifest) -> Iterator[str]:
    rows = Counter[str]()
    for shard in manifest.shards:
        rows[shard.name] += shard.examples
        if len(shard.files) != 1:
            yield f"it does not list the file of {shard.name} shard {shard.number}"
    for source in manifest.sources:
        held, documents = rows.pop(source.name, 0), source.rows.documents
        if held != documents + source.rows.empty and not (source.funnel and held == documents):  # as under --step
            yield f"{source.name}'s shards hold {plural(held, 'rows')}, not all that were read"
    if rows or manifest.layout:
        yield "its shards are not those of an export of its sources"


def _in_layout(manifest: Manifest, layout: Layout, settings: PrepareSettings) -> Iterator[str]:
    markers = settings.markers
    if markers == "auto" and (settings.pack or not any(FORMATS[name].holds_ids for name in layout.formats)):
        markers = "eos" if settings.pack else "none"
    agrees = {
        "format": settings.format == layout.formats != (),
        "unit": settings.unit == layout.unit,
        "markers": layout.markers == markers or (settings.markers, layout.markers) == ("auto", "both"),
        "block_size": settings.block_size == layout.block_size != 0,
        "pack": settings.pack == layout.pack != 0,
        "pad_token": layout.pad_id is not None or not (layout.pack and any(FORMATS[f].pads for f in layout.formats)),
        "tokenizer": bool(settings.tokenizer) == bool(manifest.tokenizer),
        "keep_fields": _is_type(manifest.fields or {}),
        "train_on": layout.masks_text or not any(source.masked for source in settings.sources),
        "sources": [each.name for each in settings.sources] == [each.name for each in manifest.sources],
    }
    yield from (f"the setting {name} does not fit the rest of it" for name, fits in agrees.items() if not fits)
    marked = {"none": 0, "both": 2}.get(layout.markers, 1)
    ids = [*layout.prefix, *layout.suffix, *filter(None, [layout.pad_id])]
    if len(layout.prefix + layout.suffix) != marked or max(ids, default=0) > layout.max_id:
        yield "its layout lacks a marker, or has one beyond the last id"


def _is_type(fields: dict[str, Any]) -> bool:
    from corpusio.batches.field_types import arrow_type

    try:
        arrow_type(fields)
    except (LookupError, TypeError):
        return False
    return True


def shard_contradictions(manifest: Manifest, layout: Layout, shard: Shard) -> Iterator[str]:
    name, total = f"{shard.name} {shard.split} shard {shard.number}", sum(shard.counts.values(), Counts())
    if shard.digits > 20 or [file.path for file in shard.files] != shard_paths(shard, layout):
        yield f"it does not list the files of {name}"
    fits = (
        all((each.tokens is None) == (manifest.tokenizer is None) for each in shard.counts.values())
        and all((n or 0) >= 0 for each in (*shard.counts.values(), *shard.languages.values()) for n in astuple(each))
        and (shard.tokens, shard.units) == (total.tokens or 0, getattr(total, layout.unit) or 0)
        and shard.examples >= max(total.documents, 1)
        and shard.packed_rows * (layout.pack or 0) == (shard.tokens if layout.pack else 0) + shard.padding_tokens
    )
    if not fits:
        yield f"the counts of {name} do not add up"


def _in_splits(manifest: Manifest, layout: Layout) -> Iterator[str]:
    held, shards = defaultdict[tuple[str, str], int](int), Counter(shard.split for shard in manifest.shards)
    for shard in manifest.shards:
        for name, counts in shard.counts.items():
            held[shard.split, name] += getattr(counts, layout.unit) or 0
    if not shards or any(shard.split_of != shards[shard.split] for shard in manifest.shards):
        yield "it does not list all of its shards"
    if (manifest.padding_tokens or 0) != sum(shard.padding_tokens for shard in manifest.shards):
        yield "its padding is not that of its shards"
    for source in manifest.sources:
        for split, account in source.splits.items():
            units = held.pop((split, source.name), 0)
            if units != account.got or account.asked not in (None, units + account.shortfall):
                yield f"{source.name}'s {split} shards hold {plural(units, layout.unit)}, not its budget"
    yield from (f"it has no account of {name}'s {split} shards" for split, name in held)
