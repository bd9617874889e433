import logging
from typing import TYPE_CHECKING

from msgspec import UNSET
from msgspec.structs import astuple

from corpusio.manifests.counts import TokenCounts
from corpusio.manifests.manifest import EVIDENCE_FOLDER, Manifest
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import PrepareSettings
from pipelines.execution import Execution
from pipelines.results import Forecast
from tokenloom.api import PREPARE
from tokenloom.flags import input_command
from tokenloom.funnel import lines_of, prepared_lines
from tokenloom.printing import (
    ITEMS_MATCHED,
    describe_epochs,
    describe_packing,
    describe_rows,
    duration,
    print_counts,
    print_funnel,
    print_json,
    print_table,
    say,
    size,
    warn_of_rejected,
)

if TYPE_CHECKING:
    from corpusio.folders.prepared import PreparedFolder


_FIRST = "output recipe tokenizer format train_units validation_units steps near_dedup pack dry_run"


@input_command(PREPARE, _FIRST.split())
def prepare(settings: PrepareSettings, execution: Execution, as_json: bool) -> None:
    """Select, shuffle and tokenize text into training shards.

    INPUT is files, folders, globs or URLs. --dataset or --recipe may stand in its place.

    A shard is one numbered part of the output, written in each --format. The flags that say "units" count tokens if
    there is a tokenizer, and otherwise words. --unit changes that.

    \b
    Examples:
      tokenloom prepare data/ --output shards/ --format megatron \\
          --tokenizer openai-community/gpt2 --validation-units 5M --dedup
      tokenloom prepare --recipe mix.yaml --output shards/ --dry-run
    """
    if execution.dry_run:
        from pipelines.prepare.dry_run import forecast

        (print_json if as_json else _print_forecast)(forecast(settings, execution))
        return
    from corpusio.folders.prepared import PreparedFolder
    from pipelines.prepare.job import prepare

    manifest, counts = prepare(settings, execution)
    folder = PreparedFolder(execution.output or "", manifest)
    warn_of_rejected(counts.rows, counts.rejected_rows)
    for caution in folder.cautions():
        logging.getLogger("tokenloom").info(caution)
    if as_json:
        print_json(counts)
    else:
        print_prepared(folder, counts)


def print_prepared(folder: "PreparedFolder", counts: TokenCounts) -> None:
    manifest, rows = folder.manifest, []
    for split, own in counts.splits.items():
        present = [(f"{split} {name}", each) for name, each in own.sources.items() if each.documents]
        rows += [*present, (f"{split} total", own.totals)] if len(present) > 1 else present
    print_counts("split and source", rows)
    say()
    for source in manifest.sources:
        if source.funnel:
            print_funnel(source.name, prepared_lines(source, counts.sources[source.name]))
    say(describe_rows(counts.rows))
    for link in manifest.after:
        say(f"After: {link.url}{'' if link.seen is None else f', as far as token {link.seen:,}'}")
    for source in manifest.sources:
        if source.pieces_read < source.pieces:
            read = f"read {source.pieces_read:,} of {source.pieces:,} pieces ({size(source.bytes_read)})"
            say(f"{source.name}: {read}. ~ marks an estimate over all of them.")
        for split, got in source.splits.items():
            notes = []
            if split == "train" and (got.asked or got.epochs not in (0, 1)):
                epochs = describe_epochs(source)
                notes.append(f"{epochs} {'epoch' if epochs.lstrip('~') == '1' else 'epochs'}")
            notes += [f"{plural(got.shortfall, folder.layout.unit)} short"] if got.shortfall else []
            notes += [f"{plural(got.units_cut, folder.layout.unit)} in remainders dropped"] if got.units_cut else []
            if notes:
                say(f"{source.name} {split}: {'; '.join(notes)}.")
    for split, own in counts.splits.items():
        if own.packed_rows:
            say(f"Packed {split}: {describe_packing(own, folder.layout.pack or 0)}.")
    _print_left_out(manifest)
    if manifest.evidence:
        say(f"Evidence for what cleaning left out: {folder.url}/{EVIDENCE_FOLDER}")
    for line in (
        line for format in folder.formats for line in format.notes(folder.url, folder.manifest, folder.layout)
    ):
        say(line)
    if manifest.tokenizer:
        say(f"Tokenizer: {manifest.tokenizer.name}, on {manifest.tokenizer.engine}.")
    written = size(sum(file.size for file in manifest.all_files()))
    say(f"Shards: {len(manifest.shards):,}, as {', '.join(folder.layout.formats)} ({written}), in {folder.url}")


def _print_left_out(manifest: Manifest) -> None:
    from transforms.rules import describe

    reasons = [
        [f"{source.name} {split}: {describe(reason).lower()}", count]
        for source in manifest.sources
        if not source.funnel
        for split, got in source.splits.items()
        for reason, count in got.dropped.items()
    ]
    if reasons:
        say()
        print_table(["left out", "documents"], reasons)
    if sets := [[name, *astuple(each)] for name, each in manifest.decontamination.items()]:
        say()
        print_table(["set", "items", "too short to check", "items matched", "documents removed"], sets)
        say(ITEMS_MATCHED)
    if reasons or sets:
        say()


def _print_forecast(plan: Forecast) -> None:
    def asked(units: int | None) -> object:
        return "all" if units is None else units

    rows = [
        [
            s.name,
            f"{'~' * s.estimated}{s.available:,}",
            *([] if s.left is UNSET else [f"{'~' * s.estimated}{s.left:,}"]),
            asked(s.train),
            asked(s.validation),
            f"{'~' * s.estimated}{s.epochs:g}",
        ]
        for s in plan.sources
    ]
    left = ["never used"] * (plan.sources[0].left is not UNSET)
    print_table(["source", f"has ({plan.unit})", *left, "train", "validation", "epochs"], rows)
    say()
    for name, funnel in plan.funnel.items():
        print_funnel(name, lines_of(funnel, plan.left_out.get(name)))
    if plan.funnel:
        say("In the sample, " * any(source.estimated for source in plan.sources) + describe_rows(plan.rows))
    for source in plan.sources:
        if source.short:
            verb = "seems" if source.estimated else "is"
            say(f"{source.name} {verb} too small for its budget. See --max-epochs and --on-short take-all.")
        elif source.short is None:
            say(f"{source.name}: a dry run reads only a sample of this input, and cannot promise its budget.")
    say("Shards: " + ", ".join(f"~{count:,} {split}" for split, count in plan.estimated_shards.items()) + ".")
    say(f"Disk: ~{size(plan.estimated_output_bytes)} of output, and ~{size(plan.estimated_scratch_bytes)} of scratch.")
    say(f"Time: ~{duration(plan.estimated_seconds)} on {plural(plan.workers, 'workers')}, at this machine's speed.")
    if plan.rules_left_out:
        say(f"Only a sample went through {', '.join(plan.rules_left_out)}. With the rest, far more may be left out.")
    say("~ marks an estimate. Nothing was written.")
