"""A prepare job's dealings with its output folder: what it finds there, what it claims, and what it leaves."""

from collections.abc import Callable

from msgspec import UNSET
from msgspec.structs import replace

from corpusio import storage
from corpusio.errors import InputError
from corpusio.folders import index
from corpusio.folders.counts import TokenCounts, counts_of
from corpusio.folders.manifest import TOKEN_COUNTS, TOKENIZER_FOLDER, Manifest, Shard, SourceRecord, to_json
from corpusio.folders.prepared import PreparedFolder, shard_paths
from corpusio.formats import FORMATS
from corpusio.settings import stored
from pipelines.engine.scratch import libraries
from pipelines.prepare.plan import Plan
from pipelines.shards.output_folder import OutputFolder
from tokenizer.load import save_tokenizer, tokenizer_files


def kept_split(folder: OutputFolder, earlier: Manifest | None, plan: Plan) -> PreparedFolder | None:
    """What the folder holds of the same plan that this run does not write."""
    if earlier is None or not (others := [split for split in earlier.splits if split not in plan.splits]):
        return None
    shards = [shard for shard in earlier.shards if shard.split in others]
    if missing := folder.missing([file for shard in shards for file in shard.files]):
        raise InputError(f"{folder.url} has lost {missing[0]}, or part of it. Leave out --only, to write both splits.")
    if "train" not in others:  # the run that writes training accounts for the rules
        earlier = replace(earlier, evidence=[], decontamination={})
    return PreparedFolder(folder.url, replace(earlier, splits=others, shards=shards))


def claim(
    folder: OutputFolder, plan: Plan, shards: list[Shard], others: list[str], kept: PreparedFolder | None
) -> None:
    """Take over every path that the job will write."""
    paths = [path for shard in shards for path in shard_paths(shard, plan.layout)] + [TOKEN_COUNTS, *others]
    paths += {path for shard in shards for name in plan.layout.formats for path in FORMATS[name].sidecar_paths(shard)}
    if spec := plan.shaping.tokenizer:
        paths += [f"{TOKENIZER_FOLDER}/{name}" for name in tokenizer_files(spec)]
    unlisted = folder.unlisted(paths)
    if not any(path.startswith(index.FOLDER) for path in unlisted):  # or they are ours, and the manifest was lost
        folder.refuse(unlisted)
    folder.begin(paths, kept.manifest if kept else None)


def make_manifest(
    plan: Plan, sources: list[SourceRecord], shards: list[Shard], kept: PreparedFolder | None
) -> Manifest:
    for number, before in enumerate(kept.manifest.sources if kept else ()):
        splits = dict(sorted((before.splits | sources[number].splits).items()))
        sources[number] = replace(max(sources[number], before, key=lambda each: each.pieces_read), splits=splits)
    return Manifest(
        kind="prepare",
        settings=stored(replace(plan.settings, only=None) if kept else plan.settings),
        libraries=libraries(),
        sources=sources,
        shards=sorted(shards, key=lambda shard: shard.split),
        tokenizer=plan.tokenizer_record,
        layout=plan.layout,
        splits=sorted([*plan.splits, *(kept.manifest.splits if kept else ())]),
        padding_tokens=sum(shard.padding_tokens for shard in shards) if plan.layout.pack else UNSET,
        consulted=plan.consulted,
        decontamination=kept.manifest.decontamination if kept else {},
        evidence=kept.manifest.evidence if kept else [],
    )


def publish(folder: OutputFolder, plan: Plan, manifest: Manifest, reused: int, then: Callable[[], None]) -> TokenCounts:
    """Write what follows from the manifest, and then that."""
    prepared, spec = PreparedFolder(folder.url, manifest), plan.shaping.tokenizer
    manifest.files = [storage.write(folder.url, path, data) for path, data in prepared.sidecars().items()]
    manifest.files += save_tokenizer(spec, folder.url, TOKENIZER_FOLDER) if spec else []
    for format in prepared.formats:
        format.annotate(prepared)
    storage.write(folder.url, TOKEN_COUNTS, to_json(counts := counts_of(manifest, reused)))
    folder.finish(manifest, then)
    return counts
