"""How `inspect` and `report` name the row of input that a document came from."""

from contextlib import suppress
from functools import lru_cache

from corpusio import storage
from corpusio.folders.places import Place
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import TokenloomError
from corpusio.readers.pieces import lines_before
from corpusio.sources.filenames import base_name, extensions
from corpusio.sources.files import InputFile
from corpusio.storage import Entry


@lru_cache(maxsize=1024)
def _lines_before(entry: Entry, byte: int) -> int:
    return lines_before(InputFile(entry, "", extensions(base_name(entry.url))[1]), byte)


def place_in(file: FileVersion, row: int, from_byte: int) -> Place:
    """A stored row may count from some byte. It is made to count from the start, if the file is still what was read."""
    with suppress(TokenloomError):
        entry = storage.stat(file.url) if from_byte and file.version else None
        if entry and (entry.size, entry.version) == (file.size, file.version):
            return Place(file=file.url, row=row + _lines_before(entry, from_byte))
    return Place(file=file.url, row=row, from_byte=from_byte)
