"""What a step is: a change to the rows of a batch, whose fields are its settings."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import ClassVar, Self

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import astuple

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import Beside, CodeTokens, FileVersion
from corpusio.settings.jobs import MixSource
from corpusio.settings.source import Source
from tokenizer.spec import TokenizerSpec
from transforms.segment import Segmenter


@cache
def _code_of(kind: type) -> str:
    with open(inspect.getfile(kind), "rb") as module:
        return xxhash.xxh3_128_hexdigest(module.read())


class Step(Struct, frozen=True, tag=True):
    """What it makes of a row must not depend on the other rows of the batch, since batches end anywhere."""

    costly: ClassVar[bool] = False  # if so, its output is stored, and a job runs it once for each row

    def __call__(self, batch: Batch) -> Batch:
        raise NotImplementedError

    def consults(self) -> list[FileVersion]:
        """The files that it reads, such as a model."""
        return []

    def key(self, before: str) -> str:
        """A hash of all that decides its output, given that of its input."""
        settings = [each.fingerprint if isinstance(each, TokenizerSpec) else each for each in astuple(self)]
        deciding = before, type(self).__name__, settings, _code_of(type(self)), self.consults()
        return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(deciding, order="sorted"))


def key_of(before: str, steps: Iterable[Step]) -> str:
    for step in steps:
        before = step.key(before)
    return before


def through(steps: Iterable[Step], batch: Batch) -> Batch:
    for step in steps:
        batch = step(batch)
    return batch


class TextStep(Step, frozen=True):
    """It gets each row's `text` and `fields`, in every job."""

    opens_rows: ClassVar[bool] = False  # whether it may read any field, and add any

    @property
    def adds(self) -> tuple[str, ...]:
        """The fields that it gives each row, which the input then need not have."""
        return ()

    @classmethod
    def switch(cls) -> str | None:
        """The setting that turns it on: the first of its fields that is one."""
        return next((name for name in cls.__match_args__ if name in Source.__struct_fields__), None)

    @classmethod
    def of(cls, source: Source) -> Self | None:
        """With the source's settings for its fields of the same names. None if its switch is off."""
        if (switch := cls.switch()) and getattr(source, switch) in (None, False, ()):
            return None
        return cls(
            **{name: getattr(source, name) for name in cls.__struct_fields__ if name in Source.__struct_fields__}
        )

    def needs(self) -> dict[str, str]:
        """The fields that it reads, each with the remedy if it is absent. A table's other columns are not read."""
        return {}

    def wants(self) -> tuple[str, ...]:
        """Those that it reads where a row has them."""
        return ()

    def looks_for(self) -> dict[str, str]:
        """The fields that are null where a row lacks them, each with the remedy if no row of the source has it."""
        return {}

    def run(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Over a piece. Only a step that must know of the rows before a batch has its own."""
        return map(self, batches)


@dataclass(frozen=True)
class Shaping:
    """The settings by which documents become examples."""

    unit: str
    segmenter: Segmenter = field(default_factory=Segmenter)
    tokenizer: TokenizerSpec | None = None
    max_length: int | None = None
    packs: bool = False  # whether `max_length` is that of a packed row
    drop_remainder: bool = False
    prefix: tuple[int, ...] = ()  # the markers around each document
    suffix: tuple[int, ...] = ()
    beside: Beside = (None, None)
    keep_text: bool = True
    seed: int = 0
    code_tokens: CodeTokens = field(default_factory=CodeTokens)
    fim: float = 0  # these two are a source's
    grouped: bool = False
    has_mask: bool = False  # whether any source of the job is masked
    masked: bool = False  # whether this one is. Its examples are then never cut

    @property
    def markers(self) -> int:
        return len(self.prefix) + len(self.suffix)

    @property
    def is_code(self) -> bool:
        return bool(self.fim) or self.grouped

    @property
    def markers_part_files(self) -> bool:
        """With no token for a file, only the end of text can show a model where a middle ends."""
        return bool(self.fim) and self.grouped and self.code_tokens.file is None

    def for_source(self, source: MixSource) -> "Shaping":
        tokenizer = self.tokenizer and self.tokenizer.for_source(source)
        return replace(self, tokenizer=tokenizer, fim=source.fim, grouped=bool(source.group_by), masked=source.masked)


class TokenStep(Step, frozen=True):
    """It gets the documents that prepare has chosen, with their `text` and, once they are tokenized, `input_ids`."""

    adds: ClassVar[dict[str, str]] = {}  # the token columns that it gives, each with its NumPy type
    sizes: ClassVar[bool] = False  # whether it gives `units`, and heeds the `cap` at which a budget ends

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        """None if the job has no use for it."""
        return cls() if shaping.tokenizer else None
