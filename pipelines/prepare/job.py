"""prepare, from its settings to its manifest."""

import logging
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from corpusio import storage
from corpusio.errors import UsageError
from corpusio.folders.chain import Phase
from corpusio.folders.counts import TokenCounts, counts_of
from corpusio.folders.manifest import Manifest
from corpusio.folders.prepared import PreparedFolder
from corpusio.settings import PrepareSettings, stored
from pipelines.engine import scratch
from pipelines.engine.runner import Runner
from pipelines.execution import Execution
from pipelines.inputs import Input, files_of, rough_size, urls_of, written_before
from pipelines.ledger.settle import open_ledgers, settle_rules
from pipelines.prepare import account
from pipelines.prepare.checks import check_not_empty, check_space
from pipelines.prepare.encode import encode
from pipelines.prepare.evidence import find_evidence, write_evidence
from pipelines.prepare.kept_fields import settle_types
from pipelines.prepare.listing import list_feeds
from pipelines.prepare.phases import open_chain
from pipelines.prepare.plan import Plan, make_plan, resolve
from pipelines.prepare.publish import claim, kept_split, make_manifest, publish
from pipelines.prepare.shapes import first_shapes
from pipelines.shards.content import Writing
from pipelines.shards.output_folder import OutputFolder, check_apart
from pipelines.shards.pack import pack
from pipelines.shards.write import plan_shards, write_shards


def prepare(settings: PrepareSettings, execution: Execution) -> tuple[Manifest, TokenCounts]:
    output, settings = execution.output, resolve(settings)
    if output is None:
        raise UsageError("prepare needs a folder to write. Add --output DIR.")
    work, cache = scratch.scratch_root(execution, output), scratch.cache_folder(execution)
    chain = open_chain(settings, output)
    feeds, inputs = list_feeds(settings, chain, (*written_before(output), *filter(None, [cache])))
    check_apart(output, inputs, settings.tokenizer)
    files, clean_up = files_of(inputs), partial(scratch.remove_scratch, work)
    urls = urls_of(files, output, work, cache, *(phase.folder.url for phase in chain))
    folder = OutputFolder(output, "prepare", execution.overwrite)
    with Runner(execution, rough_size(files), urls, work) as runner, folder:
        plan = make_plan(settings, feeds)  # the tokenizer loads while the workers start
        same = {"tokenizer": plan.tokenizer_record, "layout": plan.layout, "consulted": plan.consulted}
        earlier = folder.earlier(settings, inputs, same | {"after": (links := [phase.link(output) for phase in chain])})
        if earlier and set(plan.splits) <= set(earlier.splits) and folder.is_done(earlier, clean_up):
            logging.getLogger("tokenloom").info("%s already holds this job. Nothing to do.", output)
            return earlier, counts_of(earlier, len(earlier.shards))
        check_space(plan, inputs, work, output)
        scratch.mention_earlier_work(work)
        manifest, reused = _steps(
            runner, plan, inputs, chain, folder, kept_split(folder, earlier, plan), work, cache or work
        )
        manifest.after = links
        return manifest, publish(folder, plan, manifest, reused, clean_up)


def _steps(
    runner: Runner,
    plan: Plan,
    inputs: list[Input],
    chain: list[Phase],
    folder: OutputFolder,
    kept: PreparedFolder | None,
    work: str,
    cache: str,
) -> tuple[Manifest, int]:
    """Also gives how many shards an earlier run had written."""
    # Measure, and give verdicts.
    ledgers = open_ledgers(runner, plan.settings, plan.feeds, inputs, plan.shaping, cache, chain, kept)
    validation_pieces = settle_rules(ledgers)

    # Encode, and shuffle.
    encoded = encode(runner, plan, ledgers, work)
    sources = account.source_records(plan, inputs, encoded)
    check_not_empty(plan, encoded)

    # Pack, cut into shards, and write them. Validation's index owes nothing to what training read.
    pieces = {"train": encoded.accounts, "validation": validation_pieces}
    origins = {split: account.origins(plan, inputs, encoded, pieces[split]) for split in plan.splits}  # type: ignore[arg-type]
    with_tokens, shuffled = plan.shaping.tokenizer is not None, not plan.settings.no_shuffle
    fields = settle_types(plan.settings.keep_fields, account.field_types(plan, encoded), kept)
    named, shapes = any(each.id_field for each in plan.settings.sources), first_shapes(runner, plan, encoded, fields)
    writing = Writing(
        folder.url, plan.layout, encoded.folder, origins, with_tokens, shuffled, plan.tagged, fields, named, shapes
    )
    spools = encoded.spools
    if plan.layout.pack:
        spools = pack(runner, encoded.folder, spools, plan.layout.pack, plan.settings.seed if shuffled else None)
    tasks = plan_shards(runner, writing, spools, plan.units_per_shard, plan.describe_stream)
    evidence = find_evidence(runner, ledgers, sources, origins.get("train"), folder.url)
    claim(folder, plan, [task.item[0] for task in tasks], evidence.paths, kept)
    records = storage.join(work, scratch.step_key("shards", encoded.folder, stored(plan.settings), plan.layout))
    shards = write_shards(runner, writing, tasks, records) + (kept.manifest.shards if kept else [])
    reused = runner.reused

    # Account for every document.
    account.add_splits(sources, plan, ledgers, encoded, shards)
    manifest = replace(make_manifest(plan, sources, shards, kept), fields=fields or UNSET)
    manifest.evidence += write_evidence(runner, evidence)
    for rule in ledgers.rules if "train" in plan.splits else ():
        rule.review(ledgers, manifest)
    return manifest, reused
