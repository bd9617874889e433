"""Each job's settings. A field here is at once a flag, a recipe key and a keyword of the Python API.

They are stored format too: manifests and saved counts hold them.
"""

from typing import Annotated, Literal, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from corpusio.settings.options import Group, option
from corpusio.settings.source import Source

S = TypeVar("S", bound="Reading")
FormatName = Literal["jsonl", "llmc", "litdata", "megatron", "parquet", "datatrove", "mds", "olmo"]
FORMAT_NAMES: tuple[FormatName, ...] = get_args(FormatName)
TEXT_FORMAT: FormatName = "jsonl"  # the default, and the one that holds text
Split = Literal["train", "validation"]
Unit = Literal["documents", "bytes", "chars", "words", "tokens"]


class MixSource(Source, frozen=True, kw_only=True, omit_defaults=False):
    """A source with its place in a mix."""

    weight: Annotated[float | None, option(Group.MIX, "Its share of train_units, or 0 for none. Default: 1.")] = None
    train_units: Annotated[int | None, option(Group.MIX, "Its own training budget.", kind="quantity")] = None
    validation_units: Annotated[
        int | None,
        option(Group.COMMON, "Tokens, or another --unit, to hold out per source. Default: 0.", kind="quantity"),
    ] = None
    validation_path: Annotated[
        tuple[str, ...], option(Group.MIX, "Take validation from these files instead.", kind="location")
    ] = ()
    validation_split: Annotated[
        str | None, option(Group.MIX, "Take validation from this split of the dataset instead.")
    ] = None
    max_epochs: Annotated[
        float, option(Group.MIX, "How often a source may repeat to meet its budget.", least=1e-9, most=1000)
    ] = 1.0
    allow_special: Annotated[bool, option(Group.TOKENS, "Let text that spells a special token give that token.")] = (
        False
    )
    epochs: Annotated[
        int | None, option(Group.MIX, "Take all of a source so many times, with no budget.", least=1, most=1000)
    ] = None
    fim: Annotated[
        float,
        option(Group.EXAMPLES, "The share of examples to rearrange for filling in the middle.", metavar="RATE", most=1),
    ] = 0.0
    group_by: Annotated[
        str | None,
        option(Group.EXAMPLES, "Make one document of the rows that share a value of this field.", metavar="FIELD"),
    ] = None

    @property
    def gives_special(self) -> bool:
        """Whether its text is encoded with special tokens, as a chat template's must be."""
        return self.allow_special or bool(self.chat_field or self.chat)

    @property
    def has_validation(self) -> bool:
        return bool(self.validation_units or self.validation_path or self.validation_split)


class Reading(Struct, frozen=True, kw_only=True):
    name: Annotated[str, option(Group.OUTPUT, "Name in counts and file names. Default: from the input.")] = ""
    sources: tuple[MixSource, ...] = ()


class Tokenizing(Reading, frozen=True, kw_only=True):
    allow_special: bool = False  # whether every source has it. Some stored settings have it only here

    def __post_init__(self) -> None:
        if self.allow_special:
            force_setattr(self, "sources", tuple(replace(each, allow_special=True) for each in self.sources))


class Counting(Tokenizing, frozen=True, kw_only=True):
    engine: Annotated[
        Literal["auto", "tokenizers"], option(Group.TOKENS, "The fastest exact encoder, or always the reference.")
    ] = "auto"
    segmenter: Annotated[Literal["icu", "words-segmentation"], option(Group.TOKENS, "What cuts text into words.")] = (
        "icu"
    )
    max_bytes_per_word: Annotated[
        int | None, option(Group.TOKENS, "Count a longer word as several, never splitting a grapheme.", least=1)
    ] = None


class ExportSettings(Reading, frozen=True, kw_only=True):
    num_shards: Annotated[
        int | None, option(Group.COMMON, "Shards per source, with even rows.", kind="quantity", least=1)
    ] = None
    shard_size: Annotated[
        int | None, option(Group.COMMON, "Size of a shard before compression. Default: 256MB.", kind="size", least=1)
    ] = None
    compression: Annotated[Literal["none", "gzip", "zstd"], option(Group.COMMON, "How shards are compressed.")] = "gzip"


class CountSettings(Counting, frozen=True, kw_only=True):
    tokenizer: Annotated[
        tuple[str, ...],
        option(Group.COMMON, "A Hub name, a tokenizer.json or its folder. Repeat it to compare.", kind="model"),
    ] = ()
    by: Annotated[str | None, option(Group.COMMON, "Also count each value of this field.", metavar="FIELD")] = None


