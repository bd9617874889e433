"""`token-counts.json`, the result of counting and of preparing."""

from msgspec import Struct

from corpusio.manifests.funnel import Passed, figures
from corpusio.manifests.manifest import FORMAT_VERSION, Counts, Manifest, RejectedRow, Rows, SetAccount, TokenizerUsed

MAX_REJECTED_LISTED = 1000  # per file, source and result; `rows.rejected` counts them all
MAX_GROUPS = 10_000  # values of --by, or tags of --language-field


class Reuse(Struct, frozen=True):
    """Of the shards of a prepared folder, or the input files of a count."""

    total: int
    reused: int


class SplitCounts(Struct, frozen=True, omit_defaults=True):
    totals: Counts
    sources: dict[str, Counts]
    packed_rows: int | None = None  # these three only under --pack
    padding_tokens: int | None = None
    cut_documents: int | None = None


class TokenizerCounts(Struct, frozen=True):
    name: str
    sha256: str
    engine: str
    tokens: int
    sources: dict[str, int]


class TokenCounts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    training_tokens_count: int | None
    totals: Counts
    padding_tokens: int | None = None  # under --pack, in all splits. No other count includes them
    rows: Rows
    funnel: dict[str, list[Passed]] = {}  # by source
    sources: dict[str, Counts]
    groups: dict[str, Counts] | None = None  # by each value of --by
    splits: dict[str, SplitCounts] = {}  # of a prepared folder
    shards: Reuse
    tokenizer: TokenizerUsed | None
    tokenizers: list[TokenizerCounts] = []  # when several were compared
    changes: dict[str, Counts] = {}  # by source, since the folder's last count
    rejected_rows: list[RejectedRow] = []
    format_version: int
    decontamination: dict[str, SetAccount] = {}  # of a prepared folder


def counts_of(manifest: Manifest, reused: int = 0) -> TokenCounts:
    """What a prepared folder holds. `rows` is what was read to make it."""
    masks = manifest.layout and manifest.layout.masks_text
    nothing = Counts(tokens=0 if manifest.tokenizer else None, trained_tokens=0 if masks else None)

    def by_source(*splits: str) -> dict[str, Counts]:
        found = {source.name: nothing for source in manifest.sources}
        for shard in manifest.shards:
            for name, counts in shard.counts.items() if shard.split in splits else ():
                found[name] = found.get(name, nothing) + counts
        return found

    def total(*splits: str) -> Counts:
        return sum(by_source(*splits).values(), nothing)

    def packing(name: str, *splits: str) -> int | None:
        own = (getattr(shard, name) for shard in manifest.shards if shard.split in splits)
        return sum(own) if manifest.layout and manifest.layout.pack else None

    def of_split(split: str) -> SplitCounts:
        figures = (packing(name, split) for name in ("packed_rows", "padding_tokens", "cut_documents"))
        return SplitCounts(total(split), by_source(split), *figures)

    return TokenCounts(
        padding_tokens=packing("padding_tokens", *manifest.splits),
        training_tokens_count=total("train").tokens,
        totals=total(*manifest.splits),
        rows=sum((source.rows for source in manifest.sources), Rows()),
        funnel=figures((source.name, source.funnel) for source in manifest.sources),
        sources=by_source(*manifest.splits),
        splits={split: of_split(split) for split in manifest.splits},
        shards=Reuse(len(manifest.shards), reused),
        tokenizer=manifest.tokenizer,
        rejected_rows=[row for source in manifest.sources for row in source.rejected][:MAX_REJECTED_LISTED],
        format_version=FORMAT_VERSION,
        decontamination=manifest.decontamination,
    )
