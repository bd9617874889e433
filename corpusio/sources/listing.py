"""From the files, folders, globs and URLs that a user names to the files of data, pinned and in reading order."""

import logging
import os
import posixpath
import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from corpusio import storage
from corpusio.folders.opening import find_manifest
from corpusio.manifests.manifest import COUNT_SETTINGS, COUNT_TOKENIZERS, JOURNAL, MANIFEST, RECIPE, Manifest
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import TEXT_FORMAT
from corpusio.settings.source import Source
from corpusio.sources import copies, crawls, dataset_folders, filenames, hub, outputs
from corpusio.sources.data_files import Chooser
from corpusio.sources.filenames import DATASET_DICT, DATASET_STATE, Glob
from corpusio.sources.files import InputFile, Listing
from corpusio.storage import Entry, hf

log = logging.getLogger("tokenloom")

_MEMBERS = re.compile(r"(.*?\.(?:zip|tar|t?(?:gz|xz|bz2?|zstd?))(?:\?.*?)?)::(.*)", re.IGNORECASE | re.DOTALL)
_DESCRIPTIONS = {MANIFEST, JOURNAL, DATASET_DICT, DATASET_STATE}


def list_source(source: Source, *, exclude: tuple[str, ...] = (), default_split: str = "train") -> Listing:
    """A source's files. `exclude` holds the job's own files and folders, which no folder or glob takes in."""
    paths = source.path
    if source.dataset is not None:
        if paths:
            raise UsageError(f"{source.dataset}: a source has either paths or a dataset. Give one of them.")
        if (folder := _folder_to_list(source.dataset)) is None:
            return copies.without_copies(hub.list_dataset(source, exclude=exclude))
        paths = (folder,)
    if not paths:
        raise UsageError("There is no input. Give a file, folder, glob or URL, or --dataset.")
    if source.config is not None:
        raise _cannot_apply("config", paths, "a dataset with configurations")
    if source.revision is not None and not any(storage.scheme(path) == "hf" for path in paths):
        raise _cannot_apply("revision", paths, "a dataset on the Hub")
    manifests = outputs.Manifests(default_split == "validation")
    return copies.without_copies(_Lister(source, exclude, default_split, manifests).run(paths))


def locations_of(source: Source) -> tuple[str, ...]:
    """Its paths or, for a dataset, where that would be as a folder."""
    return (storage.absolute(source.dataset),) if source.dataset else source.path


def _cannot_apply(option: str, paths: tuple[str, ...], use: str) -> UsageError:
    return UsageError(f"{storage.redact(paths[0])}: --{option} applies only to {use}. Leave it out.")


def _no_data(path: str, source: Source) -> InputError:
    other = "" if source.input_format else " If its data has an unusual extension, name that and set --input-format."
    return InputError(f"{storage.redact(path)} holds no data files. Check the path.{other}")


def _folder_to_list(dataset: str) -> str | None:
    """Where `dataset` is, if it is a folder that describes itself: `load_dataset` would misread those."""
    folder = storage.absolute(dataset)
    if not storage.is_local(folder):
        return None if storage.scheme(folder) == "hf" else folder
    found = any(storage.stat(storage.join(folder, name)) for name in _DESCRIPTIONS - {MANIFEST})
    return folder if found or find_manifest(folder) else None


@dataclass
class _Output:
    """A folder that Tokenloom wrote. Whether to read it is known only once everything else is listed."""

    folder: str
    manifest: Manifest
    files: dict[str, Entry]
    nested: bool
    chosen: list[InputFile] | None = None  # by a glob, in place of the manifest's shards


