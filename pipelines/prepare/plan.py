"""What a prepare job's settings come to, checked before anything is read."""

import os
import re
from dataclasses import dataclass

from msgspec.structs import replace

from corpusio.errors import UsageError
from corpusio.folders.manifest import Layout
from corpusio.formats import FORMATS
from corpusio.settings import MixSource, PrepareSettings
from tokenizer.spec import TokenizerSpec
from transforms.examples import Shaping
from transforms.segment import Segmenter
from transforms.select import share_out

# Each is about 100M tokens of English web text.
UNITS_PER_SHARD = {"tokens": 10**8, "words": 75 * 10**6, "chars": 360 * 10**6, "bytes": 440 * 10**6, "documents": 10**5}


@dataclass(frozen=True)
class Feed:
    """Something to read: a source, or its own validation split."""

    source: MixSource
    number: int  # the source's, in the recipe
    train: int | None  # budgets; None is everything
    validation: int | None

    @property
    def own_validation(self) -> bool:
        return bool(self.source.validation_path or self.source.validation_split)

    @property
    def needs(self) -> int | None:
        return None if self.train is None or self.validation is None else self.train + self.validation


@dataclass(frozen=True)
class Plan:
    settings: PrepareSettings
    feeds: list[Feed]
    shaping: Shaping
    layout: Layout

    @property
    def has_validation(self) -> bool:
        return any(feed.validation != 0 for feed in self.feeds)

    @property
    def splits(self) -> list[str]:
        """Those that this run writes."""
        planned = ["train", "validation"] if self.has_validation else ["train"]
        return [self.settings.only] if self.settings.only else planned

    @property
    def units_per_shard(self) -> int:
        return self.settings.units_per_shard or UNITS_PER_SHARD[self.layout.unit]

    @property
    def selects(self) -> bool:
        return self.settings.dedup or self.has_validation or any(feed.train is not None for feed in self.feeds)

    def stream(self, split: str, source: int) -> int:
        """Streams are numbered: training's, one per source or one for all, then validation's."""
        if split == "validation":
            return len(self.settings.sources) + source
        return source if self.settings.no_mix else 0

    def describe_stream(self, stream: int) -> tuple[str, str]:
        """Its split, and the name that its files carry."""
        validation, source = divmod(stream, len(self.settings.sources))
        name = self.settings.sources[source].name if validation or self.settings.no_mix else self.settings.name
        if self.has_validation:
            # Trainers glob for *_train_*.bin, which the validation shards of a source "web_train" would match.
            name = re.sub(r"[-_](train|val|validation)(?=[-_]|$)", r".\1", name)
        return ("validation" if validation else "train"), name


def resolve(settings: PrepareSettings) -> PrepareSettings:
    """The settings with their defaults filled in, unless they cannot go together."""
    unit = settings.unit or ("tokens" if settings.tokenizer else "words")
    formats = tuple(name for name in FORMATS if name in settings.format)
    with_ids = [name for name in formats if FORMATS[name].holds_ids]
    needing_tokenizer = {
        "--unit tokens": unit == "tokens",
        f"--format {','.join(with_ids)}": bool(with_ids),
        f"--markers {settings.markers}": settings.markers not in ("auto", "none"),
        "--eos-token": settings.eos_token is not None,
    }
    for flag, given in needing_tokenizer.items():
        if given and not settings.tokenizer:
            raise UsageError(f"{flag} needs a tokenizer. Add one, such as --tokenizer openai-community/gpt2.")
    problems = {
        "--format names no format. Leave it out for jsonl.": not formats,
        "--drop-remainder drops chunks shorter than --max-length. Add that.": (
            settings.drop_remainder and not settings.max_length
        ),
        "--max-length cannot count documents. Choose another --unit.": unit == "documents" and settings.max_length,
    }
    if found := [problem for problem, present in problems.items() if present]:
        raise UsageError(found[0])
    for name, format in FORMATS.items():
        if name not in formats and (purpose := format.needed_by(settings)):
            raise UsageError(f"{purpose}. Add {name} to --format.")
    return replace(settings, unit=unit, format=formats)


def training_budgets(settings: PrepareSettings) -> list[int | None]:
    """A source's own budget comes out of the total, and the others share the rest by weight."""
    budgets = [source.train_units for source in settings.sources]
    for source in settings.sources:
        if source.weight is not None and source.train_units is not None:
            raise UsageError(f"Source {source.name} has both a weight and train_units. Keep one of them.")
        if source.weight is not None and settings.train_units is None:
            raise UsageError(f"Source {source.name} has a weight, but there is no total to share. Set train_units.")
    if settings.train_units is None:
        return budgets
    sharing = [number for number, budget in enumerate(budgets) if budget is None]
    rest = settings.train_units - sum(filter(None, budgets))
    if rest < 0 or (rest and not sharing):
        raise UsageError(
            f"The sources' own train_units add up to {settings.train_units - rest:,}, but the total is "
            f"{settings.train_units:,}. Change one or the other, or leave the total out."
        )
    weights = [settings.sources[number].weight or 1 for number in sharing]
    for number, share in zip(sharing, share_out(rest, weights), strict=True):
        budgets[number] = share
    return budgets


