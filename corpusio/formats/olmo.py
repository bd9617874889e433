"""OLMo-core: bare ids in X.npy, which has no NumPy header, each sequence's start and end in X.csv.gz, and X.mask."""

import glob
import gzip
import zlib
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from corpusio import storage
from corpusio.formats.base import UNMASKED, USUAL_LENGTH, ShardBatches, running_totals, write_blocks
from corpusio.formats.masked import MaskedFormat
from corpusio.manifests.manifest import Layout, Shard
from corpusio.messages.errors import DamagedFile
from corpusio.storage import Written
from corpusio.storage.compression import compress


def _bounds(lengths: np.ndarray) -> Iterator[bytes]:
    start = 0
    for ends in running_totals(lengths[lengths > 0], "<i8"):
        yield b"".join(b"%d,%d\n" % pair for pair in pairwise([start, *ends.tolist()]))
        start = int(ends[-1])


class Olmo(MaskedFormat):
    name = "olmo"
    readers = "OLMo-core"

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        stem = f"olmo/{shard.name}-{shard.split}-{shard.spelled(shard.number)}"
        return [f"{stem}.npy", f"{stem}.csv.gz", *[f"{stem}.mask"] * layout.has_mask]

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        data, bounds, *_ = self.paths(shard, layout)
        with storage.create(folder, bounds) as sink, compress(sink, "gzip") as stream:
            stream.writelines(_bounds(content.lengths()))
        ids = write_blocks(folder, data, content.tokens(self.window(shard, layout)))
        return [ids, sink.written, *self.write_mask(folder, shard, layout, content)]

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        with storage.open_in(folder, self.paths(shard, layout)[1]) as stream, gzip.open(stream, "rt") as lines:
            return np.diff(np.loadtxt(lines, np.int64, delimiter=",", usecols=1, ndmin=1), prepend=0)

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        path = self.paths(shard, layout)[1]
        with storage.open_in(folder, path) as stream, gzip.open(stream) as lines:
            try:
                same = all(lines.read(len(block)) == block for block in _bounds(lengths)) and not lines.read(1)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise DamagedFile(path, f"it cannot be read ({error})") from error
        if not same:
            raise DamagedFile(path, "its bounds are not those that the index lists")

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        """With a bos_token_id, OLMo-core would take only an end followed by a start for a boundary."""
        eos, files = layout.eos_id or 0, f"{glob.escape(folder)}/olmo/*-{split}-*"
        pad = eos if layout.pad_id is None else layout.pad_id
        kind = "NumpyFSLDatasetConfig" if layout.pack else "NumpyPackedFSLDatasetConfig"
        settings = [
            f"paths=sorted(glob({f'{files}.npy'!r}))",
            *[f"label_mask_paths=sorted(glob({f'{files}.mask'!r}))"] * layout.has_mask,
            f"tokenizer=TokenizerConfig(vocab_size={layout.max_id + 1}, eos_token_id={eos}, pad_token_id={pad})",
            f"dtype='uint{8 * layout.id_bytes}'",
            f"sequence_length={layout.pack or USUAL_LENGTH}",
            f"generate_doc_lengths={not layout.pack or layout.eos_parts_documents}",
            *["long_doc_strategy='fragment'", "use_array_if_local=False"] * (not layout.pack),
        ]
        return (
            f"from glob import glob\nfrom olmo_core.data import {kind}, TokenizerConfig\n\nconfig = {kind}(\n"
            + "".join(f"    {setting},\n" for setting in settings)
            + ")\ndataset = config.build()\ndataset.prepare()"
        )

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        return [UNMASKED % "OLMo-core"] if layout.pack and not layout.has_mask else []


FORMAT = Olmo()
