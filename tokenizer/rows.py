"""Encoding a prepared folder's rows again, each as its own source was encoded."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from corpusio.formats.base import TextRow
from tokenizer.doubles import unmarked
from tokenizer.encode import get_encoder
from tokenizer.spec import TokenizerSpec

if TYPE_CHECKING:
    from corpusio.folders.prepared import PreparedFolder


def encode_rows(
    spec: TokenizerSpec, folder: "PreparedFolder", rows: list[TextRow], first: Iterable[bool], last: Iterable[bool]
) -> list[np.ndarray]:
    """With markers, given whether each row's document begins and ends there. A row that holds ids gives those."""
    layout, specs = folder.layout, {source.name: spec.for_source(source) for source in folder.settings.sources}
    texts: dict[str, list[str]] = {}
    for row in rows:
        texts.setdefault(row.source, []).extend([row.text] * (row.input_ids is None))
    encoded = {name: iter(get_encoder(specs.get(name, spec)).encode(own)) for name, own in texts.items()}

    def marked(row: TextRow, opens: bool, closes: bool) -> np.ndarray:
        if row.input_ids is not None:
            return np.array(row.input_ids, np.int64)
        ids = next(encoded[row.source])
        opens, closes = (True, True) if row.source in folder.with_fim else (opens, closes)
        start, stop = unmarked(ids, layout.beside, specs.get(row.source, spec), opens, closes)
        return np.concatenate([layout.prefix * opens, ids[start:stop], layout.suffix * closes]).astype(np.int64)

    return list(map(marked, rows, first, last))
