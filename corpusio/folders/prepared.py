"""A prepared folder: its settings and shards, and each shard's index and rows."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from corpusio import storage
from corpusio.batches.columns import HASH
from corpusio.folders import index
from corpusio.folders.contradictions import shard_contradictions
from corpusio.folders.opening import find_manifest, refuse_damaged, with_ids
from corpusio.folders.parts import all_hashes
from corpusio.formats import FORMATS
from corpusio.formats.base import Format, TextRow
from corpusio.manifests.manifest import MANIFEST, TOKENIZER_FOLDER, FileVersion, Manifest, Shard, check_paths
from corpusio.messages.errors import DamagedFile
from corpusio.settings.jobs import TEXT_FORMAT, PrepareSettings
from corpusio.settings.storing import restored
from corpusio.storage import Written

TOKENIZER_FILE = f"{TOKENIZER_FOLDER}/tokenizer.json"


class PreparedFolder:
    """It holds nothing open, so it can be sent to workers."""

    def __init__(self, url: str, manifest: Manifest, *, checks: bool = True) -> None:
        """Only verify, which has already checked every file and goes on past a fault, turns `checks` off."""
        assert manifest.layout is not None  # or it contradicts itself, and was not opened
        self.url, self.manifest, self.layout = url, manifest, manifest.layout
        self.settings = restored(manifest.settings, PrepareSettings, storage.join(url, MANIFEST))
        self.formats = [FORMATS[name] for name in self.layout.formats]
        self.id_formats = [each for each in self.formats if each.holds_ids]
        self.default_format = (self.id_formats or self.formats)[0]  # the one whose offsets are meant
        self.has_text = TEXT_FORMAT in self.layout.formats
        self.with_fim = {source.name for source in self.settings.sources if source.fim}
        self._streams, self._checks = manifest.streams(), checks

    @classmethod
    def find(cls, url: str) -> "PreparedFolder | None":
        """None for anything else, and for what is on the web or the Hub."""
        manifest = None if storage.is_read_only(url) else find_manifest(url)
        return cls(url, manifest) if manifest and manifest.kind == "prepare" else None

    def checked(self, files: Sequence[Written]) -> str:
        """Its URL, for reading some of its files. Each is checked against the manifest when it is opened."""
        return storage.Checked.of(self.url, files) if self._checks else self.url

    def read(self, path: str) -> bytes:
        """A file that belongs to no shard."""
        with storage.open_in(self.checked([*self.manifest.files, *self.manifest.evidence]), path) as stream:
            return stream.read()

    def shards(self, split: str) -> list[Shard]:
        return self.manifest.shards_of(split)

    def streams(self, split: str) -> dict[str, list[Shard]]:
        """A split's shards, by the name of the stream that they make up."""
        return {name: shards for (own, name), shards in self._streams.items() if own == split}

    def streams_in_order(self, split: str) -> dict[str, list[Shard]]:
        """As their files' names follow one another in the default format, which is how offsets count."""

        def first_path(stream: tuple[str, list[Shard]]) -> str:
            return next((path for shard in stream[1] for path in self.default_format.paths(shard, self.layout)), "")

        return dict(sorted(self.streams(split).items(), key=first_path))

    def offsets_in(self, stream: list[Shard]) -> int:
        """Its positions in the default format, less any at its end that the format's reader skips."""
        format, last = self.default_format, (stream[-1], self.layout)
        return format.extent(*last).stop - len(format.window(*last)) + len(format.served(*last))

    def check_shard(self, shard: Shard) -> None:
        """For a reader that opened the manifest without `each_shard`."""
        check_paths(storage.join(self.url, MANIFEST), [file.path for file in shard.files])
        refuse_damaged(self.url, list(shard_contradictions(self.manifest, self.layout, shard)))

    def onward(self, shard: Shard) -> list[Shard]:
        """The shard, and those after it in its stream."""
        return self._streams[shard.split, shard.name][shard.number :]

    def packed_with(self, shard: Shard) -> list[Shard]:
        """Those that share a packing window with it, and so may hold its documents' other chunks. It is one of them."""
        (start, stop), stream = shard.windows, self._streams[shard.split, shard.name]
        return [each for each in stream if start < each.packed_before + each.packed_rows and each.packed_before < stop]

    def input(self, source: str, file: int) -> FileVersion:
        """The one that a row of the index points at."""
        inputs = next((each.inputs for each in self.manifest.sources if each.name == source), [])
        if file >= len(inputs):
            raise DamagedFile(MANIFEST, f"it lacks an input of {source} that the index names")
        return inputs[file]

    def index(self, shard: Shard, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        batches = index.read(self.checked(shard.files), shard, columns)
        has_ids = self.has_text and any(source.id_field for source in self.settings.sources)
        return with_ids(batches, self.rows_from(shard, 0)) if has_ids and "id" in (columns or ()) else batches

    def positions(self, shard: Shard, format: Format | None = None) -> Iterator[np.ndarray]:
        """In step with the batches of `index`: each example's first position in its stream.

        Padding counts if the format, by default the `default_format`, stores it.
        """
        if self.layout.pack and (format or self.default_format).pads:
            yield from (index.column(batch, "position") for batch in self.index(shard, ["position"]))
            return
        position = shard.start
        for batch in self.index(shard, ["tokens"]):
            ends = position + np.cumsum(tokens := index.column(batch, "tokens"))
            yield ends - tokens
            position = int(ends[-1])

    def rearranges(self, sources: np.ndarray) -> np.ndarray:
        """Whether each example is of a source with --fim. Then it has its own markers, even as a chunk."""
        return np.isin(sources, list(self.with_fim))

    def hashes(self, shard: Shard) -> np.ndarray:
        """Those of the documents that its examples are from, and of their parts."""
        hashes = [all_hashes(batch)[1] for batch in self.index(shard, ["hash", "chunk", "parts"])]
        return np.concatenate([np.empty(0, HASH), *hashes])

    def text_path(self, shard: Shard) -> str:
        return FORMATS[TEXT_FORMAT].paths(shard, self.layout)[0]

    def rows(self, shard: Shard, fields: tuple[str, ...] = ()) -> Iterator[TextRow]:
        return FORMATS[TEXT_FORMAT].read_rows(self.checked(shard.files), shard, self.layout, fields)

    def rows_from(self, shard: Shard, number: int, fields: tuple[str, ...] = ()) -> Iterator[TextRow]:
        """For a reader that takes a row for each example in the index, so that running out is an error."""
        yield from islice(self.rows(shard, fields), number, None)
        raise DamagedFile(self.text_path(shard), "it has fewer rows than the manifest counts")

    def tokenizer_bytes(self) -> bytes:
        """The folder's own tokenizer.json, so that nothing is fetched."""
        data = self.read(TOKENIZER_FILE)
        if not self.manifest.tokenizer or hashlib.sha256(data).hexdigest() != self.manifest.tokenizer.sha256:
            raise DamagedFile(storage.join(self.url, TOKENIZER_FILE), "the shards were made with another tokenizer")
        return data

    def sidecars(self) -> dict[str, bytes]:
        """Every file that follows from the manifest."""
        described: dict[tuple[Format, str], list[Shard]] = {}
        for format in self.formats:
            for shard in self.manifest.shards:
                for path in format.sidecar_paths(shard):
                    described.setdefault((format, path), []).append(shard)
        return {
            path: format.sidecar(self.manifest, self.layout, shards, path)
            for (format, path), shards in described.items()
        }

    def cautions(self) -> list[str]:
        """What to know before handing it to a trainer."""
        return [line for format in self.formats for line in format.cautions(self.layout, self.manifest.shards)]
