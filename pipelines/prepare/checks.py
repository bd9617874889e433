"""What stops a prepare job before it touches the output folder's shards."""

from corpusio.formats import FORMATS
from pipelines.engine import scratch
from pipelines.inputs import Input, rough_size
from pipelines.prepare.encode import Encoded
from pipelines.prepare.plan import BYTES_PER_UNIT, Plan
from transforms.rules.base import TooSmall


def disk_needed(plan: Plan, text: float, tokens: float) -> tuple[int, int]:
    """Bytes of scratch and of output, for so many bytes of text and tokens."""
    ids = tokens * int(plan.layout.dtype[-1]) if plan.shaping.tokenizer else 0
    once = ids + text * plan.shaping.keep_text
    written = sum(ids if FORMATS[name].holds_ids else text / 3 for name in plan.layout.formats)
    return int(once * (1 if plan.settings.no_shuffle else 2)), int(written)


def check_space(plan: Plan, inputs: list[Input], root: str, output: str) -> None:
    text = 0.0
    for feed, each in zip(plan.feeds, inputs, strict=True):
        unknown = feed.source.limit or feed.source.where or (plan.settings.after and not feed.train)
        size: float = 0 if unknown else rough_size(each.listing.files) * 0.8
        if plan.settings.only != "validation":
            needs = None if feed.train is None or feed.validation is None else feed.train + feed.validation
            asked = size if needs is None else needs * BYTES_PER_UNIT[plan.layout.unit]
            text += min(asked, size * feed.source.max_epochs) * (feed.source.epochs or 1)
    needed = disk_needed(plan, text, text / 5)
    scratch.check_space(root, needed[0], output, needed[1])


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
        if plan.settings.after and empty == ["training"]:
            raise TooSmall(
                f"Nothing is left for training that {plan.settings.after} and the folders before it have not used. "
                "Add new data, or allow repeats with --epochs, or with --max-epochs and a budget."
            )
        raise TooSmall(
            f"Nothing is left for {empty[0]}. Either the input has no text (see `tokenloom count`), validation took "
            "it all, or the budget or --drop-remainder leaves no room for one example with its markers."
        )
