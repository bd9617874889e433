"""A chain: the prepared folders that a job continues under --after, and what their indexes say of each text."""

import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from corpusio import storage
from corpusio.batches.columns import row_type
from corpusio.folders import index
from corpusio.folders.parts import begun, continued
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import INDEX_FOLDER, MANIFEST, Link, Shard
from corpusio.messages.errors import InputError, UsageError
from corpusio.messages.phrases import plural

# Of a text: how often it was trained on, and whether training and validation hold it. Under --seen, training can
# hold a text that was never reached.
USE = row_type("hash", used="<u4", in_training=bool, in_validation=bool)


class IndexedShard(NamedTuple):
    folder: PreparedFolder
    shard: Shard
    seen_to: int | None = None  # the position in its stream at which training stopped
    any_chunk: bool = False  # whether a text counts as used once any of its chunks is, and not only its first

    @property
    def file(self) -> storage.Written:
        return self.shard.files[-1]

    def uses(self) -> Iterator[np.ndarray]:
        """A USE row for each document that begins in it. Of a group, each part counts as one."""
        batches = self.folder.index(self.shard, ["hash", "chunk", "parts", "document"])
        reached = np.concatenate([np.empty(0, "<u8"), *self._reached_by_later_chunks()])
        for batch, positions in zip(batches, self.folder.positions(self.shard), strict=True):
            examples, starts, hashes = begun(batch)
            rows = self._held(hashes)
            rows["used"] = rows["in_training"] & (self.seen_to is None or positions[examples] + starts < self.seen_to)
            if len(reached):
                rows["used"] |= np.isin(_copies(index.column(batch, "document")[examples], hashes), reached)
            yield rows

    def _reached_by_later_chunks(self) -> Iterator[np.ndarray]:
        """Packing may put one before the stop, and its text's start after it. To write that again would repeat it."""
        folder, stop = self.folder, self.seen_to
        if not self.any_chunk or stop is None or folder.default_format.extent(self.shard, folder.layout).stop <= stop:
            return
        for shard in folder.packed_with(self.shard):
            if folder.default_format.extent(shard, folder.layout).start < stop:
                batches = folder.index(shard, ["hash", "chunk", "parts", "document"])
                for batch, positions in zip(batches, folder.positions(shard), strict=True):
                    later = batch.filter((positions < stop) & (index.column(batch, "chunk") > 0))
                    yield _copies(index.column(later, "document"), continued(later))

    def groups(self) -> Iterator[np.ndarray]:
        """A USE row for each of its groups. Only their parts count as used."""
        for batch in self.folder.index(self.shard, ["hash", "group"]) if self.shard.parts else ():
            yield self._held(np.unique(index.column(batch, "hash")[index.column(batch, "group").astype(bool)]))

    def _held(self, hashes: np.ndarray) -> np.ndarray:
        rows = np.zeros(len(hashes), USE)
        rows["hash"], rows["in_training" if self.shard.split == "train" else "in_validation"] = hashes, True
        return rows


