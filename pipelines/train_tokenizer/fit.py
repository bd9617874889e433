"""Running the trainer so that it shows progress and can be interrupted."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator

from pipelines.engine.progress import progress

Files = dict[str, bytes]


def fit(train: Callable[[Iterator[str]], Files], texts: Iterable[str], size: int) -> Files:
    """`train(texts)` on its own thread: the library heeds neither Ctrl-C nor a failed read until it has finished."""
    events: queue.SimpleQueue[Files | BaseException | None] = queue.SimpleQueue()  # None: all text is in
    abandoned = threading.Event()

    def feed(advance: Callable[[int], None]) -> Iterator[str]:
        try:
            for text in texts:
                if abandoned.is_set():
                    return
                advance(len(text.encode()))
                yield text
        except Exception as error:
            events.put(error)
            raise
        events.put(None)

    def work(advance: Callable[[int], None]) -> None:
        try:
            events.put(train(feed(advance)))
        except BaseException as error:  # a panic in Rust is no Exception
            events.put(error)

    try:
        with progress("Reading the sample", size) as advance:
            threading.Thread(target=work, args=[advance], daemon=True).start()
            event = events.get()
        while event is None:
            with progress("Learning the vocabulary", None):
                event = events.get()
    finally:
        abandoned.set()
    if isinstance(event, BaseException):
        raise event
    return event
