"""The training data under audit, as tasks that each read some documents and can say where those are."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from corpusio.batches.batch import Batch
from corpusio.folders.chain import Phase, follow
from corpusio.folders.documents import read_documents
from corpusio.folders.places import Place
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.source import Source
from corpusio.sources.files import Piece
from corpusio.sources.listing import locations_of
from pipelines.engine.stage import Task, advance
from pipelines.inputs import Input, SliceRead, line_bases, paired, read
from tokenizer.load import decoder_of
from transforms.reading import Store

log = logging.getLogger("tokenloom")

Texts = tuple[list[str], Callable[[int], Place]]  # a batch of documents, and the place of each by its number


@dataclass(frozen=True)
class PreparedSplit:
    folder: PreparedFolder
    split: str

    def tasks(self, group: int) -> list[Task]:
        shards = self.folder.shards(self.split)
        return [
            Task(group, n, sum(each.bytes for each in shard.counts.values()), shard) for n, shard in enumerate(shards)
        ]


@dataclass
class Training:
    """A task's group is a place in `inputs` followed by `prepared`."""

    inputs: list[Input] = field(default_factory=list)
    prepared: list[PreparedSplit] = field(default_factory=list)

    def shard_tasks(self) -> list[Task]:
        return [task for group, part in enumerate(self.prepared, len(self.inputs)) for task in part.tasks(group)]

    def readers(self) -> list[Source | PreparedFolder]:
        """By group, all that a worker needs besides its task."""
        return [*(each.source for each in self.inputs), *(each.folder for each in self.prepared)]

    def describe(self, group: int, number: int, place: Place, reads: dict[int, list[SliceRead]]) -> str:
        """A place that a task found, with its row counted from the file's start. `reads` are of the group's pieces."""
        if group >= len(self.inputs):
            return str(place)
        pieces = self.inputs[group].pieces
        own, pairs = (place.file, place.from_byte), paired(pieces, reads)
        return next(
            f"{place.file}, {'line' if part.file.kind == 'text' else 'row'} {(base or 0) + place.row}"
            for (part, seen), base in zip(pairs, line_bases(pairs), strict=True)
            if (part.file.label, seen.start) == own and part in pieces[number].slices
        )


def list_training(sources: tuple[Source, ...]) -> Training:
    """A prepared folder is read through its index, since it may hold only ids, or documents cut into chunks."""
    training = Training()
    for source in sources:
        places = locations_of(source)
        folders = {place: PreparedFolder.find(place) for place in places}
        training.prepared += [_prepared_split(source, folder) for folder in folders.values() if folder]
        if others := tuple(place for place, folder in folders.items() if not folder):
            training.inputs.append(Input.of(source if source.dataset else replace(source, path=others)))
    named = {each.folder.url for each in training.prepared}
    chains = (_earlier(each.folder) for each in training.prepared if each.split == "train")
    earlier = {folder.url: folder for chain in chains for folder in chain if folder.url not in named}
    training.prepared += [PreparedSplit(folder, "train") for folder in earlier.values()]
    return training


def _earlier(folder: PreparedFolder) -> Iterator[PreparedFolder]:
    """A model is trained on the whole chain, and evaluated on all of its validation."""
    for link in folder.manifest.after:
        if isinstance(phase := follow(folder.url, link), Phase):
            log.info("%s continues %s, which is audited with it.", folder.url, phase.folder.url)
            yield phase.folder
        else:
            log.warning("%s continues %s, which is gone or has changed, and is not audited.", folder.url, link.url)


def _prepared_split(source: Source, folder: PreparedFolder) -> PreparedSplit:
    usual, split = Source().content_options, source.split or "train"
    for name, value in source.content_options.items():
        if value != usual.get(name) and name not in ("dataset", "split"):
            raise UsageError(f"{folder.url} is audited as it was prepared. Leave out --{name.replace('_', '-')}.")
    if not folder.shards(split):
        raise InputError(f"{folder.url} has no {split} split to audit. Prepare that split first, or correct --split.")
    return PreparedSplit(folder, split)


def read_shard(folder: PreparedFolder, shard: Shard) -> Iterator[Texts]:
    """The documents that begin in it, less repeats: a later epoch never has more of a document than the first."""

    def place(batch: Batch, n: int) -> Place:
        file = folder.input(batch["source"][n], batch["file"][n])
        return Place(batch["source"][n], file.url, batch["row"][n], batch["from_byte"][n])

    for batch in read_documents(folder, shard, decoder_of(folder)):
        batch = batch.take([n for n, epoch in enumerate(batch["epoch"]) if not epoch])
        yield batch["text"], partial(place, batch)
        advance(sum(map(len, batch["text"])))


def read_input(source: Source, task: Task[Piece], reads: list[SliceRead], store: Store | None) -> Iterator[Texts]:
    def place(batch: Batch, n: int) -> Place:
        file = task.item.slices[batch.cursor.slice].file
        return Place(source.name, file.label, int(batch["line"][n]), batch.cursor.start)

    return ((batch["text"], partial(place, batch)) for batch in read(source, task, reads, store=store))
