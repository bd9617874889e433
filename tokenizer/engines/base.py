"""What an engine must supply."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tokenizer.reference import Reference
from tokenizer.screen import Screen
from tokenizer.shape import Config


class Unsupported(Exception):
    """The tokenizer must take the slow path. The message says why."""


class Engine(ABC):
    """A library, handed only the part of a tokenizer that the tests show it to run exactly. Not safe under threads."""

    name: ClassVar[str]  # the library's, as results give it
    in_pieces: ClassVar[bool] = True  # whether a long text must be cut, to bound the library's memory
    decodes = False  # whether `decode` gives the reference's text
    load_decides = False  # whether only `load` can tell if the tokenizer is admitted
    screen: Screen
    backend: Any  # what `load` last gave

    @abstractmethod
    def __init__(self, config: Config, reference: Reference, live: list[Config]) -> None:
        """`live` are the added tokens that text can give. Raises Unsupported."""

    @staticmethod
    @abstractmethod
    def runs(model: Config) -> bool:
        """Whether this is the engine for that kind of model."""

    @abstractmethod
    def load(self) -> Any:
        """The library's tokenizer, with nothing cached."""

    @abstractmethod
    def encode(self, text: str) -> np.ndarray:
        """The reference's ids as uint32, provided that `screen` finds no risk in the text."""

    def decode(self, ids: np.ndarray) -> str:
        raise NotImplementedError


def require(condition: object, obstacle: str) -> None:
    if not condition:
        raise Unsupported(obstacle)


def require_distinct_ids(vocab: dict[str, int]) -> None:
    require(len(set(vocab.values())) == len(vocab), "some of its tokens share an id")


def is_plain(token: Config) -> bool:
    """Whether an added token matches its spelling wherever that stands, and nothing more."""
    return not (token["lstrip"] or token["rstrip"] or token["single_word"])


@contextmanager
def as_file(data: bytes) -> Iterator[str]:
    """For a library that loads only from a path."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tokenizer")).write_bytes(data)
        yield str(path)
