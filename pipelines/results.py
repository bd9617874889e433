"""What jobs return, besides corpusio.manifests.counts.TokenCounts. These are public, and `--json` prints them."""

from msgspec import UNSET, Struct, UnsetType

from corpusio.manifests.funnel import Passed
from corpusio.manifests.manifest import RejectedRow, Rows


class Exported(Struct, frozen=True, kw_only=True, omit_defaults=True):
    output: str
    rows: Rows  # all but the rejected and filtered ones were written and, under --step, the empty
    funnel: dict[str, list[Passed]] = {}  # by source
    files: list[str]  # relative to `output`
    bytes: int
    rejected_rows: list[RejectedRow]


class SourceForecast(Struct, frozen=True, kw_only=True):
    name: str
    available: int  # in the job's unit, less what cleaning leaves out
    estimated: bool  # whether `available` and `epochs` are estimates
    train: int | None  # asked; None is everything
    validation: int | None
    epochs: float
    short: bool | None  # None if a sample cannot tell
    left: int | UnsetType = UNSET  # under --after: the units that the earlier folders neither used nor held out


class Forecast(Struct, frozen=True, kw_only=True):
    unit: str
    sources: list[SourceForecast]
    estimated_shards: dict[str, int]  # by split
    estimated_output_bytes: int
    estimated_scratch_bytes: int
    rules_left_out: list[str] = []  # the flags of those that saw only a sample
    estimated_seconds: float
    workers: int  # for which that holds, if each is like a core of this machine
    # These three are of the sample.
    rows: Rows
    funnel: dict[str, list[Passed]]  # by source
    left_out: dict[str, dict[str, int]]  # the documents that rules then left out, by source and reason


class Fault(Struct, frozen=True):
    path: str  # relative to the folder
    problem: str


class Verification(Struct, frozen=True):
    ok: bool
    files: int
    shards: int
    examples: int
    faults: list[Fault]
    unreached: list[str] = []  # folders that it continues, and that could not be compared with it


class AuditedSet(Struct, frozen=True):
    items: int
    unchecked: int  # of the items: too short to look for
    leaked: int  # of the items: half of their n-grams are somewhere in the training text
    contaminated_documents: int


class Overlap(Struct, frozen=True):
    """The places of an item, and of a training document that it contaminates."""

    item: str
    document: str


class Audit(Struct, frozen=True, kw_only=True):
    sets: dict[str, AuditedSet]
    documents: int  # of training that were searched
    examples: dict[str, list[Overlap]]  # the first few, by set
    omitted_items: dict[str, int]  # by set, where validation was too large to check whole. Not among its `items`
    rows: Rows  # of the inputs that are no prepared folder
    rejected_rows: list[RejectedRow]


class SourcePerplexity(Struct, frozen=True, kw_only=True):
    perplexity: float  # per token
    word_perplexity: float | None  # None without words, or beyond a float's range
    bits_per_byte: float
    loss: float  # nats per scored token
    tokens: int
    tokens_scored: int
    words: int  # of the text that `tokens` cover, joins included
    bytes: int


class Perplexity(SourcePerplexity, frozen=True, kw_only=True):
    """Counts are totals. The other figures come from the mean of the sources' losses, each weighing the same."""

    model: str
    device: str
    window: int
    stride: int
    join: str
    max_tokens: int | None
    sources: dict[str, SourcePerplexity]


class HeldOut(Struct, frozen=True, kw_only=True):
    """How a new tokenizer does on text that it was not trained on."""

    bytes: int
    words: int
    tokens: int
    bytes_per_token: float
    tokens_per_word: float | None  # None without words
    unknown_rate: float  # unknown tokens per token


class SourceSample(Struct, frozen=True, kw_only=True):
    sample_bytes: int
    held_out: HeldOut | None  # None if the source was too small to spare any text


class TrainedTokenizer(Struct, frozen=True, kw_only=True):
    output: str
    archive: str | None
    hub_url: str | None
    model: str
    vocab_size: int  # as it came out
    special_tokens: dict[str, int]
    sha256: str  # of tokenizer.json
    engine: str
    seed: int
    sample_bytes: int
    sources: dict[str, SourceSample]
    rows: Rows
    funnel: dict[str, list[Passed]] = {}  # by source
    rejected_rows: list[RejectedRow]
    distinct_words: int | None = None  # in BPE's sample. None where words were not counted
    dropped_words: int = 0  # the rarest of those, left out to bound memory
