"""A large compressed file is unpacked once, into scratch, so that every worker can read a section of it.

The file stays one piece, and a section knows what comes before it. So no document's identity or line changes.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import astuple

from corpusio import storage, tuning
from corpusio.readers import most_parts
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Piece, Section, Slice
from corpusio.sources.opening import Opener
from corpusio.storage import Written
from corpusio.storage.downloads import free_space
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import checkpoint_key
from pipelines.engine.stage import Checkpoint, Stage, Task, advance
from pipelines.inputs import TYPICAL_COMPRESSION, Input, SliceRead, line_bases, read
from transforms.reading import Store

_MOST_SECTIONS = 1 << 14
_MOST_EXPANSION = 20  # a file that grows more is read as it is, which refuses a bomb without filling a disk
_FAR = 16  # times as large a file repays a short job's further Beam jobs, or a copy in a bucket

Count = Callable[[list[str]], int]  # what `documents_before` counts of some texts


class _Copy(InputFile, frozen=True, kw_only=True):
    original: str

    @property
    def label(self) -> str:
        return self.original


class _Unpacked(Struct):
    files: list[Written]  # none, if it grew too much


class _Numbered(Struct):
    read: SliceRead
    documents: int = 0
    positions: int = 0


class _TooLarge(Exception):
    pass


def _unpack(job: tuple[str, list[str]], task: Task[InputFile]) -> _Unpacked:
    folder, keys = job
    with suppress(_TooLarge), Opener() as opener, opener.blocks(task.item) as blocks:
        with storage.create(folder, f"{keys[task.group]}/{task.number}.unpacked") as sink:
            for block in blocks:
                advance(sink.write(block) // TYPICAL_COMPRESSION)
                if sink.tell() > _MOST_EXPANSION * task.item.size:
                    raise _TooLarge
        return _Unpacked([sink.written])
    return _Unpacked([])


def _count(job: tuple[list[Source], list[Store], Count], task: Task[Slice]) -> _Numbered:
    (sources, stores, count), reads, documents, positions = job, list[SliceRead](), 0, 0
    piece = Task(task.group, task.number, task.size, Piece((task.item,)), task.section)
    for batch in read(sources[task.group], piece, reads, store=stores[task.group]):
        documents, positions = documents + count(batch["text"]), batch.cursor.positions
    return _Numbered(SliceRead(reads[0].start, reads[0].lines), documents, positions)


def _documents(texts: list[str]) -> int:
    return len(texts)


def _has_room(folder: str, size: int) -> bool:
    """For a copy, and as much again for the rest of the job."""
    return not storage.is_local(folder) or free_space(folder) > 4 * TYPICAL_COMPRESSION * size


def has_sections(source: Source, piece: Piece) -> bool:
    """Whether it would, once unpacked."""
    file = piece.slices[0].file
    if source.sequential or len(piece.slices) > 1 or not file.compression:
        return False
    plain = InputFile(file.entry, "jsonl" if file.kind == "json" else file.kind)  # a .json shows it once unpacked
    return not file.shard and most_parts(source, plain) > 1


@dataclass
class Splitter:
    """Decides of each piece when a stage first asks for it. Whatever it decides, the job writes the same bytes."""

    runner: Runner
    inputs: list[Input]
    stores: list[Store]
    scratch: str
    whole: Collection[int] = ()  # the inputs that are never split
    count: Count = _documents
    least: int = 0  # bytes, of a file that is split
    _sections: dict[tuple[int, int], list[Task[Piece]]] = field(default_factory=dict)

    def spread(self, tasks: list[Task[Piece]]) -> list[Task[Piece]]:
        """The same work, in order, with a task for each section of a file that would keep the other workers waiting."""
        share = sum(task.size for task in tasks) / self.runner.workers
        new = [task for task in tasks if (task.group, task.number) not in self._sections]
        self._sections |= {(task.group, task.number): [task] for task in new}
        least = max(1.5 * share, tuning.LEAST_UNPACKED_BYTES, self.least)
        large = [task for task in new if task.size > least and self._can_split(task)]
        if large and _has_room(self.scratch, sum(task.size for task in large)):
            self._split(large)
        return [each for task in tasks for each in self._sections[task.group, task.number]]

    def _can_split(self, task: Task[Piece]) -> bool:
        return task.group not in self.whole and has_sections(self.inputs[task.group].source, task.item)

    def _split(self, tasks: list[Task[Piece]]) -> None:
        groups = {task.group for task in tasks}
        key = partial(checkpoint_key, "sections", self.count)
        keys = [key(each.key) if number in groups else "" for number, each in enumerate(self.inputs)]
        sources, checkpoint = [each.source for each in self.inputs], Checkpoint(self.scratch, self.scratch, keys)
        files = [Task(task.group, task.number, task.size, task.item.slices[0].file) for task in tasks]
        stage = Stage("Unpacking", _unpack, _Unpacked, (self.scratch, keys), files, checkpoint=checkpoint)
        unpacked = self.runner.map(stage)
        slices = [self._slices(*pair) for pair in zip(files, unpacked, strict=True)]
        flat = [each for own in slices for each in own]
        job = sources, self.stores, self.count
        results = iter(self.runner.map(Stage("Numbering rows", _count, _Numbered, job, flat, checkpoint=checkpoint)))
        for task, own in zip(tasks, slices, strict=True):
            if own:
                self._sections[task.group, task.number] = _sections(task, own, [next(results) for _ in own])

    def _slices(self, task: Task[InputFile], unpacked: _Unpacked) -> list[Task[Slice]]:
        entry = storage.stat(storage.join(self.scratch, unpacked.files[0].path)) if unpacked.files else None
        if entry is None:
            return []
        copy, source = _Copy(entry, task.item.kind, original=task.item.label), self.inputs[task.group].source
        parts = min(math.ceil(copy.size / tuning.SECTION_BYTES), _MOST_SECTIONS, most_parts(source, copy))
        return [Task(task.group, task.number, copy.size // parts, Slice(copy, 0, n, parts), n) for n in range(parts)]


def shared_out(
    runner: Runner,
    inputs: list[Input],
    scratch: str,
    cache: str | None = None,
    tasks: list[Task[Piece]] | None = None,
    count: Count = _documents,
) -> tuple[list[Task[Piece]], list[Store | None]]:
    """For a job with no ledger: its tasks, by default for every piece, and the store that each input is read with."""
    tasks = [task for number, each in enumerate(inputs) for task in each.tasks(number)] if tasks is None else tasks
    stores = [each.store(scratch, cache) for each in inputs]
    least = 0 if runner.on_own_disk else _FAR * tuning.LEAST_UNPACKED_BYTES
    tasks = Splitter(runner, inputs, stores, scratch, count=count, least=least).spread(tasks)
    numbered = {task.group for task in tasks if task.section is not None}  # and so read once already
    return tasks, [stores[n] if n in numbered else each.cached(cache) for n, each in enumerate(inputs)]


def _sections(task: Task[Piece], slices: list[Task[Slice]], counts: list[_Numbered]) -> list[Task[Piece]]:
    lines = line_bases([(each.item, count.read) for each, count in zip(slices, counts, strict=True)])
    documents = list(accumulate((count.documents for count in counts), initial=0))
    positions = list(accumulate((count.positions for count in counts), initial=0))
    sections = (
        Section(
            *astuple(task.item),
            unpacked=each.item,
            lines_before=lines[n] or 0,
            documents_before=documents[n],
            positions_before=positions[n],
        )
        for n, each in enumerate(slices)
    )
    return [Task(task.group, task.number, task.size // len(slices), each, n) for n, each in enumerate(sections)]
