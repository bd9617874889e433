"""The manifest: a finished folder's account of itself. It is written last and removed first."""

from collections import Counter
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import force_setattr

from corpusio.batches.shapes import Shape, joined
from corpusio.manifests.funnel import Passed
from corpusio.messages.errors import InputError, decoding
from corpusio.settings.jobs import FormatName
from corpusio.storage import Written

T = TypeVar("T")
Whole = Annotated[int, Meta(ge=0, lt=2**60)]  # so that sums of a few fit NumPy's integers

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
JOURNAL = ".tokenloom-unfinished.json"  # stands in a folder while shards are being written to it
TOKEN_COUNTS = "token-counts.json"
INDEX_FOLDER = ".index"
TOKENIZER_FOLDER = "tokenizer"
EVIDENCE_FOLDER = "evidence"
REPORT = "report.html"
DESCRIPTIONS = CARD, CARD_HEADER, RECIPE = "README.md", ".huggingface.yaml", "recipe.yaml"
COUNT_SETTINGS, FILE_COUNTS, HISTORY = "count-settings.json", "shard-counts.jsonl", "history.jsonl"
COUNT_TOKENIZERS = "tokenizers"  # beside a saved count: a subfolder per tokenizer, named by its SHA-256
# What Tokenloom writes beside data, at the top of a folder. Never input.
SIDECARS = {MANIFEST, TOKEN_COUNTS, REPORT, COUNT_SETTINGS, FILE_COUNTS, HISTORY}


def _sum(one: int | None, other: int | None) -> int | None:
    return other if one is None else one + (other or 0)


class Counts(Struct, frozen=True, omit_defaults=True, gc=False):
    """The five units. `tokens` is None without a tokenizer."""

    documents: int = field(default_factory=int)  # a default from a factory is never omitted
    bytes: int = field(default_factory=int)
    chars: int = field(default_factory=int)
    words: int = field(default_factory=int)
    tokens: int | None = field(default_factory=lambda: None)
    trained_tokens: int | None = None  # those that carry loss. None, and not stored, unless some source is masked

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.documents + other.documents,
            self.bytes + other.bytes,
            self.chars + other.chars,
            self.words + other.words,
            _sum(self.tokens, other.tokens),
            _sum(self.trained_tokens, other.trained_tokens),
        )


class Rows(Struct, frozen=True, omit_defaults=True):
    """Rows read = documents + empty + rejected + filtered."""

    read: Whole = field(default_factory=int)
    empty: Whole = field(default_factory=int)
    rejected: Whole = field(default_factory=int)
    filtered: Whole | None = None  # None, and not stored, where nothing could filter
    filtered_by: dict[str, Whole] | None = None  # by reason

    def __post_init__(self) -> None:
        """An account with no reasons is from a release in which only --where filtered."""
        if self.filtered is not None:
            reasons = {"where": self.filtered} if self.filtered_by is None else self.filtered_by
            force_setattr(self, "filtered_by", {reason: count for reason, count in sorted(reasons.items()) if count})

    @property
    def documents(self) -> int:
        return self.read - self.empty - self.rejected - (self.filtered or 0)

    def __add__(self, other: "Rows") -> "Rows":
        filtered = other.filtered if self.filtered is None else self.filtered + (other.filtered or 0)
        reasons = None if filtered is None else Counter(self.filtered_by) + Counter(other.filtered_by)
        return Rows(self.read + other.read, self.empty + other.empty, self.rejected + other.rejected, filtered, reasons)


class RejectedRow(Struct, frozen=True, omit_defaults=True):
    file: str
    line: int
    reason: str
    from_byte: int = 0  # where line 1 begins, if the file's start was not read


class FileVersion(Struct, frozen=True):
    url: str
    size: Whole
    version: str


class SplitAccount(Struct, kw_only=True):
    """What one split asked of one source, and got, in the job's unit."""

    asked: Whole | None  # None: everything
    available: Whole  # in what was read
    got: Whole
    shortfall: Whole
    epochs: float  # over the whole source
    epochs_estimated: bool | None = None  # as only a sample was read. None in a release that divided by the sample
    dropped: dict[str, Whole] = {}  # documents left out, by reason
    units_cut: Whole = 0  # units that --drop-remainder cut from documents, or dropped with them