def make_feeds(settings: PrepareSettings) -> list[Feed]:
    feeds = []
    for number, (source, budget) in enumerate(zip(settings.sources, training_budgets(settings), strict=True)):
        if source.validation_path and source.validation_split:
            raise UsageError(f"Source {source.name} has both validation_path and validation_split. Keep one of them.")
        if source.max_epochs != 1 and budget is None:
            raise UsageError(
                f"max_epochs lets {source.name} repeat to meet a budget, but it has none. Set train_units."
            )
        own = None
        if source.validation_path:
            own = replace(source, path=source.validation_path, dataset=None, config=None, split=None, revision=None)
        elif source.validation_split:
            own = replace(source, split=source.validation_split)
        held_out = 0 if own else source.validation_units or 0
        feeds.append(Feed(replace(source, validation_path=(), validation_split=None), number, budget, held_out))
        if own:
            feeds.append(Feed(own, number, 0, source.validation_units))
    if settings.only == "validation" and all(feed.validation == 0 for feed in feeds):
        raise UsageError("--only validation has nothing to write. Set --validation-units.")
    return feeds


def make_plan(settings: PrepareSettings, feeds: list[Feed], tokenizer: TokenizerSpec | None) -> Plan:
    assert settings.unit is not None
    markers = settings.markers
    if markers == "auto" and not any(FORMATS[name].holds_ids for name in settings.format):
        markers = "none"  # text has no place for one
    layout = Layout(formats=settings.format, unit=settings.unit, markers=markers, block_size=settings.block_size)
    if tokenizer is not None:
        if layout.markers in ("auto", "eos", "both") and tokenizer.eos_id is None:
            raise UsageError(
                f"{tokenizer.name} names no end-of-text token. Choose one with --eos-token, or use --markers none."
            )
        if layout.markers in ("bos", "both") and tokenizer.bos_id is None:
            raise UsageError(f"{tokenizer.name} names no start token. Use --markers eos, or name one in its config.")
        is_file = tokenizer.name.lower().endswith(".json")
        name = os.path.dirname(tokenizer.name) if is_file else tokenizer.name
        layout = replace(
            layout, eos_id=tokenizer.eos_id, bos_id=tokenizer.bos_id, max_id=tokenizer.max_id, tokenizer=name
        )
    shaping = Shaping(
        unit=settings.unit,
        segmenter=Segmenter(settings.segmenter, settings.max_bytes_per_word),
        tokenizer=tokenizer,
        max_length=settings.max_length,
        drop_remainder=settings.drop_remainder,
        prefix=layout.prefix,
        suffix=layout.suffix,
        dtype=layout.dtype,
        keep_text="jsonl" in settings.format,
    )
    plan = Plan(settings, feeds, shaping, layout)
    check_shard(layout, 1, plan.units_per_shard if settings.unit == "tokens" else 1)
    streams = {plan.stream(split, feed.number) for feed in feeds for split in ("train", "validation")}
    if len({tuple(map(str.lower, plan.describe_stream(stream))) for stream in streams}) < len(streams):
        raise UsageError("Two sources' shards would have the same file names. Give them names that differ more.")
    return plan


def check_shard(layout: Layout, examples: int, tokens: int) -> None:
    for name in layout.formats:
        if problem := FORMATS[name].check(layout, examples, tokens):
            raise UsageError(
                f"--format {name} cannot be written with shards of {tokens:,} tokens: {problem}. "
                "Lower --units-per-shard, or choose another format."
            )
        if FORMATS[name].holds_ids and not tokens:
            raise UsageError(f"A shard would hold no token, which {name} cannot take. Use --unit tokens.")


def disk_needed(plan: Plan, text: float, tokens: float) -> tuple[int, int]:
    """Bytes of scratch and of output, for so many bytes of text and tokens."""
    ids = tokens * int(plan.layout.dtype[-1]) if plan.shaping.tokenizer else 0
    once = ids + text * plan.shaping.keep_text
    written = sum(ids if FORMATS[name].holds_ids else text / 3 for name in plan.layout.formats)
    return int(once * (1 if plan.settings.no_shuffle else 2)), int(written)
