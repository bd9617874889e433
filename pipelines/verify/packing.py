"""What verify checks of a packed shard besides: that its examples lie in rows, and that padding fills those."""

import numpy as np

from corpusio.folders.ids import IdReader
from corpusio.manifests.manifest import Layout, Shard
from corpusio.messages.errors import DamagedFile


def unpadded(reader: IdReader, real: np.ndarray, layout: Layout) -> np.ndarray:
    """Reads on over positions that are each real or padding."""
    if len(ids := reader.take(len(real))) < len(real):
        raise DamagedFile(reader.path, "it ends before the packed rows that the index lists")
    if (ids[~real] != layout.pad_id).any():
        raise DamagedFile(reader.path, f"its padding is not all id {layout.pad_id}")
    return ids[real]


class PackingCheck:
    def __init__(self, shard: Shard, layout: Layout) -> None:
        self._shard, self._layout, self._size = shard, layout, layout.pack or 0
        self._end = layout.extent(shard).start  # of the examples so far
        self._cut, self._opens = 0, [np.empty(0, bool)]

    def real_tokens(self, columns: dict[str, np.ndarray], full: np.ndarray) -> np.ndarray:
        """For each position up to the end of the index's next examples, whether it is no padding.

        Those that are `full` must fill a row.
        """
        starts, lengths, size = columns["position"], columns["tokens"], self._size
        gaps, opens = starts - np.append(self._end, (starts + lengths)[:-1]), starts % size == 0
        astray = (gaps < 0) | (gaps >= np.where(opens, size, 1)) | (starts % size + lengths > size) | (lengths < 1)
        if astray.any() or (lengths[full] != size).any():
            raise DamagedFile(self._shard.index_path, f"its examples do not lie in rows of {size:,} tokens")
        self._end = int(starts[-1] + lengths[-1])
        self._cut += int(((columns["chunk"] == 0) & ~columns["last"]).sum())
        self._opens.append(opens)
        return np.repeat(np.tile([False, True], len(starts)), np.column_stack([gaps, lengths]).ravel())

    @property
    def opens(self) -> np.ndarray:
        """Whether each example begins a packed row."""
        return np.concatenate(self._opens)

    def fits_manifest(self) -> bool:
        shard, rows = self._shard, int(self.opens.sum())
        found = rows, rows * self._size - shard.tokens, self._cut
        return found == (shard.packed_rows, shard.padding_tokens, shard.cut_documents)

    def check_end(self, reader: IdReader) -> None:
        """The padding of the last row."""
        unpadded(reader, np.zeros(-self._end % self._size, bool), self._layout)
