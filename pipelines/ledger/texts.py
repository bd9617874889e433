"""Reading a few documents again, by their places."""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from corpusio import storage
from corpusio.batches.batch import Batch
from corpusio.sources.files import Section
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.ledger.measure import Ledger
from pipelines.ledger.sample import Sample
from pipelines.sections import Splitter
from transforms.hashing import grouped
from transforms.steps.stored import read_frames

Digest = Callable[[list[str]], list[bytes]]


def encoded(texts: list[str]) -> list[bytes]:
    return [text.encode() for text in texts]


def _picked(
    batches: Generator[Batch, None, None], numbers: np.ndarray, digest: Digest
) -> tuple[list[list[bytes]], int]:
    """And how many were found."""
    results, found = [], 0
    with closing(batches):
        for batch in batches:
            if wanted := np.isin(batch["document"], numbers).nonzero()[0].tolist():
                results.append(digest([batch["text"][number] for number in wanted]))
                found += len(wanted)
            if batch["document"][-1] >= numbers[-1]:
                break
    return results, found


def _read(job: tuple[list[Ledger], Digest], task: Task) -> list[list[bytes]]:
    ledger, digest, (piece, numbers) = job[0][task.group], job[1], task.item
    if (path := ledger.texts_path(task)) and (entry := storage.stat(storage.join(ledger.texts_folder, path))):
        results, found = _picked(read_frames(entry), numbers, digest)
        if found == len(numbers):
            return results
    return _picked(ledger.reader.documents(task._replace(item=piece), []), numbers, digest)[0]


def read_again(
    runner: Runner, splitter: Splitter, label: str, samples: list[Sample], places: np.ndarray, digest: Digest
) -> Callable[[], list[list[bytes]]]:
    """Gives a function that waits for each batch's digest."""
    pieces = {sample.ledger.first_slices[task.number]: task for sample in samples for task in sample.pieces}
    tasks = list[Task]()
    for piece, own in grouped(places["piece"]):
        numbers, sections = places["document"][own], splitter.spread([pieces[piece]])
        starts = [each.item.documents_before for each in sections if isinstance(each.item, Section)]
        for at, members in grouped(np.searchsorted(starts or [0], numbers, "right") - 1):
            tasks.append(sections[at]._replace(item=(sections[at].item, numbers[members])))  # type: ignore[arg-type]
    job = [sample.ledger for sample in samples], digest
    wait = runner.later(Stage(label, _read, list[list[bytes]], job, tasks, light=True))
    return lambda: [batch for batches in wait() for batch in batches]
