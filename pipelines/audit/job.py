"""audit: list the training data, index the sets' items, search the one for the other, and count."""

import numpy as np

from corpusio.manifests.counts import MAX_REJECTED_LISTED
from corpusio.manifests.manifest import Rows
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import AuditSettings
from pipelines.audit.output import check_output, write_output
from pipelines.audit.search import Found, Search, fold, search
from pipelines.audit.training import Training, list_training
from pipelines.audit.validation import validation_sets
from pipelines.engine.runner import Runner
from pipelines.engine.stage import Stage, Task
from pipelines.execution import Execution
from pipelines.inputs import check_inputs, files_of, reads_by_input, rough_size, source_account, urls_of
from pipelines.results import Audit, AuditedSet, Overlap
from pipelines.sections import shared_out
from transforms.overlap.evaluation import Items, read_items
from transforms.overlap.items import ItemIndex, index_items


def audit(settings: AuditSettings, execution: Execution) -> Audit:
    if settings.output:
        check_output(settings.output, [*settings.sources, *settings.against])
    training = list_training(settings.sources)
    validated = [
        each.folder for each in training.prepared if each.split == "train" and each.folder.shards("validation")
    ]
    if not settings.against and not validated:
        raise UsageError(
            "There is nothing to check against. Name an evaluation set with --against PATH, "
            "or audit a prepared folder that has a validation split."
        )
    shards, files = training.shard_tasks(), files_of(training.inputs)
    size = rough_size(files) + sum(task.size for task in shards)
    urls = urls_of(files, (each.source for each in training.inputs), *(each.folder.url for each in training.prepared))
    with Runner(execution, size, urls, execution.work_dir) as runner:  # workers start while the sets are read
        check_inputs(runner, training.inputs)
        against = list(map(read_items, settings.against))
        validation, omitted = validation_sets(validated)
        sets = against + validation
        index = index_items([each.rows for each in sets])
        with runner.temporary_folder() as scratch:
            tasks, stores = shared_out(runner, training.inputs, scratch)
            job = Search(index, training.readers(), stores)
            (found,) = runner.map(Stage("Auditing", search, Found, job, tasks + shards, fold))
    result = _summarise(training, tasks, sets, omitted, index, found)
    if settings.output:
        write_output(settings.output, result)
    return result


def _summarise(
    training: Training, tasks: list[Task], sets: list[Items], omitted: dict[str, int], index: ItemIndex, found: Found
) -> Audit:
    by_key = dict(found.reads)
    reads = reads_by_input(len(training.readers()), tasks, (by_key[task.key] for task in tasks))
    accounts = [source_account([pair]) for pair in zip(training.inputs, reads, strict=False)]
    if not found.documents:
        raise InputError("The input has no document with text, so nothing was audited. Check the path and its options.")

    unchecked = np.bincount(index.sets[~index.checked], minlength=len(sets)).tolist()
    leaked = np.bincount(index.sets[found.leaked(index)], minlength=len(sets)).tolist()
    places = [place for each in sets for place in each.places]
    examples: dict[str, list[Overlap]] = {each.name: [] for each in sets}
    for pair in found.pairs:
        document = training.describe(pair.group, pair.number, pair.place, reads[pair.group])
        examples[sets[pair.set].name].append(Overlap(places[pair.item], document))
    return Audit(
        sets={
            each.name: AuditedSet(len(each.rows), unchecked[n], leaked[n], found.contaminated.get(n, 0))
            for n, each in enumerate(sets)
        },
        documents=found.documents,
        examples=examples,
        omitted_items=omitted,
        rows=sum((account.rows for account in accounts), Rows()),
        rejected_rows=[row for account in accounts for row in account.rejected][:MAX_REJECTED_LISTED],
    )
