"""When validation is added to a folder that holds training, it takes no text that the folder's index lists.

The same release would never choose one. But an earlier release may have set other texts aside.
"""

from functools import partial
from typing import Self

import numpy as np
from msgspec.structs import replace

from corpusio.columns import row_type
from transforms.hashing import contains, first_copies, hash_numbers
from transforms.rules.base import Ledgers, Regrouping, Rule
from transforms.rules.verdicts import MARK, PLACE, TRAIN, Marks, Verdicts

_TEXT = row_type("hash", key="<u8", **PLACE)
_INDEXED = -1  # stands for the piece of a row from the index


def _send(verdicts: Verdicts) -> np.ndarray:
    hashes, originals = verdicts.rows["hash"], verdicts.originals
    cut = (hashes != originals).nonzero()[0]
    numbers, hashes = np.concatenate([np.arange(len(hashes)), cut]), np.concatenate([hashes, originals[cut]])
    return verdicts.to_send(numbers, _TEXT, hash=hashes, key=hash_numbers(hashes))


def _send_indexed(hashes: np.ndarray) -> np.ndarray:
    rows = np.zeros(len(hashes), _TEXT)
    rows["hash"], rows["key"], rows["piece"] = hashes, hash_numbers(hashes), _INDEXED
    return rows[first_copies(hashes)]


def _listed(rows: np.ndarray) -> np.ndarray:
    indexed = rows["piece"] == _INDEXED
    return rows[~indexed & contains(np.sort(rows["hash"][indexed]), rows["hash"])]


class Seen(Rule, frozen=True):
    reasons = {"seen": "Already in training"}

    marks: Marks = Marks()

    def settle(self, ledgers: Ledgers) -> Self:
        if ledgers.kept_split != TRAIN:
            return self
        feeds = [number for number, feed in enumerate(ledgers.feeds) if feed.validation != 0]
        how = Regrouping("Comparing with training", feeds, _send, _TEXT, partial(map, _listed), MARK, _send_indexed)
        return replace(self, marks=ledgers.mark(how))

    def judge(self, verdicts: Verdicts) -> None:
        if self.marks.files:
            verdicts.give("seen", self.marks.of(verdicts)[0])
