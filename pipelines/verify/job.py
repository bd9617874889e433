"""verify: check a folder against its manifest, trusting nothing that can be worked out again."""

from dataclasses import dataclass

import numpy as np

from corpusio import storage
from corpusio.errors import InputError
from corpusio.folders import index
from corpusio.folders.counts import TokenCounts, counts_of
from corpusio.folders.manifest import MANIFEST, TOKEN_COUNTS, TOKENIZER_FOLDER, Counts, Manifest, Shard, read_manifest
from corpusio.folders.saved_count import read_json
from corpusio.folders.strays import find_strays
from corpusio.folders.stream import streams_of
from corpusio.formats import sidecars
from corpusio.storage import Written
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage
from pipelines.execution import Execution
from pipelines.results import Fault, Verification
from pipelines.shards.write import shard_paths
from pipelines.verify.shard import Folder, check_exported, check_prepared
from tokenizer.load import spec_from_bytes
from tokenizer.spec import TokenizerSpec
from transforms.shuffle import HASH


@dataclass(frozen=True)
class _FileTask:
    file: Written

    @property
    def size(self) -> int:
        return self.file.size


@dataclass(frozen=True)
class _ShardTask:
    number: int  # in the manifest
    size: int


def _check_file(folder: str, task: _FileTask) -> str:
    """What is wrong with it, if anything."""
    file, entry = task.file, storage.stat(storage.join(folder, task.file.path))
    if entry is None:
        return "it is missing"
    if entry.size != file.size:
        return f"it has {entry.size:,} bytes, not {file.size:,}"
    return "" if storage.checksum(entry) == file.xxh3_128 else "its checksum does not match the manifest"


def _check_shard(folder: Folder, task: _ShardTask) -> list[Fault]:
    return (check_exported if folder.manifest.kind == "export" else check_prepared)(folder, task.number)


def _check_totals(manifest: Manifest) -> list[str]:
    """Where the manifest disagrees with itself."""
    problems = []
    for split in {shard.split for shard in manifest.shards}:
        for name, shards in streams_of(manifest, split).items():
            starts = np.cumsum([0, *(shard.tokens for shard in shards[:-1])]).tolist()
            if [(s.number, s.of, s.start) for s in shards] != [(n, len(shards), at) for n, at in enumerate(starts)]:
                problems.append(f"the shards of {name} {split} do not follow on from one another")
    for source in manifest.sources:
        if manifest.layout is None:
            rows = sum(shard.examples for shard in manifest.shards if shard.name == source.name)
            if rows != source.rows.read - source.rows.rejected:
                problems.append(f"{source.name}'s shards hold {rows:,} rows, not all that were read")
            continue
        for split, selection in source.splits.items():
            held = sum((s.counts.get(source.name, Counts()) for s in manifest.shards if s.split == split), Counts())
            units = getattr(held, manifest.layout.unit) or 0
            if units != selection.got or selection.asked not in (None, units + selection.shortfall):
                problems.append(f"{source.name}'s {split} shards hold {units:,} {manifest.layout.unit}, not its budget")
    for shard in manifest.shards if manifest.layout else ():
        assert manifest.layout is not None
        if [file.path for file in shard.files] != shard_paths(shard, manifest.layout):
            problems.append(f"it does not list the files of {shard.name} {shard.split} shard {shard.number}")
    return problems


def _check_sidecars(folder: str, manifest: Manifest, damaged: set[str]) -> list[Fault]:
    faults, listed = [], {file.path for file in manifest.files}
    for path, expected in sidecars(manifest).items():
        if path not in damaged and (path not in listed or storage.read(storage.join(folder, path)) != expected):
            faults.append(Fault(path, "it does not describe the shards"))
    try:
        counts = read_json(folder, TOKEN_COUNTS, TokenCounts)
    except InputError:
        return [*faults, Fault(TOKEN_COUNTS, "it cannot be read")]
    if counts is None:
        faults.append(Fault(TOKEN_COUNTS, "it is missing"))
    elif counts != counts_of(manifest, counts.shards.reused):
        faults.append(Fault(TOKEN_COUNTS, "its counts are not the shards'"))
    return faults


def saved_tokenizer(folder: str, manifest: Manifest) -> TokenizerSpec | None:
    """The prepared folder's own copy, so that nothing is fetched."""
    if manifest.tokenizer is None:
        return None
    url, settings = storage.join(folder, TOKENIZER_FOLDER, "tokenizer.json"), manifest.settings
    spec = spec_from_bytes(
        manifest.tokenizer.name, storage.read(url), allow_special=settings["allow_special"], engine=settings["engine"]
    )
    if spec.sha256 != manifest.tokenizer.sha256:
        raise InputError(f"{url} is not the tokenizer that the shards were made with. Restore it.")
    return spec


def _validation_hashes(folder: str, shards: list[Shard]) -> np.ndarray:
    hashes = [index.column(batch, "hash") for shard in shards for batch in index.read(folder, shard, ["hash"])]
    return np.unique(np.concatenate([np.empty(0, HASH), *hashes]))


def verify(execution: Execution) -> Verification:
    """First every file's bytes, then the contents of each shard whose files are whole."""
    url = execution.output or ""
    manifest = read_manifest(url)
    files = manifest.all_files()
    faults = [Fault(path, "it is not in the manifest") for path in find_strays(url, manifest)]
    faults += [Fault(MANIFEST, problem) for problem in _check_totals(manifest)]
    with Runner(execution, sum(file.size for file in files), [url], execution.work_dir) as runner:
        problems = runner.map(Stage("Checking files", _check_file, str, url, list(map(_FileTask, files))))
        damaged = {file.path: problem for file, problem in zip(files, problems, strict=True) if problem}
        faults += [Fault(path, problem) for path, problem in damaged.items()]
        folder = Folder(url, manifest)
        if manifest.kind == "prepare":
            faults += _check_sidecars(url, manifest, set(damaged))
            held_out = [s for s in manifest.shards if s.split == "validation" and index.path(s) not in damaged]
            usable = f"{TOKENIZER_FOLDER}/tokenizer.json" not in damaged
            folder = Folder(
                url, manifest, saved_tokenizer(url, manifest) if usable else None, _validation_hashes(url, held_out)
            )
        tasks = [
            _ShardTask(number, sum(file.size for file in shard.files))
            for number, shard in enumerate(manifest.shards)
            if damaged.keys().isdisjoint(file.path for file in shard.files)
        ]
        found = runner.map(Stage("Recounting", _check_shard, list[Fault], folder, tasks))
    faults += [fault for own in found for fault in own if fault.path not in damaged]
    examples = sum(shard.examples for shard in manifest.shards)
    return Verification(not faults, len(files), len(manifest.shards), examples, list(dict.fromkeys(faults)))
