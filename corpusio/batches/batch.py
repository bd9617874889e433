"""The batch: the one shape in which rows, documents and examples pass from a reader to a format."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

_SHORT_RUN = 32  # tokens, below which indexing each is faster than copying runs
INPUT_IDS, LOSS_MASK = "input_ids", "loss_mask"
NO_LOSS = -100  # as a label
REJECTED, EMPTY = "rejected", "empty"  # a row that is dropped for any other reason counts as filtered


class BadRow(Exception):
    """What is wrong with a row, and the remedy. A fatal one cannot be skipped."""

    def __init__(self, reason: str, *, fatal: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.fatal = reason, fatal


class Cursor(NamedTuple):
    """How far a reader had come when it gave a batch."""

    last_line: int = 0  # blank and rejected ones included
    start: int = 0  # the byte at which line 1 begins; not 0 only in later slices of a text file
    slice: int = 0  # among the piece's
    kind: str = ""  # of the slice's file
    cells: dict[str, tuple[str, ...]] | None = None  # of a CSV or TSV file: how some columns write their numbers
    positions: int = 0  # given out in the slice so far


def lengths(items: Sequence) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def offsets(sizes: np.ndarray) -> np.ndarray:
    """Where each of some consecutive items starts, then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _runs(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """values[start:stop] for each pair, end to end. NumPy's own concatenate spends a microsecond on each part."""
    starts, stops = starts[starts < stops], stops[starts < stops]
    if not len(starts):
        return values[:0]
    breaks = starts[1:] != stops[:-1]
    if not breaks.any():
        return values[starts[0] : stops[-1]]
    if (bounds := offsets(stops - starts))[-1] < _SHORT_RUN * len(starts):
        return values[np.repeat(starts - bounds[:-1], stops - starts) + np.arange(bounds[-1])]
    spans = map(slice, starts[np.append(True, breaks)].tolist(), stops[np.append(breaks, True)].tolist())
    return np.frombuffer(b"".join(map(np.ascontiguousarray(values).data.__getitem__, spans)), values.dtype)


def _joined(parts: list[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain.from_iterable(parts))


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, about a megabyte of them. It is never changed in place, and nor are its columns."""

    columns: dict[str, Any]  # lists or arrays, with a value for each row
    tokens: dict[str, np.ndarray] = field(default_factory=dict)  # token columns: all rows' values, end to end
    bounds: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))  # of each row in those
    dropped: tuple[tuple[str, "Batch"], ...] = ()  # the rows that it has lost, after their reason
    cursor: Cursor = field(default_factory=Cursor)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()))) if self.columns else len(self.bounds) - 1

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def lengths(self) -> np.ndarray:
        """Each row's tokens."""
        return np.diff(self.bounds)

    def tokens_of(self, row: int, name: str = INPUT_IDS) -> np.ndarray:
        return self.tokens[name][self.bounds[row] : self.bounds[row + 1]]

    def totals(self, name: str) -> np.ndarray:
        """Each row's sum of a token column."""
        return np.diff(offsets(self.tokens[name])[self.bounds])

    def add(self, **columns: Any) -> "Batch":
        """With these columns, in place of any of the same names."""
        for name, values in columns.items():
            if len(values) != len(self):
                raise ValueError(f"the column {name} has {len(values)} values for {len(self)} rows")
        return replace(self, columns=self.columns | columns)

    def add_tokens(self, **columns: np.ndarray) -> "Batch":
        """The same for token columns."""
        for name, values in columns.items():
            if len(values) != self.bounds[-1]:
                raise ValueError(f"the token column {name} has {len(values)} values for {self.bounds[-1]} tokens")
        return replace(self, tokens=self.tokens | columns)

    def annotate(self, **fields: Iterable[Any]) -> "Batch":
        """With more fields in each row, for --where, --by, --keep-fields and export to find."""
        values = (each.tolist() if isinstance(each, np.ndarray) else each for each in fields.values())
        rows = zip(self["fields"], *values, strict=True)
        return self.add(fields=[row | dict(zip(fields, own, strict=True)) for row, *own in rows])

    def only(self, names: Iterable[str]) -> "Batch":
        """With those of some columns that it has, and no others."""
        return replace(self, columns={name: self[name] for name in names if name in self})

    def take(self, rows: Any) -> "Batch":
        """Some rows, by their numbers. This is for looking at a part: to leave rows out for good, `drop` them."""
        rows = np.asarray(rows, np.int64)
        if len(rows) == len(self) and (rows == np.arange(len(rows))).all():
            return self
        numbers = rows.tolist()
        columns = {
            name: values[rows] if isinstance(values, np.ndarray) else list(map(values.__getitem__, numbers))
            for name, values in self.columns.items()
        }
        if not self.tokens:
            return replace(self, columns=columns)
        starts, stops = self.bounds[rows], self.bounds[rows + 1]
        tokens = {name: _runs(values, starts, stops) for name, values in self.tokens.items()}
        return replace(self, columns=columns, tokens=tokens, bounds=offsets(stops - starts))

    def drop(self, where: Any, reason: str) -> "Batch":
        """Without the rows at which `where` is true. They stay in `dropped`, so that every one is counted."""
        if (where := np.asarray(where, bool)).shape != (len(self),):
            raise ValueError(f"{where.size} answers were given for {len(self)} rows")
        if not where.any():
            return self
        lost = replace(self.take(where.nonzero()[0]), dropped=())
        return replace(self.take((~where).nonzero()[0]), dropped=(*self.dropped, (reason, lost)))

    def compute(self, name: str, function: Callable[..., Any], *inputs: str) -> "Batch":
        """With a column of what `function` makes of each row's `inputs`. It rejects a row by raising BadRow."""
        return self.add_or_reject(name, each_row(function, *(self[each] for each in inputs)))

    def add_or_reject(self, name: str, values: list[Any]) -> "Batch":
        """With a column, less the rows that have a BadRow in it. Among the dropped, that is their `problem`."""
        if not any(issubclass(kind, BadRow) for kind in set(map(type, values))):
            return self.add(**{name: values})
        good = self.add(problem=values).drop([isinstance(value, BadRow) for value in values], REJECTED)
        return good.only(self.columns).add(**{name: good["problem"]})

    def splice(self, spans: Any, inserted: Sequence[int] = ()) -> "Batch":
        """With each row's tokens made anew from spans: `spans[row]` holds pairs of a start and a stop.

        They count through the batch's tokens, and then on through the `inserted` ids, where other token columns get 0.
        """
        spans = np.asarray(spans, np.int64) if len(self) else np.empty((0, 1, 2), np.int64)
        starts, stops, tokens = spans[..., 0].ravel(), spans[..., 1].ravel(), {}
        for name, values in self.tokens.items():
            more = np.array(inserted if name == INPUT_IDS else [0] * len(inserted), values.dtype)
            tokens[name] = _runs(np.concatenate([values, more]) if len(more) else values, starts, stops)
        return replace(self, tokens=tokens, bounds=offsets((spans[..., 1] - spans[..., 0]).sum(axis=1)))

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """Of at least one. Those that have rows have the same columns."""
        dropped, last = tuple(each for batch in batches for each in batch.dropped), batches[-1]
        if len(full := [batch for batch in batches if len(batch)]) < 2:
            return replace(full[0] if full else last, dropped=dropped, cursor=last.cursor)
        columns = {name: _joined([batch[name] for batch in full]) for name in full[0].columns}
        tokens = {name: np.concatenate([batch.tokens[name] for batch in full]) for name in full[0].tokens}
        return Batch(columns, tokens, offsets(np.concatenate([batch.lengths for batch in full])), dropped, last.cursor)


def each_row(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """What a function gives for each row's values, or else the BadRow that it raises."""
    results = []
    for values in zip(*columns, strict=True):
        try:
            results.append(function(*values))
        except BadRow as bad:
            results.append(bad.with_traceback(None))
    return results
