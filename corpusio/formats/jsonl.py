"""Gzipped JSON lines: a row per example, and a metadata file per stream."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from corpusio import storage
from corpusio.compression import compress
from corpusio.folders.manifest import Layout, Manifest, Shard, to_json
from corpusio.formats.base import Content, DamagedFile, Format
from corpusio.storage import Written

_VALIDATION_KEYS = ("validation_units", "validation_path", "validation_split")


class Row(Struct, omit_defaults=True, gc=False):
    text: str
    source: str
    language: str | None = None
    id: str | int | None = None
    input_ids: list[int] | None = None  # where ids were cut, so that `text` may be only their decoding


class Jsonl(Format):
    name = "jsonl"
    readers = "datasets, or anything that reads JSON lines"
    holds_ids = False

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        return [f"jsonl/{shard.name}-{shard.split}-{shard.number:08d}.jsonl.gz"]

    def write(self, folder: str, shard: Shard, layout: Layout, content: Content) -> list[Written]:
        encoder = msgspec.json.Encoder()
        with storage.create(folder, self.paths(shard, layout)[0]) as sink, compress(sink, "gzip") as stream:
            for batch in content.batches("text", "source", "language", "id", "exact", "ids"):
                texts, sources, languages, ids = (column.to_pylist() for column in batch.columns[:4])
                rows = list(map(Row, texts, sources, languages, (id and msgspec.json.decode(id) for id in ids)))
                for number in (~batch["exact"].to_numpy(zero_copy_only=False)).nonzero()[0].tolist():
                    rows[number].input_ids = batch["ids"][number].values.to_numpy().tolist()
                stream.write(encoder.encode_lines(rows))
        return [sink.written]

    def read_rows(self, folder: str, shard: Shard, layout: Layout) -> Iterator[Row]:
        from isal import igzip, isal_zlib

        (path,) = self.paths(shard, layout)
        with storage.open(storage.join(folder, path)) as stream, igzip.open(stream) as lines:
            try:
                yield from map(msgspec.json.Decoder(Row).decode, lines)
            except (ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
                raise DamagedFile(path, f"it cannot be read ({error})") from error

    def sidecar_path(self, shard: Shard) -> str:
        return f"jsonl/{shard.name}-{shard.split}-metadata.json"

    def sidecar(self, manifest: Manifest, shards: list[Shard]) -> bytes:
        return to_json(_metadata(manifest, shards))

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return f"import tokenloom\n\ndataset = tokenloom.load({folder!r}, split={split!r})"


def _metadata(manifest: Manifest, stream: list[Shard]) -> dict[str, object]:
    assert manifest.layout is not None
    split, names = stream[0].split, {name for shard in stream for name in shard.counts}
    sources = [source for source in manifest.settings["sources"] if source["name"] in names]

    def described(values: list[str | None]) -> str | None:
        """The one value or, for a mix, the different ones."""
        return ", ".join(dict.fromkeys(filter(None, values))) or None

    def origin(source: dict) -> str | None:
        own = source.get("validation_split") if split == "validation" else None
        return own or source.get("split") or ("train" if source.get("dataset") else None)

    return {
        "split": split,
        "unit_type": manifest.layout.unit,
        "total_units": sum(shard.units for shard in stream),
        "num_examples": sum(shard.examples for shard in stream),
        "num_shards": len(stream),
        "language": described([source.get("language") for source in sources]),
        "seed": manifest.settings["seed"],
        "source_dataset": described([source.get("dataset") or source["name"] for source in sources]),
        "source_config": described([source.get("config") for source in sources]),
        "source_split": described([origin(source) for source in sources]),
        "created_with_another_split": any(
            source[key] for source in manifest.settings["sources"] for key in _VALIDATION_KEYS
        ),
    }
