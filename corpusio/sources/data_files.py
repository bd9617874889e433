"""Telling data from what lies beside it, in folders and archives, and saying what was passed over."""

import logging
import posixpath
from dataclasses import dataclass, field

from msgspec.structs import replace

from corpusio import storage
from corpusio.messages.errors import InputError
from corpusio.messages.phrases import summary
from corpusio.sources import archives, copies, filenames, signatures
from corpusio.sources.filenames import Glob
from corpusio.sources.files import InputFile
from corpusio.sources.opening import Opener
from corpusio.storage import Entry

log = logging.getLogger("tokenloom")

_TO_LIST = "tar"  # in place of a kind: it seems to lie unpacked beside itself, so each member must be compared


@dataclass
class Chooser:
    """Chooses among the files that one path leads to."""

    place: str
    input_format: str | None
    tables: copies.Tables
    members: str | None = None  # what follows `::`
    counted: set[str] = field(default_factory=set)  # folders that hold a saved count
    loose: set[tuple[str, int]] = field(default_factory=set)  # the name and size of each file that a search matched
    passed_over: dict[str, bool] = field(default_factory=dict)  # and whether it may be data
    unpacked: list[str] = field(default_factory=list)
    looks_for_tars: bool = True

    def named(self, entry: Entry) -> list[InputFile]:
        name = filenames.base_name(entry.url)
        if self._is_archive(name):
            return self._archive(entry, name, "")
        if self.members is not None:
            raise InputError(f"{self.place} is not an archive, so it has no member {self.members!r}. Drop the ::.")
        with Opener() as opener:
            return [self._insist(InputFile(entry, ""), name, opener)]

    def found(self, entry: Entry, path: str, glob: Glob) -> list[InputFile]:
        if self._is_archive(path):
            return self._archive(entry, path, path + "::")
        with Opener() as opener:
            files = self._consider(InputFile(entry, ""), path, path, glob, opener)
        return self._archive(entry, path, path + "::") if files and files[0].kind == _TO_LIST else files

    def pass_over(self, label: str, *, may_be_data: bool = False) -> None:
        self.passed_over[label] = may_be_data

    def report(self) -> None:
        if self.unpacked:
            log.info("%s: reading %s.", self.place, summary(self.unpacked))
        names = sorted(self.passed_over, key=lambda name: (not self.passed_over[name], name))
        if any(self.passed_over.values()):
            other = "" if self.input_format else "; an unusual extension then needs --input-format"
            log.warning("%s: passed over %s. To read such a file, name it%s.", self.place, summary(names), other)
        elif names:
            log.info("%s: passed over %s.", self.place, summary(names))

    def _is_archive(self, name: str) -> bool:
        """Whether its members are to be listed."""
        asked = self.members is not None and filenames.may_be_tar(name)
        return filenames.is_zip(name) or filenames.is_tar(name) or asked

    def _with_format(self, file: InputFile, name: str, glob: Glob | None, opener: Opener) -> InputFile:
        """Its kind stays "" if nothing tells it. `glob` is None for a file that was named."""
        extension, compression = filenames.extensions(name)
        file = replace(file, compression=compression)
        if filenames.is_tar(name) or (filenames.may_be_tar(name) and self.looks_for_tars):
            if first := archives.first_member(file, opener, self.input_format):
                kind, member = first
                if (posixpath.basename(member.name), member.size) not in self.loose:
                    return replace(file, kind=kind, whole_tar=True)
                if file.member is not None:
                    raise InputError(
                        f"{file.label} seems to lie unpacked here. Name only the archive, or only the rest."
                    )
                return replace(file, kind=_TO_LIST)
            # Thousands of `part-00000.gz` in a bucket would each take a request. Their reader refuses a tar.
            self.looks_for_tars = not self.input_format
        if filenames.is_tar(name) or filenames.is_zip(name):
            return file
        asked = filenames.ON_REQUEST.get(extension) if glob is None or glob.asks_for(extension) else None
        return replace(file, kind=self.input_format or asked or filenames.KINDS.get(extension, ""))

    def _insist(self, file: InputFile, name: str, opener: Opener) -> InputFile:
        if (file := self._with_format(file, name, None, opener)).kind:
            return file
        if signature := signatures.identify(archives.head_of(file, opener)):
            raise signature.refusal(file.label)
        kinds = ", ".join(sorted(set(filenames.KINDS.values())))
        advice = "Markup such as XML is not plain text: extract its text first."
        if name.endswith((".yaml", ".yml")):
            advice = "If it is a recipe, put --recipe before it."
        raise InputError(
            f"{file.label}: its extension does not tell its format. If it is one of {kinds}, set --input-format. "
            + advice
        )

    def _consider(self, file: InputFile, path: str, label: str, glob: Glob, opener: Opener) -> list[InputFile]:
        name = posixpath.basename(path)
        if filenames.is_clutter(name):
            ours = path.removesuffix(name) in self.counted
            self.pass_over(label, may_be_data=filenames.is_doubtful_clutter(name) and not ours)
        elif (file := self._with_format(file, name, glob, opener)).kind:
            return [file]
        else:
            self.pass_over(label, may_be_data=True)
        return []

    def _archive(self, entry: Entry, name: str, label: str) -> list[InputFile]:
        is_zip = filenames.is_zip(name)
        members = archives.zip_members(entry) if is_zip else archives.tar_members(entry, filenames.extensions(name)[1])
        wanted, place = self.members or "", storage.redact(entry.url)
        for member in members:
            self.tables.note(f"{place}/{member}")
        with Opener() as opener:
            files = self._among(entry, members, wanted if is_zip else wanted.removeprefix("./"), label, opener)
        for file in files:
            if members[file.member or ""].encrypted:
                raise InputError(f"{file.label} is encrypted. Unpack the zip first.")
        if not self.members:
            self.unpacked += [f"{label}{file.member}" for file in files]
        return files

    def _among(
        self, entry: Entry, members: dict[str, archives.ListedMember], wanted: str, label: str, opener: Opener
    ) -> list[InputFile]:
        if wanted in members and members[wanted].is_file:
            return [self._insist(members[wanted].file, wanted, opener)]
        glob = Glob(wanted, {part for name in members if "[" in name for part in name.split("/")})
        matched = list(filter(glob.matches, members))
        if wanted and not matched:
            place = storage.redact(entry.url)
            raise InputError(f"{place} has no member {wanted!r}. Choose from: {summary(sorted(members))}.")
        files, caches = [], copies.caches_among(matched) | copies.crawls_among(matched)
        for name in matched:
            if any(glob.hides(part) for part in name.split("/") if part != "."):
                self.pass_over(label + name)
            elif not members[name].is_file:
                self.pass_over(f"{label}{name} (a link)")
            elif name in caches:
                self.pass_over(label + name, may_be_data=True)
            else:
                files += self._consider(members[name].file, name, label + name, glob, opener)
        self.tables.check(files, named=False)
        return files
