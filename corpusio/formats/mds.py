"""MosaicML's MDS: a count, byte offsets, a JSON config, then a sample per sequence; and an index.json per split."""

import json
import struct
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import BinaryIO

import msgspec
import numpy as np

from corpusio import storage
from corpusio.batches.batch import INPUT_IDS, LOSS_MASK
from corpusio.formats.base import (
    UNMASKED,
    USUAL_LENGTH,
    Format,
    ShardBatches,
    expect_start,
    running_totals,
    skipping,
    write_blocks,
)
from corpusio.formats.turns import read_turn_samples, turn_samples
from corpusio.manifests.manifest import TOKENIZER_FOLDER, Layout, Manifest, Shard
from corpusio.messages.errors import DamagedFile, UsageError
from corpusio.storage import Written

_ENCODINGS = {"<u2": "ndarray:uint16", "<u4": "ndarray:int32"}  # every id fits int32, which has the same bytes
# Before a sample's ids: its size, a byte that says how wide its length is, and that length.
_HEADS = [struct.Struct(f"<IB{code}") for code in "BHI"]
_HEAD_BYTES = np.array([head.size for head in _HEADS])
_LEAST_LENGTHS = np.array([1 << 8, 1 << 16])  # of the second and third kind of head
_BLOCK_BYTES = 1 << 20
_MISMATCH = "its samples do not match the manifest"
_LOADERS = {"train": "train_loader", "validation": "eval_loader"}
_LOADER = """
%s:
  name: %s
  drop_last: false
  num_workers: 8
  dataset:
    local: %s
    max_seq_len: %d
    shuffle: %s"""
_FINETUNING = "\n    decoder_only_format: true\n    target_responses: all"
_COLLATOR = """from llmfoundry import registry
from llmfoundry.data.utils import get_text_collator


def keeping_markers(dataloader_cfg, tokenizer, dataset_batch_size):
    tokenizer.pad_token_id = pad = %d
    collator, size = get_text_collator(dataloader_cfg, tokenizer, dataset_batch_size)
    masking = collator.base_collator

    def collate(rows):
        batch = masking(rows)
        ids = batch["input_ids"]
        batch["labels"][:, 1:][(ids[:, 1:] == pad) & (ids[:, :-1] != pad)] = pad  # the first of a run is a marker
        return batch

    collator.base_collator = collate
    return collator, size


registry.collators.register("text_collator", func=keeping_markers)"""


def _config(layout: Layout) -> dict[str, object]:
    return {
        "column_encodings": [_ENCODINGS[layout.dtype], *["json"] * layout.masks_text],
        "column_names": [INPUT_IDS, "turns"] if layout.masks_text else ["tokens"],
        "column_sizes": [None] * (1 + layout.masks_text),
        "compression": None,
        "format": "mds",
        "hashes": [],
        "size_limit": None,
        "version": 2,
    }


def _sizes(lengths: np.ndarray, layout: Layout) -> np.ndarray:
    """Of samples without a mask, in bytes."""
    return _HEAD_BYTES[_LEAST_LENGTHS.searchsorted(lengths, "right")] + lengths * np.int64(layout.id_bytes)


def _lengths(sizes: np.ndarray, layout: Layout) -> np.ndarray:
    """The other way round."""
    heads = _HEAD_BYTES[(_HEAD_BYTES[1:] + layout.id_bytes * _LEAST_LENGTHS).searchsorted(sizes, "right")]
    return (sizes - heads) // layout.id_bytes


def _header(sizes: np.ndarray, layout: Layout) -> Iterator[bytes | np.ndarray]:
    config = json.dumps(_config(layout), sort_keys=True).encode()
    first = 4 * (len(sizes) + 2) + len(config)
    yield np.array([len(sizes), first], "<u4")
    yield from running_totals(sizes, "<u4", start=first)
    yield config


def _head(length: int, width: int) -> bytes:
    kind = (length >= 1 << 8) + (length >= 1 << 16)
    return _HEADS[kind].pack(_HEADS[kind].size - 4 + length * width, 4 + kind, length)


def _samples(blocks: Iterable[np.ndarray], lengths: np.ndarray) -> Iterator[bytes]:
    left = iter(lengths)
    for ids in blocks:
        parts, at = list[bytes | memoryview](), 0
        while at < len(ids):
            length = int(next(left))
            parts += _head(length, ids.itemsize), ids.data[at : at + length]
            at += length
        yield b"".join(parts)


def _bounds(stream: BinaryIO, path: str, count: int) -> np.ndarray:
    """Where each sample starts, and then where the file ends."""
    if len(table := stream.read(4 * (count + 2))) == 4 * (count + 2):
        bounds = np.frombuffer(table, "<u4")[1:].astype(np.int64)
        if bounds[-1] == stream.seek(0, 2) and (np.diff(bounds) > 0).all():
            return bounds
    raise DamagedFile(path, _MISMATCH)


def _quoted(path: str) -> str:
    """For YAML that OmegaConf reads, which would fill in a ${name}."""
    return json.dumps(path.replace("${", "\\${"), ensure_ascii=False)


