"""Where a folder's documents begin, and where its padding does. The index is needed only if nothing else tells."""

from typing import NamedTuple

import numpy as np

from corpusio import storage
from corpusio.folders import index
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import Format
from corpusio.manifests.manifest import INDEX_FOLDER, Layout, Shard
from corpusio.messages.errors import InputError


class Bounds(NamedTuple):
    """Of a shard. Under --pack every chunk counts as a document, since chunks lie apart."""

    filled: np.ndarray  # the tokens of each packed row
    starts: np.ndarray  # the positions at which documents begin, padding included, after a -1


class Markers:
    """What the ids themselves tell."""

    def __init__(self, folder: PreparedFolder) -> None:
        layout, sources = folder.layout, folder.settings.sources
        is_plain = not any(source.gives_special for source in sources)
        is_cut = bool(layout.pack) and any(shard.cut_documents for shard in folder.manifest.shards)
        self._layout, self._are_alike = layout, layout.prefix == layout.suffix
        # A release that left `beside` empty did not record whether text gives the end-of-text token.
        self._ends = layout.eos_parts_documents and (is_plain or layout.beside != (None, None))
        begins = bool(layout.prefix) and is_plain and not is_cut
        self.part_documents = begins or (self._ends and not self._are_alike)

    def opens(self, ids: np.ndarray) -> np.ndarray:
        """Whether each id begins a document. It may be wrong about the first."""
        after_end = np.append(False, ids[:-1] == self._layout.eos_id)
        if self._are_alike:
            return after_end & (ids == self._layout.bos_id)
        return after_end if self._ends else ids == self._layout.bos_id


def filled_by_ids(rows: np.ndarray, layout: Layout) -> np.ndarray:
    """How many of each packed row's ids are no padding. The first of a run of end-of-text tokens is a marker."""
    real = rows != layout.pad_id
    filled = (rows.shape[1] - real[:, ::-1].argmax(1)) * real.any(1)
    return np.minimum(filled + (layout.pad_id in layout.suffix), rows.shape[1])


def indexed(folder: PreparedFolder, shard: Shard, *names: str) -> dict[str, np.ndarray]:
    """Some columns of a shard's index, with `tokens`, `chunk` and a `position` that counts padding."""
    batches = list(folder.index(shard, ["tokens", "chunk", *["position"] * bool(folder.layout.pack), *names]))
    found = {name: np.concatenate([index.column(each, name) for each in batches]) for name in batches[0].schema.names}
    return {"position": shard.start + np.cumsum(found["tokens"]) - found["tokens"]} | found


def has_index(folder: PreparedFolder, shard: Shard) -> bool:
    return storage.stat(storage.join(folder.url, shard.index_path)) is not None


def read_bounds(folder: PreparedFolder, format: Format, shard: Shard) -> Bounds | None:
    """None if no file lists them."""
    layout, are_documents = folder.layout, folder.layout.pack or not folder.settings.max_length
    listing = [each for each in (format, *folder.id_formats) if are_documents and each.lists_examples(layout)]
    if format not in listing and has_index(folder, shard):
        columns = indexed(folder, shard, "source")
        begin = (columns["chunk"] == 0) | folder.rearranges(columns["source"]) | bool(layout.pack)
        starts, lengths = columns["position"][begin], columns["tokens"][begin]
    elif listing:
        starts, lengths = listing[0].read_examples(folder.checked(shard.files), shard, layout)
    else:
        return None
    filled = np.bincount(starts // layout.pack - shard.packed_before, lengths) if layout.pack else np.empty(0)
    return Bounds(filled.astype(np.int64), np.append(-1, starts[lengths > 0]).astype(np.int64))


def unknown_bounds(folder: PreparedFolder) -> InputError:
    return InputError(
        f"{folder.url} lacks {INDEX_FOLDER}/, and neither its markers nor its formats show where documents begin. "
        f"Copy {INDEX_FOLDER}/ too, or give the loader columns=['input_ids', 'labels']."
    )
