"""One run of prepare: its inputs, runner and output folder, and what an earlier run left there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from corpusio import storage
from corpusio.folders.chain import Phase
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import Link, Manifest
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import PrepareSettings
from corpusio.settings.storing import stored
from pipelines.engine.beam_import import spare_arrow_pandas
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import (
    cache_folder,
    checkpoint_key,
    code_hash,
    mention_earlier_work,
    remove_scratch,
    scratch_root,
)
from pipelines.execution import Execution
from pipelines.inputs import Input, files_of, rough_size, urls_of
from pipelines.prepare.listing import list_feeds
from pipelines.prepare.phases import open_chain
from pipelines.prepare.plan import Plan, make_plan, resolve
from pipelines.shards.output_folder import OutputFolder, check_apart


@dataclass
class Run:
    runner: Runner
    plan: Plan
    inputs: list[Input]  # by feed
    chain: list[Phase]
    folder: OutputFolder
    scratch: str
    cache: str  # for ledgers and verdicts; without --cache, it is scratch
    finished: Manifest | None = None  # if the folder already holds all of this job
    other_split: PreparedFolder | None = None  # what it holds of the same plan that this run does not write

    @property
    def links(self) -> list[Link]:
        return [phase.link(self.folder.url) for phase in self.chain]

    def checkpoint_of(self, spools: str) -> str:
        """The folder for the checkpoint of the shards that are written from these spools."""
        return storage.join(
            self.scratch, checkpoint_key("shards", spools, stored(self.plan.settings), self.plan.layout)
        )

    def clean_up(self) -> None:
        remove_scratch(self.scratch)


@contextmanager
def open_run(settings: PrepareSettings, execution: Execution) -> Iterator[Run]:
    output, settings = execution.output, resolve(settings)
    if output is None:
        raise UsageError("prepare needs a folder to write. Add --output DIR.")
    scratch, cache = scratch_root(execution, output), cache_folder(execution)
    settings, chain = open_chain(settings, execution)
    feeds, inputs = list_feeds(settings, chain, execution)
    check_apart(output, inputs, settings.tokenizer)
    files, folder = files_of(inputs), OutputFolder(output, "prepare", execution.overwrite)
    urls = urls_of(files, settings.sources, output, scratch, cache, *(phase.folder.url for phase in chain))
    with Runner(execution, rough_size(files), urls, scratch, [output, cache]) as runner, folder:
        plan = make_plan(settings, feeds)  # the tokenizer loads while the workers start
        spare_arrow_pandas()
        run = Run(runner, plan, inputs, chain, folder, scratch, cache or scratch)
        same = {
            "tokenizer": plan.tokenizer_used,
            "layout": plan.layout,
            "consulted": plan.consulted,
            "after": run.links,
        }
        earlier = folder.earlier(settings, inputs, same)
        if earlier and set(plan.splits) <= set(earlier.splits) and folder.is_done(earlier, run.clean_up):
            logging.getLogger("tokenloom").info("%s already holds this job. Nothing to do.", output)
            run.finished = earlier
        else:
            run.other_split = _other_split(folder, earlier, plan)
            mention_earlier_work(scratch)
        yield run


def _other_split(folder: OutputFolder, earlier: Manifest | None, plan: Plan) -> PreparedFolder | None:
    if earlier is None or not (others := [split for split in earlier.splits if split not in plan.splits]):
        return None
    if earlier.code != code_hash():
        raise UsageError(
            f"{folder.url} was written by another version of Tokenloom, which may have held out other documents. So "
            "the two splits could overlap. Leave out --only, to write both."
        )
    shards = [shard for shard in earlier.shards if shard.split in others]
    if missing := folder.missing([file for shard in shards for file in shard.files]):
        raise InputError(f"{folder.url} has lost {missing[0]}, or part of it. Leave out --only, to write both splits.")
    if "train" not in others:  # the run that writes training accounts for the rules
        earlier = replace(earlier, evidence=[], decontamination={})
    return PreparedFolder(folder.url, replace(earlier, splits=others, shards=shards))
