"""What listing, planning and reading hand to one another."""

from msgspec import Struct

from corpusio.manifests.counts import MAX_REJECTED_LISTED
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.redaction import redact
from corpusio.sources.filenames import extensions
from corpusio.storage import Entry


class Card(Struct, frozen=True):
    """What a dataset's card says about reading a file. A commit can change that, and leave the file alone."""

    options: str  # a fingerprint
    columns: tuple[tuple[str, str], ...] = ()  # names and types, if it is Parquet and they are all that the card sets


class PreparedShard(Struct, frozen=True):
    """A shard of text that is read through its folder, since its rows alone do not say enough."""

    folder: str
    checksum: str  # of all the folder's files
    number: int  # among the manifest's shards


class InputFile(Struct, frozen=True, omit_defaults=True):
    """One file of data, pinned to the version that was listed."""

    entry: Entry
    kind: str  # a key of the readers' table
    compression: str | None = None
    member: str | None = None  # its name inside the archive that `entry` is
    member_size: int = 0
    card: Card | None = None  # for the kind "datasets"
    offset: int | None = None  # where a tar's member begins, once the tar is unpacked
    tar_compression: str | None = None
    whole_tar: bool = False  # it is itself a tar of files of this kind, which only its reader goes through
    shard: PreparedShard | None = None
    has_chats: bool = False  # Tokenloom wrote it, with texts that a chat template made
    was_masked: bool = False  # or with texts of which only some tokens carried loss

    @property
    def size(self) -> int:
        return self.entry.size if self.member is None else self.member_size

    @property
    def label(self) -> str:
        """How messages and manifests name it. Holds no credential."""
        return redact(self.entry.url) + ("" if self.member is None else f"::{self.member}")

    @property
    def has_pages(self) -> bool:
        """Whether it may hold HTML that needs no asking to be extracted."""
        return self.kind == "html" or (self.kind == "warc" and extensions(self.label)[0] != ".wet")

    @property
    def pinned(self) -> FileVersion:
        return FileVersion(self.label, self.entry.size, self.entry.version)


class Listing(Struct, frozen=True, omit_defaults=True):
    """A source's files, in reading order."""

    files: list[InputFile]
    commit: str | None = None  # of a Hub dataset


class Slice(Struct, frozen=True):
    """Share `part` of `parts` of a file. The shares, in order, hold each of its rows exactly once."""

    file: InputFile
    ordinal: int  # the file's place in the list that was planned
    part: int = 0
    parts: int = 1

    @property
    def size(self) -> int:
        return self.file.size // self.parts


class Piece(Struct, frozen=True):
    """What one task reads: a slice of a large file, or several small files."""

    slices: tuple[Slice, ...]
    most_listed: int = MAX_REJECTED_LISTED  # of each slice's rejected rows

    @property
    def size(self) -> int:
        return sum(part.size for part in self.slices)


class Section(Piece, frozen=True, kw_only=True):
    """A share of a piece that is one compressed file. It is read from an unpacked copy."""

    unpacked: Slice
    lines_before: int
    documents_before: int
    positions_before: int  # those documents, and the ones that a filter took out
