"""Running the trainer so that it shows progress and can be interrupted."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator

from pipelines.engine.progress import progress

Files = dict[str, bytes]
_Events = queue.SimpleQueue[Files | BaseException | None]  # None: all text is in


def _start(train: Callable[[], Files], events: _Events) -> None:
    """On its own thread: the libraries heed neither Ctrl-C nor a failed read until they have finished."""

    def work() -> None:
        try:
            events.put(train())
        except BaseException as error:  # a panic in Rust is no Exception
            events.put(error)

    threading.Thread(target=work, daemon=True).start()


def _outcome(events: _Events, event: Files | BaseException | None = None) -> Files:
    while event is None:
        with progress("Learning the vocabulary", None):
            event = events.get()
    if isinstance(event, BaseException):
        raise event
    return event


def fit(train: Callable[[], Files]) -> Files:
    _start(train, events := _Events())
    return _outcome(events)


def fit_on_texts(train: Callable[[Iterator[str]], Files], texts: Iterable[str], size: int) -> Files:
    """`train(texts)`, which hold `size` bytes."""
    events, abandoned = _Events(), threading.Event()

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

    try:
        with progress("Reading the sample", size) as advance:
            _start(lambda: train(feed(advance)), events)
            event = events.get()
        return _outcome(events, event)
    finally:
        abandoned.set()
