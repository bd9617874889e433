"""--near-dedup: leave out a document that closely resembles an earlier one, or one in validation.

Documents meet by each band of their signatures, where they are compared directly. They also meet by their hashes,
since a band that very many documents share can miss even an exact copy.
"""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from corpusio.columns import row_type
from corpusio.settings import PrepareSettings
from transforms.documents import Documents
from transforms.hashing import hash_numbers
from transforms.overlap.bands import Rows, find_near_copies
from transforms.overlap.minhash import BANDS, SIGNATURE_BYTES, sketch_texts
from transforms.rules.base import Ledgers, Match, Regrouping, Rule
from transforms.rules.dedup import DUPLICATE, Dedup
from transforms.rules.verdicts import PLACE, TRAIN, VALIDATION, Marks, Verdicts

_SIGNATURE = (np.uint8, (SIGNATURE_BYTES,))
_WHERE = [*PLACE, "slice", "line"]
_SENT = row_type("slice", "line", key="<u8", signature=_SIGNATURE, held_out=bool, by_hash=bool, **PLACE)
# The lowest mark stands: an exact copy's, and then the one with the earliest original.
_MARK = np.dtype([*PLACE.items(), ("near", bool), *((f"original_{name}", _SENT[name]) for name in _WHERE)])


def _send(verdicts: Verdicts) -> np.ndarray:
    held_out = verdicts.having(VALIDATION) | verdicts.earlier["in_validation"]
    numbers = (verdicts.having(TRAIN) | held_out).nonzero()[0]
    keys = np.column_stack([verdicts.rows["bands"][numbers], hash_numbers(verdicts.rows["hash"][numbers])])
    by_hash, numbers = np.tile(np.arange(BANDS + 1) == BANDS, len(numbers)), np.repeat(numbers, BANDS + 1)
    keys = keys.ravel() >> np.uint64(12) << np.uint64(12) | by_hash.astype(np.uint64) << np.uint64(11)
    return verdicts.to_send(numbers, _SENT, key=keys, by_hash=by_hash, held_out=held_out[numbers])


def _receive(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    carried = None
    for rows in parts:
        places = rows[_WHERE].astype([(name, _SENT[name]) for name in _WHERE])
        copies, originals, carried = find_near_copies(Rows(rows["key"], places, rows["signature"]), carried)
        marks = np.empty(len(copies), _MARK)
        marks[list(PLACE)], marks["near"] = places[copies][list(PLACE)], ~rows["by_hash"][copies]
        marks[[f"original_{name}" for name in _WHERE]] = originals
        yield marks


class NearDedup(Rule, frozen=True):
    reasons = Dedup.reasons | {"near_duplicate": "Near-duplicate"}
    flag = "--near-dedup"
    has_matches = True

    marks: Marks = Marks()

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls() if settings.near_dedup else None

    @property
    def columns(self) -> dict[str, Any]:
        return {"signature": _SIGNATURE, "bands": ("<u8", (BANDS,))}

    def measure(self, documents: Documents, found: set[int]) -> dict[str, Any]:
        return dict(zip(("signature", "bands"), sketch_texts(documents.texts), strict=True))

    def settle(self, ledgers: Ledgers) -> Self:
        feeds = list(range(len(ledgers.feeds)))
        how = Regrouping("Finding near-duplicates", feeds, _send, _SENT, _receive, _MARK, None, BANDS + 1, True)
        return replace(self, marks=ledgers.mark(how))

    def judge(self, verdicts: Verdicts) -> None:
        marked, marks = self.marks.of(verdicts, _MARK)
        near = marked.copy()
        near[marked] = marks["near"]
        verdicts.give("near_duplicate", near)
        verdicts.give(DUPLICATE, marked)

    def matches(self, verdicts: Verdicts, numbers: np.ndarray) -> list[Match]:
        marked, marks = self.marks.of(verdicts, _MARK)
        originals = marks[(np.cumsum(marked) - 1)[numbers]][[f"original_{name}" for name in _WHERE]]
        return list(map(Match, originals.tolist()))
