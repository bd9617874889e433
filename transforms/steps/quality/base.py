"""What the quality filters share: thresholds that 0 turns off, and the first reason that applies to each row."""

from collections.abc import Callable

import numpy as np
from msgspec import Meta

from corpusio.batches.batch import Batch
from corpusio.settings.options import Group, option


def threshold(help: str, most: float = 2**63 - 1) -> Meta:
    return option(Group.CLEANING, f"{help} 0 turns this off.", most=most)


def above(part: np.ndarray, whole: np.ndarray | int, limit: float) -> np.ndarray:
    return (part / np.maximum(whole, 1) > limit) & bool(limit)


def below(part: np.ndarray, whole: np.ndarray | int, limit: float) -> np.ndarray:
    return part / np.maximum(whole, 1) < limit


def drop_failures(batch: Batch, failures: dict[str, np.ndarray]) -> Batch:
    """`failures` says, for each reason, which rows it applies to. A row is dropped for the first of its own."""
    left = np.ones(len(batch), bool)
    for reason, failed in failures.items():
        batch = batch.drop(failed[left], reason)
        left &= ~failed
    return batch


def judge(batch: Batch, failures: Callable[[list[str]], dict[str, np.ndarray]]) -> Batch:
    """The same, by a function of at least one text. A text with Windows' line ends is judged like any other."""
    texts = [text.replace("\r\n", "\n") if "\r" in text else text for text in batch["text"]]
    return drop_failures(batch, failures(texts)) if texts else batch
