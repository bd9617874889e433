"""The shards that a loader has open, of which there are only so many, and the thread that opens the next ones."""

import os
import threading
import weakref
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from corpusio import tuning
from corpusio.loading import shared
from corpusio.loading.shards import OpenShard, Request


class _Held:
    """What one process holds."""

    def __init__(self) -> None:
        self.process, self.lock, self.thread = os.getpid(), threading.Lock(), ThreadPoolExecutor(1)
        self.shards: dict[tuple, OpenShard] = {}  # the one that was used longest ago is first


class Cache:
    """It holds `size` bytes, or two shards if they are more. A fork or a pickled copy starts empty."""

    def __init__(self, parent: str, size: int) -> None:
        self._parent, self._folder, self._size, self._held = parent, shared.own_folder(parent), size, _Held()
        weakref.finalize(self, shared.sweep, self._folder)  # forked workers end without clearing up

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Cache, (self._parent, self._size)

    def _own(self) -> _Held:
        if self._held.process != os.getpid():
            self._held = _Held()
        return self._held

    def _fit(self, sizes: list[int]) -> bool:
        return len(sizes) <= 2 or (sum(sizes) <= self._size and len(sizes) <= tuning.MOST_OPEN_SHARDS)

    def get(self, request: Request) -> OpenShard:
        with (held := self._own()).lock:
            known = held.shards.pop(key := request.key, None)
            shard = held.shards[key] = known or OpenShard(request, self._folder)
            while not known and not self._fit([each.size for each in held.shards.values()]):
                del held.shards[next(iter(held.shards))]
            return shard

    def read_ahead(self, current: Request, following: Iterable[Request]) -> None:
        """Start to open as many as fit beside the current one. One that fails is tried again when it is reached."""
        held, sizes = self._own(), [self.get(current).size]
        for request in following:
            if not self._fit(sizes := [*sizes, request.size]):
                return
            is_new, shard = request.key not in held.shards, self.get(request)
            if is_new:
                held.thread.submit(_open_if_held, weakref.ref(shard))


def _open_if_held(reference: "weakref.ref[OpenShard]") -> None:
    if shard := reference():
        shard.open()
