"""The documents to score, read lazily: a source's, or those of each source in a prepared folder's validation split."""

import functools
from collections.abc import Generator

import numpy as np
from msgspec.structs import replace

from corpusio import storage
from corpusio.errors import InputError, UsageError
from corpusio.folders import index
from corpusio.folders.manifest import TOKENIZER_FOLDER, Layout, Manifest, Shard, find_manifest
from corpusio.folders.stream import IdReader, id_formats, streams_of
from corpusio.formats.jsonl import Jsonl
from corpusio.settings import MixSource
from pipelines.inputs import Input, SliceRead, read
from tokenizer.encode import Encoder, get_encoder
from tokenizer.load import spec_from_bytes

Texts = Generator[str, None, None]


def texts_of(source: MixSource, reads: list[list[SliceRead]]) -> dict[str, Texts]:
    """The documents of each source that this one stands for. `reads` gains an entry for each piece that is opened."""
    if (prepared := _prepared(source)) is None:
        return {source.name: _rows(Input.of(source), reads)}
    folder, manifest = prepared
    streams = streams_of(manifest, "validation").values()
    if not streams or manifest.layout is None:
        raise InputError(
            f"{folder} has no validation split. Prepare it with --validation-units, or add --split train to score that."
        )
    if replace(source, path=(), dataset=None, split=None) != MixSource(name=source.name):
        raise UsageError(f"{folder} is scored as it was prepared. Leave out the reading options; --max-tokens applies.")
    return {next(iter(shards[0].counts)): _documents(folder, manifest.layout, shards) for shards in streams}


def _prepared(source: MixSource) -> tuple[str, Manifest] | None:
    places = [storage.absolute(source.dataset)] if source.dataset else source.path
    if len(places) != 1 or source.split not in (None, "validation") or storage.scheme(places[0]) == "hf":
        return None
    if storage.is_web(places[0]) or not storage.is_folder(places[0]):
        return None
    manifest = find_manifest(places[0])
    return (places[0], manifest) if manifest and manifest.kind == "prepare" else None


def _rows(input: Input, reads: list[list[SliceRead]]) -> Texts:
    keep_empty = input.source.documents == "wikitext-rows"  # the published protocol joins the empty rows too
    for piece in input.pieces:
        reads.append([])
        for _, batch in read(input.source, piece, reads[-1]):
            yield from batch.texts if keep_empty else filter(None, batch.texts)


def _documents(folder: str, layout: Layout, shards: list[Shard]) -> Texts:
    """A stream's documents, with their chunks put together again and without markers."""

    @functools.cache
    def encoder() -> Encoder:
        url = storage.join(folder, TOKENIZER_FOLDER, "tokenizer.json")
        return get_encoder(spec_from_bytes(url, storage.read(url)))

    texts: list[str] = []
    ids: list[int] = []
    for example, first, last in _examples(folder, layout, shards):
        if isinstance(example, str):
            texts.append(example)
        else:
            ids += example[len(layout.prefix) * first : len(example) - len(layout.suffix) * last]
        if ids and (last or layout.unit != "tokens"):  # a cut between ids may fall inside a character
            texts.append(encoder().decode(np.array(ids)))
            ids = []
        if last:
            yield "".join(texts)
            texts = []


def _examples(
    folder: str, layout: Layout, shards: list[Shard]
) -> Generator[tuple[str | list[int], bool, bool], None, None]:
    """Each example's exact text or else its ids, and whether its document begins and ends there."""
    ids = None if "jsonl" in layout.formats else IdReader(folder, layout, id_formats(layout)[0], shards)
    for shard in shards:
        rows = Jsonl().read_rows(folder, shard, layout)
        for batch in index.read(folder, shard, ["chunk", "last", "tokens"]):
            for entry in batch.to_pylist():
                example: str | list[int]
                if ids:
                    example = ids.take(entry["tokens"]).tolist()
                elif row := next(rows, None):
                    example = row.input_ids or row.text
                else:
                    raise InputError(f"{folder}: a validation shard has too few rows. Run `tokenloom verify` on it.")
                yield example, entry["chunk"] == 0, entry["last"]
