"""Whatever `datasets` loads, as files pinned to a commit. `datasets` finds the files; it runs no dataset's code."""

import dataclasses
import glob
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from corpusio import storage
from corpusio.errors import InputError, StorageError, TokenloomError, UsageError
from corpusio.sources import filenames
from corpusio.sources.dataset_folders import choose_split, summary
from corpusio.sources.records import InputFile, Listing
from corpusio.sources.source import Source
from corpusio.storage import Entry, hf

if TYPE_CHECKING:
    import pyarrow

_OWN_KINDS = {"parquet": {"parquet"}, "arrow": {"arrow"}, "json": {"json", "jsonl"}, "csv": {"csv", "tsv"}}
_NOT_OPTIONS = {"name", "version", "description", "data_dir", "data_files"}
_BATCH_ROWS = 1000


def unpinned(url: str) -> str:
    """A file's name across commits. Any URL but the Hub's is returned as it is."""
    return hf.parse(url)._replace(revision=None).url if url.startswith("hf://") else url


def list_dataset(source: Source, *, exclude: tuple[str, ...] = ()) -> Listing:
    """The data files of a split of `source.dataset`, in the order in which `datasets` reads them."""
    name, commit = _resolve(source)
    with _explained(name):
        import datasets

        try:
            builder = datasets.load_dataset_builder(name, source.config, revision=commit)
        except ValueError:
            configs = datasets.get_dataset_config_names(name, revision=commit)
            if source.config in configs or (source.config is None and len(configs) < 2):
                raise
            problem = f"has no configuration {source.config!r}" if source.config else "has several configurations"
            raise InputError(f"{name} {problem}. Set --config to one of: {summary(configs, 40)}.") from None

    splits = {str(split): files for split, files in builder.config.data_files.items()}
    urls = list(dict.fromkeys(splits[choose_split(name, source.split, list(splits))]))
    barred = [folder for folder in exclude if not commit and not storage.is_within(name, folder)]
    urls = [url for url in urls if not any(storage.is_within(url, folder) for folder in barred)]
    if not urls:
        raise InputError(f"{name} holds no data files for this split. Check --config and --split.")
    return Listing([_input_file(entry, builder, source) for entry in _entries(urls)], commit)


def _resolve(source: Source) -> tuple[str, str | None]:
    """The dataset's folder, or its name on the Hub and the commit to read."""
    name = source.dataset or ""
    if os.path.isdir(folder := storage.absolute(name)):
        if source.revision is not None:
            raise UsageError(f"{name}: --revision applies only to a dataset on the Hub. Leave it out.")
        return folder, None
    if name.startswith(("/", ".", "~")) or os.path.exists(folder):
        raise InputError(f"{name} is not a folder. Check the path; a file is given as INPUT, without --dataset.")
    url = name if name.startswith("hf://") else f"hf://datasets/{name}"
    if hf.parse(url).path:
        raise InputError(f"{name} is neither a folder nor a name on the Hub, such as OWNER/NAME. Check it.")
    place = hf.parse(hf.pin(url, source.revision))
    return place.repo, place.revision


def _entries(urls: list[str]) -> list[Entry]:
    """Sizes and versions: on the Hub, from one listing of the folder that holds them all."""
    listed: dict[str, Entry] = {}
    if on_hub := [hf.parse(url) for url in urls if url.startswith("hf://")]:
        folder = posixpath.commonpath([posixpath.dirname(place.path) for place in on_hub])
        listed = {entry.url: entry for entry in storage.walk(on_hub[0]._replace(path=folder).url)}
    entries = []
    for url in urls:
        if (entry := listed.get(url) or storage.stat(url)) is None:
            raise InputError(f"{storage.redact(url)} belongs to the dataset but is missing. Try another revision.")
        entries.append(entry)
    return entries


def _input_file(entry: Entry, builder: Any, source: Source) -> InputFile:
    """Our own readers take a file when the dataset sets no option that would make `datasets` read it otherwise."""
    extension, compression = filenames.extensions(filenames.base_name(entry.url))
    if source.input_format:
        return InputFile(entry, source.input_format, compression)
    kind = filenames.KINDS.get(extension, "")
    defaults = {field.name: field.default for field in dataclasses.fields(builder.config)}
    defaults.update({"sep": "\t"} if kind == "tsv" else {})
    plain = all(getattr(builder.config, name) == defaults[name] for name in defaults.keys() - _NOT_OPTIONS)
    if plain and kind in _OWN_KINDS.get(builder.info.builder_name, ()):
        return InputFile(entry, kind, compression)
    return InputFile(entry, "datasets")


def stream_rows(source: Source, file: InputFile) -> Iterator["pyarrow.Table"]:
    """The rows of one listed file of kind "datasets", at the commit in its URL."""
    url = file.entry.url
    local = storage.is_local(url)
    name, commit = _resolve(source) if not url.startswith("hf://") else hf.parse(url)[1:3]
    # Opening a local file checks that it is still the one listed; on the Hub, the commit sees to that.
    with storage.open(file.entry) if local else nullcontext(), _explained(file.label):
        import datasets

        rows = datasets.load_dataset(
            name, source.config, data_files={"train": glob.escape(url)}, split="train", revision=commit, streaming=True
        )
        yield from rows.with_format("arrow").iter(_BATCH_ROWS)


@contextmanager
def _explained(place: str) -> Iterator[None]:
    """Keep `datasets` quiet, and turn whatever it raises into one line."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or every file read would count as a download
    bars = datasets.is_progress_bar_enabled()
    datasets.disable_progress_bars()
    try:
        yield
    except TokenloomError:
        raise
    except Exception as error:
        problem = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        if "scripts are no longer supported" in problem:
            raise InputError(
                f"{place} is built by a script, and Tokenloom runs no dataset's code. "
                "Name its data files instead, such as the Hub's Parquet copy at revision refs/convert/parquet."
            ) from None
        if "gated" in problem:
            raise StorageError(f"{place} is gated. Ask for access on its Hub page, and set HF_TOKEN.") from None
        raise InputError(f"{place}: `datasets` cannot read it ({problem}). Check it with load_dataset.") from error
    finally:
        if bars:
            datasets.enable_progress_bars()
