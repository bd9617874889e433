"""A batch of documents, as rules measure it and encoding takes it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from transforms.hashing import hash_texts


@dataclass
class Documents:
    first: int  # how many of the piece's documents came before these
    texts: list[str]
    ids: list[str | int | None] | None
    slices: np.ndarray  # among the piece's
    lines: np.ndarray
    identities: np.ndarray
    cut_from: np.ndarray  # in validation from a prepared folder, the hash of the document that each is from; else empty
    languages: list[str | None] | None = None  # with a language field
    fields: list[dict[str, Any]] | None = None  # the kept ones, when asked for
    encoded: dict[int, np.ndarray] = field(default_factory=dict)  # the token ids that are known, by number

    @cached_property
    def hashes(self) -> np.ndarray:
        return hash_texts(self.texts)

    @cached_property
    def originals(self) -> np.ndarray:
        """The hash of each whole document."""
        return np.where(self.cut_from == b"", self.hashes, self.cut_from)
