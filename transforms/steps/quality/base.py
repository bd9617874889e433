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


def judge(batch: Batch, failures: Callable[[list[str]], dict[str, np.ndarray]]) -> Batch:
    """`failures` says, for each reason, which texts it applies to. A row is dropped for the first of its own."""
    if not len(batch):
        return batch
    left = np.ones(len(batch), bool)
    for reason, failed in failures([text.replace("\r\n", "\n") for text in batch["text"]]).items():
        batch = batch.drop(failed[left], reason)
        left &= ~failed
    return batch
