"""Megatron's IndexedDataset: bare ids in PREFIX.bin, and each sequence as one document in PREFIX.idx."""

import shlex
import struct
from collections.abc import Iterator

import numpy as np
import xxhash

from corpusio import storage
from corpusio.formats.base import (
    UNMASKED,
    USUAL_LENGTH,
    Format,
    ShardBatches,
    expect_start,
    read_numbers,
    running_totals,
    write_blocks,
)
from corpusio.manifests.manifest import TOKENIZER_FOLDER, Layout, Manifest, Shard
from corpusio.storage import Written

_HEADER_BYTES = 34
_PREFIXES_SHOWN = 20
_WEIGHTED = "-weighted-prefixes.txt"  # Megatron ends a blend without weights after one epoch
_FLAGS = {"train": "--train-data-path", "validation": "--valid-data-path"}  # --data-path would split training
_DTYPE_CODES = {"<u2": 8, "<u4": 4}  # it has no uint32, but every id fits int32, which has the same bytes


def _index(lengths: np.ndarray, layout: Layout) -> Iterator[bytes | np.ndarray]:
    count = len(lengths)
    yield b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, _DTYPE_CODES[layout.dtype], count, count + 1)
    yield lengths.astype("<i4", copy=False)
    yield bytes(8)
    yield from running_totals(lengths[:-1], "<i8", scale=layout.id_bytes)
    yield bytes(8)
    yield from running_totals(np.broadcast_to(1, count), "<i8")


def _prefix(shard: Shard) -> str:
    return f"megatron/{shard.name}-{shard.split}-{shard.spelled(shard.number)}"


def _command(folder: str, manifest: Manifest, layout: Layout) -> str:
    """A long list of prefixes comes from its file, whose paths start in the folder."""
    is_long = any(len(manifest.shards_of(split)) > _PREFIXES_SHOWN for split in _FLAGS)
    ending = _WEIGHTED if any(file.path.endswith(_WEIGHTED) for file in manifest.files) else "-prefixes.txt"

    def path(name: str) -> str:
        return shlex.quote(name if is_long else storage.join(folder, name))

    lines = [f"cd {shlex.quote(folder)} && " * is_long + 'torchrun "$MEGATRON/pretrain_gpt.py"']
    for split, flag in _FLAGS.items():
        if shards := manifest.shards_of(split):
            listed = (f"{len(layout.extent(shard))} {path(_prefix(shard))}" for shard in shards)
            lines.append(f"{flag} {f'$(cat megatron/{split}{ending})' if is_long else ' '.join(listed)}")
    # Megatron would keep its indices among the shards, and reuse them after --overwrite.
    content = xxhash.xxh32_hexdigest("".join(file.xxh3_128 for s in manifest.shards for file in s.files).encode())
    flags = [f"--seq-length {layout.pack or USUAL_LENGTH}"]
    flags += ["--reset-position-ids --reset-attention-mask"] * layout.eos_parts_documents
    if layout.pack and layout.pad_id == layout.eos_id:  # which it would not mask
        flags.append("--eod-mask-loss" if layout.pads_with_marker else "--allow-ambiguous-pad-tokens")
    lines += [
        f"--data-cache-path {path(f'.megatron-{content}')}",
        f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {path(TOKENIZER_FOLDER)}",
        " ".join(flags),
    ]
    return " \\\n  ".join(lines)


class Megatron(Format):
    name = "megatron"
    readers = "Megatron-LM, megatron-core"

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        return [f"{_prefix(shard)}.bin", f"{_prefix(shard)}.idx"]

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        data, index = self.paths(shard, layout)
        return [
            write_blocks(folder, data, content.tokens(self.window(shard, layout))),
            write_blocks(folder, index, _index(content.lengths(), layout)),
        ]

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        return read_numbers(folder, self.paths(shard, layout)[1], "<i4", shard.sequences, _HEADER_BYTES)

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        expect_start(folder, self.paths(shard, layout)[1], _index(lengths, layout), "index", whole=True)

    def sidecar_paths(self, shard: Shard) -> list[str]:
        return [f"megatron/{shard.split}-prefixes.txt", f"megatron/{shard.split}{_WEIGHTED}"]

    def sidecar(self, manifest: Manifest, layout: Layout, shards: list[Shard], path: str) -> bytes:
        """The prefixes, relative to the prepared folder so that it can be moved."""
        weighted, ordered = path.endswith(_WEIGHTED), sorted(shards, key=_prefix)
        return "".join(f"{len(layout.extent(s))} " * weighted + f"{_prefix(s)}\n" for s in ordered).encode()

    def notes(self, folder: str, manifest: Manifest, layout: Layout) -> list[str]:
        return ["For Megatron, add your model's flags to:", *_command(folder, manifest, layout).split("\n")]

    def trainer_files(self, folder: str, manifest: Manifest, layout: Layout) -> dict[str, str]:
        return {"megatron.sh": f'{_command(folder, manifest, layout)} "$@"'}

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return (
            "from pathlib import Path\nfrom megatron.core.datasets.indexed_dataset import IndexedDataset\n\n"
            f"folder = Path({folder!r})\n"
            f"prefixes = (folder / 'megatron/{split}-prefixes.txt').read_text('utf-8').splitlines()\n"
            "dataset = [IndexedDataset(str(folder / prefix)) for prefix in prefixes]"
        )

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        is_learned = layout.pack and not layout.masks_padding and layout.pad_id != layout.eos_id
        return [UNMASKED % "Megatron"] if is_learned else []


FORMAT = Megatron()