def _copies(documents: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """A number for each copy of a text in a packed stream, where it may have several epochs."""
    return np.ascontiguousarray(hashes).view("<u8")[::2] + documents.astype("<u8")


def add_uses(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows with USE's columns: one for each text, ascending by hash, and which of those each row's is."""
    hashes, texts = np.unique(rows["hash"], return_inverse=True)
    totals = np.empty(len(hashes), USE)
    totals["hash"] = hashes
    for name in ("used", "in_training", "in_validation"):
        totals[name] = np.bincount(texts, rows[name], len(hashes))
    return totals, texts


class Phase(NamedTuple):
    """A folder of a chain."""

    folder: PreparedFolder
    seen: int | None  # how many of its training tokens were trained on, if not all
    all_read: bool = True  # as in a Link

    def shards(self) -> list[IndexedShard]:
        folder, stops, any_chunk = self.folder, self.stops(), self.all_read and bool(self.folder.layout.pack)
        return [IndexedShard(folder, s, stops.get((s.split, s.name)), any_chunk) for s in folder.manifest.shards]

    def stops(self) -> dict[tuple[str, str], int]:
        """The position at which training stopped, by split and stream. A stream that it went past counts whole."""
        if (left := self.seen) is None:
            return {}
        format, layout, stops = self.folder.default_format, self.folder.layout, {}
        streams = self.folder.streams_in_order("train")
        for number, (name, shards) in enumerate(streams.items(), 1):
            offsets, whole = self.folder.offsets_in(shards), format.extent(shards[-1], layout).stop
            whole = whole if self.all_read else offsets
            stops["train", name] = min(left, whole) if left <= offsets or number == len(streams) else whole
            left = max(0, left - offsets)
        return stops

    def link(self, output: str) -> Link:
        url, layout = self.folder.url, self.folder.layout
        relative = os.path.relpath(url, output) if storage.is_local(url) and storage.is_local(output) else None
        all_read = self.all_read and self.seen is not None and bool(layout.block_size or layout.pack)
        return Link(url, relative, fingerprint(self.folder), self.seen, all_read)


def fingerprint(folder: PreparedFolder) -> str:
    """Of the documents that it holds, and their order."""
    return xxhash.xxh3_128_hexdigest("".join(shard.files[-1].xxh3_128 for shard in folder.manifest.shards).encode())


def follow(start: str, link: Link) -> Phase | str | None:
    """The folder that a link of `start` leads to; else where one stands that has changed; else None.

    Folders that were moved together are still found.
    """
    moved = link.relative and storage.is_local(start) and os.path.normpath(os.path.join(start, link.relative))
    found = [folder for url in dict.fromkeys([moved, link.url]) if url and (folder := PreparedFolder.find(url))]
    same = (Phase(folder, link.seen, link.all_read) for folder in found if fingerprint(folder) == link.fingerprint)
    return next(same, None) or (found[0].url if found else None)


def read_chain(after: str | None, seen: int | None, output: str | None) -> list[Phase]:
    """The earliest comes first."""
    if after is None:
        return []
    if (last := PreparedFolder.find(after)) is None:
        raise InputError(
            f"--after {storage.redact(after)}: no finished prepared folder is there, on a disk or in a bucket. "
            "Check the path, or finish its job."
        )
    chain = []
    for link in last.manifest.after:
        if not isinstance(phase := follow(after, link), Phase):
            problem = f"{phase}, which has changed since" if phase else f"{link.url}, which is gone"
            raise InputError(
                f"{after} continues {problem}. Restore that folder, or at least its {MANIFEST} and {INDEX_FOLDER}/."
            )
        chain.append(phase)
    chain.append(Phase(last, _checked(last, seen)))
    if output and any(
        storage.is_within(p.folder.url, output) and storage.is_within(output, p.folder.url) for p in chain
    ):
        raise UsageError(f"{output} is one of the folders that --after continues. Choose another --output.")
    return chain


def validation_of(folder: PreparedFolder) -> list[tuple[PreparedFolder, list[Shard]]]:
    """Each source's, wherever in the folder's chain it was held out."""
    folders = [phase.folder for phase in read_chain(folder.url, None, None)] if folder.manifest.after else [folder]
    return [(each, shards) for each in folders for shards in each.streams("validation").values()]


def held_out_sources(chain: list[Phase]) -> set[str]:
    """Those that have validation in it."""
    return {name for phase in chain for shard in phase.folder.shards("validation") for name in shard.counts}


def _checked(folder: PreparedFolder, seen: int | None) -> int | None:
    if seen is not None and folder.manifest.tokenizer is None:
        raise UsageError(f"--seen counts tokens, and {folder.url} was prepared without a tokenizer. Leave --seen out.")
    tokens = sum(len(folder.default_format.extent(shard, folder.layout)) for shard in folder.shards("train"))
    if seen is not None and seen > tokens:
        logging.getLogger("tokenloom").warning(
            f"{folder.url} has only {plural(tokens, 'training tokens')}, so all count as seen."
        )
    return seen
