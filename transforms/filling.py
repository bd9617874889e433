"""Which parts of a group share an example. The rules count by this, and the shuffle joins by it."""

import math

from corpusio import tuning
from corpusio.settings.jobs import MixSource, PrepareSettings


class Filling:
    """Takes a group's parts in order. Under --fim no example is cut, so a part that does not fit begins another."""

    def __init__(self, length: float) -> None:
        self._length, self._filled = length, 0

    def joins(self, units: int, saving: int) -> bool:
        """Given what the part has when it stands alone, and what it would lose by following another."""
        joins = bool(self._filled) and self._filled + units - saving <= self._length
        self._filled = self._filled + units - saving if joins else units
        return joins


def example_tokens(settings: PrepareSettings) -> int:
    return settings.pack or settings.max_length or tuning.MOST_JOINED_PART_TOKENS


def example_units(settings: PrepareSettings, source: MixSource) -> float:
    """The length of a Filling that counts units. Only under --fim does a further example cost any."""
    return example_tokens(settings) if source.fim and settings.unit == "tokens" else math.inf