class SourceAccount(Struct, kw_only=True):
    name: str
    language: str | None
    commit: str | None  # of a Hub dataset
    inputs: list[FileVersion]  # the index's `file` column points into this list
    rows: Rows
    rejected: list[RejectedRow]
    pieces: Whole
    pieces_read: Whole
    bytes_read: Whole
    splits: dict[str, SplitAccount] = {}
    funnel: list[Passed] = []  # of a source with steps or --where


class Shard(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A run of examples that every format stores under one number."""

    split: str  # "train" or "validation"; "" in an export
    name: str  # the stream that it belongs to: the mix, or a source
    number: Whole  # within the stream
    of: Whole
    examples: Whole  # rows, in an export
    units: Whole
    tokens: Whole = 0
    start: Whole = 0  # tokens before it in the stream
    split_number: Whole = 0  # within the split, across its streams
    split_of: Whole = 0
    counts: dict[str, Counts] = {}  # by source
    languages: dict[str, Counts] = {}  # by tag, under --language-field
    parts: dict[str, Whole] = {}  # by source, under --group-by: the rows of the input that begin in it
    files: list[Written] = []
    digits: Whole = 0  # of the number in its files' names, where the usual five or six would sort out of order
    shape: Shape | None = None  # of its JSON lines, on its way to the manifest's
    # Under --pack. `tokens` and `start` leave out padding.
    packed_rows: Whole = 0
    packed_before: Whole = 0  # packed rows before it in the stream
    padding_tokens: Whole = 0
    cut_documents: Whole = 0  # of those that begin in it
    # The packed rows at which its packing windows start and stop. A plain default would be left out unless pickled.
    windows: tuple[Whole, Whole] = field(default_factory=lambda: (0, 0))

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def index_path(self) -> str:
        return f"{INDEX_FOLDER}/{self.name}-{self.split}-{self.number:08d}.index"

    @property
    def sequences(self) -> int:
        """What a format of ids stores as one item: a packed row, or else an example."""
        return self.packed_rows or self.examples

    def rows_of(self, source: str) -> int:
        """How many of the source's rows begin in it."""
        return self.parts.get(source, self.counts[source].documents)

    def spelled(self, number: int, digits: int = 5) -> str:
        """A number, as its files' names have it."""
        return f"{number:0{max(digits, self.digits)}d}"


def digits_for(shards: int) -> int:
    """A Shard's `digits`, among so many."""
    return len(str(shards - 1)) if shards > 100_000 else 0


class TokenizerUsed(Struct, frozen=True):
    name: str
    sha256: str
    engine: str


Beside = tuple[Whole | None, Whole | None]  # the marker just before a text's ids, and the one just after them


Token = tuple[str, Whole]  # its spelling and id


class CodeTokens(Struct, frozen=True, omit_defaults=True):
    """Those that a job writes."""

    fim: tuple[Token, ...] = ()  # before a prefix, a suffix and a middle
    repository: Token | None = None
    file: Token | None = None

    @property
    def ids(self) -> list[int]:
        return [id for _, id in (*self.fim, *filter(None, [self.repository, self.file]))]


class Layout(Struct, frozen=True, kw_only=True):
    """What a format must know to write or read a shard."""

    formats: tuple[FormatName, ...]
    unit: str
    markers: str = "none"  # auto, eos, bos, both or none
    beside: Beside = (None, None)  # where text could give them too. It then loses its own, so that none is doubled
    eos_id: Whole | None = None
    bos_id: Whole | None = None
    max_id: Whole = 0
    block_size: Whole | None = None
    tokenizer: str = ""  # a name that AutoTokenizer can load
    pack: Whole | None = None  # the tokens of a packed row
    pad_id: Whole | None = None
    masks_padding: bool = False  # by mask files, and by naming the pad token in the folder's tokenizer
    eos_in_text: bool = False  # whether that id may also stand inside a document, as at the end of a chat's turn
    token_columns: dict[str, str] = {}  # those beside the ids, each with its NumPy type
    code_tokens: CodeTokens = CodeTokens()

    def extent(self, shard: Shard, padded: bool = True) -> range:
        """The positions of a shard's examples in their stream."""
        if self.pack and padded:
            return range(self.pack * shard.packed_before, self.pack * (shard.packed_before + shard.packed_rows))
        return range(shard.start, shard.start + shard.tokens)

    @property
    def id_bytes(self) -> int:
        return int(self.dtype[-1])

    @property
    def dtype(self) -> str:
        return "<u2" if self.max_id < 2**16 else "<u4"

    @property
    def token_types(self) -> dict[str, str]:
        return {"input_ids": self.dtype} | self.token_columns

    @property
    def has_mask(self) -> bool:
        return self.masks_padding or self.masks_text

    @property
    def masks_text(self) -> bool:
        """Whether a step says which of the documents' own tokens carry loss."""
        return "loss_mask" in self.token_columns

    @property
    def pads_with_marker(self) -> bool:
        """Then a trainer that masks the pad id also masks the documents' own markers."""
        return self.pad_id in self.prefix + self.suffix

    @property
    def eos_parts_documents(self) -> bool:
        return bool(self.suffix) and not self.eos_in_text

    @property
    def prefix(self) -> tuple[int, ...]:
        """The markers before each document."""
        return (self.bos_id,) if self.markers in ("bos", "both") and self.bos_id is not None else ()

    @property
    def suffix(self) -> tuple[int, ...]:
        return (self.eos_id,) if self.markers in ("auto", "eos", "both") and self.eos_id is not None else ()


class SetAccount(Struct, frozen=True):
    """What decontamination found of an evaluation set, or of a source's validation, in the pieces that were read."""

    items: Whole
    unchecked: Whole  # too short
    found: Whole
    documents_removed: Whole


class Link(Struct, frozen=True, omit_defaults=True):
    """A folder that this one continues."""

    url: str
    relative: str | None  # from this folder, on one disk
    fingerprint: str  # of its index
    seen: Whole | None  # how many of its training tokens were trained on, if not all
    # Whether `seen` takes in the tokens that fill no LitData block, and packed documents whose starts come later.
    all_read: bool = False  # not in earlier releases


class Manifest(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    kind: Literal["export", "prepare"]
    settings: dict[str, Any]  # read through corpusio.settings.storing.restored
    libraries: dict[str, str]
    sources: list[SourceAccount]
    shards: list[Shard]
    files: list[Written] = field(default_factory=list)  # those that belong to no shard
    tokenizer: TokenizerUsed | None = None
    layout: Layout | None = None
    splits: list[str] = []  # those that the folder holds
    code: str | UnsetType = UNSET  # a hash of the Tokenloom that prepared it. Only that one may add a split
    padding_tokens: int | UnsetType = UNSET  # under --pack, in all splits
    litdata_tokens_lost: dict[str, int] = {}  # by split: what fills no block of --block-size
    after: list[Link] = []  # the whole chain, from its start
    consulted: list[FileVersion] = []  # the files that rules read
    decontamination: dict[str, SetAccount] = {}
    evidence: list[Written] = []  # the files that say what the documents that were left out matched
    fields: dict[str, Any] | UnsetType = UNSET  # the type of each of --keep-fields, as in corpusio.batches.field_types
    shape: Shape | UnsetType = UNSET  # of all its JSON lines. Unset by releases that wrote no card

    def all_files(self) -> list[Written]:
        return [*(file for shard in self.shards for file in shard.files), *self.files, *self.evidence]

    def gather_shapes(self, other: "Manifest | None" = None) -> "Manifest":
        """Move the shards' into its own, with that of an `other` split."""
        self.shape = joined(each.shape or None for each in [*self.shards, other] if each)
        for shard in self.shards:
            shard.shape = None
        return self

    def shards_of(self, split: str) -> list[Shard]:
        return [shard for shard in self.shards if shard.split == split]

    def streams(self) -> dict[tuple[str, str], list[Shard]]:
        """The shards, by the split and name of the stream that they make up."""
        streams: dict[tuple[str, str], list[Shard]] = {}
        for shard in self.shards:
            streams.setdefault((shard.split, shard.name), []).append(shard)
        return streams


class _Versioned(Struct):
    format_version: int


def to_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def from_json(url: str, data: bytes, kind: type[T], *remedy: str) -> T:
    """A stored file with a format version."""
    with suppress(msgspec.DecodeError):  # a large one is read only once
        if getattr(found := msgspec.json.decode(data, type=kind), "format_version", None) == FORMAT_VERSION:
            return found
    with decoding(url, *remedy):
        if (version := msgspec.json.decode(data, type=_Versioned).format_version) != FORMAT_VERSION:
            raise InputError(f"{url}: format version {version} is unknown to this Tokenloom. Upgrade it.")
        return msgspec.json.decode(data, type=kind)


def check_paths(url: str, paths: list[str]) -> None:
    """Paths from a stored file are opened and removed, so none may lead out of its folder."""
    for path in paths:
        if {"", ".", ".."} & set(path.split("/")):
            raise InputError(f"{url} names {path!r}, which is outside its folder. Restore the file from a copy.")