@dataclass
class _Lister:
    source: Source
    exclude: tuple[str, ...]
    default_split: str
    manifests: outputs.Manifests
    split_applied: bool = False
    real_folders: dict[str, str] = field(default_factory=dict)
    tables: copies.Tables = field(default_factory=copies.Tables)

    def run(self, paths: tuple[str, ...]) -> Listing:
        paths = tuple(hf.pin(path, self.source.revision) if storage.scheme(path) == "hf" else path for path in paths)
        items = [item for path in dict.fromkeys(paths) for item in self._find(path)]
        nested = any(isinstance(item, _Output) and item.nested for item in items)
        present = self._marks(items if nested else [])
        unique: dict[tuple[str, str | None], InputFile] = {}
        for item in items:
            for file in self._shards(item, present) if isinstance(item, _Output) else [item]:
                unique.setdefault((self._real(file.entry.url), file.member), file)
        if not unique:
            raise _no_data(paths[0], self.source)
        for file in unique.values():
            if not file.label.isascii() and re.search("[\ud800-\udfff]", file.label):
                raise InputError(f"{file.label!a}: its name is not UTF-8, so no manifest could record it. Rename it.")
        if self.source.split is not None and not self.split_applied:
            raise _cannot_apply("split", paths, "a dataset or a prepared folder")
        self.tables.check(unique.values(), named=True)
        files = [self.manifests.applied(file, real) for (real, _), file in unique.items()]
        commits = {hf.parse(path).revision for path in paths if storage.scheme(path) == "hf"}
        return Listing(files, commits.pop() if len(commits) == 1 else None)

    def _find(self, path: str) -> list[InputFile | _Output]:
        location, members = named.groups() if (named := _MEMBERS.fullmatch(path)) else (path, None)
        chooser = Chooser(storage.redact(location), self.source.input_format, self.tables, members)
        items: list[InputFile | _Output]
        if entry := storage.stat(location):
            entries = crawls.listed_files(entry) if crawls.is_listing(entry.url) else [entry]
            items = [file for each in entries for file in chooser.named(each)]
        else:
            root, pattern = _split_glob(location)
            if not pattern and root.endswith(f"/{TEXT_FORMAT}") and self.manifests.find(posixpath.dirname(root)):
                root = posixpath.dirname(root)  # or both splits would be read as one
            items = self._search(root, pattern, chooser)
            self.tables.check((item for item in items if isinstance(item, InputFile)), named=False)
        chooser.report()
        if not items:
            raise _no_data(path, self.source)
        return items

    def _search(self, root: str, pattern: str, chooser: Chooser) -> list[InputFile | _Output]:
        files, glob = self._walk(root, pattern, chooser)
        paths = sorted(files)
        matched = [path for path in paths if glob.matches(path)]
        if not matched and not chooser.passed_over:
            problem = "matches no file" if pattern else "is empty" if os.path.isdir(root) else "does not exist"
            raise InputError(f"{chooser.place} {problem}. Check the path.")

        items: dict[str, list[InputFile | _Output]] = {}
        taken: set[str] = set()
        markers = [posixpath.split(path) for path in paths if posixpath.basename(path) in _DESCRIPTIONS]
        for folder in sorted({folder for folder, _ in markers}):  # outer folders first
            prefix = folder and folder + "/"
            inside = paths[bisect_left(paths, prefix) : bisect_left(paths, folder + "0") if folder else None]
            if inside[0] in taken or not any(map(glob.matches, inside)):
                continue
            held = {path.removeprefix(prefix): files[path] for path in inside}
            url = storage.join(root, folder) if folder else root
            if (found := self._described(url, prefix, held, glob, chooser)) is not None:
                items[prefix] = found
                taken.update(inside)
        caches = copies.caches_among(matched) | copies.crawls_among(matched)
        chooser.loose = {(posixpath.basename(path), files[path].size) for path in matched}
        for path in matched:
            if path in caches and path not in taken:
                chooser.pass_over(path, may_be_data=True)
            elif path not in taken:
                items[path] = [*chooser.found(files[path], path, glob)]
        return [item for path in sorted(items) for item in items[path]]

    def _walk(self, root: str, pattern: str, chooser: Chooser) -> tuple[dict[str, Entry], Glob]:
        """The files below `root` by relative path, less hidden ones and the job's own, and the pattern over them."""
        glob, start = Glob(pattern), len(storage.join(root, ""))
        barred = tuple(storage.join(self._real(f), "") for f in self.exclude if not storage.is_within(root, f))

        def visible(path: str, wanted: bool) -> bool:
            names = path.split("/")
            hidden = next((depth for depth, name in enumerate(names, 1) if glob.hides(name)), 0)
            if hidden and wanted:
                chooser.pass_over("/".join(names[:hidden]))
            return not hidden

        def enter(url: str) -> bool:
            self.tables.note(url)
            outside = not storage.join(self._real(url), "").startswith(barred)
            return outside and glob.may_match_below(url[start:]) and visible(url[start:], glob.matches(url[start:]))

        files = {}
        for entry in storage.walk(root, enter):
            parent, name = posixpath.split(path := entry.url[start:])
            self.tables.note(entry.url)
            if barred and storage.join(self._real(entry.url), "").startswith(barred):
                continue
            if visible(parent, False) if name == JOURNAL else visible(path, glob.matches(path)):
                files[path] = entry

        counts = [path.removesuffix(COUNT_SETTINGS) for path in files if posixpath.basename(path) == COUNT_SETTINGS]
        saved = tuple(f"{folder}{COUNT_TOKENIZERS}/" for folder in counts)
        chooser.counted.update(counts)
        files = {path: entry for path, entry in files.items() if not path.startswith(saved)}
        return files, Glob(pattern, {name for path in files if "[" in path for name in path.split("/")})

    def _described(
        self, folder: str, prefix: str, files: dict[str, Entry], glob: Glob, chooser: Chooser
    ) -> list[InputFile | _Output] | None:
        """What a folder says of its own data, or None. A glob that leaves out the description picks for itself."""
        if MANIFEST in files and (manifest := self.manifests.find(folder)):
            output = _Output(folder, manifest, files, nested=bool(prefix))
            if not glob.matches(prefix + MANIFEST):
                no_data = {RECIPE, *(file.path for file in manifest.evidence)}
                picked = [path for path in files if glob.matches(prefix + path) and path not in no_data]
                output.chosen = [file for path in picked for file in chooser.found(files[path], prefix + path, glob)]
            return [output]
        if JOURNAL in files:
            raise outputs.unfinished(folder)
        if any(name in files and glob.matches(prefix + name) for name in (DATASET_DICT, DATASET_STATE)):
            saved = dataset_folders.saved_dataset(folder, files, self.source.split, self.default_split)
            self.split_applied |= saved is not None
            return None if saved is None else [*saved]
        return None

    def _marks(self, items: list[InputFile | _Output]) -> Counter[object]:
        entries = {e for item in items for e in (item.files.values() if isinstance(item, _Output) else [item.entry])}
        return Counter(key for entry in entries for key in self._keys(storage.redact(entry.url), entry.version))

    def _keys(self, label: str, version: str) -> set[object]:
        """A file is known by its place, and by its name and version, which outlast a move."""
        url = named[1] if (named := _MEMBERS.fullmatch(label)) else label
        return {self._real(hub.unpinned(url)), (posixpath.basename(url), version)}

    def _shards(self, output: _Output, present: Counter[object]) -> list[InputFile]:
        inputs = (file for source in output.manifest.sources for file in source.inputs)
        own = self._marks([output] if output.nested else [])
        keys = (key for file in inputs for key in self._keys(file.url, file.version))
        if output.nested and any(present[key] > own[key] for key in keys):
            log.info("%s: passed over, since Tokenloom made it from files that are being read.", output.folder)
            return []
        if output.chosen is not None:
            return output.chosen
        self.split_applied |= output.manifest.kind == "prepare"
        return outputs.text_shards(
            output.folder, output.manifest, output.files, self.source.split or self.default_split
        )

    def _real(self, url: str) -> str:
        """The one name of a file that links give several."""
        if not url.startswith("/"):
            return url
        if os.path.islink(url):
            return os.path.realpath(url)
        folder, name = os.path.split(url)
        if folder not in self.real_folders:
            self.real_folders[folder] = os.path.realpath(folder)
        return os.path.join(self.real_folders[folder], name)


def _split_glob(location: str) -> tuple[str, str]:
    """The folder to search, and the pattern below it. A folder that exists is not a pattern, whatever its name."""
    if storage.is_web(location):
        return location, ""
    parts = location.split("/")
    for depth, part in enumerate(parts):
        if filenames.has_wildcard(part) and not storage.is_folder("/".join(parts[: depth + 1])):
            return "/".join(parts[:depth]) or "/", "/".join(parts[depth:])
    return location, ""
