"""What a format does, and the parts that formats share.

The examples of a stream lie end to end, with the end-of-text marker after each document. A token's place in
that stream is its position. A format's shard stores a window of positions: by default, those of its examples.

Under --pack, a *sequence* is a packed row, and a format that pads has positions for the padding too. Otherwise a
sequence is an example.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.batches.batch import INPUT_IDS, Batch
from corpusio.manifests.manifest import Layout, Manifest, Shard
from corpusio.messages.errors import DamagedFile
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage import Written

USUAL_LENGTH = 1024  # of a sequence in the lines that are printed, if the folder does not decide it
UNMASKED = "This folder is from a release whose padding %s learns. Prepare it again, with --overwrite."


class TextRow(Struct, omit_defaults=True, gc=False):
    text: str
    source: str
    language: str | None = None
    id: str | int | None = None
    input_ids: list[int] | None = None  # where ids were cut, so that `text` may be only their decoding
    fields: Any = None  # the kept ones, for a reader that asks. In a file they stand beside the others


class ShardBatches(Protocol):
    """A shard's examples, as often as a format cares to read them."""

    columns: set[str]  # those that they have, of corpusio.batches.columns
    tagged: bool  # whether documents have languages of their own
    fields: dict[str, Any]  # the type of each kept field

    def batches(self, *columns: str) -> Iterator[Batch]:
        """With some columns and token columns. A batch has whole sequences, without padding."""

    def lengths(self) -> np.ndarray:
        """Each sequence's tokens, padding included."""

    def tokens(self, window: range, column: str = INPUT_IDS) -> Iterator[np.ndarray]:
        """A token column at some positions, which may begin before the shard. Position -1 is an end-of-text marker.

        Over the shard's own extent, a block has whole sequences. Padding is 0 in every column but the ids.
        If no step gave a loss mask, that of packed rows is 1 on all but the padding.
        """


