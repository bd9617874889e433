"""Claiming the paths that a prepare job will write, and finishing its folder."""

from msgspec import UNSET
from msgspec.structs import replace

from corpusio import storage
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats import FORMATS, shard_paths
from corpusio.manifests.counts import TokenCounts, counts_of
from corpusio.manifests.manifest import (
    INDEX_FOLDER,
    TOKEN_COUNTS,
    TOKENIZER_FOLDER,
    Manifest,
    Shard,
    SourceAccount,
    to_json,
)
from corpusio.settings.storing import stored
from corpusio.storage import Written
from pipelines.engine.scratch import code_hash, libraries
from pipelines.prepare.run import Run
from pipelines.shards.content import Writing
from pipelines.shards.cut import ShardTask
from tokenizer.saved import save_tokenizer, tokenizer_files


def claim(run: Run, tasks: list[ShardTask], others: list[str]) -> None:
    """Take over every path that the job will write."""
    folder, plan, shards = run.folder, run.plan, [task.item[0] for task in tasks]
    paths = [path for shard in shards for path in shard_paths(shard, plan.layout)] + [TOKEN_COUNTS, *others]
    paths += {path for shard in shards for name in plan.layout.formats for path in FORMATS[name].sidecar_paths(shard)}
    if spec := plan.shaping.tokenizer:
        paths += [f"{TOKENIZER_FOLDER}/{name}" for name in tokenizer_files(spec)]
    unlisted = folder.unlisted(paths)
    if not any(path.startswith(INDEX_FOLDER) for path in unlisted):  # or they are ours, and the manifest was lost
        folder.refuse(unlisted)
    folder.begin(paths, run.other_split.manifest if run.other_split else None)


def make_manifest(
    run: Run, writing: Writing, sources: list[SourceAccount], shards: list[Shard], evidence: list[Written]
) -> Manifest:
    """It takes in the split that the folder keeps."""
    plan, other = run.plan, run.other_split
    shards = shards + (other.manifest.shards if other else [])
    for number, before in enumerate(other.manifest.sources if other else ()):
        splits = {split: before.splits[split] for split in before.splits if split not in plan.splits}
        sources[number] = replace(max(sources[number], before, key=lambda each: each.pieces_read), splits=splits)
    return Manifest(
        kind="prepare",
        settings=stored(replace(plan.settings, only=None) if other else plan.settings),
        libraries=libraries(),
        sources=sources,
        shards=sorted(shards, key=lambda shard: shard.split),
        tokenizer=plan.tokenizer_used,
        layout=plan.layout,
        splits=sorted([*plan.splits, *(other.manifest.splits if other else ())]),
        code=code_hash(),
        padding_tokens=sum(shard.padding_tokens for shard in shards) if plan.layout.pack else UNSET,
        consulted=plan.consulted,
        decontamination=other.manifest.decontamination if other else {},
        evidence=evidence + (other.manifest.evidence if other else []),
        after=run.links,
        fields=writing.fields or UNSET,
    ).gather_shapes(other.manifest if other else None)


def publish(run: Run, manifest: Manifest, reused: int) -> TokenCounts:
    """Write what follows from the manifest, and then that."""
    folder, prepared, spec = run.folder, PreparedFolder(run.folder.url, manifest), run.plan.shaping.tokenizer
    manifest.files = [storage.write(folder.claim, path, data) for path, data in prepared.sidecars().items()]
    manifest.files += save_tokenizer(spec, folder.claim, TOKENIZER_FOLDER) if spec else []
    for format in prepared.formats:
        format.annotate(manifest, prepared.layout)
    storage.write(folder.claim, TOKEN_COUNTS, to_json(counts := counts_of(manifest, reused)))
    folder.finish(manifest, run.clean_up)
    return counts
