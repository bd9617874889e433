"""What a rule is, what it judges, and what it may ask of a job's ledgers."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from msgspec import Struct

from corpusio.errors import InputError
from corpusio.row_files import load_own
from corpusio.settings import PrepareSettings
from corpusio.storage import join
from transforms.documents import Documents
from transforms.feeds import Feed

TRAIN, VALIDATION = "train", "validation"  # any other verdict is a reason to leave a document out
PLACE: dict[str, Any] = {"piece": "<i4", "document": "<u4"}  # the columns that lead a row back to its document
MARK = np.dtype(list(PLACE.items()))


class TooSmall(InputError):
    """A source cannot meet its budget."""


@dataclass
class Verdicts:
    """Consecutive rows of a piece's ledger, with what the rules so far have made of them. All begin as TRAIN."""

    feed: Feed
    feed_number: int
    piece: int  # among the job's
    first: int  # how many of the piece's documents came before these
    rows: np.ndarray
    caps: dict[int, int] = field(default_factory=dict)  # the units that some rows give in their last epoch

    def __post_init__(self) -> None:
        self.epochs = np.ones(len(self.rows), np.int32)
        self._codes, self._names = np.zeros(len(self.rows), np.uint8), [TRAIN]

    @property
    def originals(self) -> np.ndarray:
        """The hash of each whole document, of which validation from a prepared folder may hold a part."""
        return self.rows["original" if self.feed.own_validation else "hash"]

    def having(self, *verdicts: str) -> np.ndarray:
        return np.array([name in verdicts for name in self._names])[self._codes]

    def give(self, verdict: str, where: np.ndarray | bool, instead_of: tuple[str, ...] = (TRAIN,)) -> None:
        if verdict not in self._names:
            self._names.append(verdict)
        self._codes[where & self.having(*instead_of)] = self._names.index(verdict)

    def cap(self, where: np.ndarray, units: int) -> None:
        self.caps |= dict.fromkeys(where.nonzero()[0].tolist(), units)

    def counts(self) -> dict[str, int]:
        return {self._names[code]: count for code, count in enumerate(np.bincount(self._codes).tolist()) if count}

    def to_send(self, numbers: np.ndarray, dtype: np.dtype, **columns: Any) -> np.ndarray:
        """Some rows as `dtype`. A column that is not given is their PLACE, or the ledger's."""
        rows, columns = np.empty(len(numbers), dtype), {"piece": self.piece, "document": self.first + numbers} | columns
        for name in dtype.names or ():
            rows[name] = columns[name] if name in columns else self.rows[name][numbers]
        return rows


class Marks(Struct, frozen=True):
    """Rows that an exchange sent back to their documents: a file for each piece that has any."""

    folder: str = ""
    pieces: frozenset[int] = frozenset()

    def of(self, verdicts: Verdicts, dtype: np.dtype = MARK) -> tuple[np.ndarray, np.ndarray]:
        """Which of these documents have a mark, and their marks."""
        url, found = join(self.folder, f"{verdicts.piece}.marks"), np.zeros(len(verdicts.rows), bool)
        marks = load_own(url, dtype) if verdicts.piece in self.pieces else np.empty(0, dtype)
        marks = marks[slice(*(bisect_left(marks["document"], verdicts.first + n) for n in (0, len(found))))]
        found[marks["document"] - verdicts.first] = True
        return found, marks


class Regrouping(NamedTuple):
    """An exchange of rows, which meet by their column `key`."""

    label: str
    feeds: list[int]
    send: Callable[[Verdicts], np.ndarray]
    sent: np.dtype
    receive: Callable[[np.ndarray], np.ndarray]  # gets rows sorted by key, then by PLACE, and all of a key's at once
    received: np.dtype  # the columns of its result that are kept
    send_indexed: Callable[[np.ndarray], np.ndarray] | None = None  # rows for the hashes of the kept split


class Ledgers(Protocol):
    """The ledgers of a job's sample, as the earlier rules judge them. A feed is measured when it is first asked for."""

    settings: PrepareSettings
    feeds: list[Feed]
    kept_split: str | None  # one that the output folder holds, and that this run adds to

    def kept_hashes(self) -> np.ndarray:
        """That split's, sorted."""

    def totals(self, feeds: list[int]) -> dict[int, tuple[int, int, float]]:
        """Each feed's documents and units, and the share of its texts, by validation key, whose units are counted."""

    def widen(self, feeds: Iterable[int]) -> bool:
        """Ask for more of feeds that have too little. If there is any, the rules are settled again."""

    def collect(
        self, label: str, feeds: list[int], work: Callable[[Verdicts], np.ndarray], dtype: np.dtype, add: bool = False
    ) -> dict[int, np.ndarray]:
        """Bring each feed's results to the driver, joined or added up. They must be small."""

    def regroup(self, how: Regrouping) -> Iterator[np.ndarray]:
        """Bring the received rows to the driver, in the order of their keys."""

    def mark(self, how: Regrouping) -> Marks:
        """Send the received rows back to their PLACE."""

    def share(self, rows: np.ndarray) -> str:
        """The URL at which every worker can load these."""


class Rule(Struct, frozen=True, tag=True):
    """Its fields are its settings and what `settle` found. They are part of the keys of the steps after it."""

    reasons: ClassVar[dict[str, str]] = {}  # those that it gives, each described in a few words
    columns: ClassVar[dict[str, Any]] = {}  # those that it adds to the ledger, with their NumPy types

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        """None if the job has no use for it."""
        return cls()

    def measuring(self) -> Self:
        """Itself, less any field that `measure` does not depend on. This is part of the ledger's key."""
        return self

    def measure(self, documents: Documents) -> dict[str, Any]:
        """Its `columns`, for a batch."""
        return {}

    def settle(self, ledgers: Ledgers) -> Self:
        """Find, once, what it must know of other documents than the one that it judges."""
        return self

    def judge(self, verdicts: Verdicts) -> None:
        raise NotImplementedError

    def has(self, split: str, feed: int) -> int | None:
        """The units that a feed has for a split, if settling counted them all."""
        return None


class Cut(NamedTuple):
    """Where a budget ends: the document of this rank gives `units`."""

    rank: int
    units: int


def reach(units: np.ndarray, budget: int) -> tuple[int, int]:
    """The entry at which a running total reaches the budget, and how much of that entry it takes."""
    totals = np.cumsum(units)
    number = int(np.searchsorted(totals, budget))
    return number, int(budget - totals[number] + units[number])
