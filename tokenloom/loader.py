"""Batches for a training loop."""

import logging
import operator
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from corpusio import storage, tuning
from corpusio.batches.batch import INPUT_IDS, NO_LOSS
from corpusio.folders.chain import fingerprint
from corpusio.loading.cache import Cache
from corpusio.loading.columns import COLUMNS, LAST_TARGETS, keep_freed_memory, labels_of, make_batch
from corpusio.loading.documents import Document, documents_within
from corpusio.loading.opening import open_folders, row_length, streams_of, with_earlier_validation
from corpusio.loading.order import Order
from corpusio.loading.streams import Tokens
from corpusio.messages.errors import TokenloomError, UsageError
from corpusio.messages.phrases import did_you_mean, plural
from tokenloom.values import Location


class NoSuchStep(UsageError, IndexError):
    pass


def _whole(name: str, value: Any, least: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or (least is not None and value < least):
        raise UsageError(f"{name} must be a whole number{f', {least} or more' * (least is not None)}, not {value!r}.")
    return operator.index(value)


def _columns(given: Sequence[str]) -> tuple[str, ...]:
    columns = (given,) if isinstance(given, str) else tuple(given)
    for name in columns or ("",):
        if name not in COLUMNS:
            hint = did_you_mean(str(name), COLUMNS)
            raise UsageError(f"columns cannot be {given!r}: choose from {', '.join(COLUMNS)}.{hint}")
    return columns


class Loader:
    """A split of a prepared folder, or of several in turn, as the steps of a training run.

    `loader[step]` is this rank's share of that step: a dict of NumPy arrays, with `batch_size / world_size` rows of
    `sequence_length` tokens. Nothing else decides it, so a run resumes at any step, on any number of ranks.

    Args:
        folders: A folder on a disk or in a bucket, or a list of them.
        split: `train` or `validation`. A phase's validation includes that of the folders that it continues.
        sequence_length: The tokens of a row. Default: the folder's --pack.
        batch_size: The rows of a step, over all ranks.
        rank: This process's number among those that share a step.
        world_size: How many they are. Default: 1.
        columns: What a batch holds, of `input_ids`, `labels`, `position_ids`, `targets` (the labels, shifted), and
            for FlashAttention `seq_lengths`, `cu_seqlens` and `max_seqlen`.
        drop_last: If False, the last partial step is filled with padding and counts, so that every token is read.
        format: Which of the folder's formats to read. They all give the same batches.
        cache: A local folder for shards that are downloaded or decoded. Default: the temporary folder.
        cache_size: The bytes that it may hold, if they are more than two shards.
    """

    def __init__(
        self,
        folders: Location | Sequence[Location],
        split: str = "train",
        *,
        sequence_length: int | None = None,
        batch_size: int,
        rank: int | None = None,
        world_size: int | None = None,
        columns: Sequence[str] = (INPUT_IDS, "labels", "position_ids"),
        drop_last: bool = True,
        format: str | None = None,
        cache: Location | None = None,
        cache_size: int = 10**9,
    ) -> None:
        if world_size is None and os.environ.get("WORLD_SIZE", "1") != "1":
            raise UsageError(
                f"This is one of {os.environ['WORLD_SIZE']} processes, and all would get the same rows. "
                "Give the loader rank and world_size, or world_size=1 if that is meant."
            )
        self.world_size = _whole("world_size", 1 if world_size is None else world_size, 1)
        self.rank = self._rank(0 if rank is None and self.world_size == 1 else rank)
        self.split, self.batch_size, self.columns = split, _whole("batch_size", batch_size, 1), _columns(columns)
        if self.batch_size % self.world_size:
            raise UsageError(
                f"batch_size counts the rows of all ranks, and {batch_size} do not divide among {world_size}. "
                f"Choose a multiple of {world_size}."
            )
        if not storage.is_local(cache := storage.absolute(os.fspath(cache or tempfile.gettempdir()))):
            raise UsageError(f"cache must be a folder on a local disk, not {cache}.")
        self._cache = Cache(cache, _whole("cache_size", cache_size, 0))
        self._folders = open_folders(folders)
        given = None if sequence_length is None else _whole("sequence_length", sequence_length, 1)
        if split == "validation":
            self._folders = with_earlier_validation(self._folders, given)
        self.sequence_length = row_length(self._folders, split, given)
        self.vocab_size = 1 + max(folder.layout.max_id for folder in self._folders)
        names = {INPUT_IDS, *map(COLUMNS.__getitem__, self.columns)}
        self._order = Order(streams_of(self._folders, split, format, names, self._cache), self.sequence_length, names)
        self._step_size = self.batch_size * self.sequence_length
        self._steps, rest = divmod(self._order.size, self._step_size)
        self._steps += bool(rest and not drop_last)
        self._last_read, self._read_ahead_at = -1, range(0)  # these only say what to read ahead
        keep_freed_memory()
        if not self._steps:
            logging.getLogger("tokenloom").warning(
                f"The {split} split fills no step of {plural(self._step_size, 'tokens')}. Set drop_last=False."
            )

    def __len__(self) -> int:
        return self._steps

    def __repr__(self) -> str:
        rows = f"{self.batch_size:,} x {self.sequence_length:,}"
        return (
            f"<Loader of {self.split}: {plural(len(self), 'steps')} of {rows}, rank {self.rank} of {self.world_size}>"
        )

    @cached_property
    def leftover(self) -> int:
        """The tokens after the last step, which no rank reads. Padding does not count."""
        return self._order.tokens_from(len(self) * self._step_size)

    def _rank(self, rank: Any) -> int:
        if _whole("rank", rank, 0) >= self.world_size:
            raise UsageError(f"rank is {rank}, but ranks count from 0 and world_size is {self.world_size}.")
        return int(rank)

    def _step(self, step: int, may_be_end: bool = False) -> int:
        if not 0 <= _whole("step", step) < len(self) + may_be_end:
            raise NoSuchStep(f"There is no step {step:,}: the loader has {plural(len(self), 'steps')}, counted from 0.")
        return int(step)

    def _share(self, step: int, rank: int) -> tuple[int, int]:
        size = self._step_size // self.world_size
        return (start := step * self._step_size + rank * size), start + size

    def _read(self, step: int) -> Tokens:
        (start, stop), row = self._share(step, self.rank), self.sequence_length
        tokens = self._order.read(start, stop)
        if "targets" in self.columns:
            goes_on = self._order.goes_on(range(start + row, stop + 1, row))
            last = labels_of(self._order.read(stop, stop + 1)) if goes_on[-1] else [NO_LOSS]
            tokens[LAST_TARGETS] = np.where(goes_on, np.append(labels_of(tokens, slice(row, None, row)), last), NO_LOSS)
        stride, self._last_read = step - self._last_read, step
        if 0 < stride <= step and step not in self._read_ahead_at:
            self._read_ahead(step, stride)
        return tokens

    def _read_ahead(self, step: int, stride: int) -> None:
        """The shards of the next share that needs another, if steps go on by this stride, as a worker's do."""
        start, stop = self._share(step, self.rank)
        for current, end in list(self._order.requests(start, stop))[-1:]:
            following = step + stride * ((end - stop) // (stride * self._step_size) + 1)
            self._read_ahead_at = range(step, following)
            if following < len(self):
                start, stop = self._share(following, self.rank)
                self._cache.read_ahead(current, (each for each, _ in self._order.requests(max(start, end), stop)))

    def __getitem__(self, step: int) -> dict[str, Any]:
        return make_batch(self._read(self._step(step)), self.columns, self.sequence_length)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.iterate()

    def iterate(self, start: int = 0) -> Iterator[dict[str, Any]]:
        """The batches from a step on. A thread reads the next ones meanwhile."""
        return self._prefetched(range(self._step(start, may_be_end=True), len(self)))

    def _read_some(self, steps: range) -> dict[int, Tokens]:
        """It stops at a fault, which is met again and raised when its step is reached."""
        found = {}
        with suppress(TokenloomError):
            for step in steps:
                found[step] = self._read(step)
        return found

    def _prefetched(self, steps: range) -> Iterator[dict[str, Any]]:
        count = min(max(1, tuning.PREFETCHED_TOKENS * self.world_size // self._step_size), tuning.PREFETCHED_STEPS)
        thread, process = ThreadPoolExecutor(1), os.getpid()
        try:
            coming = thread.submit(self._read_some, steps[:count])
            for first in range(0, len(steps), count):
                found = {}
                if os.getpid() == process:  # a fork has no such thread, and would wait for ever
                    found = coming.result()
                    coming = thread.submit(self._read_some, steps[first + count :][:count])
                for step in steps[first:][:count]:
                    tokens = found.pop(step) if step in found else self._read(step)
                    yield make_batch(tokens, self.columns, self.sequence_length)
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def documents(self, step: int, rank: int | None = None) -> list[Document]:
        """The hashes of the documents in a step, or in one rank's share of it. Each is a line for --exclude.

        Each also has the attributes `tokens` (in the batch), `source`, `id`, `folder` and `example`.
        """
        start = self._step(step) * self._step_size
        share = (start, start + self._step_size) if rank is None else self._share(step, self._rank(rank))
        return documents_within(self._order, *share)

    def _reached(self, step: int) -> tuple[int, int]:
        if self.split != "train":
            raise UsageError(f"--seen counts training tokens, and this loader reads the {self.split} split.")
        return self._order.seen(self._step(step, may_be_end=True) * self._step_size)

    def seen(self, step: int) -> int:
        """What --seen takes after that many steps, with --in-order. Of a list, it counts in the folder last read."""
        return self._reached(step)[1]

    def restart(self, step: int) -> dict[str, Any]:
        """`after`, `seen` and `in_order` for `prepare`, to go on after that many steps with another mix or cleaning."""
        number, seen = self._reached(step)
        folder = self._folders[number]
        known = [link.fingerprint for link in folder.manifest.after]
        for earlier in self._folders[:number]:
            if fingerprint(earlier) not in known:
                raise UsageError(
                    f"{folder.url} does not continue {earlier.url}, so a restart from it could repeat that folder's "
                    "documents and train on its validation. Prepare each folder of the list with --after."
                )
            known.remove(fingerprint(earlier))
        return {"after": folder.url, "seen": seen, "in_order": True}