class PrepareSettings(Counting, frozen=True, kw_only=True):
    tokenizer: Annotated[
        str | None, option(Group.COMMON, "A Hub name, a tokenizer.json or its folder.", kind="model")
    ] = None
    format: Annotated[
        tuple[FormatName, ...], option(Group.COMMON, f"Any of {', '.join(FORMAT_NAMES)}.", kind="names")
    ] = (TEXT_FORMAT,)
    keep_fields: Annotated[
        tuple[str, ...], option(Group.OUTPUT, "Carry these fields into jsonl and parquet.", kind="names")
    ] = ()
    unit: Annotated[
        Unit | None,
        option(Group.MIX, "What budgets and lengths count. Default: tokens with a tokenizer, else words."),
    ] = None
    train_units: Annotated[
        int | None,
        option(Group.COMMON, "Tokens, or another --unit, to train on in all. Default: everything.", kind="quantity"),
    ] = None
    only: Annotated[Split | None, option(Group.MIX, "Write one split of the plan. The other can be added later.")] = (
        None
    )
    on_short: Annotated[
        Literal["fail", "take-all"], option(Group.MIX, "What to do when a source is smaller than its budget.")
    ] = "fail"
    sample: Annotated[
        Literal["auto", "full"],
        option(Group.MIX, "Select from as little of a large source as is safe, or from all of it."),
    ] = "auto"
    max_length: Annotated[
        int | None, option(Group.EXAMPLES, "Cut documents into chunks this long, in --unit.", kind="quantity", least=1)
    ] = None
    drop_remainder: Annotated[bool, option(Group.EXAMPLES, "Drop a document's last chunk if it is short.")] = False
    pack: Annotated[
        int | None,
        option(
            Group.EXAMPLES, "Lay whole documents into rows of so many tokens.", kind="quantity", least=1, most=2**31 - 1
        ),
    ] = None
    pad_token: Annotated[
        str | None,
        option(Group.EXAMPLES, "What fills a packed row. Default: a spare special token, else end of text."),
    ] = None
    fim_tokens: Annotated[
        tuple[str, ...],
        option(
            Group.EXAMPLES,
            "The tokens before a prefix, a suffix and a middle. Default: found by their usual spellings.",
            kind="names",
            metavar="P,S,M",
        ),
    ] = ()
    markers: Annotated[
        Literal["auto", "eos", "bos", "both", "none"],
        option(Group.EXAMPLES, "Ids around each document. auto: end of text, and a start if the tokenizer adds one."),
    ] = "auto"
    eos_token: Annotated[
        str | None, option(Group.EXAMPLES, "The end-of-text token. Default: from the tokenizer's config.")
    ] = None
    units_per_shard: Annotated[
        int | None,
        option(
            Group.OUTPUT, "Size of an output file, in --unit. Default: about 100M tokens.", kind="quantity", least=1
        ),
    ] = None
    block_size: Annotated[
        int | None,
        option(Group.OUTPUT, "Cut LitData chunks at multiples of this many tokens.", kind="quantity", least=1),
    ] = None
    seed: Annotated[int, option(Group.MIX, "Decides the selection and the shuffle.")] = 42
    no_shuffle: Annotated[bool, option(Group.OUTPUT, "Keep documents in input order.")] = False
    no_mix: Annotated[bool, option(Group.OUTPUT, "Write a set of training shards per source.")] = False
    dedup: Annotated[bool, option(Group.CLEANING, "Drop exact duplicates, across sources.")] = False
    after: Annotated[
        str | None,
        option(
            Group.PHASES,
            "Continue this prepared folder: repeat nothing early, and keep its validation.",
            kind="location",
            metavar="DIR",
        ),
    ] = None
    seen: Annotated[
        int | None,
        option(Group.PHASES, "Only the first N training tokens of --after were trained on.", kind="quantity"),
    ] = None
    in_order: Annotated[
        bool, option(Group.PHASES, "The trainer read the shards in order and did not shuffle. --seen needs this.")
    ] = False
    no_inherit: Annotated[bool, option(Group.PHASES, "Do not take over the filters and cleaning of --after.")] = False
    near_dedup: Annotated[bool, option(Group.CLEANING, "Drop near-duplicates and exact ones, across sources.")] = False
    exclude: Annotated[
        tuple[str, ...],
        option(
            Group.CLEANING,
            "Leave out the documents whose ids or hashes this lists. Repeat it for several.",
            kind="location",
            metavar="FILE",
        ),
    ] = ()
    decontaminate: Annotated[
        tuple[Source, ...],
        option(
            Group.CLEANING,
            "Leave out documents that hold items of this evaluation set. Repeat it for several.",
            kind="sources",
        ),
    ] = ()
    decontaminate_validation: Annotated[
        bool, option(Group.CLEANING, "Leave out documents that hold much of a validation document.")
    ] = True

    @property
    def has_validation(self) -> bool:
        return any(source.has_validation for source in self.sources)

    @property
    def has_groups(self) -> bool:
        return any(source.group_by for source in self.sources)

    @property
    def protects_validation(self) -> bool:
        return self.decontaminate_validation and (self.has_validation or self.after is not None)


