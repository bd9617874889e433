"""--after: find how often each text was trained on in the earlier folders, and whether it is their validation.

Validation and the budgets then heed what this rule found.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from corpusio.folders.chain import USE, IndexedShard, add_uses
from transforms.hashing import hash_numbers
from transforms.identity import without_low_bits
from transforms.rules.base import Ledgers, Regrouping, Rule
from transforms.rules.verdicts import NUMBERS, VALIDATION_COPY, VALIDATION_GROUP, Marks, Verdicts

SEEN = "seen"
SENT = np.dtype([*USE.descr, ("key", "<u8"), *NUMBERS.items()])
_FOUND: list[Any] = ["used", "in_training", "in_validation"]
_MARK = np.dtype([*NUMBERS.items(), *((name, USE[name]) for name in _FOUND)])
_OF_GROUP = np.dtype([*NUMBERS.items(), ("key", "<u8"), *((name, bool) for name in _FOUND[1:])])
_INDEXED = -1  # stands for the piece of a row from an index


def _send(verdicts: Verdicts) -> np.ndarray:
    hashes, originals = verdicts.rows["hash"], verdicts.originals
    cut = (hashes != originals).nonzero()[0]
    numbers, hashes = np.concatenate([np.arange(len(hashes)), cut]), np.concatenate([hashes, originals[cut]])
    return verdicts.to_send(numbers, SENT, hash=hashes, key=hash_numbers(hashes), **dict.fromkeys(_FOUND, 0))


def _send_groups(verdicts: Verdicts) -> np.ndarray:
    hashes = verdicts.rows["group"][numbers := verdicts.in_groups.nonzero()[0]]
    keys = without_low_bits(hash_numbers(hashes))
    return verdicts.to_send(numbers, _OF_GROUP, key=keys, in_training=False, in_validation=False)


def _send_indexed_groups(shard: IndexedShard) -> Iterator[np.ndarray]:
    for uses in shard.groups():
        rows = np.zeros(len(uses), _OF_GROUP)
        rows[_FOUND[1:]], rows["key"] = uses[_FOUND[1:]], without_low_bits(hash_numbers(uses["hash"]))
        rows["piece"] = _INDEXED
        yield rows


def _receive_groups(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """A group's rows from the indexes come first, and its others may run on over many parts."""
    known = np.empty(0, _OF_GROUP)
    for rows in parts:
        known = np.concatenate([known[known["key"] == rows["key"][0]], rows[rows["piece"] == _INDEXED]])
        rows = rows[rows["piece"] != _INDEXED]
        for name in _FOUND[1:]:
            rows[name] = np.isin(rows["key"], known["key"][known[name]])
        yield rows[rows["in_training"] | rows["in_validation"]]


def send_indexed(shard: IndexedShard) -> Iterator[np.ndarray]:
    for uses in chain(shard.uses(), shard.groups()):
        rows = np.zeros(len(uses := add_uses(uses)[0]), SENT)
        rows[["hash", *_FOUND]], rows["key"], rows["piece"] = uses, hash_numbers(uses["hash"]), _INDEXED
        yield rows


def receive(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The rows that are not from an index, where one has their text, with what the indexes say of it."""
    for rows in parts:
        totals, texts = add_uses(rows)
        known = (rows["piece"] != _INDEXED) & (totals["in_training"] | totals["in_validation"])[texts]
        rows = rows[known]
        rows[_FOUND] = totals[texts[known]][_FOUND]
        yield rows


class Seen(Rule, frozen=True):
    reasons = {SEEN: "Trained on before"}

    marks: Marks = Marks()
    groups: Marks = Marks()  # on the rows whose group an earlier folder has

    def settle(self, ledgers: Ledgers) -> "Seen":
        if not ledgers.indexed:
            return self
        feeds = list(range(len(ledgers.feeds)))
        how = Regrouping("Comparing with earlier folders", feeds, _send, SENT, receive, _MARK, send_indexed)
        grouped = [number for number in feeds if ledgers.feeds[number].source.group_by]
        by_group = Regrouping(
            how.label, grouped, _send_groups, _OF_GROUP, _receive_groups, _OF_GROUP, _send_indexed_groups
        )
        groups = ledgers.mark(by_group._replace(splits_keys=True)) if grouped else Marks()
        return replace(self, marks=ledgers.mark(how), groups=groups)

    def judge(self, verdicts: Verdicts) -> None:
        if self.marks.folder:
            marked, marks = self.marks.of(verdicts, _MARK)
            verdicts.earlier[marked] = marks[_FOUND]
            marked, marks = self.groups.of(verdicts, _OF_GROUP)
            verdicts.earlier["in_training"][marked] |= marks["in_training"]
            if verdicts.feed.validation is None:  # a budget passes them over
                verdicts.give(SEEN, verdicts.earlier["in_training"])
            elif not verdicts.feed.own_validation:
                verdicts.give(VALIDATION_COPY, verdicts.earlier["in_validation"])
                marked[marked] = marks["in_validation"]
                verdicts.give(VALIDATION_GROUP, marked)
