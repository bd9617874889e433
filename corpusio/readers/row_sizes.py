"""What rows of Arrow data decode to. Where rows share a value, that is far more than the data takes."""

import re
from typing import Any

import numpy as np

_SHARING = re.compile("dictionary<|_view|run_end_encoded<")  # as Arrow prints types
_FIXED = 8  # bytes, for a number or the like


def may_share(kind: Any) -> bool:
    return bool(_SHARING.search(str(kind)))


def row_sizes(array: Any) -> np.ndarray:
    """In bytes. A string's is exact."""
    import pyarrow as pa

    kind, types, count = array.type, pa.types, len(array)
    if not count:
        return np.zeros(0, np.int64)
    if isinstance(array, pa.ChunkedArray):
        return np.concatenate([row_sizes(chunk) for chunk in array.chunks])
    if isinstance(array, pa.ExtensionArray):
        return row_sizes(array.storage)
    if types.is_dictionary(kind):
        return np.append(row_sizes(array.dictionary), 0)[_numbers(array.indices, -1)]
    if types.is_run_end_encoded(kind):
        runs = array.run_ends.to_numpy().searchsorted(array.offset + np.arange(count), "right")
        return row_sizes(array.values.slice(runs[0], runs[-1] + 1 - runs[0]))[runs - runs[0]]
    if types.is_struct(kind):
        return sum(map(row_sizes, array.flatten()), np.zeros(count, np.int64))
    if hasattr(array, "values"):  # every kind of list, and a map
        return _list_sizes(array)
    if kind in (pa.string_view(), pa.binary_view()):  # each view begins with its length
        lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * count, 16 * array.offset)[::4]
    elif kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        width = 4 if kind in (pa.string(), pa.binary()) else 8
        lengths = np.diff(np.frombuffer(array.buffers()[1], f"i{width}", count + 1, width * array.offset))
    else:
        lengths = np.full(count, kind.byte_width if types.is_fixed_size_binary(kind) else _FIXED)
    return (lengths * array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else lengths).astype(np.int64)


def _numbers(array: Any, null: int = 0) -> np.ndarray:
    return (array.cast("int64").fill_null(null) if array.null_count else array).to_numpy().astype(np.int64)


def _list_sizes(array: Any) -> np.ndarray:
    if hasattr(array.type, "list_size"):
        starts = (array.offset + np.arange(len(array))) * array.type.list_size
        stops = starts + array.type.list_size
    elif hasattr(array, "sizes"):  # a view
        stops = (starts := _numbers(array.offsets)) + _numbers(array.sizes)
    else:
        starts, stops = _numbers(array.offsets)[:-1], _numbers(array.offsets)[1:]
    first = int(starts.min())
    before = np.cumsum(np.append(0, row_sizes(array.values.slice(first, int(stops.max()) - first))))
    return before[stops - first] - before[starts - first]


def longest_in_dictionaries(array: Any) -> int:
    """The size of the largest value that a row could point at."""
    if hasattr(array, "dictionary"):
        return int(row_sizes(array.dictionary).max(initial=0))
    if hasattr(array, "storage") or hasattr(array, "values"):
        return longest_in_dictionaries(array.storage if hasattr(array, "storage") else array.values)
    return sum(map(longest_in_dictionaries, array.flatten())) if hasattr(array, "flatten") else 0
