"""count and recount: list the inputs, read what no saved count covers, and save the result."""

from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime

import msgspec
from msgspec.structs import astuple, replace

from corpusio import storage
from corpusio.manifests.counts import TokenCounts
from corpusio.manifests.manifest import (
    COUNT_SETTINGS,
    COUNT_TOKENIZERS,
    FILE_COUNTS,
    HISTORY,
    TOKEN_COUNTS,
    Counts,
    to_json,
)
from corpusio.manifests.saved_count import (
    FileCount,
    HistoryEntry,
    SavedSettings,
    SavedTokenizer,
    read_json,
    read_lines,
    urls_with_query,
)
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import CountSettings
from corpusio.settings.storing import stored
from corpusio.sources.listing import list_source
from corpusio.sources.outputs import check_chats
from pipelines.count.files import FileCounter, summarise
from pipelines.engine.runner import Runner
from pipelines.engine.scratch import cache_folder, libraries, remove_scratch, scratch_root
from pipelines.execution import Execution
from pipelines.inputs import rough_size, urls_of
from pipelines.shards.output_folder import OutputFolder
from tokenizer.load import load_tokenizer, spec_from_bytes
from tokenizer.saved import save_tokenizer
from tokenizer.spec import TokenizerSpec
from transforms.steps.binding import Binder
from transforms.steps.checks import check_has_fields

Counted = tuple[TokenCounts, list[FileCount]]


def count(settings: CountSettings, execution: Execution) -> Counted:
    def tokenizers() -> list[TokenizerSpec]:
        names = dict.fromkeys(settings.tokenizer)
        return [load_tokenizer(name, allow_special=settings.allow_special, engine=settings.engine) for name in names]

    return _count(settings, execution, tokenizers)


def recount(execution: Execution) -> Counted:
    """Repeat the count saved in the output folder, with the tokenizers' bytes as they were then."""
    folder = execution.output or ""
    if (saved := read_json(folder, COUNT_SETTINGS, SavedSettings)) is None:
        raise InputError(f"{folder} holds no saved count. Give the --output folder of an earlier `tokenloom count`.")
    saved.check_repeatable(folder)
    settings = Binder(execution.plugin).bind(saved.settings(folder))

    def restore(tokenizer: SavedTokenizer) -> TokenizerSpec:
        url = storage.join(folder, COUNT_TOKENIZERS, tokenizer.sha256, "tokenizer.json")
        data = storage.read(url)
        spec = spec_from_bytes(tokenizer.name, data, allow_special=settings.allow_special, engine=settings.engine)
        if spec.sha256 != tokenizer.sha256:
            raise InputError(f"{url} is not the tokenizer that was saved. Run count again, with --tokenizer.")
        return spec

    return _count(settings, execution, lambda: list(map(restore, saved.tokenizers)))


def _count(settings: CountSettings, execution: Execution, load: Callable[[], list[TokenizerSpec]]) -> Counted:
    output, cache = execution.output, cache_folder(execution)
    if settings.by == "":
        raise UsageError("--by is empty. Name a field, or drop it.")
    for source in settings.sources if settings.by else ():
        check_has_fields(source, "--by")
    listings = [list_source(source) for source in settings.sources]
    for source, listing in zip(settings.sources, listings, strict=True) if settings.tokenizer else ():
        check_chats(source, listing.files)
    scratch = scratch_root(execution, output) if output else execution.work_dir
    with ExitStack() as stack:
        saved: list[FileCount] = []
        if output:
            stack.enter_context(OutputFolder(output, "count"))
            saved = [] if execution.full else read_lines(output, FILE_COUNTS, FileCount)
        counter = FileCounter(settings, listings, saved)

        def runner_for(hashes: list[str]) -> Runner | None:
            if not (files := [file for own in counter.unread(hashes) for file in own]):
                return None
            urls = urls_of(files, settings.sources, cache)
            return stack.enter_context(Runner(execution, rough_size(files), urls, scratch, [cache]))

        early = None if saved else runner_for([])  # workers start while the tokenizers load
        tokenizers = load()
        rows = counter.rows(early or runner_for([spec.sha256 for spec in tokenizers]), tokenizers, cache)
        counts = summarise(rows, tokenizers, counter.reused, settings)
        if output:
            commits = {s.name: each.commit for s, each in zip(settings.sources, listings, strict=True) if each.commit}
            counts = _save(storage.Durable(output), settings, commits, tokenizers, rows, counts)
            if scratch:
                remove_scratch(scratch)  # with what any run before this one left
    return counts, rows


def _changes(before: TokenCounts | None, after: TokenCounts) -> dict[str, Counts]:
    same_tokenizer = (
        before and before.tokenizer and after.tokenizer and before.tokenizer.sha256 == after.tokenizer.sha256
    )

    def minus(new: Counts, old: Counts) -> Counts:
        change = Counts(*((a or 0) - (b or 0) for a, b in zip(astuple(new), astuple(old), strict=True)))
        is_masked = same_tokenizer and before.totals.trained_tokens and after.totals.trained_tokens  # type: ignore[union-attr]
        change = change if is_masked else replace(change, trained_tokens=None)
        return change if same_tokenizer else replace(change, tokens=None)

    names = {**after.sources, **before.sources} if before else {}
    return {n: minus(after.sources.get(n, Counts()), before.sources.get(n, Counts())) for n in names if before}


def _save(
    folder: str,
    settings: CountSettings,
    commits: dict[str, str],
    tokenizers: list[TokenizerSpec],
    rows: list[FileCount],
    counts: TokenCounts,
) -> TokenCounts:
    """Each file is replaced whole and is right on its own, so stopping between two of them harms nothing."""
    counts = replace(counts, changes=_changes(read_json(folder, TOKEN_COUNTS, TokenCounts), counts))
    history = storage.stat(storage.join(folder, HISTORY))
    entry = HistoryEntry(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        training_tokens_count=counts.training_tokens_count,
        totals=counts.totals,
        sources=counts.sources,
        tokenizer=counts.tokenizer.sha256 if counts.tokenizer else None,
        shards=counts.shards.total,
        shards_read=counts.shards.total - counts.shards.reused,
    )
    saved = SavedSettings(
        stored_settings=stored(settings),
        tokenizers=[SavedTokenizer(spec.name, spec.sha256) for spec in tokenizers],
        commits=commits,
        libraries=libraries(),
        without_query=urls_with_query(settings),
    )
    for spec in tokenizers:
        save_tokenizer(spec, folder, f"{COUNT_TOKENIZERS}/{spec.sha256}")
    storage.write(folder, COUNT_SETTINGS, to_json(saved))
    storage.write(folder, FILE_COUNTS, msgspec.json.Encoder().encode_lines(rows))
    storage.write(folder, TOKEN_COUNTS, to_json(counts))
    earlier = storage.read(history).rstrip(b"\n") + b"\n" if history and history.size else b""
    storage.write(folder, HISTORY, earlier + msgspec.json.encode(entry) + b"\n")
    return counts
