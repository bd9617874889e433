"""Telling data from what lies beside it, in folders and zips, and saying what was passed over."""

import logging
import posixpath
import zipfile
from collections import Counter
from dataclasses import dataclass, field

from corpusio import storage
from corpusio.errors import InputError
from corpusio.sources import filenames
from corpusio.sources.dataset_folders import summary
from corpusio.sources.filenames import Glob
from corpusio.sources.records import InputFile
from corpusio.storage import Entry

log = logging.getLogger("tokenloom")

Format = tuple[str, str | None]  # kind and compression


@dataclass
class Chooser:
    """Chooses among the files that one path leads to."""

    place: str
    input_format: str | None
    members: str | None = None  # what follows `::`
    counted: set[str] = field(default_factory=set)  # folders that hold a saved count
    passed_over: dict[str, bool] = field(default_factory=dict)  # and whether it may be data
    unzipped: list[str] = field(default_factory=list)

    def named(self, entry: Entry) -> list[InputFile]:
        name = filenames.base_name(entry.url)
        if filenames.is_zip(name):
            return self._unzip(entry, "")
        return [InputFile(entry, *self._insist(name, self.place))]

    def found(self, entry: Entry, path: str, glob: Glob) -> list[InputFile]:
        if filenames.is_zip(path):
            return self._unzip(entry, path + "::")
        chosen = self._consider(path, path, glob)
        return [InputFile(entry, *chosen)] if chosen else []

    def pass_over(self, label: str, *, may_be_data: bool = False) -> None:
        self.passed_over[label] = may_be_data

    def report(self) -> None:
        if self.unzipped:
            log.info("%s: reading %s.", self.place, summary(self.unzipped))
        names = sorted(self.passed_over, key=lambda name: (not self.passed_over[name], name))
        if any(self.passed_over.values()):
            log.warning(
                "%s: passed over %s. To read such a file, name it; an unusual extension needs --input-format.",
                self.place,
                summary(names),
            )
        elif names:
            log.info("%s: passed over %s.", self.place, summary(names))

    def _format(self, name: str, glob: Glob | None) -> Format | None:
        extension, compression = filenames.extensions(name)
        prose = extension in filenames.PROSE and (glob is None or glob.asks_for(extension))
        kind = self.input_format or ("text" if prose else filenames.KINDS.get(extension))
        return (kind, compression) if kind else None

    def _insist(self, name: str, place: str) -> Format:
        if chosen := self._format(name, None):
            return chosen
        kinds = ", ".join(sorted(set(filenames.KINDS.values())))
        raise InputError(f"{place}: its extension does not tell its format. Set --input-format to one of: {kinds}.")

    def _consider(self, path: str, label: str, glob: Glob) -> Format | None:
        name = posixpath.basename(path)
        if filenames.is_clutter(name):
            ours = path.removesuffix(name) in self.counted
            self.pass_over(label, may_be_data=filenames.is_doubtful_clutter(name) and not ours)
            return None
        if (chosen := self._format(name, glob)) is None:
            self.pass_over(label, may_be_data=True)
        return chosen

    def _unzip(self, entry: Entry, label: str) -> list[InputFile]:
        place = storage.redact(entry.url)
        members = _members(entry)
        chosen: dict[str, Format | None] = {}
        if self.members in members:
            chosen[self.members] = self._insist(self.members, f"{place}::{self.members}")
        else:
            glob = Glob(self.members or "", {part for name in members for part in name.split("/")})
            matched = sorted(filter(glob.matches, members))
            if self.members and not matched:
                raise InputError(f"{place} has no member {self.members!r}. Choose from: {summary(sorted(members))}.")
            for name in matched:
                if any(glob.hides(part) for part in name.split("/") if part != "."):
                    self.pass_over(label + name)
                else:
                    chosen[name] = self._consider(name, label + name, glob)
        files = [InputFile(entry, *how, name, members[name].file_size) for name, how in chosen.items() if how]
        for file in files:
            if members[file.member or ""].flag_bits & 1:
                raise InputError(f"{file.label} is encrypted. Unpack the zip first.")
        if not self.members:
            self.unzipped += [f"{label}{file.member}" for file in files]
        return files


def _members(entry: Entry) -> dict[str, zipfile.ZipInfo]:
    place = storage.redact(entry.url)
    with storage.open(entry) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise InputError(f"{place} is not a zip, or is cut short ({error}). Fetch or make it again.") from error
    if twice := [name for name, count in Counter(member.filename for member in members).items() if count > 1]:
        raise InputError(f"{place} holds {twice[0]} more than once. Make the zip again, with distinct names.")
    return {member.filename: member for member in members}
