"""llm.c and modded-nanogpt: a 1,024-byte header, then ids, with the end-of-text marker before each document."""

from collections.abc import Iterator

import numpy as np

from corpusio.formats.base import Format, ShardBatches, expect_start, write_blocks
from corpusio.manifests.manifest import Layout, Shard
from corpusio.storage import Written

HEADER_BYTES = 1024
_MAGIC_AND_VERSION = {"<u2": (20240520, 1), "<u4": (20240801, 7)}
_SPLITS = {"train": "train", "validation": "val"}


def _header(shard: Shard, layout: Layout) -> np.ndarray:
    header = np.zeros(HEADER_BYTES // 4, "<i4")
    header[:3] = (*_MAGIC_AND_VERSION[layout.dtype], len(layout.extent(shard)))
    return header


class Llmc(Format):
    name = "llmc"
    readers = "llm.c, modded-nanogpt"

    def check(self, layout: Layout, examples: int, tokens: int) -> str | None:
        too_large = HEADER_BYTES + tokens * layout.id_bytes >= 2**31
        return "llm.c cannot seek in a file of 2 GiB" if too_large else None

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        return [f"llmc/{shard.name}_{_SPLITS[shard.split]}_{shard.spelled(shard.number, 6)}.bin"]

    def window(self, shard: Shard, layout: Layout) -> range:
        # Moving the whole stream back by one turns "a EOT b EOT" into "EOT a EOT b".
        extent, back = self.extent(shard, layout), layout.markers == "auto"
        return range(extent.start - back, extent.stop - back)

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        (path,) = self.paths(shard, layout)
        return [write_blocks(folder, path, [_header(shard, layout)], content.tokens(self.window(shard, layout)))]

    def header_bytes(self, shard: Shard) -> int:
        return HEADER_BYTES

    def lists_examples(self, layout: Layout) -> bool:
        return False

    def read_ids(self, folder: str, shard: Shard, layout: Layout, skip: int = 0) -> Iterator[np.ndarray]:
        (path,) = self.paths(shard, layout)
        expect_start(folder, path, [_header(shard, layout)], "header")
        return super().read_ids(folder, shard, layout, skip)

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        return (
            "from pathlib import Path\nimport numpy as np\n\n"
            f"files = sorted(Path({f'{folder}/llmc'!r}).glob('*_{_SPLITS[split]}_*.bin'))\n"
            f"dataset = [np.memmap(file, {layout.dtype!r}, 'r', offset={HEADER_BYTES}) for file in files]"
        )

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        wide = "The llmc shards hold 32-bit ids. llm.c's train_llama3.py reads them, but its C loader does not."
        padded = "llm.c and modded-nanogpt mask nothing, and would learn the padding. Prepare without --pack for them."
        return [wide] * (layout.dtype != "<u2") + [padded] * any(shard.padding_tokens for shard in shards)


FORMAT = Llmc()
