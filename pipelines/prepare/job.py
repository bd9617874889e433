"""prepare, step by step."""

from corpusio.manifests.counts import TokenCounts, counts_of
from corpusio.manifests.manifest import Manifest
from corpusio.settings.jobs import PrepareSettings
from pipelines.execution import Execution
from pipelines.inputs import check_inputs
from pipelines.ledger.settle import open_ledgers, settle_rules
from pipelines.prepare import account
from pipelines.prepare.checks import check_not_empty, check_space
from pipelines.prepare.encode import encode
from pipelines.prepare.evidence import begin_survey, find_evidence, write_evidence
from pipelines.prepare.listing import indexed_shards, training_inputs
from pipelines.prepare.publish import claim, make_manifest, publish
from pipelines.prepare.run import open_run
from pipelines.prepare.writing import describe_writing, packed_if_asked
from pipelines.shards.write import plan_shards, write_shards


def prepare(settings: PrepareSettings, execution: Execution) -> tuple[Manifest, TokenCounts]:
    with open_run(settings, execution) as run:
        if run.finished:
            return run.finished, counts_of(run.finished, len(run.finished.shards))
        runner, plan = run.runner, run.plan
        check_space(run)
        check_inputs(runner, training_inputs(plan.feeds, run.inputs))

        # Measure, and give verdicts.
        indexed = indexed_shards(run.chain, plan.feeds, run.inputs)
        ledgers = open_ledgers(
            runner, plan.settings, plan.feeds, run.inputs, plan.shaping, run.cache, run.scratch, indexed
        )
        settle_rules(ledgers)
        survey = begin_survey(runner, ledgers)

        # Encode, shuffle and pack.
        encoded = encode(runner, plan, ledgers, run.scratch)
        sources = account.source_accounts(plan, run.inputs, encoded)
        check_not_empty(plan, encoded)
        writing = describe_writing(run, ledgers, encoded)
        spools = packed_if_asked(run, encoded)

        # Cut into shards, and write them.
        tasks = plan_shards(runner, writing, spools, plan.units_per_shard, plan.describe_stream)
        evidence = find_evidence(survey, ledgers, sources, writing)
        claim(run, tasks, evidence.paths)
        evidence_files, review = write_evidence(runner, evidence), ledgers.begin_review()
        shards, reused = write_shards(runner, writing, tasks, run.checkpoint_of(encoded.folder))

        # Account for every document, and only then call the folder finished.
        manifest = make_manifest(run, writing, sources, shards, evidence_files())
        account.add_splits(manifest, plan, ledgers, encoded)
        review(manifest)
        return manifest, publish(run, manifest, reused)
