"""Reading a prepared stream's ids by position, from any format that holds them."""

from collections.abc import Iterator

import numpy as np

from corpusio.folders.manifest import Layout, Manifest, Shard
from corpusio.formats import FORMATS
from corpusio.formats.base import DamagedFile


def id_formats(layout: Layout) -> list[str]:
    return [name for name in layout.formats if FORMATS[name].holds_ids]


def streams_of(manifest: Manifest, split: str) -> dict[str, list[Shard]]:
    """A split's shards, by the stream that they make up."""
    streams: dict[str, list[Shard]] = {}
    for shard in manifest.shards:
        if shard.split == split:
            streams.setdefault(shard.name, []).append(shard)
    return streams


class IdReader:
    """Reads on from a position of the stream whose shards are `shards`. Markers come after their documents."""

    def __init__(self, folder: str, layout: Layout, format: str, shards: list[Shard], position: int = 0) -> None:
        self._folder, self._layout, self._format = folder, layout, FORMATS[format]
        self.path = ""  # the file being read
        self._blocks = self._read(shards, position)
        self._rest = np.empty(0, layout.dtype)

    def _read(self, shards: list[Shard], position: int) -> Iterator[np.ndarray]:
        for shard in shards:
            window = self._format.window(shard, self._layout)
            if not window or window.stop <= position:
                continue
            self.path = self._format.paths(shard, self._layout)[0]
            at = max(window.start, position) if position > 0 else window.start  # a leading marker is read, to check it
            for block in self._format.read_ids(self._folder, shard, self._layout, at - window.start):
                if at == -1 and block[:1].tolist() != list(self._layout.suffix):
                    raise DamagedFile(self.path, "it does not begin with the end-of-text marker")
                yield block[max(0, position - at) :]
                at += len(block)
            if at != window.stop:
                raise DamagedFile(self.path, f"it holds {at - window.start:,} tokens, not {len(window):,}")
        if shards and self._format.window(shards[-1], self._layout).stop < shards[-1].start + shards[-1].tokens:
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
