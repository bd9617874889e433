"""What verify checks of a loss mask: that all formats have the same one, and that it fits the index and settings."""

import numpy as np

from corpusio.batches.batch import LOSS_MASK, offsets
from corpusio.folders.ids import IdReader
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import DamagedFile


class MaskCheck:
    """It keeps step with a shard's index."""

    def __init__(self, folder: PreparedFolder, shard: Shard) -> None:
        self._shard, self._layout = shard, folder.layout
        self._masked = [source.name for source in folder.settings.sources if source.masked]
        self.readers = {
            format: IdReader(folder, format, [shard], format.extent(shard, folder.layout).start, LOSS_MASK)
            for format in folder.id_formats
            if folder.layout.masks_text
        }

    def check_index(self, columns: dict[str, np.ndarray]) -> None:
        if not self._masked:
            return
        masked, path = np.isin(columns["source"], self._masked), self._shard.index_path
        if ((columns["chunk"] > 0) | ~columns["last"] | columns["truncated"])[masked].any():
            raise DamagedFile(path, "a masked example was cut")
        if (columns["trained_tokens"] != columns["tokens"])[~masked].any():
            raise DamagedFile(path, "a source that is not masked has tokens without loss")

    def take(
        self, format: Format, columns: dict[str, np.ndarray], real: np.ndarray | None, others: dict[str, np.ndarray]
    ) -> None:
        """The mask of the next examples. `real` tells them from padding. It joins the `others`, by their files."""
        reader, bounds = self.readers[format], offsets(columns["tokens"])
        real = real if real is not None and format.pads else np.ones(bounds[-1], bool)
        if len(mask := reader.take(len(real))) < len(real) or (mask > real).any():
            raise DamagedFile(reader.path, "it does not mask the padding that the index lists")
        if (np.diff(offsets(mask := mask[real])[bounds]) != columns["trained_tokens"]).any():
            raise DamagedFile(reader.path, "its loss mask does not cover the tokens that the index counts")
        if other := next((path for path, own in others.items() if (own != mask).any()), None):
            raise DamagedFile(reader.path, f"its loss mask is not that of {other}")
        others[reader.path] = mask
