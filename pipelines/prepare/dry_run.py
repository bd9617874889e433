"""--dry-run: what a prepare job would find and write. It is worked out from a trial on a sample."""

import math
import tempfile
import time
from collections import Counter

import msgspec
from msgspec import UNSET

from corpusio import tuning
from corpusio.manifests.funnel import figures
from corpusio.manifests.manifest import Rows
from corpusio.settings.jobs import PrepareSettings
from pipelines.engine.beam_import import spare_arrow_pandas
from pipelines.engine.beam_options import is_local_runner
from pipelines.engine.local.pool import cores
from pipelines.execution import Execution
from pipelines.inputs import Input, check_inputs, files_of, rough_size
from pipelines.ledger.sample import SAFE_MULTIPLE, least_pieces
from pipelines.prepare.checks import disk_needed
from pipelines.prepare.listing import list_feeds, training_inputs
from pipelines.prepare.phases import open_chain
from pipelines.prepare.plan import Plan, make_plan, resolve
from pipelines.prepare.timing import Growth, TimedRunner, estimate
from pipelines.prepare.trial import Outcome, sampled, try_job
from pipelines.results import Forecast, SourceForecast
from pipelines.sections import has_sections
from transforms.count import BYTES_PER_UNIT
from transforms.feeds import Feed
from transforms.rules.verdicts import TRAIN, VALIDATION


def _growth(plan: Plan, feed: Feed, whole: Input, found: Outcome, units: int, has_rules: bool) -> Growth:
    """`units` are those that the job would write."""
    share, pieces = 1.0, whole.pieces
    budgets = [{TRAIN: feed.train, VALIDATION: feed.validation}[split] for split in plan.splits]
    if None not in budgets and not (any(budgets) and (plan.settings.sample == "full" or feed.source.group_by)):
        least = least_pieces(pieces, plan.settings.seed, feed.source.name) / (len(pieces) or 1)
        share = min(1, max(least, SAFE_MULTIPLE * units / (found.clean * found.scale or 1))) * any(budgets)
    tasks = sum(
        piece.size // tuning.SECTION_BYTES + 1
        if piece.size > tuning.LEAST_UNPACKED_BYTES and has_sections(feed.source, piece)
        else 1
        for piece in pieces
    )
    written, size = units / (found.clean or 1), found.clean * found.bytes_per_unit
    return Growth(share * found.scale, written, size, math.ceil(share * tasks), has_rules or any(budgets))


def forecast(settings: PrepareSettings, execution: Execution) -> Forecast:
    start = time.monotonic()
    settings, chain = open_chain(resolve(settings), execution)
    feeds, inputs = list_feeds(settings, chain, execution)
    size, samples = rough_size(files_of(inputs)), [sampled(each, bool(chain)) for each in inputs]
    workers = execution.workers or (cores() if size >= tuning.REPAYS_WORKERS_BYTES else 1)
    workers = min(workers, cores()) if is_local_runner(execution) else workers
    # With two tasks each, the second shows how much of the first went on loading.
    few = min(workers, cores(), max(2, sum(len(each.pieces) for each in samples) // 2))
    here = msgspec.structs.replace(execution, runner="DirectRunner", beam_options=(), workers=few)
    with tempfile.TemporaryDirectory() as folder, TimedRunner(here, size, [], folder) as runner:
        plan = make_plan(settings, feeds)
        spare_arrow_pandas()
        check_inputs(runner, training_inputs(feeds, inputs))
        findings, accounts, flags = try_job(runner, plan, inputs, samples, chain, folder)
        times = runner.times()

    # A copy of a document may lie in any source, so one that was sampled leaves all in doubt.
    unsure = flags if any(found.scale != 1 for found in findings) else []
    sources, streams, text = [], Counter[int](), 0.0
    growths, left_out = [], {account.name: Counter[str]() for account in accounts}
    for feed, whole, found in zip(feeds, inputs, findings, strict=True):
        uses = [round(each * found.scale) for each in found.by_use]
        has_held_out = round(found.held_out * found.scale)
        held_out = has_held_out if feed.validation is None or found.lacks_validation else feed.validation
        train = feed.allowed(uses) if feed.train is None else min(feed.train, feed.allowed(uses))
        lacking = {TRAIN: feed.train != 0 and train < (feed.train or 1), VALIDATION: found.lacks_validation}
        amounts = {split: {TRAIN: train, VALIDATION: held_out}[split] for split in plan.splits}
        growths.append(_growth(plan, feed, whole, found, sum(amounts.values()), bool(flags or chain)))
        left_out[feed.source.name] += found.left_out
        for split, amount in amounts.items():
            if amount:
                streams[plan.stream(split, feed.source_number)] += amount
                text += amount * found.bytes_per_unit
        # An estimate promises nothing. Only a sample that meets both budgets by itself does.
        spare = [found.by_use[0] + found.held_out - (feed.validation or 0), *found.by_use[1:]]
        suffices = found.scale == 1 or (spare[0] >= 0 and feed.allowed(spare) >= (feed.train or 0))
        is_sure = (suffices and not unsure) or not (feed.train or feed.validation)
        sources.append(
            SourceForecast(
                name=feed.source.name + (" (own validation)" if feed.own_validation else ""),
                available=round(found.clean * found.scale),
                estimated=found.scale != 1 or bool(unsure),
                train=feed.train,
                validation=feed.validation,
                epochs=round((train if feed.train is None else feed.train) / sum(uses), 4) if sum(uses) else 0,
                short=any(lacking[split] for split in plan.splits) or (False if is_sure else None),
                left=uses[0] + held_out if chain else UNSET,
            )
        )
    shards = dict.fromkeys(plan.splits, 0)
    for stream, amount in streams.items():
        shards[plan.describe_stream(stream)[0]] += -(-amount // plan.units_per_shard)
    tokens = streams.total() if plan.layout.unit == "tokens" else text / BYTES_PER_UNIT["tokens"].least
    scratch, written = disk_needed(plan, text, tokens)
    seconds = estimate(times, time.monotonic() - start, growths, sum(shards.values()), workers)
    return Forecast(
        unit=plan.layout.unit,
        sources=sources,
        estimated_shards=shards,
        estimated_output_bytes=written,
        estimated_scratch_bytes=scratch,
        rules_left_out=unsure,
        estimated_seconds=round(seconds, 1),
        workers=workers,
        rows=sum((account.rows for account in accounts), Rows()),
        funnel=figures((account.name, account.funnel) for account in accounts),
        left_out={name: dict(sorted(reasons.items())) for name, reasons in left_out.items() if reasons},
    )
