"""The bytes of an input file, from inside its zip and its compression."""

import itertools
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from corpusio import storage
from corpusio.compression import decompress
from corpusio.errors import InputError, StorageError
from corpusio.sources.records import InputFile
from corpusio.storage import Entry


class Opener(ExitStack):
    """Opens the files of one piece. A zip stays open while its members follow one another."""

    _archive: tuple[Entry, zipfile.ZipFile] | None = None

    @contextmanager
    def blocks(self, file: InputFile) -> Iterator[Iterator[bytes]]:
        """The file's content, from start to end."""
        if file.member is None:
            with storage.open(file.entry) as stream:
                yield decompress(stream, file.compression, file.label)
        else:
            yield self._member(file, file.member)

    @contextmanager
    def seekable(self, file: InputFile) -> Iterator[IO[bytes]]:
        """The file's content, in any order. A packed file is first unpacked to a temporary one."""
        if is_plain(file):
            with storage.open(file.entry) as stream:
                yield stream
            return
        with ExitStack() as stack:
            with self.blocks(file) as blocks:
                try:
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    copy.writelines(blocks)
                    copy.seek(0)
                except OSError as error:
                    raise StorageError(
                        f"{file.label}: cannot unpack it to a temporary file ({error}). Free space, or set TMPDIR."
                    ) from error
            yield copy

    def _member(self, file: InputFile, name: str) -> Iterator[bytes]:
        import lzma
        import zlib

        damage = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, KeyError, ValueError)
        try:
            if self._archive is None or self._archive[0] != file.entry:
                self.close()
                stream = self.enter_context(storage.open(file.entry))
                self._archive = file.entry, self.enter_context(zipfile.ZipFile(stream))
            with self._archive[1].open(name) as member:
                yield from decompress(member, file.compression, file.label)
        except damage as error:
            raise InputError(f"{file.label}: the zip is cut short or corrupt ({error}). Fetch it again.") from error
        except RuntimeError as error:
            raise InputError(
                f"{file.label}: the zip is encrypted or packed by an unsupported method. Unpack it first."
            ) from error


def is_plain(file: InputFile) -> bool:
    """Whether any range of the content can be read without what precedes it."""
    return file.compression is None and file.member is None


def peek(blocks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """The first `size` bytes, and the blocks with nothing taken from them."""
    taken, length = [], 0
    for block in blocks:
        taken.append(block)
        length += len(block)
        if length >= size:
            break
    first = b"".join(taken)
    return first[:size], itertools.chain([first], blocks)
