"""prepare, from its settings to its manifest."""

import logging

from msgspec.structs import replace

from corpusio import storage
from corpusio.errors import InputError, UsageError
from corpusio.folders import index
from corpusio.folders.counts import TokenCounts, counts_of
from corpusio.folders.manifest import TOKEN_COUNTS, TOKENIZER_FOLDER, Manifest, Shard, TokenizerRecord, to_json
from corpusio.folders.prepared import PreparedFolder, shard_paths
from corpusio.formats import FORMATS
from corpusio.settings import PrepareSettings, stored
from pipelines.engine import scratch
from pipelines.engine.runner import Runner
from pipelines.execution import Execution
from pipelines.inputs import Input, files_of, first_slices, rough_size, urls_of
from pipelines.ledger.documents import Job, PieceTask
from pipelines.ledger.measure import Survey
from pipelines.prepare import account
from pipelines.prepare.encode import encode, segments_folder
from pipelines.prepare.plan import Feed, Plan, disk_needed, make_feeds, make_plan, resolve
from pipelines.prepare.select import TooSmall, everything, select
from pipelines.shards.output_folder import OutputFolder, check_apart
from pipelines.shards.spools import Segment
from pipelines.shards.write import Writing, plan_shards, write_shards
from tokenizer.load import load_tokenizer, save_tokenizer, tokenizer_files
from tokenizer.spec import TokenizerSpec

# On the low side, for a check of disk space that must not refuse a job that fits.
_BYTES_PER_UNIT = {"tokens": 3, "words": 5, "chars": 1, "bytes": 1, "documents": 20}

log = logging.getLogger("tokenloom")


def tokenizer_for(settings: PrepareSettings) -> TokenizerSpec | None:
    if settings.tokenizer is None:
        return None
    return load_tokenizer(
        settings.tokenizer, allow_special=settings.allow_special, eos_token=settings.eos_token, engine=settings.engine
    )


def list_feeds(feeds: list[Feed], output: str | None) -> list[Input]:
    """A source's own validation files are none of its training files, even where its path takes them in."""
    own = {feed.number: Input.of(feed.source, output) for feed in feeds if feed.own_validation}
    taken = {number: each.listing.files for number, each in own.items()}
    return [
        own[feed.number] if feed.own_validation else Input.of(feed.source, output, without=taken.get(feed.number, ()))
        for feed in feeds
    ]


def piece_tasks(inputs: list[Input]) -> list[list[PieceTask]]:
    return [
        [PieceTask(feed, number, firsts[number], piece) for number, piece in enumerate(each.pieces)]
        for feed, (each, firsts) in enumerate(zip(inputs, first_slices(inputs), strict=True))
    ]


def prepare(settings: PrepareSettings, execution: Execution) -> tuple[Manifest, TokenCounts]:
    output, settings = execution.output, resolve(settings)
    if output is None:
        raise UsageError("prepare needs a folder to write. Add --output DIR.")
    feeds, root = make_feeds(settings), scratch.scratch_root(execution, output)
    inputs = list_feeds(feeds, output)
    check_apart(output, inputs, settings.tokenizer)
    files = files_of(inputs)
    folder = OutputFolder(output, "prepare", execution.overwrite)
    with Runner(execution, rough_size(files), urls_of(files, output, root), root) as runner, folder:
        plan = make_plan(settings, feeds, tokenizer_for(settings))
        if plan.shaping.tokenizer and not any(FORMATS[name].holds_ids for name in settings.format):
            log.info("--format jsonl writes text, and no ids. For a trainer, add one such as --format jsonl,llmc.")
        same = {"tokenizer": _tokenizer_record(plan), "layout": plan.layout}
        earlier = folder.earlier(settings, inputs, same)
        if earlier and set(plan.splits) <= set(earlier.splits) and folder.is_done(earlier):
            log.info("%s already holds this job. Nothing to do.", output)
            manifest, counts = earlier, counts_of(earlier, len(earlier.shards))
        else:
            kept = _other_split(earlier, plan, folder)
            _check_space(plan, inputs, root, output)
            work = scratch.open_scratch(root, stored(settings), same, [each.records for each in inputs])
            try:
                manifest, counts = _run(runner, Job(plan, work, output), inputs, folder, kept)
            except TooSmall:
                scratch.remove_scratch(root)  # every remedy changes the settings, so nothing could be resumed
                raise
        scratch.remove_scratch(root)
    return manifest, counts


def _tokenizer_record(plan: Plan) -> TokenizerRecord | None:
    spec = plan.shaping.tokenizer
    return TokenizerRecord(spec.name, spec.sha256, spec.engine) if spec else None


def _check_space(plan: Plan, inputs: list[Input], root: str, output: str) -> None:
    text = 0.0
    for feed, each in zip(plan.feeds, inputs, strict=True):
        size: float = 0 if feed.source.limit else rough_size(each.listing.files) * 0.8
        if plan.settings.only != "validation":
            asked = size if feed.needs is None else feed.needs * _BYTES_PER_UNIT[plan.layout.unit]
            text += min(asked, size * feed.source.max_epochs)
    needed = disk_needed(plan, text, text / 5)
    scratch.check_space(root, needed[0], output, needed[1])


