"""What a rule is, and what it may ask of a job's ledgers."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from msgspec import Struct

from corpusio.batches.batch import Batch
from corpusio.folders.chain import IndexedShard
from corpusio.manifests.manifest import FileVersion, Manifest
from corpusio.messages.errors import InputError
from corpusio.settings.jobs import PrepareSettings
from transforms.feeds import Feed
from transforms.rules.verdicts import Marks, Verdicts

Work = Callable[[Verdicts], np.ndarray]


class TooSmall(InputError):
    """A source cannot meet its budget."""


class Totals(NamedTuple):
    """Of a feed's sample."""

    documents: int
    bytes: int
    units: int
    counted: float  # the share of its texts, from the lowest validation key up, that `units` covers
    epochs: int  # how many have units of their own. 0 if all are alike


class Match(Struct, frozen=True, omit_defaults=True):
    """What a document was left out for resembling: another document, or an item of an evaluation set."""

    document: tuple[int, int, int, int] | None = None  # its NUMBERS, its slice in the piece, and its line
    set: str | None = None
    item: str | None = None  # its place in the set
    shared_ngrams: int | None = None


class Regrouping(NamedTuple):
    """An exchange of rows, which meet by their column `key`."""

    label: str
    feeds: list[int]
    send: Work
    sent: np.dtype
    # It gets parts sorted by key, falling `precedence` and NUMBERS.
    receive: Callable[[Iterator[np.ndarray]], Iterator[np.ndarray]]
    received: np.dtype  # the columns of its result that are kept
    send_indexed: Callable[[Any], Iterator[np.ndarray]] | None = None  # rows for each of `Ledgers.indexed`
    copies: int = 1  # about how many rows are sent for each document
    splits_keys: bool = False  # whether a key's rows may run on into the next part. Its low 11 bits must then be 0
    reads_shards: bool = False  # whether `send_indexed` reads more than the index


class Ledgers(Protocol):
    """The ledgers of a job's sample, as the earlier rules judge them. A feed is measured when it is first asked for."""

    settings: PrepareSettings
    feeds: list[Feed]
    indexed: list[IndexedShard]  # those of the chain

    def totals(self, feeds: list[int]) -> dict[int, Totals]: ...

    def widen(self, feeds: Iterable[int]) -> bool:
        """Ask for more of feeds that have too little. If there is any, the rules are settled again."""

    def count_epochs(self, epochs: dict[int, int]) -> bool:
        """Ask for the units of so many of some feeds' epochs. If any is new, the rules are settled again."""

    def collect(self, label: str, feeds: list[int], work: Work, dtype: np.dtype) -> dict[int, np.ndarray]:
        """Bring each feed's rows to the driver. They must be few."""

    def add_up(self, label: str, feeds: list[int], work: Work) -> dict[int, np.ndarray]:
        """Each feed's total of some arrays of int64. A short one counts as if it went on with zeros."""

    def regroup(self, how: Regrouping) -> Iterator[np.ndarray]:
        """Bring the received rows to the driver, in the order of their keys."""

    def conclude(self, how: Regrouping, finish: Callable[[np.ndarray], np.ndarray]) -> str:
        """The URL at which `judge` will find what a worker makes of all received rows. The driver does not wait."""

    def mark(self, how: Regrouping) -> Marks:
        """Send the received rows back to their NUMBERS."""

    def found(self, rule: "Rule", feeds: list[int]) -> set[int]:
        """All that the rule's `measure` found in some feeds."""

    def read(self, label: str, places: np.ndarray, digest: Callable[[list[str]], list[bytes]]) -> list[list[bytes]]:
        """What workers make of the texts at some sorted PLACEs, a batch at a time and in order."""

    def share(self, rows: np.ndarray) -> str:
        """The URL at which every worker can load these."""


class Rule(Struct, frozen=True, tag=True):
    """Its fields are its settings and what `settle` found. They are part of the keys of all that follows."""

    reasons: ClassVar[dict[str, str]] = {}  # those that it gives, each described in a few words
    flag: ClassVar[str | None] = None  # the option that asks for it, if it cleans the data
    has_matches: ClassVar[bool] = False  # whether the folder records what each document that it leaves out matched
    reviewed: ClassVar[np.dtype | None] = None  # the type of the rows that `to_review` gives, if it has a `review`

    @property
    def columns(self) -> dict[str, Any]:
        """Those that it adds to the ledger, with their NumPy types."""
        return {}

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        """None if the job has no use for it."""
        return cls()

    def consults(self, settings: PrepareSettings) -> list[FileVersion]:
        """The files that it reads. If one changes, the job is another job."""
        return []

    def load(self, ledgers: Ledgers) -> Self:
        """Get what `measure` needs, once. A later rule than validation can read validation's verdicts here."""
        return self

    def measuring(self) -> Self:
        """Itself, less any field that `measure` does not depend on. This is part of the ledger's key."""
        return self

    def measure(self, documents: Batch, found: set[int]) -> dict[str, Any]:
        """Its `columns`, for a batch. It may add a few numbers to `found`."""
        return {}

    def settle(self, ledgers: Ledgers) -> Self:
        """Find, once, what it must know of other documents than the one that it judges."""
        return self

    def judge(self, verdicts: Verdicts) -> None:
        raise NotImplementedError

    def matches(self, verdicts: Verdicts, numbers: np.ndarray) -> list[Match]:
        """For some of the rows that it left out, if it `has_matches`."""
        raise NotImplementedError

    def to_review(self, verdicts: Verdicts) -> np.ndarray:
        """A few rows, once all verdicts stand."""
        raise NotImplementedError

    def review(self, ledgers: Ledgers, manifest: Manifest, rows: np.ndarray) -> None:
        """Given all those rows: warn, or enter its findings."""
        raise NotImplementedError

    def has(self, split: str, feed: int) -> list[int] | None:
        """The units that a feed has for a split, by how often they were used before, if settling counted them all."""
        return None


class Cut(NamedTuple):
    """Where a budget ends: the document of this rank gives `units`."""

    rank: int
    units: int


def reach(units: np.ndarray, budget: int, uncut: bool = False) -> tuple[int, int]:
    """The entry at which a running total reaches the budget, and how much of it is taken: if `uncut`, all or none."""
    totals = np.cumsum(units)
    number = int(np.searchsorted(totals, budget))
    return number, 0 if uncut and totals[number] > budget else int(budget - totals[number] + units[number])
