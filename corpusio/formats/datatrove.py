"""datatrove and nanotron: bare ids in X.ds, where each example ends in X.ds.index, X.ds.metadata and X.ds.loss."""

import numpy as np

from corpusio.formats.base import USUAL_LENGTH, ShardBatches, expect_start, read_numbers, running_totals, write_blocks
from corpusio.formats.masked import MaskedFormat
from corpusio.manifests.manifest import Layout, Shard
from corpusio.storage import Written


def _metadata(shard: Shard, layout: Layout) -> bytes:
    tokens = len(layout.extent(shard))
    power = (len(str(tokens)) - 1) // 3
    scaled = tokens / 1000**power
    readable = f"{scaled:.{3 - len(str(int(scaled)))}f} {('', 'k', 'M', 'G', 'T')[power]}T"
    return f"{layout.tokenizer}|{layout.id_bytes}\n{tokens}\n{readable}".encode()


class Datatrove(MaskedFormat):
    name = "datatrove"
    readers = "datatrove, nanotron"

    def check(self, layout: Layout, examples: int, tokens: int) -> str | None:
        if set("|\n") & set(layout.tokenizer):
            return "its metadata cannot hold a tokenizer's name with '|' or a newline in it"
        return None

    def paths(self, shard: Shard, layout: Layout) -> list[str]:
        path = f"datatrove/{shard.split}/{shard.name}-{shard.spelled(shard.number)}.ds"
        return [path, f"{path}.index", f"{path}.metadata", *[f"{path}.loss"] * layout.has_mask]

    def write(self, folder: str, shard: Shard, layout: Layout, content: ShardBatches) -> list[Written]:
        data, index, metadata, *_ = self.paths(shard, layout)
        return [
            write_blocks(folder, data, content.tokens(self.window(shard, layout))),
            write_blocks(folder, index, running_totals(content.lengths(), "<u8")),
            write_blocks(folder, metadata, [_metadata(shard, layout)]),
            *self.write_mask(folder, shard, layout, content),
        ]

    def read_lengths(self, folder: str, shard: Shard, layout: Layout) -> np.ndarray:
        return np.diff(read_numbers(folder, self.paths(shard, layout)[1], "<u8", shard.sequences), prepend=0)

    def check_lengths(self, folder: str, shard: Shard, layout: Layout, lengths: np.ndarray) -> None:
        _, index, metadata, *_ = self.paths(shard, layout)
        expect_start(folder, index, running_totals(lengths, "<u8"), "index", whole=True)
        expect_start(folder, metadata, [_metadata(shard, layout)], "metadata", whole=True)

    def snippet(self, folder: str, split: str, layout: Layout) -> str:
        length = layout.pack - 1 if layout.pack else USUAL_LENGTH  # it reads one token more
        masks = "\nmasks = [np.memmap(f'{folder}/{file.file_path}.loss', bool, 'r') for file in dataset.files]"
        return (
            "import numpy as np\n" * layout.has_mask + "from datatrove.utils.dataset import DatatroveFolderDataset\n\n"
            f"folder = {f'{folder}/datatrove/{split}'!r}\n"
            f"dataset = DatatroveFolderDataset(folder, seq_len={length}, token_size={layout.id_bytes})"
        ) + masks * layout.has_mask

    def cautions(self, layout: Layout, shards: list[Shard]) -> list[str]:
        if layout.dtype == "<u2":
            return []
        return ["The datatrove shards hold 32-bit ids. Pass token_size=4: its default of 2 silently reads other ids."]


FORMAT = Datatrove()
