"""An exchange: rows from many tasks meet in buckets, and each bucket is read in order.

The number of buckets comes from an estimate, and differs between runners. So a bucket that turns out too large for
memory is split again on disk, and nothing that a job writes may depend on where buckets or their parts end.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from corpusio import tuning
from corpusio.storage.local import explained
from pipelines.engine.stage import Stage
from transforms.hashing import grouped

Block = tuple[int, pa.Buffer]  # some rows, and the bucket or group that they go to

_FAN_OUT = 32


def count_buckets(size: float) -> int:
    """Enough that each fits in memory, and that every core has some."""
    return max(1, math.ceil(size / min(tuning.BUCKET_BYTES, max(size / 16, 1 << 20))))


def _joined(batches: Iterable[pa.RecordBatch], size: float) -> Iterator[pa.RecordBatch]:
    """The batches, joined until each but the last has so many bytes."""
    waiting, held = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        if (held := held + batch.nbytes) >= size:
            waiting, held = [pa.concat_batches(waiting) if len(waiting) > 1 else batch], 0
            yield waiting.pop()
    if waiting:
        waiting = [pa.concat_batches(waiting)]
        yield waiting.pop()


def _split(rows: pa.RecordBatch, numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray, pa.RecordBatch]]:
    """A huge document's rows all go one way, and are then not copied."""
    return (
        (number, members, rows if len(members) == len(rows) else rows.take(members))
        for number, members in grouped(numbers)
    )


def _serialized(rows: pa.RecordBatch) -> Iterator[pa.Buffer]:
    """That makes a copy, so a huge document's rows go a part at a time."""
    step = max(1, len(rows) * (tuning.MOST_WAITING_BYTES // 4) // max(rows.nbytes, 1))
    return (rows.slice(start, step).serialize() for start in range(0, len(rows), step))


@dataclass(frozen=True)
class Exchange:
    """`send.work(job, task)` gives its result, and the batches that fill it in as they are taken.

    `receive.work(job, name, parts)` gets a bucket as sorted batches, if any, and gives a result with the `files`
    that it wrote, whose paths start with `name`. Rows of one fraction are in one part, unless there is a `tie`.
    """

    send: Stage
    receive: Stage
    schema: pa.Schema
    order: tuple[str, ...]  # the columns to sort by, if any
    fraction: Callable[[pa.RecordBatch], np.ndarray]  # from 0 to 1 for each row, never falling along that order
    size: float  # about how many bytes are sent
    tie: Callable[[pa.RecordBatch], np.ndarray] | None = None  # never falls along the order of one fraction's rows
    # The runner sets these.
    buckets: int = 1
    name: str = ""
    disk: str | None = None  # a local folder with room

    def name_of(self, bucket: int) -> str:
        return f"{self.name}-{bucket}"

    def blocks(self, batches: Iterable[pa.RecordBatch], group: int = 1) -> Iterator[Block]:
        """Each goes to one `group` of so many buckets."""
        for rows in _joined(batches, tuning.MOST_WAITING_BYTES):
            buckets = np.minimum(self.fraction(rows) * self.buckets, self.buckets - 1).astype(int)
            for address, _, own in _split(rows, buckets // group):
                yield from ((address, block) for block in _serialized(own))
            del rows, own  # before the next are gathered

    def batches(self, blocks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        return (pa.ipc.read_record_batch(pa.py_buffer(block), self.schema) for block in blocks)

    def gather(self, bucket: int, blocks: Iterable[bytes]) -> Any:
        """The blocks may come in any order."""
        parts = self.batches(blocks)
        if self.order:
            parts = self._sorted(parts, self.fraction, bucket / self.buckets, (bucket + 1) / self.buckets)
        return self.receive.work(self.receive.job, self.name_of(bucket), parts)

    def _sorted(
        self, batches: Iterable[pa.RecordBatch], fraction: Callable, low: float, high: float
    ) -> Iterator[pa.RecordBatch]:
        """`low` and `high` bound the rows' fractions."""
        if low == high and self.tie and fraction is not self.tie:
            fraction, low, high = self.tie, -(2.0**63), 2.0**63
        loads = _joined(batches, tuning.MOST_SORTED_BYTES if low < high else math.inf)
        rows, following = next(loads, None), next(loads, None)
        if rows is None:
            return
        if following is None:
            rows = rows.sort_by([(name, "ascending") for name in self.order])
            yield rows
            return
        with explained("write to", self.disk or tempfile.gettempdir()), ExitStack() as stack:
            files: dict[int, tuple[Any, Any, list[float]]] = {}
            while rows is not None:
                fractions = fraction(rows)
                for number, members, own in _split(rows, ((fractions - low) / (high - low) * _FAN_OUT).astype(int)):
                    if number not in files:
                        file = stack.enter_context(tempfile.TemporaryFile(dir=self.disk))
                        files[number] = file, pa.ipc.new_stream(file, self.schema), []
                    files[number][1].write_batch(own)
                    files[number][2].extend([fractions[members].min(), fractions[members].max()])
                rows, following = following, None
                del own  # or every level of a giant's splitting would hold a load
                rows = rows or next(loads, None)
            for _, (file, writer, bounds) in sorted(files.items()):
                with file:
                    writer.close()
                    file.seek(0)
                    yield from self._sorted(pa.ipc.open_stream(file), fraction, min(bounds), max(bounds))
