"""The ids that measuring got from a slow tokenizer, kept beside a ledger so that no document is encoded twice."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from corpusio import storage
from corpusio.columns import HASH
from tokenizer.spec import TokenizerSpec
from transforms.documents import Documents

_ROW = np.dtype([("hash", HASH), ("length", "<i8")])  # -1 for a document that was not encoded


def _dtype(spec: TokenizerSpec) -> np.dtype:
    return np.dtype("<u2" if spec.max_id < 2**16 else "<u4")


def write_ids(sink: Any, documents: Documents, numbers: list[int], spec: TokenizerSpec) -> None:
    """A batch: how many documents it has, a row for each, and then the ids of those with these numbers."""
    rows, ids = np.empty(len(documents.texts), _ROW), [documents.encoded[number] for number in numbers]
    rows["hash"], rows["length"] = documents.hashes, -1
    rows["length"][numbers] = list(map(len, ids))
    sink.write(len(rows).to_bytes(8, "little") + rows.tobytes())
    sink.write(np.concatenate([np.empty(0, np.uint32), *ids], dtype=_dtype(spec), casting="unsafe"))


def _read_ids(url: str, dtype: np.dtype) -> Iterator[tuple[bytes, np.ndarray | None]]:
    with storage.open(url) as stream:
        while count := int.from_bytes(stream.read(8), "little"):
            rows, start = np.frombuffer(stream.read(count * _ROW.itemsize), _ROW), 0
            ids = np.frombuffer(stream.read(int(rows["length"].clip(0).sum()) * dtype.itemsize), dtype)
            for hash, length in rows.tolist():
                yield hash, None if length < 0 else ids[start : (start := start + length)]


def with_kept_ids(batches: Iterable[Documents], url: str | None, spec: TokenizerSpec | None) -> Iterator[Documents]:
    """Ids go only to the very text that gave them."""
    kept = _read_ids(url, _dtype(spec)) if url and spec else iter(())
    for documents in batches:
        if url:
            pairs = enumerate(zip(documents.hashes.tolist(), kept, strict=False))
            documents.encoded = {n: ids for n, (ours, (theirs, ids)) in pairs if ids is not None and ours == theirs}
        yield documents
