"""What a prepare job's settings come to, checked before anything is read."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from corpusio.batches.batch import LOSS_MASK
from corpusio.batches.columns import COLUMNS, schema
from corpusio.formats import FORMATS
from corpusio.manifests.manifest import Beside, FileVersion, Layout, TokenizerUsed
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import TEXT_FORMAT, FormatName, PrepareSettings
from pipelines.prepare.code import check_code
from pipelines.prepare.kept_fields import check_kept_fields
from pipelines.prepare.packing import check_packing, packed_layout
from pipelines.shards.write import check_shard
from tokenizer.code_tokens import with_code_tokens
from tokenizer.load import load_tokenizer
from tokenizer.reserved import gives_eos
from tokenizer.saved import with_chats
from tokenizer.spec import TokenizerSpec
from transforms.feeds import Feed
from transforms.rules import rules_of
from transforms.segment import Segmenter
from transforms.steps import token_steps
from transforms.steps.base import Shaping

# Each is about 100M tokens of English web text.
UNITS_PER_SHARD = {"tokens": 10**8, "words": 75 * 10**6, "chars": 360 * 10**6, "bytes": 440 * 10**6, "documents": 10**5}
_SPOOLED = (
    *("stream", "key", "slice", "line", "epoch", "chunk", "last", "truncated", "exact", "hash"),
    *("bytes", "chars", "words", "tokens", "units"),
)


@dataclass(frozen=True)
class Plan:
    settings: PrepareSettings
    feeds: list[Feed]
    shaping: Shaping
    layout: Layout
    consulted: list[FileVersion]  # the files that its rules read

    @property
    def has_validation(self) -> bool:
        return any(feed.validation != 0 for feed in self.feeds)

    @property
    def splits(self) -> list[str]:
        """Those that this run writes."""
        planned = ["train", "validation"] if self.has_validation else ["train"]
        return [self.settings.only] if self.settings.only else planned

    @cached_property
    def spool_schema(self) -> pa.Schema:
        sources = self.settings.sources
        optional = {
            "text": self.shaping.keep_text,
            "id": any(source.id_field for source in sources),
            "language": any(source.language_field for source in sources),
            "fields": self.settings.keep_fields,
            **dict.fromkeys(("group", "parts", "number"), self.settings.has_groups),
            "trained_tokens": self.layout.masks_text,
        }
        tokens = self.layout.token_types if self.shaping.tokenizer else ()
        return schema([*_SPOOLED, *(name for name, needed in optional.items() if needed)], tokens)

    @property
    def units_per_shard(self) -> int:
        return self.settings.units_per_shard or UNITS_PER_SHARD[self.layout.unit]

    @property
    def tokenizer_used(self) -> TokenizerUsed | None:
        spec = self.shaping.tokenizer
        return TokenizerUsed(spec.name, spec.sha256, spec.engine) if spec else None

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


def _check_masking(settings: PrepareSettings, formats: Sequence[FormatName]) -> None:
    """`formats` are those that a trainer would read."""
    if not (masked := [source for source in settings.sources if source.masked]):
        return
    flag = "--prompt-field" if masked[0].prompt_field else "--train-on assistant"
    if unfit := [name for name in formats if not FORMATS[name].holds(LOSS_MASK)]:
        able = ", ".join(name for name, format in FORMATS.items() if format.holds(LOSS_MASK))
        raise UsageError(
            f"--format {','.join(unfit)} cannot hold the loss mask of {flag}. Choose from {able}, or train on every "
            "token with --train-on all."
        )
    if settings.drop_remainder:
        raise UsageError(f"--drop-remainder cuts examples, and those of {flag} are never cut. Use --pack in its place.")
    if "labels" in settings.keep_fields:
        raise UsageError("--keep-fields labels: the loss mask has that name. Leave it out, or rename the field.")


def resolve(settings: PrepareSettings) -> PrepareSettings:
    """The settings with their defaults filled in, unless they cannot go together."""
    check_packing(settings)
    check_code(settings)
    unit = settings.unit or ("tokens" if settings.tokenizer else "words")
    formats = tuple(name for name in FORMATS if name in settings.format)
    with_ids = [name for name in formats if FORMATS[name].holds_ids]
    needing_tokenizer = {
        "--unit tokens": unit == "tokens",
        f"--format {','.join(with_ids)}": bool(with_ids),
        f"--markers {settings.markers}": settings.markers not in ("auto", "none"),
        "--eos-token": settings.eos_token is not None,
    }
    _check_masking(settings, with_ids or formats)
    for flag, given in needing_tokenizer.items():
        if given and not settings.tokenizer:
            raise UsageError(f"{flag} needs a tokenizer. Add one, such as --tokenizer openai-community/gpt2.")
    problems = {
        "--format names no format. Leave it out for jsonl.": not formats,
        "--drop-remainder drops chunks shorter than --max-length. Add that.": (
            settings.drop_remainder and not settings.max_length
        ),
        "--seen says how much of an earlier folder was trained on. Name that with --after.": (
            settings.seen is not None and not settings.after
        ),
        f"--max-length in {unit} could cut through a chat template's special tokens. Use --unit tokens.": (
            with_ids
            and settings.max_length
            and unit != "tokens"
            and any(source.chat and not source.masked for source in settings.sources)
        ),
        "--seen holds only for a trainer that reads the shards in order, as tokenloom.Loader, llm.c's Python scripts "
        "and modded-nanogpt do. If yours did, add --in-order. Megatron, OLMo-core, LitGPT and llm.c's C trainer "
        "shuffle: after one of those, leave out --seen, so that the whole folder counts as trained on.": (
            settings.seen is not None and not settings.in_order
        ),
        "--max-length cannot count documents. Choose another --unit.": unit == "documents" and settings.max_length,
    }
    if found := [problem for problem, present in problems.items() if present]:
        raise UsageError(found[0])
    for name, format in FORMATS.items():
        if name not in formats and (purpose := format.needed_by(settings)):
            raise UsageError(f"{purpose}. Add {name} to --format.")
    check_kept_fields(settings)
    return replace(settings, unit=unit, format=formats)


def _describe_markers(layout: Layout, tokenizer: TokenizerSpec) -> str:
    start = [f"starts with {tokenizer.bos_token!r} (id {tokenizer.bos_id})"] if layout.prefix else []
    end = [f"ends with {tokenizer.eos_token!r} (id {tokenizer.eos_id})"] if layout.suffix else []
    return f"Marker: each document {' and '.join(start + end)}." if start or end else "No marker parts the documents."


def _beside(layout: Layout) -> Beside:
    """Where documents lie end to end, one that has no marker of its own on a side has its neighbour's."""
    adjoin = layout.pack or not all(FORMATS[name].keeps_apart for name in layout.formats)
    before, after = layout.prefix, layout.suffix
    if adjoin:
        before, after = before or after, after or before
    return next(iter(before), None), next(iter(after), None)