class Mds(Format):
    name = "mds"
    keeps_apart = True
    is_bare = False
    readers = "mosaicml-streaming, llm-foundry"
    token_columns = (INPUT_IDS, LOSS_MASK)

    def check(self, layout: Layout, examples: int, tokens: int) -> str | None:
        size = 1024 + (4 + _HEADS[-1].size) * examples + tokens * layout.id_bytes
        size += (8 * examples + 24 * tokens) * layout.masks_text  # at most, where every second id begins a turn
        return "an MDS shard's offsets end at 4 GiB" if size >= 2**32 else None

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        return [f"mds/{shard.split}/shard.{shard.spelled(shard.split_number)}.mds"]

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        (path,), lengths = self.paths(shard, layout), content.lengths()
        if not lengths.all():
            raise UsageError(f"{path}: an example has no token, which MDS cannot hold. Use --unit tokens.")
        window = self.window(shard, layout)
        if layout.masks_text:  # they are made twice, since their sizes come first
            sizes = np.fromiter(map(len, turn_samples(content, window)), np.int64)
            return [write_blocks(folder, path, _header(sizes, layout), turn_samples(content, window))]
        samples = _samples(content.tokens(window), lengths)
        return [write_blocks(folder, path, _header(_sizes(lengths, layout), layout), samples)]

    def read_tokens(self, folder: str, shard: Shard, layout: Layout, column: str) -> Iterator[np.ndarray]:
        """Of a shard with a mask, a sample at a time."""
        with storage.open_in(folder, path := self.paths(shard, layout)[0]) as stream:
            stream.seek(int((bounds := _bounds(stream, path, shard.sequences))[0]))
            try:
                yield from read_turn_samples(stream, np.diff(bounds), layout.dtype, column)
            except (ValueError, msgspec.DecodeError) as error:
                raise DamagedFile(path, f"{_MISMATCH} ({error})") from None

    def read_ids(self, folder: str, shard: Shard, layout: Layout, skip: int = 0) -> Iterator[np.ndarray]:
        if layout.masks_text:
            yield from skipping(self.read_tokens(folder, shard, layout, INPUT_IDS), skip)
            return
        (path,), count, width = self.paths(shard, layout), shard.sequences, layout.id_bytes
        damaged = DamagedFile(path, _MISMATCH)
        with storage.open_in(folder, path) as stream:
            sizes = np.diff(bounds := _bounds(stream, path, count))
            odd = _sizes(lengths := _lengths(sizes, layout), layout) != sizes
            if lengths.sum() != len(self.window(shard, layout)) or odd.any() or lengths.min() < 1:
                raise damaged
            first = int(np.cumsum(lengths).searchsorted(skip, "right"))
            skip -= int(lengths[:first].sum())
            stream.seek(int(bounds[first]))
            cuts = first + np.unique(bounds[first:-1] // _BLOCK_BYTES, return_index=True)[1]
            for low, high in pairwise([*cuts.tolist(), count]):
                data, parts, at = stream.read(int(bounds[high] - bounds[low])), [], 0
                for length in lengths[low:high].tolist():
                    if not data.startswith(head := _head(length, width), at):
                        raise damaged
                    at += len(head) + length * width
                    parts.append(data[at - length * width : at])
                yield np.frombuffer(b"".join(parts), layout.dtype)[skip:]
                skip = 0

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        if layout.masks_text:
            return np.fromiter(map(len, self.read_ids(folder, shard, layout)), np.int64)
        with storage.open_in(folder, path := self.paths(shard, layout)[0]) as stream:
            return _lengths(np.diff(_bounds(stream, path, shard.sequences)), layout)

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        (path,), sizes = self.paths(shard, layout), _sizes(lengths, layout)
        if layout.masks_text:
            if list(map(len, self.read_ids(folder, shard, layout))) != lengths.tolist():
                raise DamagedFile(path, _MISMATCH)
            with storage.open_in(folder, path) as stream:
                sizes = np.diff(_bounds(stream, path, shard.sequences))
        expect_start(folder, path, _header(sizes, layout), "header")

    def sidecar_paths(self, shard: Shard) -> list[str]:
        return [f"mds/{shard.split}/index.json"]

    def sidecar(self, manifest: Manifest, layout: Layout, shards: list[Shard], path: str) -> bytes:
        entries = [
            _config(layout)
            | {
                "samples": shard.sequences,
                "raw_data": {"basename": file.path.rpartition("/")[2], "bytes": file.size, "hashes": {}},
                "zip_data": None,
            }
            for shard in shards
            for file in shard.files
            if file.path.startswith("mds/")
        ]
        return json.dumps({"version": 2, "shards": entries}, sort_keys=True).encode()

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return (
            "from streaming import StreamingDataset\n\n"
            f"dataset = StreamingDataset(local={f'{folder}/mds/{split}'!r}, batch_size=8)"
        )

    def trainer_files(self, folder: str, manifest: Manifest, layout: Layout) -> dict[str, str]:
        """llm-foundry masks its tokenizer's pad id wherever that stands."""
        if not (layout.pack or layout.masks_text):
            return {}
        text = f"tokenizer:\n  name: {_quoted(f'{folder}/{TOKENIZER_FOLDER}')}"
        length = layout.pack or manifest.settings.get("max_length") or USUAL_LENGTH
        apart = f"\n    eos_token_id: {layout.eos_id}" * layout.eos_parts_documents
        kind, more = ("finetuning", _FINETUNING) if layout.masks_text else ("text", apart)
        for split in manifest.splits:
            text += _LOADER % (_LOADERS[split], kind, _quoted(f"{folder}/mds/{split}"), length, split == "train") + more
        if layout.masks_text or not layout.pads_with_marker:
            return {"llm-foundry.yaml": text}
        return {"collator.py": _COLLATOR % layout.pad_id, "llm-foundry.yaml": f"code_paths: [collator.py]\n{text}"}

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        if layout.masks_text:
            apart = "llm-foundry does not keep a packed row's examples apart. Prepare with --max-length for it."
            return [apart] if layout.pack else []
        if not layout.pack:
            return ["llm-foundry silently cuts each MDS sample to its sequence length. Prepare with --pack for it."]
        return [] if layout.masks_padding or layout.pads_with_marker else [UNMASKED % "llm-foundry"]


FORMAT = Mds()
