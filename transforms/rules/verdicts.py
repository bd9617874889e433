"""What rules judge: rows of a ledger, each with its verdict, and the marks that exchanges left for them."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from msgspec import Struct

from corpusio import tuning
from corpusio.storage import join
from corpusio.storage.row_files import load_own, load_shared
from transforms.feeds import Feed

TRAIN, VALIDATION = "train", "validation"  # any other verdict is a reason to leave a document out
# More than one rule gives these.
VALIDATION_COPY, VALIDATION_GROUP, OVER_BUDGET = "validation_copy", "validation_group", "over_budget"
BARRED = "excluded", "contaminated", "validation_overlap"  # no copy may take the place of such a document
NUMBERS: dict[str, Any] = {"piece": "<i4", "document": "<u4"}  # which lead a row back to its document
MARK = np.dtype(list(NUMBERS.items()))
_EARLIER = np.dtype([("used", "<i8"), ("in_training", bool), ("in_validation", bool)])
_FILE = np.dtype("<u8")


@dataclass
class Verdicts:
    """Consecutive rows of a piece's ledger, with what the rules so far have made of them. All begin as TRAIN."""

    feed: Feed
    feed_number: int
    piece: int  # the job-wide number of its first slice
    first: int  # how many of the piece's documents came before these
    rows: np.ndarray
    caps: dict[int, int] = field(default_factory=dict)  # the units that some rows give in their last epoch

    def __post_init__(self) -> None:
        self.epochs = np.ones(len(self.rows), np.int32)
        self.earlier = np.zeros(len(self.rows), _EARLIER)  # what the folders before this one did with each text
        self.joining: np.ndarray | None = None  # by row and epoch: see `joined`
        self.rule = 0  # the number of the one that is judging
        self.given_by = np.zeros(len(self.rows), np.uint8)
        self._codes, self._names = np.zeros(len(self.rows), np.uint8), [TRAIN]

    @property
    def originals(self) -> np.ndarray:
        """The hash of each whole document, of which validation from a prepared folder may hold a part."""
        return self.rows["original" if self.feed.own_validation else "hash"]

    @property
    def identities(self) -> np.ndarray:
        """Of each row's group, or else its own."""
        return self.rows["whole" if self.feed.source.group_by else "identity"]

    @property
    def in_groups(self) -> np.ndarray:
        """Under --group-by, whether each row has a value."""
        return self.rows["group"] != self.rows["hash"]

    def joined(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The units of each row's group that come before it, and those that the row loses by following them."""
        own = np.zeros((len(self.rows), 2), np.int64) if self.joining is None else self.joining[:, epoch]
        return own[:, 0], own[:, 1]

    def units(self, epoch: int) -> np.ndarray:
        """What each row gives in an epoch of the chain."""
        differs = epoch and "later" in (self.rows.dtype.names or ())
        return (self.rows["later"][:, epoch - 1] if differs else self.rows["units"]).clip(0) - self.joined(epoch)[1]

    def having(self, *verdicts: str) -> np.ndarray:
        return np.array([name in verdicts for name in self._names])[self._codes]

    def give(self, verdict: str, where: np.ndarray | bool, instead_of: tuple[str, ...] = (TRAIN,)) -> None:
        if verdict not in self._names:
            self._names.append(verdict)
        where = where & self.having(*instead_of)
        self._codes[where], self.given_by[where] = self._names.index(verdict), self.rule

    def cap(self, where: np.ndarray, units: np.ndarray | int) -> None:
        self.caps |= zip(where.nonzero()[0].tolist(), np.broadcast_to(units, where.shape)[where].tolist(), strict=True)

    def counts(self) -> dict[str, int]:
        return {self._names[code]: count for code, count in enumerate(np.bincount(self._codes).tolist()) if count}

    def to_send(self, numbers: np.ndarray, dtype: np.dtype, **columns: Any) -> np.ndarray:
        """Some rows as `dtype`. A column that is not given is their NUMBERS, or the ledger's."""
        rows, columns = np.empty(len(numbers), dtype), {"piece": self.piece, "document": self.first + numbers} | columns
        for name in dtype.names or ():
            rows[name] = columns[name] if name in columns else self.rows[name][numbers]
        return rows


class Marks(Struct, frozen=True):
    """Rows that an exchange sent back to their documents. Of several for one document, the lowest stands."""

    LIST: ClassVar[str] = "marks.listed"  # the sorted numbers of its files, so that a lost one is an error

    folder: str = ""  # empty if there are none

    @staticmethod
    def file_of(piece: Any, document: Any) -> Any:
        return np.uint64(piece) << np.uint64(32 - tuning.MARKS_BITS) | np.uint64(document) >> np.uint64(
            tuning.MARKS_BITS
        )

    def of(self, verdicts: Verdicts, dtype: np.dtype = MARK) -> tuple[np.ndarray, np.ndarray]:
        """Which of these documents have a mark, and their marks."""
        found, parts = np.zeros(len(verdicts.rows), bool), [np.empty(0, dtype)]
        ends = verdicts.first, verdicts.first + len(found)
        first, last = (int(self.file_of(verdicts.piece, number)) for number in ends)
        files = load_shared(join(self.folder, self.LIST), _FILE) if self.folder else np.empty(0, _FILE)
        for number in files[slice(*files.searchsorted(np.array([first, last + 1], _FILE)))].tolist():
            marks = load_own(join(self.folder, f"{number}.marks"), dtype)
            parts.append(marks[slice(*marks["document"].searchsorted(ends))])
        marks = np.concatenate(parts)
        found[marks["document"] - verdicts.first] = True
        return found, marks
