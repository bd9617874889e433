"""Errors whose message is all that a user needs: the place, the problem and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from corpusio.messages.redaction import redact_text

MISSING = "it is missing"  # the problem of a DamagedFile


class TokenloomError(Exception):
    """A job or a check failed."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(redact_text(part) if isinstance(part, str) else part for part in parts))


class UsageError(TokenloomError):
    """The call was wrong: an unknown option, a bad value, or settings that cannot go together."""


class InputError(TokenloomError):
    """An input is missing, damaged or not what the settings say."""


class DamagedFile(InputError):
    """A file of an output folder is not what its manifest says."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path}: {problem}. Restore it, or run the job that wrote it again with --overwrite.")
        self.path, self.problem = path, problem

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return DamagedFile, (self.path, self.problem)


class StorageError(TokenloomError):
    """A disk, bucket or server refused, or stayed out of reach."""


@contextmanager
def decoding(url: str, remedy: str = "Restore it, or remove it and run the job again.") -> Iterator[None]:
    """Around decoding a file that Tokenloom stored."""
    try:
        yield
    except msgspec.DecodeError as error:
        raise InputError(f"{url} is damaged ({error}). {remedy}") from error
