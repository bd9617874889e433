"""count --by: the units of each value of a field."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from corpusio.batches.field_types import plain
from corpusio.batches.values import parsed, with_leaves
from corpusio.manifests.counts import MAX_GROUPS
from corpusio.manifests.manifest import Counts
from corpusio.manifests.saved_count import GroupCount, with_tokens
from corpusio.messages.errors import InputError
from transforms.count import TextUnits

Groups = dict[str, GroupCount]

_LONGEST_NAME = 1000  # characters


def group_name(value: Any) -> str:
    """Text as it is, and the rest as JSON spells it. 3.0 is 3, since a table with gaps holds integers as floats."""
    if isinstance(value := with_leaves(plain(value), parsed), str):
        return value
    if isinstance(value, float) and math.isinf(value):
        return json.dumps(value)
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return msgspec.json.encode(int(value) if whole else value, order="sorted").decode()


def _check_few(by: str, count: int) -> None:
    if count > MAX_GROUPS:
        raise InputError(
            f"--by {by}: the field has more than {MAX_GROUPS:,} values. Choose one with fewer, or narrow the count "
            "with --where."
        )


@lru_cache(maxsize=1)
def _met(run: str) -> set[str]:
    """The names that this process has met in a run. A piece may be too small to pass the limit on its own."""
    return set()


def count_groups(by: str, run: str, values: list[Any], units: TextUnits, tokens: dict[str, list[int]]) -> Groups:
    """Of a batch of documents, given each one's value, units, and tokens under each tokenizer."""
    numbers: dict[str, int] = {}
    owners = [numbers.setdefault(group_name(value), len(numbers)) for value in values]
    if max(map(len, numbers)) > _LONGEST_NAME:
        raise InputError(f"--by {by}: a value has more than {_LONGEST_NAME:,} characters. Choose a field of labels.")
    _met(run).update(numbers)
    _check_few(by, len(_met(run)))
    sums = np.array([np.bincount(owners, column) for column in (None, *units, *tokens.values())], np.int64)
    return {
        name: GroupCount(Counts(*own[:4]), dict(zip(tokens, own[4:], strict=True)))
        for name, own in zip(numbers, sums.T.tolist(), strict=True)
    }


def add_groups(total: Groups, parts: Iterable[Groups]) -> Groups:
    for groups in parts:
        for name, own in groups.items():
            if before := total.get(name):
                tokens = Counter(before.tokens)
                tokens.update(own.tokens)
                own = GroupCount(before.counts + own.counts, dict(tokens))
            total[name] = own
    return total


def summarise_groups(by: str, parts: Iterable[Groups], keys: list[str]) -> dict[str, Counts]:
    """Largest first, with the tokens of the first tokenizer."""
    groups = add_groups({}, parts)
    _check_few(by, len(groups))
    ordered = sorted(groups.items(), key=lambda pair: (-pair[1].counts.bytes, pair[0]))
    return {name: with_tokens(own.counts, own.tokens, keys) for name, own in ordered}
