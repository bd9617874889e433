"""A large compressed file is unpacked once, into scratch, so that every worker can read a section of it.

The file stays one piece, and a section knows what comes before it. So no document's identity or line changes.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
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


def _count(job: tuple[list[Source], list[Store]], task: Task[Slice]) -> _Numbered:
    (sources, stores), reads, documents, positions = job, list[SliceRead](), 0, 0
    piece = Task(task.group, task.number, task.size, Piece((task.item,)), task.section)
    for batch in read(sources[task.group], piece, reads, store=stores[task.group]):
        documents, positions = documents + len(batch), batch.cursor.positions
    return _Numbered(SliceRead(reads[0].start, reads[0].lines), documents, positions)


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


class Splitter:
    """Decides of each piece when a stage first asks for it. Whatever it decides, the job writes the same bytes."""

    def __init__(
        self, runner: Runner, inputs: list[Input], stores: list[Store], scratch: str, whole: Iterable[int] = ()
    ) -> None:
        """The inputs numbered in `whole` are never split."""
        self._stores = stores
        self._runner, self._inputs, self._scratch, self._whole = runner, inputs, scratch, set(whole)
        self._sections: dict[tuple[int, int], list[Task[Piece]]] = {}

    def spread(self, tasks: list[Task[Piece]]) -> list[Task[Piece]]:
        """The same work, in order, with a task for each section of a file that would keep the other workers waiting."""
        share = sum(task.size for task in tasks) / self._runner.workers
        new = [task for task in tasks if (task.group, task.number) not in self._sections]
        self._sections |= {(task.group, task.number): [task] for task in new}
        large = [
            task for task in new if task.size > max(1.5 * share, tuning.LEAST_UNPACKED_BYTES) and self._can_split(task)
        ]
        if large and _has_room(self._scratch, sum(task.size for task in large)):
            self._split(large)
        return [each for task in tasks for each in self._sections[task.group, task.number]]

    def _can_split(self, task: Task[Piece]) -> bool:
        return task.group not in self._whole and has_sections(self._inputs[task.group].source, task.item)

    def _split(self, tasks: list[Task[Piece]]) -> None:
        groups = {task.group for task in tasks}
        keys = [checkpoint_key("sections", each.key) if n in groups else "" for n, each in enumerate(self._inputs)]
        sources, checkpoint = [each.source for each in self._inputs], Checkpoint(self._scratch, self._scratch, keys)
        files = [Task(task.group, task.number, task.size, task.item.slices[0].file) for task in tasks]
        stage = Stage("Unpacking", _unpack, _Unpacked, (self._scratch, keys), files, checkpoint=checkpoint)
        unpacked = self._runner.map(stage)
        slices = [self._slices(*pair) for pair in zip(files, unpacked, strict=True)]
        flat = [each for own in slices for each in own]
        results = iter(
            self._runner.map(
                Stage("Numbering rows", _count, _Numbered, (sources, self._stores), flat, checkpoint=checkpoint)
            )
        )
        for task, own in zip(tasks, slices, strict=True):
            if own:
                self._sections[task.group, task.number] = _sections(task, own, [next(results) for _ in own])

    def _slices(self, task: Task[InputFile], unpacked: _Unpacked) -> list[Task[Slice]]:
        entry = storage.stat(storage.join(self._scratch, unpacked.files[0].path)) if unpacked.files else None
        if entry is None:
            return []
        copy, source = _Copy(entry, task.item.kind, original=task.item.label), self._inputs[task.group].source
        parts = min(math.ceil(copy.size / tuning.SECTION_BYTES), _MOST_SECTIONS, most_parts(source, copy))
        return [Task(task.group, task.number, copy.size // parts, Slice(copy, 0, n, parts), n) for n in range(parts)]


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
