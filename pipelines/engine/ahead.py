"""Many small reads from a store, where each spends its time waiting."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from corpusio import storage

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8


def fetched(folder: str, fetch: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, but a few items ahead of its caller unless the folder is on a disk."""
    if storage.is_local(folder):
        yield from map(fetch, items)
        return
    with ThreadPoolExecutor(_THREADS) as threads:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(threads.submit(fetch, item))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
