"""--decontaminate-validation: leave out documents that hold much of one of the job's validation documents."""

from typing import Self

import numpy as np
from msgspec.structs import replace

from corpusio.columns import HASH, row_type
from corpusio.errors import InputError
from corpusio.row_files import load_shared
from corpusio.settings import PrepareSettings
from transforms.documents import Documents
from transforms.hashing import HashSet
from transforms.rules.base import Ledgers, Match
from transforms.rules.contamination import Contamination
from transforms.rules.validation import Validation
from transforms.rules.verdicts import PLACE, VALIDATION, Verdicts

MAX_BYTES = 100 * 10**6  # every worker holds their n-grams
_HELD_OUT = row_type("slice", "line", **PLACE)


def _held_out(verdicts: Verdicts) -> np.ndarray:
    return verdicts.to_send(verdicts.having(VALIDATION).nonzero()[0], _HELD_OUT)


class ValidationOverlap(Contamination, frozen=True):
    reason = "validation_overlap"
    reasons = {reason: "Overlaps a validation document"}
    flag = "--decontaminate-validation"
    judges_validation = False

    barred: str = ""  # where validation's hashes are

    @classmethod
    def of(cls, settings: PrepareSettings) -> Self | None:
        return cls() if settings.decontaminate_validation else None

    def load(self, ledgers: Ledgers) -> Self:
        feeds = [number for number, feed in enumerate(ledgers.feeds) if feed.validation != 0]
        by_feed, totals = ledgers.collect("Finding validation", feeds, _held_out, _HELD_OUT), ledgers.totals(feeds)
        size = sum(len(by_feed[n]) * totals[n].bytes / (totals[n].documents or 1) for n in feeds)
        if size > MAX_BYTES:
            raise InputError(
                f"Validation has about {size / 1e6:,.0f} MB of text, and --decontaminate-validation can hold "
                f"{MAX_BYTES // 10**6}. Lower --validation-units, or use --near-dedup instead."
            )
        places = np.concatenate([np.empty(0, _HELD_OUT), *by_feed.values()])
        texts = iter(ledgers.texts("Reading validation", places))
        sets = {f"validation/{ledgers.feeds[n].source.name}": [next(texts) for _ in by_feed[n]] for n in feeds}
        items = [(Match(place), "") for place in places[[*PLACE, "slice", "line"]].tolist()]
        (validation,) = (rule for rule in ledgers.rules if isinstance(rule, Validation))
        return replace(self.holding(ledgers, sets, items), barred=validation.barred)

    def searched(self, documents: Documents) -> list[str]:
        """Not validation and its exact copies, or every item would count as found."""
        barred = load_shared(self.barred, HASH, HashSet).contains(documents.hashes).tolist()
        return ["" if is_barred else text for text, is_barred in zip(documents.texts, barred, strict=True)]