def _token_columns(settings: PrepareSettings, shaping: Shaping) -> dict[str, str]:
    """Those beside the ids. No format may take the ids and leave one of them out."""
    columns = {name: dtype for step in token_steps(shaping) for name, dtype in step.adds.items()}
    for column in columns:
        if column in COLUMNS or column in settings.keep_fields:
            raise UsageError(f"A step gives each token a {column}, and a column has that name already. Rename one.")
        with_ids = [name for name in settings.format if FORMATS[name].holds_ids] or settings.format
        if unfit := [name for name in with_ids if not FORMATS[name].holds(column)]:
            able = " or ".join(name for name, format in FORMATS.items() if format.holds(column))
            raise UsageError(f"--format {unfit[0]} cannot hold each token's {column}. Choose {able}.")
    return columns


def consulted(settings: PrepareSettings) -> list[FileVersion]:
    return [file for rule in rules_of(settings) for file in rule.consults(settings)]


def make_plan(settings: PrepareSettings, feeds: list[Feed]) -> Plan:
    assert settings.unit is not None
    markers, tokenizer = settings.markers, None
    holds_ids = any(FORMATS[name].holds_ids for name in settings.format)
    chats = {source.name: source.chat for source in settings.sources if source.chat}
    if settings.tokenizer is not None:
        marks_ends = markers in ("eos", "both") or (holds_ids and markers == "auto")
        tokenizer = load_tokenizer(
            settings.tokenizer,
            allow_special=settings.allow_special,
            eos_token=settings.eos_token,
            engine=settings.engine,
            pad_token=settings.pad_token or bool(settings.pack),
            marks=None if not marks_ends else "chats" if len(chats) == len(settings.sources) else "text",
        )
        if holds_ids and markers == "auto" and tokenizer.adds_bos and tokenizer.bos_id != tokenizer.eos_id:
            markers = "both"
    if not holds_ids:
        markers = "none" if markers == "auto" else markers  # text has no place for one
        if tokenizer:
            notice = f"--format {TEXT_FORMAT} writes text, and no ids. For a trainer, add one such as --format %s,llmc."
            logging.getLogger("tokenloom").info(notice, TEXT_FORMAT)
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
        tokenizer, code_tokens = with_code_tokens(tokenizer, settings)
        layout = replace(layout, code_tokens=code_tokens)
        layout = packed_layout(layout, settings, tokenizer) if settings.pack else layout
        if any(feed.source.gives_special for feed in feeds):
            layout = replace(layout, beside=_beside(layout), eos_in_text=gives_eos(tokenizer, settings.sources))
        if code_tokens.file is None and any(source.fim and source.group_by for source in settings.sources):
            layout = replace(layout, eos_in_text=True)
        pad_id = layout.pad_id if layout.pack else None
        tokenizer = replace(tokenizer, pad_id=pad_id, settings=with_chats(tokenizer, chats))
        if holds_ids:
            logging.getLogger("tokenloom").info(_describe_markers(layout, tokenizer))
    shaping = Shaping(
        unit=settings.unit,
        segmenter=Segmenter(settings.segmenter, settings.max_bytes_per_word),
        tokenizer=tokenizer,
        max_length=settings.pack or settings.max_length,
        packs=bool(settings.pack),
        drop_remainder=settings.drop_remainder,
        prefix=layout.prefix,
        suffix=layout.suffix,
        beside=layout.beside,
        keep_text=TEXT_FORMAT in settings.format,
        seed=settings.seed,
        code_tokens=layout.code_tokens,
        has_mask=any(source.masked for source in settings.sources),
    )
    layout = replace(layout, token_columns=_token_columns(settings, shaping))
    plan = Plan(settings, feeds, shaping, layout, consulted(settings))
    check_shard(layout, 1, plan.units_per_shard if settings.unit == "tokens" else 1)
    streams = {plan.stream(split, feed.source_number) for feed in feeds for split in ("train", "validation")}
    if len({tuple(map(str.lower, plan.describe_stream(stream))) for stream in streams}) < len(streams):
        raise UsageError("Two sources' shards would have the same file names. Give them names that differ more.")
    return plan
