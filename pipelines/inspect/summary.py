"""What a folder holds, by its own account."""

from msgspec import Struct

from corpusio.folders.opening import find_manifest
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.counts import TokenCounts, counts_of
from corpusio.manifests.funnel import Passed, figures
from corpusio.manifests.manifest import COUNT_SETTINGS, MANIFEST, TOKEN_COUNTS, Layout, Rows
from corpusio.manifests.saved_count import SavedSettings, read_json
from corpusio.messages.errors import InputError


class ShardFiles(Struct, frozen=True):
    split: str
    name: str
    examples: int
    tokens: int
    bytes: int
    files: list[str]


class Summary(Struct, frozen=True, kw_only=True):
    folder: str
    kind: str  # the job that wrote it: prepare, export or count
    rows: Rows
    counts: TokenCounts | None  # an export has them only if it was counted in place
    layout: Layout | None = None
    shards: list[ShardFiles] = []
    cautions: list[str] = []
    funnel: dict[str, list[Passed]] = {}  # by source


def summarise(folder: str) -> tuple[Summary, PreparedFolder | None]:
    manifest = find_manifest(folder)
    prepared = PreparedFolder(folder, manifest) if manifest and manifest.kind == "prepare" else None
    if prepared:
        counts: TokenCounts | None = counts_of(prepared.manifest)
    else:
        # Without its settings, a token-counts.json may be what an unfinished prepare left.
        counts = (
            read_json(folder, TOKEN_COUNTS, TokenCounts) if read_json(folder, COUNT_SETTINGS, SavedSettings) else None
        )
    if manifest is None:
        if counts is None:
            raise InputError(
                f"{folder} has no Tokenloom {MANIFEST} and no saved count: it is not an output folder, or its job did "
                "not finish. Check the path, or run the job again."
            )
        return Summary(folder=folder, kind="count", rows=counts.rows, counts=counts, funnel=counts.funnel), None
    summary = Summary(
        folder=folder,
        kind=manifest.kind,
        rows=sum((source.rows for source in manifest.sources), Rows()),
        counts=counts,
        layout=manifest.layout,
        shards=[
            ShardFiles(s.split, s.name, s.examples, s.tokens, s.size, [f.path for f in s.files])
            for s in manifest.shards
        ],
        cautions=prepared.cautions() if prepared else [],
        funnel=figures((source.name, source.funnel) for source in manifest.sources),
    )
    return summary, prepared
