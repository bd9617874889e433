"""Array idioms that several folders share."""

import numpy as np


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`sizes[0]` numbers counting up from `starts[0]`, then `sizes[1]` from `starts[1]`, and so on."""
    ends = np.cumsum(sizes, dtype=np.int64)
    numbers = np.repeat(starts - (ends - sizes), sizes)
    numbers += np.arange(len(numbers))
    return numbers


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value begins a run of equal ones."""
    begins = np.ones(len(values), bool)
    begins[1:] = values[1:] != values[:-1]
    return begins


def distinct(values: np.ndarray) -> np.ndarray:
    """As np.unique, whose hash table is many times slower than sorting."""
    ordered = np.sort(values)
    return ordered[changes(ordered)]


def spans(sizes: np.ndarray, limit: int) -> list[slice]:
    """Consecutive groups whose sizes add up to `limit` at most. Anything larger stands alone."""
    ends = np.cumsum(sizes)
    groups, start = [], 0
    while start < len(sizes):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + limit, "right")))
        groups.append(slice(start, stop))
        start = stop
    return groups