class Format:
    name: str  # also its folder
    readers: str  # who opens it
    token_columns: tuple[str, ...] = (INPUT_IDS,)  # those that it stores
    holds_fields = False
    keeps_apart = False  # whether a trainer gets each example by itself, unless they are packed
    pads = True  # whether it fills a packed row up
    is_bare = True  # whether a token column's values lie end to end in a file, as NumPy holds them

    def holds(self, token_column: str) -> bool:
        return token_column in self.token_columns

    @property
    def holds_ids(self) -> bool:
        return self.holds(INPUT_IDS)

    def needed_by(self, settings: PrepareSettings) -> str | None:
        """What a setting does that only this format heeds, if one is set."""
        return None

    def check(self, layout: Layout, examples: int, tokens: int) -> str | None:
        """Why its reader could not take a shard of this size, if it could not."""
        return None

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        raise NotImplementedError

    def path_of(self, shard: Shard, layout: Layout, token_column: str) -> str:
        return self.paths(shard, layout)[0]

    def extent(self, shard: Shard, layout: Layout) -> range:
        """The positions of the shard's examples."""
        return layout.extent(shard, self.pads)

    def window(self, shard: Shard, layout: Layout) -> range:
        return self.extent(shard, layout)

    def served(self, shard: Shard, layout: Layout) -> range:
        """The part of the window that its reader is known to hand to a trainer."""
        return self.window(shard, layout)

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        raise NotImplementedError

    def header_bytes(self, shard: Shard) -> int:
        """Before the window of a token column, if it `is_bare`."""
        return 0

    def read_ids(self, folder: str, shard: Shard, layout: Layout, skip: int = 0) -> Iterator[np.ndarray]:
        """The window's ids after the first `skip`, in blocks. Raises DamagedFile if its header or size is wrong."""
        path, tokens = self.paths(shard, layout)[0], len(self.window(shard, layout))
        return read_raw(folder, path, self.header_bytes(shard), tokens, layout.dtype, skip)

    def lists_examples(self, layout: Layout) -> bool:
        """Whether `read_examples` can tell."""
        return not layout.pack

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        """Each sequence's tokens."""
        raise NotImplementedError

    def read_examples(self, folder: str, shard: Shard, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """Each example's first position, counting padding, and its tokens."""
        lengths = self.read_lengths(folder, shard, layout).astype(np.int64)
        return shard.start + np.cumsum(lengths) - lengths, lengths

    def read_tokens(self, folder: str, shard: Shard, layout: Layout, column: str) -> Iterator[np.ndarray]:
        """The window of any other token column that it holds."""
        raise NotImplementedError

    def read_rows(self, folder: str, shard: Shard, layout: Layout, fields: tuple[str, ...] = ()) -> Iterator[TextRow]:
        """In place of `read_ids`, for a format that holds text."""
        raise NotImplementedError

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        """Raise DamagedFile unless what the shard stores of its sequences' bounds fits these lengths."""

    def check_packing(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray, opens: np.ndarray) -> None:
        """The same under --pack, given each example's length and whether it opens a packed row."""
        self.check_lengths(folder, shard, layout, np.full(shard.packed_rows, layout.pack, np.int32))

    def sidecar_paths(self, shard: Shard) -> list[str]:
        """The files that describe this shard together with others."""
        return []

    def sidecar(self, manifest: Manifest, layout: Layout, shards: list[Shard], path: str) -> bytes:
        """Such a file's contents, given all the shards that it describes."""
        raise NotImplementedError

    def annotate(self, manifest: Manifest, layout: Layout) -> None:
        """Enter what it has to record in a manifest that is about to be written."""

    def notes(self, folder: str, manifest: Manifest, layout: Layout) -> list[str]:
        """Its lines in the folder's summary."""
        return []

    def losses(self, manifest: Manifest) -> dict[str, int]:
        """Tokens that its reader will skip, by why."""
        return {}

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        """Python that opens a split of a local folder as `dataset`. Paths go in by repr, so that they stay text."""
        raise NotImplementedError

    def trainer_files(self, folder: str, manifest: Manifest, layout: Layout) -> dict[str, str]:
        """By name: the commands and settings with which a trainer learns a local folder's documents, and no padding."""
        return {}

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        """How these shards, though valid, can go wrong in a trainer."""
        return []


def write_blocks(folder: str, path: str, *parts: Iterable[bytes | np.ndarray]) -> Written:
    with storage.create(folder, path) as sink:
        for part in parts:
            for block in part:
                sink.write(block)
    return sink.written


def expect_start(folder: str, path: str, blocks: Iterable[bytes | np.ndarray], what: str, whole: bool = False) -> None:
    """Check that a file begins with these blocks or, if `whole`, consists of them."""
    with storage.open_in(folder, path) as stream:
        same = all(stream.read(len(data)) == data for data in (bytes(memoryview(block)) for block in blocks))  # type: ignore[arg-type]
        if not same or (whole and stream.read(1)):
            raise DamagedFile(path, f"its {what} does not match the manifest")


def read_numbers(folder: str, path: str, dtype: str, count: int, header: int = 0) -> np.ndarray:
    """Of a file that is checked."""
    with storage.open_in(folder, path) as stream:
        stream.seek(header)
        return np.frombuffer(stream.read(count * np.dtype(dtype).itemsize), dtype).astype(np.int64)


def read_raw(folder: str, path: str, header: int, tokens: int, dtype: str, skip: int = 0) -> Iterator[np.ndarray]:
    """The bare ids that follow `header` bytes, less the first `skip`."""
    with storage.open_in(folder, path) as stream:
        size, expected = stream.seek(0, 2), header + tokens * np.dtype(dtype).itemsize
        if size != expected:
            raise DamagedFile(
                path, f"it has {plural(size, 'bytes')}, not the {expected:,} of {plural(tokens, 'tokens')}"
            )
        stream.seek(header + skip * np.dtype(dtype).itemsize)
        while block := stream.read(1 << 20):
            yield np.frombuffer(block, dtype)


def skipping(blocks: Iterable[np.ndarray], skip: int) -> Iterator[np.ndarray]:
    for block in blocks:
        yield block[skip:]
        skip = max(0, skip - len(block))


def running_totals(lengths: np.ndarray, dtype: str, scale: int = 1, start: int = 0) -> Iterator[np.ndarray]:
    """start + scale * cumsum(lengths), in blocks, since a shard may hold tens of millions of examples."""
    for first in range(0, len(lengths), 1 << 20):
        totals = start + scale * np.cumsum(lengths[first : first + (1 << 20)], dtype=np.int64)
        start = int(totals[-1])
        yield totals.astype(dtype)
