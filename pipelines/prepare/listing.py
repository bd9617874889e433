"""Listing a prepare job's feeds."""

import logging
from dataclasses import replace

from msgspec import structs

from corpusio.folders.chain import IndexedShard, Phase
from corpusio.folders.prepared import PreparedFolder
from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import summary
from corpusio.settings.jobs import MixSource, PrepareSettings
from corpusio.sources.outputs import check_chats, folder_of
from pipelines.engine.scratch import cache_folder
from pipelines.execution import Execution
from pipelines.inputs import Input, files_of, written_before
from transforms.feeds import Feed, make_feeds, own_validation

_NOT_READING = ("name", "path", "dataset", "split", "language", "max_document_size", "fim", "group_by")


def list_feeds(settings: PrepareSettings, chain: list[Phase], execution: Execution) -> tuple[list[Feed], list[Input]]:
    """A source's own validation files are none of its training files, even where its path takes them in."""
    exclude = (*written_before(execution.output), *filter(None, [cache_folder(execution)]), *settings.exclude)
    named = {s.name: list_validation(own, exclude) for s in settings.sources if (own := own_validation(s))}
    shares = {name: each for name in named if (each := _share(name, named)).listing.files}
    sources = (
        s if s.name in shares else structs.replace(s, validation_path=(), validation_split=None)
        for s in settings.sources
    )
    feeds = make_feeds(structs.replace(settings, sources=tuple(sources)), chain)
    taken = {name: each.listing.files for name, each in named.items()}
    inputs = [
        shares[name] if feed.own_validation else Input.of(feed.source, exclude, without=taken.get(name, ()))
        for feed in feeds
        for name in [feed.source.name]
    ]
    feeds = [replace(feed, source=each.source) for feed, each in zip(feeds, inputs, strict=True)]  # type: ignore[arg-type]
    for feed, each in zip(feeds, inputs, strict=True) if settings.tokenizer else ():
        check_chats(feed.source, each.listing.files, trains=True)
    return feeds, inputs


def training_inputs(feeds: list[Feed], inputs: list[Input]) -> list[Input]:
    return [each for feed, each in zip(feeds, inputs, strict=True) if not feed.own_validation]


def _share(name: str, named: dict[str, Input]) -> Input:
    """Of a prepared folder's validation, a source takes that of its name. If no name fits, a lone one takes all."""
    files, folders = named[name].listing.files, {other: _folders(each) for other, each in named.items()}
    for url, folder in folders[name].items():
        takers = {other for other in named if url in folders[other]}
        held = {source for shard in folder.shards("validation") for source in shard.counts}
        if takers & held:
            own = {n for n, shard in enumerate(folder.manifest.shards) if name in shard.counts}
            files = [file for file in files if not file.shard or file.shard.folder != url or file.shard.number in own]
        elif len(takers) > 1:
            raise UsageError(
                f"{url} has validation for {summary(sorted(held))}, and none for {summary(sorted(takers))}. Give the "
                "sources the names that they had, or give that folder to one source's `validation_path`."
            )
    if not files:
        logging.getLogger("tokenloom").info("%s has no validation for %s.", summary(list(folders[name])), name)
    return named[name].narrowed(files)


def _folders(listed: Input) -> dict[str, PreparedFolder]:
    return {file.shard.folder: folder_of(file.shard) for file in listed.listing.files if file.shard}


def indexed_shards(chain: list[Phase], feeds: list[Feed], inputs: list[Input]) -> list[IndexedShard]:
    """Those that the rules must know of: the chain's, and the validation that no source takes from a named folder."""
    own = [each for feed, each in zip(feeds, inputs, strict=True) if feed.own_validation]
    taken = {(file.shard.folder, file.shard.number) for file in files_of(own) if file.shard}
    folders = {url: folder for each in own for url, folder in _folders(each).items()}
    return [shard for phase in chain for shard in phase.shards()] + [
        IndexedShard(folder, shard)
        for url, folder in folders.items()
        for number, shard in enumerate(folder.manifest.shards)
        if shard.split == "validation" and (url, number) not in taken
    ]


def list_validation(source: MixSource, exclude: tuple[str, ...] = ()) -> Input:
    """A prepared folder's rows are finished documents, so the options for reading the source do not apply to them."""
    listed = Input.of(source, exclude, split="validation")
    folders = [file.shard and folder_of(file.shard) for file in listed.listing.files]
    if not all(folders):
        return listed
    if source.masked:
        raise UsageError(
            f"{source.name} is masked, and a prepared folder's documents are only text, so its validation would be "
            "learned whole. Give --validation-path the rows that it was made from, or continue it with --after."
        )
    made_from = [each for folder in set(folders) if folder for each in folder.settings.sources]
    with_ids = source.id_field and all(each.id_field for each in made_from)
    tagged = source.language_field and all(any(s.language_field for s in f.settings.sources) for f in folders if f)
    same = {name: getattr(source, name) for name in (*_NOT_READING, "validation_path", "validation_split")}
    same["allow_special"] = source.gives_special
    plain = MixSource(id_field="id" if with_ids else None, language_field="language" if tagged else None, **same)
    return Input.of(plain, exclude, split="validation")
