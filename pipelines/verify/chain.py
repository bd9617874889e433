"""What verify does to a folder that continues others: it compares their indexes, text by text."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from corpusio import storage
from corpusio.folders.chain import IndexedShard, Phase, follow
from corpusio.folders.parts import all_hashes
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import MANIFEST, Shard
from corpusio.messages.errors import StorageError
from corpusio.storage.row_files import read_blocks
from pipelines.engine.checkpoints import intact
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.ledger.regroup import regroup
from pipelines.results import Fault
from transforms.hashing import hash_numbers
from transforms.rules import seen
from transforms.rules.base import Regrouping

_PROBLEMS = (
    "a document of this training shard is in the validation of a folder that this one continues",
    "a document of this validation shard is in the training of a folder that this one continues",
    "a document of this shard had had all its epochs in the folders that this one continues",
)
_FAULT = np.dtype([("piece", "<i4"), ("document", "<u4")])  # the shard's number, and the problem's


def _send(item: IndexedShard | tuple[PreparedFolder, int]) -> Iterator[np.ndarray]:
    """The folder's own rows have their shard as `piece`, and as `document` the epochs allowed, or 0 in validation."""
    if isinstance(item, IndexedShard):
        yield from seen.send_indexed(item)
        return
    folder, number = item
    allowed = {source.name: math.ceil(source.epochs or source.max_epochs) for source in folder.settings.sources}
    for batch in folder.index(shard := folder.manifest.shards[number], ["hash", "source", "chunk", "parts"]):
        examples, hashes = all_hashes(batch)
        rows, sources = np.zeros(len(hashes), seen.SENT), batch["source"].take(examples).dictionary_encode()
        rows["hash"], rows["key"], rows["piece"] = hashes, hash_numbers(hashes), number
        if shard.split == "train":
            rows["document"] = np.take([allowed.get(s, 1) for s in sources.dictionary.to_pylist()], sources.indices)
        yield rows


def _receive(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    for rows in seen.receive(parts):
        trains = rows["document"] > 0
        wrong = (
            trains & rows["in_validation"],
            ~trains & rows["in_training"],
            trains & (rows["used"] >= rows["document"]),
        )
        yield np.array([(n, kind) for kind, own in enumerate(wrong) for n in np.unique(rows["piece"][own])], _FAULT)


def _is_whole(_: None, task: Task[IndexedShard]) -> bool:
    return intact(task.item.folder.url, [task.item.file])


def check_chain(runner: Runner, folder: PreparedFolder, shards: list[Shard]) -> tuple[list[Fault], list[str]]:
    """The faults of some of its shards and of its links, and the links that are out of reach."""
    faults, unreached, earlier = [], [], list[IndexedShard]()
    for link in folder.manifest.after:
        try:
            found = follow(folder.url, link)
        except StorageError:
            found = None
        if isinstance(found, Phase):
            earlier += found.shards()
        elif found:
            faults.append(Fault(MANIFEST, f"it continues {found}, which has changed since"))
        else:
            unreached.append(link.url)
    tasks: list[Task] = [Task(0, number, each.file.size, each) for number, each in enumerate(earlier)]
    whole = runner.map(Stage("Checking earlier folders", _is_whole, bool, None, tasks, light=True))
    damaged = Counter(task.item.folder.url for task, is_whole in zip(tasks, whole, strict=True) if not is_whole)
    faults += [Fault(MANIFEST, f"it continues {url}, whose index is damaged") for url in damaged]
    if not (tasks := [task for task, is_whole in zip(tasks, whole, strict=True) if is_whole]):
        return faults, unreached

    rows, sound = sum(task.item.shard.examples for task in tasks), set(map(id, shards))
    for number, shard in enumerate(folder.manifest.shards):
        if id(shard) in sound:
            tasks.append(Task(1, number, shard.files[-1].size, (folder, number)))
            rows += shard.examples
    how = Regrouping("Comparing with earlier folders", [], np.asarray, seen.SENT, _receive, _FAULT, _send)
    with runner.temporary_folder() as work:
        files = regroup(runner, how, None, tasks, rows, work)
        blocks = (block for file in files for block in read_blocks(storage.join(work, file.path), _FAULT))
        wrong = sorted({row for block in blocks for row in block.tolist()})
    return faults + [Fault(folder.manifest.shards[n].index_path, _PROBLEMS[kind]) for n, kind in wrong], unreached
