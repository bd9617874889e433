"""Reading a few documents again, by their places."""

from contextlib import closing

import numpy as np

from corpusio.sources.records import Piece
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.ledger.documents import read_documents
from pipelines.ledger.sample import Sample
from transforms.feeds import Feed
from transforms.hashing import grouped


def _read(job: tuple[list[Feed], int | None], task: Task[tuple[Piece, np.ndarray]]) -> dict[int, str]:
    (feeds, most), (piece, numbers), texts = job, task.item, dict[int, str]()
    with closing(read_documents(feeds[task.group], piece, [])) as batches:
        for documents in batches:
            low, high = numbers.searchsorted([documents.first, documents.first + len(documents.texts)])
            texts |= {number: documents.texts[number - documents.first][:most] for number in numbers[low:high].tolist()}
            if high == len(numbers):
                break
    return texts


def read_texts(runner: Runner, label: str, samples: list[Sample], places: np.ndarray, most: int | None) -> list[str]:
    pieces = {sample.ledger.first_slices[task.number]: task for sample in samples for task in sample.pieces}
    wanted = {piece: np.unique(places["document"][own]) for piece, own in grouped(places["piece"])}
    tasks = [pieces[piece]._replace(item=(pieces[piece].item, numbers)) for piece, numbers in wanted.items()]  # type: ignore[arg-type]
    job = [sample.ledger.feed for sample in samples], most
    found = dict(zip(wanted, runner.map(Stage(label, _read, dict[int, str], job, tasks, light=True)), strict=True))
    return [found[piece][document] for piece, document in places[["piece", "document"]].tolist()]
