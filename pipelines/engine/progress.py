"""How a job shows its progress, without knowing to whom."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass

Advance = Callable[[int], None]
Meter = Callable[[str, int | None], AbstractContextManager[Advance]]


@dataclass
class _Outline:
    labels: list[str]
    at: int = 0
    last: tuple[str, str] = ("", "")  # a label, and how it was shown

    def reach(self, label: str) -> int:
        """It never goes back: a stage that is not listed, or that comes again, counts as part of the current one."""
        if label in self.labels[self.at :]:
            self.at = self.labels.index(label, self.at)
        return self.at + 1


METER: ContextVar[Meter] = ContextVar("meter", default=lambda label, total: nullcontext(lambda size: None))
_OUTLINE: ContextVar[_Outline | None] = ContextVar("outline", default=None)


@contextmanager
def showing(meter: Meter) -> Iterator[None]:
    """Around a job."""
    tokens = METER.set(meter), _OUTLINE.set(None)
    try:
        yield
    finally:
        METER.reset(tokens[0])
        _OUTLINE.reset(tokens[1])


def expect_stages(*labels: str) -> None:
    """Declare the job's main stages, in order. It may skip any, join them, or run others between them."""
    _OUTLINE.set(_Outline([label.lower() for label in labels]) if len(labels) > 1 else None)


def numbered(label: str) -> str:
    """The label of the stage that now starts, with its place in the job. Commas part stages that run as one."""
    if (outline := _OUTLINE.get()) is None:
        return label
    if label != outline.last[0]:
        numbers = [outline.reach(part) for part in label.lower().split(", ")]
        place = f"stage {numbers[0]}" if numbers[0] == numbers[-1] else f"stages {numbers[0]} to {numbers[-1]}"
        outline.last = label, f"{label} ({place} of {len(outline.labels)})"
    return outline.last[1]


def progress(label: str, total: int | None) -> AbstractContextManager[Advance]:
    """A stage of `total` bytes, or None if its progress cannot be known."""
    return METER.get()(numbered(label), total)