def _other_split(earlier: Manifest | None, plan: Plan, folder: OutputFolder) -> Manifest | None:
    """What the folder holds of the same plan that this run does not write."""
    if earlier is None or not (others := [split for split in earlier.splits if split not in plan.splits]):
        return None
    shards = [shard for shard in earlier.shards if shard.split in others]
    if missing := folder.missing([file for shard in shards for file in shard.files]):
        raise InputError(f"{folder.url} has lost {missing[0]}, or part of it. Leave out --only, to write both splits.")
    return replace(earlier, splits=others, shards=shards)


def _run(
    runner: Runner, job: Job, inputs: list[Input], folder: OutputFolder, kept: Manifest | None
) -> tuple[Manifest, TokenCounts]:
    plan, tasks = job.plan, piece_tasks(inputs)
    survey = Survey(runner, job, tasks)
    if plan.selects:
        selection, sample = select(runner, job, survey)
    else:  # a shuffle measures first too, to size its buckets
        selection, sample = everything(job), tasks if plan.settings.no_shuffle else survey.sample()
    segments, accounts = encode(runner, selection, sample, survey.measured)

    seen = {task.id: each.tally for task, each in accounts} | {id: each.tally for id, each in survey.measured.items()}
    tallies = [{task.number: seen[task.id] for task in own} for own in sample]
    sources = account.source_records(plan, inputs, tallies)
    writing = Writing(job, segments_folder(selection), account.origins(plan, inputs, tasks, tallies))
    shard_tasks = plan_shards(runner, writing, segments)
    _check_not_empty(plan, segments)
    _take_over(folder, plan, [task.shard for task in shard_tasks], kept)
    shards = write_shards(runner, writing, shard_tasks)
    account.add_splits(sources, selection, accounts, shards)
    manifest = Manifest(
        kind="prepare",
        settings=stored(replace(plan.settings, only=None) if kept else plan.settings),
        libraries=scratch.libraries(),
        sources=sources,
        shards=shards,
        tokenizer=_tokenizer_record(plan),
        layout=plan.layout,
        splits=plan.splits,
    )
    if kept:
        _merge(manifest, kept)
    counts = counts_of(manifest, runner.reused)
    _write_sidecars(manifest, plan, folder)
    storage.write(job.output, TOKEN_COUNTS, to_json(counts))
    folder.finish(manifest)
    return manifest, counts


def _check_not_empty(plan: Plan, segments: list[Segment]) -> None:
    streams = {segment.stream for segment in segments}
    wanted = {plan.stream("validation", feed.number): feed for feed in plan.feeds if feed.validation != 0}
    empty = [f"{feed.source.name}'s validation" for stream, feed in wanted.items() if stream not in streams]
    if "validation" not in plan.splits or (plan.settings.on_short == "take-all" and streams & wanted.keys()):
        empty = []
    trains = any(feed.train != 0 for feed in plan.feeds) or not plan.has_validation
    if "train" in plan.splits and trains and streams <= wanted.keys():
        empty = ["training"]
    if empty:
        raise TooSmall(
            f"Nothing is left for {empty[0]}. Either the input has no text (see `tokenloom count`), validation took "
            "it all, or the budget or --drop-remainder leaves no room for one example with its markers."
        )


def _take_over(folder: OutputFolder, plan: Plan, shards: list[Shard], kept: Manifest | None) -> None:
    """Claim every path that the job will write."""
    paths = [path for shard in shards for path in shard_paths(shard, plan.layout)] + [TOKEN_COUNTS]
    paths += filter(None, {FORMATS[name].sidecar_path(shard) for shard in shards for name in plan.layout.formats})
    if spec := plan.shaping.tokenizer:
        paths += [f"{TOKENIZER_FOLDER}/{name}" for name in tokenizer_files(spec)]
    unlisted = folder.unlisted(paths)
    if not any(path.startswith(index.FOLDER) for path in unlisted):  # or they are ours, and the manifest was lost
        folder.refuse(unlisted)
    folder.begin(paths, kept)


def _merge(manifest: Manifest, kept: Manifest) -> None:
    manifest.splits = sorted([*manifest.splits, *kept.splits])
    manifest.shards = sorted([*manifest.shards, *kept.shards], key=lambda shard: shard.split)
    for source, before in zip(manifest.sources, kept.sources, strict=True):
        source.splits = dict(sorted((before.splits | source.splits).items()))


def _write_sidecars(manifest: Manifest, plan: Plan, folder: OutputFolder) -> None:
    prepared = PreparedFolder(folder.url, manifest)
    files = prepared.sidecars()
    spec = plan.shaping.tokenizer
    manifest.files = [storage.write(folder.url, path, data) for path, data in files.items()]
    manifest.files += save_tokenizer(spec, folder.url, TOKENIZER_FOLDER) if spec else []
    for format in prepared.formats:
        format.annotate(prepared)
