"""Gzipped JSON lines: a row per example, and a metadata file per stream."""

from collections.abc import Iterator

import msgspec

from corpusio import storage
from corpusio.compression import compress
from corpusio.folders.manifest import Layout, Shard, to_json
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Content, DamagedFile, Format, TextRow
from corpusio.settings import MixSource
from corpusio.storage import Written


class Jsonl(Format):
    name = "jsonl"
    readers = "datasets, or anything that reads JSON lines"
    holds_ids = False
    shard_path = r"jsonl/[^/]+-\d{8,}\.jsonl\.gz"

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        return [f"jsonl/{shard.name}-{shard.split}-{shard.number:08d}.jsonl.gz"]

    def write(self, folder: str, shard: Shard, layout: Layout, content: Content) -> list[Written]:
        encoder = msgspec.json.Encoder()
        with storage.create(folder, self.paths(shard, layout)[0]) as sink, compress(sink, "gzip") as stream:
            for batch in content.batches("text", "source", "language", "id", "exact", "ids"):
                texts, sources, languages, ids = (column.to_pylist() for column in batch.columns[:4])
                rows = list(map(TextRow, texts, sources, languages, (id and msgspec.json.decode(id) for id in ids)))
                for number in (~batch["exact"].to_numpy(zero_copy_only=False)).nonzero()[0].tolist():
                    rows[number].input_ids = batch["ids"][number].values.to_numpy().tolist()
                stream.write(encoder.encode_lines(rows))
        return [sink.written]

    def read_rows(self, folder: str, shard: Shard, layout: Layout) -> Iterator[TextRow]:
        from isal import igzip, isal_zlib

        (path,) = self.paths(shard, layout)
        with storage.open(storage.join(folder, path)) as stream, igzip.open(stream) as lines:
            try:
                yield from map(msgspec.json.Decoder(TextRow).decode, lines)
            except (ValueError, EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
                raise DamagedFile(path, f"it cannot be read ({error})") from error

    def sidecar_path(self, shard: Shard) -> str:
        return f"jsonl/{shard.name}-{shard.split}-metadata.json"

    def sidecar(self, folder: PreparedFolder, shards: list[Shard]) -> bytes:
        return to_json(_metadata(folder, shards))

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return f"import tokenloom\n\ndataset = tokenloom.load({folder!r}, split={split!r})"


def _metadata(folder: PreparedFolder, stream: list[Shard]) -> dict[str, object]:
    split, names = stream[0].split, {name for shard in stream for name in shard.counts}
    sources = [source for source in folder.settings.sources if source.name in names]

    def described(values: list[str | None]) -> str | None:
        """The one value or, for a mix, the different ones."""
        return ", ".join(dict.fromkeys(filter(None, values))) or None

    def origin(source: MixSource) -> str | None:
        own = source.validation_split if split == "validation" else None
        return own or source.split or ("train" if source.dataset else None)

    return {
        "split": split,
        "unit_type": folder.layout.unit,
        "total_units": sum(shard.units for shard in stream),
        "num_examples": sum(shard.examples for shard in stream),
        "num_shards": len(stream),
        "language": described([source.language for source in sources]),
        "seed": folder.settings.seed,
        "source_dataset": described([source.dataset or source.name for source in sources]),
        "source_config": described([source.config for source in sources]),
        "source_split": described([origin(source) for source in sources]),
        "created_with_another_split": any(
            each.validation_units or each.validation_path or each.validation_split for each in folder.settings.sources
        ),
    }


FORMAT = Jsonl()
