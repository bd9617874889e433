"""What verify checks of a shard under --group-by besides: its examples' parts, and the tokens that head them."""

from collections import Counter

import numpy as np

from corpusio.batches.batch import offsets
from corpusio.folders.parts import as_hashes, parts_in
from corpusio.folders.prepared import PreparedFolder
from corpusio.formats.base import TextRow
from corpusio.manifests.manifest import Shard
from corpusio.messages.errors import DamagedFile
from transforms.hashing import hash_texts

Columns = dict[str, np.ndarray]


class PartsCheck:
    def __init__(self, folder: PreparedFolder, shard: Shard) -> None:
        self._folder, self._shard, self.begun = folder, shard, Counter[str]()  # by source

    def grouped(self, columns: Columns) -> np.ndarray:
        return np.isin(columns["source"], [source.name for source in self._folder.settings.sources if source.group_by])

    def read(self, columns: Columns) -> np.ndarray:
        """Each part of some examples, after its example's number."""
        found = []
        for number in self.grouped(columns).nonzero()[0].tolist():
            parts, source = parts_in(columns["parts"][number]), columns["source"][number]
            ends = [0, *(end for part in parts for end in part.tokens), columns["tokens"][number]]
            if ends != sorted(ends):
                raise DamagedFile(self._shard.index_path, "an example's parts do not lie within it")
            self._folder.input(source, max((part.file for part in parts), default=0))
            self.begun[source] += sum(part.first for part in parts)
            found += [(number, part) for part in parts]
        return np.array(found, object)

    def token_places(self, columns: Columns, ids: np.ndarray) -> list[int]:
        """Among some examples' ids, those of the headers, and of the markers that part files."""
        layout, bounds, places = self._folder.layout, offsets(columns["tokens"]).tolist(), []
        heading = [token[1] for token in (layout.code_tokens.repository, layout.code_tokens.file) if token]
        for number, part in columns["parts"]:
            start, stop = (bounds[number] + end for end in part.tokens)
            repeats = columns["fim"][number] and not part.first
            header = range(bounds[number], start) if repeats else range(start, min(start + part.header, stop))
            places += [at for at in header if ids[at] in heading]
            if columns["fim"][number] and not heading and layout.suffix and ids[stop] == layout.suffix[0]:
                places.append(stop)
        return places

    def check_texts(self, columns: Columns, rows: list[TextRow], path: str) -> None:
        whole = [(number, part) for number, part in columns["parts"] if part.chars and not part.truncated]
        texts = [rows[number].text[slice(*part.chars)] for number, part in whole]
        if (hash_texts(texts) != as_hashes([part for _, part in whole])).any():
            raise DamagedFile(path, "a part's text is not the one whose hash the index holds")
