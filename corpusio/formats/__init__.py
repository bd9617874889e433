"""The output formats. A new one is a module here and a line in this table."""

from corpusio.folders.manifest import Manifest, Shard
from corpusio.formats.base import Format
from corpusio.formats.datatrove import Datatrove
from corpusio.formats.jsonl import Jsonl
from corpusio.formats.litdata import LitData
from corpusio.formats.llmc import Llmc
from corpusio.formats.megatron import Megatron
from corpusio.formats.parquet import Parquet

FORMATS: dict[str, Format] = {
    each.name: each
    for each in (
        Jsonl(),
        Llmc(),
        LitData(),
        Megatron(),
        Parquet(),
        Datatrove(),
    )
}


def sidecars(manifest: Manifest) -> dict[str, bytes]:
    """Every file of a prepared folder that follows from its manifest."""
    assert manifest.layout is not None
    described: dict[tuple[str, str], list[Shard]] = {}
    for name in manifest.layout.formats:
        for shard in manifest.shards:
            if path := FORMATS[name].sidecar_path(shard):
                described.setdefault((name, path), []).append(shard)
    return {path: FORMATS[name].sidecar(manifest, shards) for (name, path), shards in described.items()}


def cautions(manifest: Manifest) -> list[str]:
    """What to know before handing a prepared folder to a trainer."""
    assert manifest.layout is not None
    return [
        line for name in manifest.layout.formats for line in FORMATS[name].cautions(manifest.layout, manifest.shards)
    ]
