"""Reading a prepared folder's ids, from any format that holds them."""

from collections.abc import Iterator

import numpy as np

from corpusio.batches.batch import INPUT_IDS
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format, skipping
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import DamagedFile
from corpusio.messages.phrases import plural


class IdReader:
    """Reads on from a position of the stream whose shards are `shards`. Markers come after their documents."""

    def __init__(
        self, folder: PreparedFolder, format: Format, shards: list[Shard], position: int, column: str = INPUT_IDS
    ) -> None:
        """It can read another token column too."""
        self._folder, self._layout, self._format, self._column = folder, folder.layout, format, column
        self.path = ""  # the file being read
        self._blocks = self._read(shards, position)
        self._rest = np.empty(0, folder.layout.token_types[column])

    def _blocks_of(self, shard: Shard, skip: int) -> Iterator[np.ndarray]:
        url = self._folder.checked(shard.files)
        if self._column == INPUT_IDS:
            return self._format.read_ids(url, shard, self._layout, skip)
        return skipping(self._format.read_tokens(url, shard, self._layout, self._column), skip)

    def _read(self, shards: list[Shard], position: int) -> Iterator[np.ndarray]:
        for shard in shards:
            window = self._format.window(shard, self._layout)
            if not window or window.stop <= position:
                continue
            self.path = self._format.path_of(shard, self._layout, self._column)
            at = max(window.start, position) if position > 0 else window.start  # a leading marker is read, to check it
            for block in self._blocks_of(shard, at - window.start):
                if at == -1 and block[:1].tolist() != list(self._layout.suffix):
                    raise DamagedFile(self.path, "it does not begin with the end-of-text marker")
                yield block[max(0, position - at) :]
                at += len(block)
            if at != window.stop:
                raise DamagedFile(self.path, f"it holds {plural(at - window.start, 'tokens')}, not {len(window):,}")
        if (
            shards
            and self._format.window(shards[-1], self._layout).stop < self._format.extent(shards[-1], self._layout).stop
        ):
            yield np.array(self._layout.suffix, self._layout.dtype)  # this format stores it before the first document

    def take(self, count: int) -> np.ndarray:
        """The next `count` ids, or as many as the stream has left."""
        blocks, size = [self._rest], len(self._rest)
        while size < count and (block := next(self._blocks, None)) is not None:
            blocks.append(block)
            size += len(block)
        ids = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
        self._rest = ids[count:]
        return ids[:count]


def example_ids(folder: PreparedFolder, shard: Shard) -> Iterator[np.ndarray]:
    """Each example's ids, markers included, from a format that holds them."""
    format = min(folder.id_formats, key=lambda each: not each.pads)  # one that need not be decompressed
    reader = IdReader(folder, format, folder.onward(shard), at := format.extent(shard, folder.layout).start)
    for batch, starts in zip(folder.index(shard, ["tokens"]), folder.positions(shard, format), strict=True):
        for start, count in zip(starts.tolist(), batch["tokens"].to_pylist(), strict=True):
            yield reader.take(start - at + count)[start - at :]
            at = start + count
