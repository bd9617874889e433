"""LitData chunks for TokensLoader and LitGPT: a count, byte offsets, then ids; and an index.json per split.

TokensLoader's blocks never cross chunks. With a block size, each chunk therefore hands the tokens that fill no
block on to the next, and only a stream's last chunk loses any.
"""

import logging
import shlex
from collections.abc import Iterator

import numpy as np
import xxhash

from corpusio.formats.base import (
    USUAL_LENGTH,
    Format,
    ShardBatches,
    expect_start,
    read_numbers,
    running_totals,
    write_blocks,
)
from corpusio.manifests.manifest import TOKENIZER_FOLDER, Layout, Manifest, Shard, to_json
from corpusio.messages.phrases import plural
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage import Written

log = logging.getLogger("tokenloom")

_DATA_FORMATS = {"<u2": "no_header_tensor:20", "<u4": "no_header_tensor:16"}  # torch's uint16 and int32
_MASKING = """from litgpt import pretrain
from litgpt.__main__ import main

unmasked = pretrain.chunked_cross_entropy


def masked(logits, targets, **options):
    padding = targets == %d
%s    return unmasked(logits, targets.masked_fill(padding, -100), **options)


pretrain.chunked_cross_entropy = masked
if __name__ == "__main__":
    main()"""
_BUT_THE_FIRST = """    padding[:, 1:] &= targets[:, :-1] == targets[:, 1:]  # the first of a run is a document's marker
    padding[:, 0] = False
"""


def _header_bytes(examples: int) -> int:
    return 4 * (examples + 2)


