"""verify: check a folder against its manifest, trusting nothing that can be worked out again."""

import numpy as np

from corpusio import storage
from corpusio.columns import HASH
from corpusio.errors import InputError
from corpusio.folders import index
from corpusio.folders.counts import TokenCounts, counts_of
from corpusio.folders.manifest import MANIFEST, TOKEN_COUNTS, Counts, Manifest, read_manifest
from corpusio.folders.prepared import TOKENIZER_FILE, PreparedFolder, shard_paths
from corpusio.folders.saved_count import read_json
from corpusio.folders.strays import find_strays
from corpusio.settings import ExportSettings, restored
from corpusio.storage import Written
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.execution import Execution
from pipelines.results import Fault, Verification
from pipelines.verify.chain import check_chain
from pipelines.verify.shard import Evidence, check_exported, check_prepared
from tokenizer.load import spec_of_folder


def _check_file(folder: str, task: Task[Written]) -> str:
    """What is wrong with it, if anything."""
    file, entry = task.item, storage.stat(storage.join(folder, task.item.path))
    if entry is None:
        return "it is missing"
    if entry.size != file.size:
        return f"it has {entry.size:,} bytes, not {file.size:,}"
    return "" if storage.checksum(entry) == file.xxh3_128 else "its checksum does not match the manifest"


def _check_totals(manifest: Manifest) -> list[str]:
    """Where the manifest disagrees with itself."""
    problems = []
    for (split, name), shards in manifest.streams().items():
        starts = np.cumsum([0, *(shard.tokens for shard in shards[:-1])]).tolist()
        before = np.cumsum([0, *(shard.packed_rows for shard in shards[:-1])]).tolist()
        found = [(s.number, s.of, s.start, s.packed_before) for s in shards]
        if found != [(n, len(shards), starts[n], before[n]) for n in range(len(shards))]:
            problems.append(f"the shards of {name} {split} do not follow on from one another")
    if (manifest.padding_tokens or 0) != sum(shard.padding_tokens for shard in manifest.shards):
        problems.append("its padding is not that of its shards")
    for source in manifest.sources:
        if manifest.layout is None:
            rows = sum(shard.examples for shard in manifest.shards if shard.name == source.name)
            if rows != source.rows.documents + source.rows.empty:
                problems.append(f"{source.name}'s shards hold {rows:,} rows, not all that were read")
            continue
        for split, record in source.splits.items():
            held = sum((s.counts.get(source.name, Counts()) for s in manifest.shards if s.split == split), Counts())
            units = getattr(held, manifest.layout.unit) or 0
            if units != record.got or record.asked not in (None, units + record.shortfall):
                problems.append(f"{source.name}'s {split} shards hold {units:,} {manifest.layout.unit}, not its budget")
    for shard in manifest.shards:
        if manifest.layout and [file.path for file in shard.files] != shard_paths(shard, manifest.layout):
            problems.append(f"it does not list the files of {shard.name} {shard.split} shard {shard.number}")
    return problems


def _check_sidecars(folder: PreparedFolder, damaged: set[str]) -> list[Fault]:
    faults, listed = [], {file.path for file in folder.manifest.files}
    later = tuple(ending for format in folder.formats for ending in format.later_sidecars)
    for path, expected in folder.sidecars().items():
        if path not in listed and path.endswith(later):
            continue
        if path not in damaged and (path not in listed or storage.read(storage.join(folder.url, path)) != expected):
            faults.append(Fault(path, "it does not describe the shards"))
    try:
        counts = read_json(folder.url, TOKEN_COUNTS, TokenCounts)
    except InputError:
        return [*faults, Fault(TOKEN_COUNTS, "it cannot be read")]
    if counts is None:
        faults.append(Fault(TOKEN_COUNTS, "it is missing"))
    elif counts != counts_of(folder.manifest, counts.shards.reused):
        faults.append(Fault(TOKEN_COUNTS, "its counts are not the shards'"))
    return faults


def _evidence(folder: PreparedFolder, damaged: set[str]) -> Evidence:
    hashes = [folder.hashes(shard) for shard in folder.shards("validation") if index.path(shard) not in damaged]
    tokenizer = spec_of_folder(folder) if folder.manifest.tokenizer and TOKENIZER_FILE not in damaged else None
    return Evidence(folder, tokenizer, np.unique(np.concatenate([np.empty(0, HASH), *hashes])))


def verify(execution: Execution) -> Verification:
    """First every file's bytes, then the contents of each shard whose files are whole."""
    url = execution.output or ""
    manifest = read_manifest(url)
    files = manifest.all_files()
    faults = [Fault(path, "it is not in the manifest") for path in find_strays(url, manifest)]
    faults += [Fault(MANIFEST, problem) for problem in _check_totals(manifest)]
    unreached: list[str] = []
    with Runner(execution, sum(file.size for file in files), [url], execution.work_dir) as runner:
        checks = [Task(0, number, file.size, file) for number, file in enumerate(files)]
        problems = runner.map(Stage("Checking files", _check_file, str, url, checks))
        damaged = {file.path: problem for file, problem in zip(files, problems, strict=True) if problem}
        faults += [Fault(path, problem) for path, problem in damaged.items()]
        tasks = [
            Task(0, number, shard.size, shard)
            for number, shard in enumerate(manifest.shards)
            if damaged.keys().isdisjoint(file.path for file in shard.files)
        ]
        if manifest.kind == "prepare":
            folder = PreparedFolder(url, manifest)
            faults += _check_sidecars(folder, set(damaged))
            in_chain, unreached = check_chain(runner, folder, [task.item for task in tasks])
            faults += in_chain
            stage = Stage("Recounting", check_prepared, list[Fault], _evidence(folder, set(damaged)), tasks)
        else:
            settings = restored(manifest.settings, ExportSettings, storage.join(url, MANIFEST))
            stage = Stage("Recounting", check_exported, list[Fault], (url, settings.compression), tasks)
        found = runner.map(stage)
    faults += [fault for own in found for fault in own if fault.path not in damaged]
    examples = sum(shard.examples for shard in manifest.shards)
    return Verification(not faults, len(files), len(manifest.shards), examples, list(dict.fromkeys(faults)), unreached)
