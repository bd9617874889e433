"""--near-dedup: leave out a document that closely resembles an earlier one, or one in validation.

Validation comes before all else, an earlier phase's too, and so does what the rules before this one barred. Then comes
what earlier phases trained on, which is read from their shards.
Documents meet by each band of their signatures, where they are compared directly. They also meet by their hashes,
since a band that very many documents share can miss even an exact copy.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from msgspec.structs import replace

from corpusio.batches.batch import Batch
from corpusio.batches.columns import HASH, row_type
from corpusio.folders.chain import USE, IndexedShard
from corpusio.folders.documents import read_documents
from corpusio.messages.errors import InputError, StorageError
from corpusio.settings.jobs import PrepareSettings
from corpusio.storage.row_files import load_shared
from tokenizer.load import decoder_of
from transforms.hashing import HashSet, hash_numbers, hash_texts
from transforms.overlap.bands import TEMPLATED, BandRows, find_near_copies
from transforms.overlap.minhash import BANDS, SIGNATURE_BYTES, sketch_texts
from transforms.rules.base import Ledgers, Match, Regrouping, Rule
from transforms.rules.dedup import DUPLICATE, Dedup
from transforms.rules.exclude import read_lists
from transforms.rules.verdicts import BARRED, NUMBERS, TRAIN, VALIDATION, Marks, Verdicts

_SIGNATURE = (np.uint8, (SIGNATURE_BYTES,))
_KEYS = BANDS + 1
_TRAINED, _REPEATED, _HELD_OUT = 1, 2, 3  # precedences: a text of the input is no copy of itself in an earlier folder
_BY_HASH, _EXACT = np.uint64(1 << 11), -1  # in a key, and the kind of what that key finds
_WHERE = [*NUMBERS, "slice", "line", "precedence"]
_SENT = row_type("slice", "line", key="<u8", signature=_SIGNATURE, precedence=np.uint8, **NUMBERS)
# The lowest mark stands: the lowest kind's, and then the one with the earliest original.
_MARK = np.dtype([*NUMBERS.items(), ("kind", "i1"), *((f"original_{name}", _SENT[name]) for name in _WHERE)])


def _keys(bands: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """One for each band of each document, and one for its hash."""
    keys = np.column_stack([bands, hash_numbers(hashes)]) >> np.uint64(12) << np.uint64(12)
    keys[:, BANDS] |= _BY_HASH
    return keys.ravel()


def _send(verdicts: Verdicts) -> np.ndarray:
    held_out = verdicts.having(VALIDATION, *BARRED) | verdicts.earlier["in_validation"]
    numbers = (verdicts.having(TRAIN) | held_out).nonzero()[0]
    keys, numbers = _keys(verdicts.rows["bands"][numbers], verdicts.rows["hash"][numbers]), np.repeat(numbers, _KEYS)
    precedence = np.where(held_out, _HELD_OUT, _REPEATED * (verdicts.earlier["used"] > 0))
    return verdicts.to_send(numbers, _SENT, precedence=precedence[numbers], key=keys)


def _send_indexed(numbers: dict[str, int], excluded: str, indexed: IndexedShard) -> Iterator[np.ndarray]:
    """Its pieces count down from -1, by `Ledgers.indexed`. Under --seen, a text that was not reached is left out."""
    (folder, shard, *_), first = indexed, 0
    uses = np.concatenate([np.empty(0, USE), *indexed.uses()])
    held_out = uses["in_validation"] | load_shared(excluded, HASH, HashSet).contains(uses["hash"])
    precedence = np.where(held_out, _HELD_OUT, _TRAINED * uses["used"])
    try:
        for batch in read_documents(folder, shard, decoder_of(folder)) if precedence.any() else ():
            documents = first + precedence[first : first + len(batch)].nonzero()[0]
            texts, first = [batch["text"][number] for number in documents - first], first + len(batch)
            if texts:
                signatures, bands = sketch_texts(texts)
                rows, own = np.zeros(len(texts) * _KEYS, _SENT), np.repeat(np.arange(len(texts)), _KEYS)
                rows["key"] = _keys(bands, hash_texts(texts))
                rows["signature"], rows["precedence"] = signatures[own], precedence[documents][own]
                rows["piece"], rows["document"] = -1 - numbers[indexed.file.xxh3_128], documents[own]
                yield rows
    except (InputError, StorageError) as error:
        raise InputError(
            f"--near-dedup reads the shards of {folder.url}: {error} To do without, add --no-inherit and leave it out."
        ) from None


def _receive(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    where = np.dtype([(name, _SENT[name]) for name in _WHERE])
    bands = (BandRows(rows["key"], rows[_WHERE].astype(where), rows["signature"]) for rows in parts)
    for keys, places, kinds, originals in find_near_copies(bands):
        marks = np.empty(len(keys), _MARK)
        marks[list(NUMBERS)], marks["kind"] = (
            places[list(NUMBERS)],
            np.where(keys & _BY_HASH, _EXACT, kinds.astype("i1")),
        )
        marks[[f"original_{name}" for name in _WHERE]] = originals
        yield marks[marks["piece"] >= 0]


class NearDedup(Rule, frozen=True):
    reasons = Dedup.reasons | {"near_duplicate": "Near-duplicate"}
    flag: ClassVar[str | None] = "--near-dedup"
    has_matches = True

    sketches: bool = True  # unless NearCopies has
    marks: Marks = Marks()
    earlier: dict[int, tuple[str, str]] = {}  # by such a piece: its set, and its shard

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls(NearCopies.of(settings) is None) if settings.near_dedup else None

    @property
    def columns(self) -> dict[str, Any]:
        return {"signature": _SIGNATURE, "bands": ("<u8", (BANDS,))} if self.sketches else {}

    def measuring(self) -> Self:
        return NearDedup()  # type: ignore[return-value]

    def measure(self, documents: Batch, found: set[int]) -> dict[str, Any]:
        return dict(zip(("signature", "bands"), sketch_texts(documents["text"]), strict=True))

    def settle(self, ledgers: Ledgers) -> Self:
        return self._marked(ledgers, list(range(len(ledgers.feeds))), _receive)

    def _marked(self, ledgers: Ledgers, feeds: list[int], receive: Callable) -> Self:
        numbers = {each.file.xxh3_128: number for number, each in enumerate(ledgers.indexed)}
        also = partial(_send_indexed, numbers, ledgers.share(read_lists(ledgers.settings)[1])) if numbers else None
        how = Regrouping("Finding near-duplicates", feeds, _send, _SENT, receive, _MARK, also, _KEYS, True, True)
        earlier = {
            -1 - number: (f"{shard.split}/{shard.name}", f"{folder.url}, shard {shard.number}")
            for number, (folder, shard, *_) in enumerate(ledgers.indexed)
        }
        return replace(self, marks=ledgers.mark(how), earlier=earlier)

    def judge(self, verdicts: Verdicts) -> None:
        marked, marks = self.marks.of(verdicts, _MARK)
        kinds = np.full(len(marked), TEMPLATED)
        kinds[marked] = marks["kind"]
        verdicts.give(DUPLICATE, kinds == _EXACT)
        verdicts.give("near_duplicate", kinds != TEMPLATED)

    def matches(self, verdicts: Verdicts, numbers: np.ndarray) -> list[Match]:
        marked, marks = self.marks.of(verdicts, _MARK)
        originals = marks[(np.cumsum(marked) - 1)[numbers]][[f"original_{name}" for name in _WHERE]]
        return [Match(place[:4]) if place[0] >= 0 else self._earlier_match(*place[:2]) for place in originals.tolist()]

    def _earlier_match(self, piece: int, document: int) -> Match:
        name, shard = self.earlier[piece]
        return Match(set=name, item=f"{shard}, document {document + 1}")


def _receive_of_barred(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    return (marks[(marks["original_precedence"] > 0) | (marks["kind"] == TEMPLATED)] for marks in _receive(parts))


class NearCopies(NearDedup, frozen=True):
    """Before validation is chosen, so that it takes no near copy of what was barred, or trained on before."""

    flag = None

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        has_originals = settings.exclude or settings.decontaminate or settings.after
        return cls() if settings.near_dedup and settings.has_validation and has_originals else None

    def settle(self, ledgers: Ledgers) -> Self:
        """Only once, as validation is. NearDedup sees to the pieces that are read later."""
        feeds = [number for number, feed in enumerate(ledgers.feeds) if feed.validation and not feed.own_validation]
        return self if self.marks.folder or not feeds else self._marked(ledgers, feeds, _receive_of_barred)