class LitData(Format):
    name = "litdata"
    readers = "LitData, LitGPT"

    def needed_by(self, settings: PrepareSettings) -> str | None:
        return "--block-size shapes LitData chunks" if settings.block_size else None

    def check(self, layout: Layout, examples: int, tokens: int) -> str | None:
        size = _header_bytes(examples) + (tokens + (layout.block_size or 0)) * layout.id_bytes
        return "a LitData chunk's offsets end at 4 GiB" if size >= 2**32 else None

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        path = f"litdata/{shard.split}/chunk-{shard.name}-{shard.spelled(shard.number)}.bin"
        return [path] if self.window(shard, layout) else []

    def window(self, shard: Shard, layout: Layout) -> range:
        block, extent = layout.block_size or 1, self.extent(shard, layout)
        start, end = extent.start, extent.stop
        return range(start - start % block, end if shard.number == shard.of - 1 else end - end % block)

    def served(self, shard: Shard, layout: Layout) -> range:
        window = self.window(shard, layout)
        return window[: len(window) - len(window) % (layout.block_size or 1)]

    def _header(self, shard: Shard, layout: Layout, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """One item per example. Tokens handed on join the next chunk's first item, and leave their own shorter."""
        window, width, first = self.window(shard, layout), layout.id_bytes, _header_bytes(len(lengths))
        yield np.array([len(lengths), first], "<u4")
        for ends in running_totals(lengths, "<i8", start=self.extent(shard, layout).start - window.start):
            yield (first + width * np.minimum(ends, len(window))).astype("<u4")

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        header, ids = self._header(shard, layout, content.lengths()), content.tokens(self.window(shard, layout))
        return [write_blocks(folder, path, header, ids) for path in self.paths(shard, layout)]

    def header_bytes(self, shard: Shard) -> int:
        return _header_bytes(shard.sequences)

    def read_ids(self, folder: str, shard: Shard, layout: Layout, skip: int = 0) -> Iterator[np.ndarray]:
        return super().read_ids(folder, shard, layout, skip) if self.paths(shard, layout) else iter(())

    def lists_examples(self, layout: Layout) -> bool:
        return not layout.pack and not layout.block_size

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        offsets = read_numbers(folder, self.paths(shard, layout)[0], "<u4", shard.sequences + 1, 4)
        return np.diff(offsets) // layout.id_bytes

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        for path in self.paths(shard, layout):
            expect_start(folder, path, self._header(shard, layout, lengths), "header")

    def annotate(self, manifest: Manifest, layout: Layout) -> None:
        for split in manifest.splits if layout.block_size else ():
            shards = manifest.shards_of(split)
            served = sum(len(self.served(shard, layout)) for shard in shards)
            manifest.litdata_tokens_lost[split] = sum(len(layout.extent(s)) for s in shards) - served
            if shards and not served:
                log.warning("The %s split fills no block of --block-size, so LitData will yield nothing of it.", split)

    def notes(self, folder: str, manifest: Manifest, layout: Layout) -> list[str]:
        lost, block = manifest.litdata_tokens_lost, layout.block_size
        return [
            f"LitData {split}: {plural(tokens, 'tokens')} left over, in no full block of {block:,}."
            for split, tokens in lost.items()
        ]

    def losses(self, manifest: Manifest) -> dict[str, int]:
        lost = manifest.litdata_tokens_lost
        return {f"Written, but fill no LitData block ({split})": tokens for split, tokens in lost.items() if tokens}

    def sidecar_paths(self, shard: Shard) -> list[str]:
        return [f"litdata/{shard.split}/index.json"]

    def sidecar(self, manifest: Manifest, layout: Layout, shards: list[Shard], path: str) -> bytes:
        files = [(shard, file) for shard in shards for file in shard.files if file.path.startswith("litdata/")]
        files.sort(key=lambda pair: pair[1].path)  # the order in which a glob gives the other formats
        index = {
            "chunks": [
                {
                    "filename": file.path.rpartition("/")[2],
                    "chunk_bytes": file.size,
                    "chunk_size": shard.sequences,
                    "dim": len(self.window(shard, layout)),
                }
                for shard, file in files
            ],
            "config": {
                "chunk_bytes": max(file.size for _, file in files),
                "chunk_size": None,
                "compression": None,
                "encryption": None,
                "data_format": [_DATA_FORMATS[layout.dtype]],
                "data_spec": '[1, {"type": null, "context": null, "children_spec": []}]',
                "item_loader": "TokensLoader",
            },
            # LitData keys its download cache on this, so it must change with the content, and only with it.
            "updated_at": xxhash.xxh3_128_hexdigest("".join(file.xxh3_128 for _, file in files).encode()),
        }
        return to_json(index)

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        block = layout.block_size or layout.pack or USUAL_LENGTH
        return (
            "from litdata import StreamingDataLoader, StreamingDataset, TokensLoader\n\n"
            f"folder = {f'{folder}/litdata/{split}'!r}\n"
            f"dataset = StreamingDataset(folder, item_loader=TokensLoader(block_size={block}))\n"
            "batches = StreamingDataLoader(dataset, batch_size=8)"
        )

    def trainer_files(self, folder: str, manifest: Manifest, layout: Layout) -> dict[str, str]:
        """LitGPT masks nothing by itself. It wants two splits, even where it is not to validate."""
        if "train" not in (splits := manifest.splits):
            return {}
        block = layout.block_size or layout.pack or USUAL_LENGTH + 1
        lines = [
            f"{'python masked.py' if layout.pack else 'litgpt'} pretrain --train.max_seq_length {block - 1}",
            f"--data LitData --data.data_path {shlex.quote(f'{folder}/litdata')}",
            f"--data.split_names '[train, {splits[-1]}]'",
            *["--eval.interval 1000000000 --eval.final_validation false"] * (len(splits) == 1),
            f"--tokenizer_dir {shlex.quote(f'{folder}/{TOKENIZER_FOLDER}')}",
        ]
        files = (
            {"masked.py": _MASKING % (layout.pad_id, _BUT_THE_FIRST * layout.pads_with_marker)} if layout.pack else {}
        )
        return files | {"litgpt.sh": " \\\n  ".join(lines) + ' "$@"'}

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        if layout.block_size or layout.pack or all(shard.of == 1 for shard in shards):
            return []
        return [
            "LitData will skip the tokens that fill no block in every chunk. Prepare with --block-size to keep them."
        ]


FORMAT = LitData()
