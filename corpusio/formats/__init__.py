"""The output formats. A new one is a module here that defines `FORMAT`, and the module's name in `FormatName`."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from corpusio.formats.base import Format

FormatName = Literal["jsonl", "llmc", "litdata", "megatron", "parquet", "datatrove", "mds", "olmo"]
TEXT_FORMAT: FormatName = "jsonl"  # the default, and the one that can be read as input


class _Formats(Mapping[FormatName, "Format"]):
    """Imports a format when it is first used, so that `--help` needs no NumPy."""

    def __getitem__(self, name: FormatName) -> "Format":
        if name not in get_args(FormatName):
            raise KeyError(name)
        return import_module(f"{__name__}.{name}").FORMAT

    def __iter__(self) -> Iterator[FormatName]:
        return iter(get_args(FormatName))

    def __len__(self) -> int:
        return len(get_args(FormatName))


FORMATS = _Formats()
