"""The order in which a loader reads: the streams of some folders, end to end.

An *offset* here counts the places in the loader's rows. A packed stream begins a row, after padding if need be.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from corpusio.batches.batch import INPUT_IDS, LOSS_MASK
from corpusio.folders.chain import Phase, fingerprint
from corpusio.folders.prepared import PreparedFolder
from corpusio.loading.shards import Request
from corpusio.loading.streams import OPENS, Stream, Tokens, joined
from corpusio.manifests.manifest import Link


class Run(NamedTuple):
    """What is read of a stream."""

    phase: int  # its folder's number in the list
    stream: Stream
    offset: int
    size: int

    @property
    def stop(self) -> int:
        return self.offset + self.size


def phases_of(folders: list[PreparedFolder]) -> list[Phase]:
    """A folder ends where a later one says, by --seen, that training stopped. The later one holds the rest."""
    phases, links = [], dict[str, Link]()
    for folder in reversed(folders):
        link = links.pop(fingerprint(folder), None) if links else None
        phases.append(Phase(folder, link.seen, link.all_read) if link else Phase(folder, None))
        links = {each.fingerprint: each for each in folder.manifest.after} | links
    return phases[::-1]


def _size(stream: Stream, stop: int | None) -> int:
    """Up to a position of the folder's default format. A packed row is read whole."""
    size = stream.folder.layout.pack
    if stop is None or not size:
        return stream.size if stop is None else stop
    if stream.folder.default_format.pads:
        return stop + -stop % size
    shard = stream.shards[max(0, bisect_left(stream.shards, stop, key=lambda each: each.start) - 1)]
    rows = stream.folder.layout.extent(shard)[::size]
    return rows.start + size * bisect_left(rows, stop, key=stream.tokens_before)


class Order:
    def __init__(self, streams: list[tuple[int, Stream, int | None]], row: int, names: set[str]) -> None:
        """Each stream is between its folder's number and the position at which training stopped, if it did."""
        self.runs, self.size, self._names = list[Run](), 0, names
        for phase, stream, stop in streams:
            offset = self.size + -self.size % row * bool(stream.folder.layout.pack)
            self.runs.append(Run(phase, stream, offset, _size(stream, stop)))
            self.size = self.runs[-1].stop
        self._stops = [run.stop for run in self.runs]

    def within(self, start: int, stop: int) -> Iterator[tuple[Run, int, int]]:
        """The runs that have some of these offsets, each with its stream's positions there."""
        for run in self.runs[bisect_right(self._stops, start) : bisect_left(self._stops, stop) + 1]:
            if (low := max(start - run.offset, 0)) < (high := min(stop - run.offset, run.size)):
                yield run, low, high

    def before(self, run: Run) -> list[Run]:
        """In its own folder."""
        return [each for each in self.runs[: self.runs.index(run)] if each.phase == run.phase]

    def _padding(self, count: int) -> Tokens:
        ids = np.full(count, self.runs[-1].stream.pad_id, np.uint32)
        columns = {INPUT_IDS: ids, LOSS_MASK: np.zeros(count, bool), OPENS: np.arange(count) == 0}
        return {name: columns[name] for name in self._names}

    def read(self, start: int, stop: int) -> Tokens:
        parts = []
        for run, low, high in self.within(start, stop):
            if start < run.offset:
                parts.append(self._padding(run.offset - start))
            parts.append(run.stream.read(low, high))
            start = run.offset + high
        return joined([*parts, self._padding(stop - start)] if start < stop else parts)

    def goes_on(self, offsets: range) -> np.ndarray:
        """Whether the token at each offset follows on from the one before it, as a packed row's first does not."""
        found = np.zeros(len(offsets), bool)
        for run, low, high in self.within(offsets.start, offsets[-1] + 1):
            if not run.stream.folder.layout.pack:
                found[bisect_left(offsets, run.offset + low) : bisect_left(offsets, run.offset + high)] = True
        return found

    def requests(self, start: int, stop: int) -> Iterator[tuple[Request, int]]:
        """For the shards that have these offsets, each with the offset at which it ends."""
        for run, low, high in self.within(start, stop):
            for number, _, _ in run.stream.pieces(low, high):
                end = run.stream.folder.layout.extent(run.stream.shards[number]).stop
                yield run.stream.request(number), run.offset + min(end, run.size)

    def tokens_from(self, offset: int) -> int:
        """To the end, without padding."""
        runs = self.within(offset, self.size)
        return sum(run.stream.tokens_before(high) - run.stream.tokens_before(low) for run, low, high in runs)

    def seen(self, offset: int) -> tuple[int, int]:
        """The number of the folder that was last read before an offset, and how far, as --seen counts."""
        last = self.runs[min(bisect_left(self._stops, offset), len(self.runs) - 1)]
        if offset <= last.offset:  # in the padding before it
            last = self.runs[max(0, self.runs.index(last) - 1)]
        folder, seen = last.stream.folder, min(offset - last.offset, last.size)
        seen = seen if folder.default_format.pads else last.stream.tokens_before(seen)
        if any(run.phase == last.phase for run in self.runs[self.runs.index(last) + 1 :]):
            seen = min(seen, folder.offsets_in(last.stream.shards))
        return last.phase, seen + sum(folder.offsets_in(run.stream.shards) for run in self.before(last))
