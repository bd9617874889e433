"""The documents to score, read lazily: a source's, or those of each source in a prepared folder's validation split."""

from collections.abc import Generator

from msgspec.structs import replace

from corpusio.folders.chain import validation_of
from corpusio.folders.documents import read_texts
from corpusio.folders.prepared import PreparedFolder
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import MixSource
from corpusio.sources.listing import locations_of
from pipelines.inputs import Input, SliceRead, check_inputs, read
from tokenizer.load import decoder_of

Texts = Generator[str, None, None]


def texts_of(source: MixSource, reads: list[list[SliceRead]]) -> dict[str, Texts]:
    """The documents of each source that this one stands for. `reads` gains an entry for each piece that is opened."""
    if (folder := _prepared(source)) is None:
        check_inputs(None, [listed := Input.of(source)])
        return {source.name: _rows(listed, reads)}
    url, streams = folder.url, validation_of(folder)
    if not streams:
        raise InputError(
            f"{url} has no validation split. Prepare it with --validation-units, or add --split train to score that."
        )
    if replace(source, path=(), dataset=None, split=None, allow_special=False) != MixSource(name=source.name):
        raise UsageError(f"{url} is scored as it was prepared. Leave out the reading options; --max-tokens applies.")
    return {next(iter(shards[0].counts)): _documents(holder, shards) for holder, shards in streams}


def _prepared(source: MixSource) -> PreparedFolder | None:
    locations = locations_of(source)
    return PreparedFolder.find(locations[0]) if len(locations) == 1 and source.split in (None, "validation") else None


def _rows(input: Input, reads: list[list[SliceRead]]) -> Texts:
    keep_empty = input.source.documents == "wikitext-rows"  # the published protocol joins the empty rows too
    for task in input.tasks(0):
        reads.append([])
        for batch in read(input.source, task, reads[-1], keep_empty=keep_empty):
            yield from batch["text"]


def _documents(folder: PreparedFolder, shards: list[Shard]) -> Texts:
    decode = decoder_of(folder)
    for shard in shards:
        yield from read_texts(folder, shard, decode)