class AuditSettings(Reading, frozen=True, kw_only=True):
    against: Annotated[
        tuple[Source, ...],
        option(Group.COMMON, "An evaluation set to look for. Repeat it for several.", kind="sources"),
    ] = ()
    output: Annotated[
        str | None,
        option(Group.COMMON, "Also write the result to this file, as JSON.", kind="location", metavar="FILE"),
    ] = None


class TrainTokenizerSettings(Reading, frozen=True, kw_only=True):
    model: Annotated[Literal["bpe", "unigram"], option(Group.COMMON, "Byte-level BPE, or Unigram with Metaspace.")] = (
        "bpe"
    )
    vocab_size: Annotated[
        int | None,
        option(
            Group.COMMON, "Entries, special tokens included. Default: 8192 for bpe, 10000 for unigram.", kind="quantity"
        ),
    ] = None
    dropout: Annotated[
        float | None,
        option(Group.VOCABULARY, "BPE dropout to save in the tokenizer, such as 0.1.", metavar="P", most=1),
    ] = None
    no_prefix_space: Annotated[bool, option(Group.VOCABULARY, "Put no space before each text.")] = False
    special_tokens: Annotated[
        tuple[str, ...],
        option(
            Group.VOCABULARY, "Replace the special tokens. Each is TOKEN or ROLE=TOKEN, as eos=<end>.", kind="names"
        ),
    ] = ()
    code_tokens: Annotated[
        bool, option(Group.VOCABULARY, "Also add the special tokens that prepare's --fim and --group-by write.")
    ] = False
    sample_size: Annotated[
        int | Literal["all"] | None,
        option(
            Group.COMMON,
            "Train on at most this much text, or all. Default: 100MB, or 10MB for unigram.",
            kind="size",
            least=1,
        ),
    ] = None
    seed: Annotated[int, option(Group.MIX, "Decides the sample.")] = 42
    unit: Annotated[
        Unit | None,
        option(Group.MIX, "What a recipe's weights and budgets count. They set the sample's mix. Default: tokens."),
    ] = None
    train_units: Annotated[
        int | None,
        option(Group.MIX, "The total that a recipe's weights share. It sets the mix, not the size.", kind="quantity"),
    ] = None
    archive: Annotated[bool, option(Group.OUTPUT, "Also keep a copy in OUTPUT-<vocab size>.")] = False
    push_to_hub: Annotated[
        str | None, option(Group.OUTPUT, "Also upload it to this Hub repository. A new one is private.", metavar="REPO")
    ] = None


class PerplexitySettings(Tokenizing, frozen=True, kw_only=True):
    model: Annotated[
        str | None,
        option(Group.COMMON, "A causal model with its tokenizer: a Hub name or a local folder.", kind="model"),
    ] = None
    window: Annotated[
        int | None,
        option(
            Group.SCORING, "Tokens seen at once. Default: the model's context, up to 2048.", kind="quantity", least=2
        ),
    ] = None
    stride: Annotated[
        int | None,
        option(Group.SCORING, "Tokens from one window to the next. Default: half a window.", kind="quantity", least=1),
    ] = None
    join: Annotated[
        str | None, option(Group.SCORING, "What goes between documents. Default: two newlines.", kind="escaped")
    ] = None
    max_tokens: Annotated[
        int | None, option(Group.SCORING, "Take only the first N tokens of each source.", kind="quantity", least=2)
    ] = None


# A recipe may hold the keys of any of these, so that one recipe serves every job.
JOB_SETTINGS: tuple[type[Reading], ...] = (
    ExportSettings,
    CountSettings,
    PrepareSettings,
    AuditSettings,
    TrainTokenizerSettings,
    PerplexitySettings,
)
