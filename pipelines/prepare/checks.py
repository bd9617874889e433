"""What stops a prepare job before it touches the output folder's shards."""

from collections import Counter

from corpusio.batches.batch import LOSS_MASK
from corpusio.formats import FORMATS
from corpusio.manifests.manifest import Rows
from corpusio.messages.phrases import summary
from pipelines.engine import scratch
from pipelines.inputs import by_reason, rough_size
from pipelines.prepare.encode import Encoded
from pipelines.prepare.plan import Plan
from pipelines.prepare.run import Run
from transforms.count import BYTES_PER_UNIT
from transforms.rules import describe
from transforms.rules.base import TooSmall
from transforms.rules.seen import SEEN
from transforms.rules.verdicts import TRAIN, VALIDATION
from transforms.steps.cuts import TOO_LONG


def disk_needed(plan: Plan, text: float, tokens: float) -> tuple[int, int]:
    """Bytes of scratch and of output, for so many bytes of text and tokens."""
    ids = tokens * plan.layout.id_bytes if plan.shaping.tokenizer else 0
    once = ids + text * plan.shaping.keep_text
    written = sum(ids if FORMATS[name].holds_ids else text / 3 for name in plan.layout.formats)
    written += (
        tokens * plan.layout.has_mask * sum(LOSS_MASK in FORMATS[name].token_columns for name in plan.layout.formats)
    )
    return int(once * (1 if plan.settings.no_shuffle and not plan.settings.has_groups else 2)), int(written)


def check_space(run: Run) -> None:
    plan, text = run.plan, 0.0
    for feed, each in zip(plan.feeds, run.inputs, strict=True):
        unknown = feed.source.limit or feed.source.filters or (plan.settings.after and not feed.train)
        size: float = 0 if unknown else rough_size(file for file in each.listing.files if not file.has_pages) * 0.8
        if plan.settings.only != "validation":
            needs = None if feed.train is None or feed.validation is None else feed.train + feed.validation
            asked = size if needs is None else needs * BYTES_PER_UNIT[plan.layout.unit].least
            text += min(asked, size * feed.source.max_epochs) * (feed.source.epochs or 1)
    needed = disk_needed(plan, text, text / 5)
    scratch.check_space(run.scratch, needed[0], run.folder.url, needed[1])


def check_not_empty(plan: Plan, encoded: Encoded) -> None:
    streams = {spool.stream for spool in encoded.spools}
    wanted = {plan.stream("validation", feed.source_number): feed for feed in plan.feeds if feed.validation != 0}
    empty = [f"{feed.source.name}'s validation" for stream, feed in wanted.items() if stream not in streams]
    if "validation" not in plan.splits or (plan.settings.on_short == "take-all" and streams & wanted.keys()):
        empty = []
    trains = any(feed.train != 0 for feed in plan.feeds) or not plan.has_validation
    if "train" in plan.splits and trains and streams <= wanted.keys():
        empty = ["training"]
    if empty:
        scratch.discard(encoded.folder)  # every remedy changes its key
        accounts = [account for own in encoded.accounts for account in own.values()]
        left_out = sum((Counter(account.verdicts) for account in accounts), Counter())
        left_out += sum((Counter(own) for account in accounts for own in account.dropped.values()), Counter())
        causes = [
            f"{describe(reason).lower()}: {count:,}"
            for reason, count in left_out.items()
            if reason not in (TRAIN, VALIDATION)
        ]
        causes += by_reason(sum((read.rows for account in accounts for read in account.reads), Rows()))
        remedy = (
            "Add new data, or allow repeats with --epochs, or with --max-epochs and a budget."
            if left_out[SEEN]
            else "Either the input has no other text (see `tokenloom count`), validation took it all, or the budget or "
            "--drop-remainder leaves no room for one example with its markers."
        )
        if left_out["validation_overlap"] and not left_out[SEEN]:
            remedy = "Add more data, or add --no-decontaminate-validation if they share only a template with it."
        if left_out[TOO_LONG]:
            remedy = "Raise --pack or --max-length."
        raise TooSmall(f"Nothing is left for {empty[0]}{f' ({summary(causes, 9)})' * bool(causes)}. {remedy}")
