"""Formats that keep a loss mask beside the ids, in a file with a byte for each token: 1 where it carries loss."""

from collections.abc import Iterator

import numpy as np

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK
from corpusio.formats.base import Format, ShardBatches, read_raw, write_blocks
from corpusio.manifests.manifest import Layout, Shard
from corpusio.messages.errors import DamagedFile
from corpusio.storage import Written


class MaskedFormat(Format):
    """If the layout has a mask, that is the last of a shard's `paths`."""

    token_columns = (INPUT_IDS, LOSS_MASK)

    def path_of(self, shard: Shard, layout: Layout, token_column: str) -> str:
        return self.paths(shard, layout)[-1 if token_column == LOSS_MASK else 0]

    def write_mask(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        if not layout.has_mask:
            return []
        return [
            write_blocks(folder, self.paths(shard, layout)[-1], content.tokens(self.window(shard, layout), LOSS_MASK))
        ]

    def read_tokens(self, folder: str, shard: Shard, layout: Layout, column: str) -> Iterator[np.ndarray]:
        path, tokens = self.paths(shard, layout)[-1], len(self.window(shard, layout))
        return read_raw(folder, path, 0, tokens, layout.token_columns.get(column, "u1"))

    def check_packing(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray, opens: np.ndarray) -> None:
        super().check_packing(folder, shard, layout, lengths, opens)
        filled, at = np.add.reduceat(lengths, opens.nonzero()[0]), 0
        for mask in self.read_tokens(folder, shard, layout, LOSS_MASK) if layout.has_mask else ():
            rows, places = np.divmod(np.arange(at, at := at + len(mask)), layout.pack or 1)
            real = places < filled.take(rows, mode="clip")
            if (mask > real if layout.masks_text else mask != real).any():
                raise DamagedFile(self.paths(shard, layout)[-1], "it does not mask the padding that the index lists")
