"""--train-on: from the `spans` that a masked source's rows get with their text, to the token column `loss_mask`."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from corpusio.batches.batch import LOSS_MASK, BadRow, Batch
from corpusio.settings.source import Source
from tokenizer.encode import get_encoder
from tokenizer.offsets import mask_of
from tokenizer.spec import TokenizerSpec
from transforms.steps.base import Shaping, TextStep, TokenStep
from transforms.steps.named import NamedStep

NOTHING_TO_LEARN = "nothing_to_learn"


class DropUntaught(TextStep, frozen=True):
    @classmethod
    def of(cls, source: Source) -> Self | None:
        return cls() if source.masked else None

    def __call__(self, batch: Batch) -> Batch:
        idle = [bool(text) and not spans for text, spans in zip(batch["text"], batch["spans"], strict=True)]
        return batch.drop(idle, NOTHING_TO_LEARN)


class FollowEdits(TextStep, frozen=True):
    """Moves the spans of a text that --step has changed since it was `spanned`.

    The text is cut where its spans begin and end, and the parts go through the same steps. If they then make up the
    changed text, they show where the spans now lie.
    """

    costly = True

    editors: tuple[NamedStep, ...]

    def key(self, before: str) -> str:
        """The editors are part of `before`."""
        return TextStep.key(FollowEdits(()), before)

    def _edited(self, batch: Batch, row: int, parts: list[str]) -> list[str]:
        """A part that a step leaves out, being too short perhaps, stays as it is."""
        for step in self.editors:
            own = [number for number, part in enumerate(parts) if part]
            rows = replace(batch, dropped=()).take([row] * len(own))
            edited = step(rows.add(text=[parts[number] for number in own], part=own))
            for number, part in zip(edited["part"], edited["text"], strict=True):
                parts[number] = part
        return parts

    def _moved(self, batch: Batch, row: int) -> list[tuple[int, int]] | BadRow:
        old, new, spans = batch["spanned"][row], batch["text"][row], batch["spans"][row]
        cuts = sorted({0, len(old), *(end for span in spans for end in span if end < len(old))})
        parts = self._edited(batch, row, [old[start:stop] for start, stop in pairwise(cuts)])
        if "".join(parts) != new:
            names = " or ".join(dict.fromkeys(step.name for step in self.editors))
            return BadRow(
                f"--step {names} changes this text across the bounds of what carries loss. Make that change to the "
                "messages beforehand, or leave the step out."
            )
        moved = dict(zip(cuts, accumulate(map(len, parts), initial=0), strict=True)) | {len(old) + 1: len(new) + 1}
        return [(moved[start], moved[stop]) for start, stop in spans]

    def __call__(self, batch: Batch) -> Batch:
        rows = enumerate(zip(batch["spanned"], batch["text"], batch["spans"], strict=True))
        return batch.add_or_reject("spans", [own if a == b else self._moved(batch, n) for n, (a, b, own) in rows])


class MarkLoss(TokenStep, frozen=True):
    """It also gives `learns_end`: whether the marker after the example carries loss."""

    tokenizer: TokenizerSpec

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        return cls(shaping.tokenizer) if shaping.tokenizer and shaping.masked else None

    def __call__(self, batch: Batch) -> Batch:
        encoder, rows = get_encoder(self.tokenizer), list(zip(batch["text"], batch["spans"], strict=True))
        masks = [mask_of(encoder, text, batch.tokens_of(row), spans).data for row, (text, spans) in enumerate(rows)]
        learns_end = np.array([spans[-1][1] > len(text) for text, spans in rows], bool)
        return batch.add_tokens(**{LOSS_MASK: np.frombuffer(b"".join(masks), "u1")}).add(learns_end=learns_end)


class FinishMask(TokenStep, frozen=True):
    """For every source of a job that has a masked one. Any other is trained on whole, markers and all."""

    adds = {LOSS_MASK: "u1"}

    masked: bool
    ends: bool  # whether a marker follows each document

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        return cls(shaping.masked, bool(shaping.suffix)) if shaping.has_mask else None

    def __call__(self, batch: Batch) -> Batch:
        mask = batch.tokens[LOSS_MASK].copy() if self.masked else np.ones(batch.bounds[-1], "u1")
        if self.masked and self.ends:
            mask[batch.bounds[1:] - 1] = batch["learns_end"]
        return batch.add_tokens(**{LOSS_MASK: mask})
