"""The text of a dataset card. It quotes no document, and names no folder of the machine that made it."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import asdict

from corpusio import storage
from corpusio.formats import FORMATS
from corpusio.manifests.counts import counts_of
from corpusio.manifests.manifest import INDEX_FOLDER, MANIFEST, RECIPE, TOKENIZER_FOLDER, Layout, Manifest
from corpusio.messages.phrases import summary
from corpusio.messages.redaction import redact_text
from corpusio.settings.jobs import PrepareSettings, Reading
from corpusio.settings.options import Group, Option, options_of
from corpusio.sharing.header import loaded_format

_USUAL_LENGTH = 1024


def _code(text: object) -> str:
    """A user's text, as a span in which Markdown and HTML mean nothing."""
    line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in redact_text(str(text)))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def _place(location: str) -> str:
    is_public = storage.is_read_only(location) or (storage.is_local(location) and not location.startswith("/"))
    return _code(location if is_public else posixpath.basename(location))


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        spelled = (cell.replace("|", r"\|") if isinstance(cell, str) else f"{cell:,}" for cell in cells)
        return f"| {' | '.join(spelled)} |"

    return "\n".join([line(heads), "|-" * len(heads) + "|", *map(line, rows)])


def _loading(manifest: Manifest) -> Iterator[str]:
    layout, format = manifest.layout, loaded_format(manifest)
    split = manifest.splits[0] if manifest.splits else "train"
    lines = ["folder = os.getcwd()  # or wherever this folder is"]
    imports = ["import os", ""]
    if format:
        imports.append("import datasets")
        lines.append(f'dataset = datasets.load_dataset(folder, split="{split}")  # the {format} shards')
    if layout and any(FORMATS[name].holds_ids for name in layout.formats):
        imports.append("import tokenloom")
        length = layout.pack or _USUAL_LENGTH
        lines.append(f'loader = tokenloom.Loader(folder, split="{split}", sequence_length={length}, batch_size=8)')
    if len(lines) > 1:
        yield "## Loading"
        yield "\n".join(["```python", *imports, "", *lines, "```"])
    if layout:
        yield _table(["Folder", "Is read by"], ((_code(f"{name}/"), FORMATS[name].readers) for name in layout.formats))


def _counts(manifest: Manifest) -> str:
    if not manifest.layout:
        rows = Counter[str]()
        for shard in manifest.shards:
            rows[shard.name] += shard.examples
        return _table(["Source", "Rows"], ((_code(each.name), rows[each.name]) for each in manifest.sources))
    units = ["documents", "bytes", "chars", "words", *["tokens"] * bool(manifest.tokenizer)]
    units += ["trained_tokens"] * manifest.layout.masks_text
    lines = [
        [split, name, *(asdict(counts)[unit] for unit in units)]
        for split, own in counts_of(manifest).splits.items()
        for name, counts in [*((_code(name), each) for name, each in own.sources.items()), ("total", own.totals)]
    ]
    return _table(["Split", "Source", *(unit.replace("_", " ").capitalize() for unit in units)], lines)


def _sources(settings: Reading, manifest: Manifest) -> str:
    known, rows = {source.name: source for source in settings.sources}, []
    for account in manifest.sources:
        origin = "a Beam pipeline"
        if source := known.get(account.name):
            details = {"config": source.config, "split": source.split, "commit": account.commit}
            origin = summary([_place(each) for each in source.path or [source.dataset or ""]])
            origin += "".join(f", {word} {_code(value)}" for word, value in details.items() if value)
        rows.append([_code(account.name), origin, account.rows.read])
    return _table(["Source", "From", "Rows read"], rows)


def _value(option: Option, value: object) -> str:
    """A step's options are left to the recipe."""
    if not isinstance(value, tuple):
        return "on" if value is True else _code(value)
    if option.kind in ("steps", "sources"):
        return ", ".join(_code(each.name) for each in value)
    return ", ".join(map(_place if option.kind == "location" else _code, value))


def _cleaning(settings: Reading, manifest: Manifest) -> Iterator[str]:
    idle = (
        {"decontaminate_validation"}
        if isinstance(settings, PrepareSettings) and not settings.protects_validation
        else ()
    )
    used = [
        [owner, _code(option.flag), _value(option, value)]
        for owner, own in [("all", settings), *((_code(source.name), source) for source in settings.sources)]
        for name, option in options_of(type(own)).items()
        if option.group is Group.CLEANING and name not in idle and (value := getattr(own, name))
    ]
    yield _table(["Source", "Setting", "Value"], used) if used else "No filter or deduplication was asked for."
    left_out = []
    with_steps = {source.name for source in settings.sources if source.steps}
    for account in manifest.sources:
        reasons = Counter(account.rows.filtered_by) + Counter(rejected=account.rows.rejected)
        reasons += Counter(empty=account.rows.empty * bool(manifest.layout or account.name in with_steps))
        reasons = sum((Counter(split.dropped) for split in account.splits.values()), reasons)
        left_out += [[_code(account.name), _code(reason), count] for reason, count in sorted(reasons.items())]
    if left_out:
        yield _table(["Source", "Left out as", "Rows"], left_out)


def _tokenizer(manifest: Manifest, layout: Layout) -> Iterator[str]:
    if used := manifest.tokenizer:
        yield "## Tokenizer"
        yield f"{_place(used.name)}, in `{TOKENIZER_FOLDER}/`. Its `tokenizer.json` has SHA-256 `{used.sha256}`."
        ids = {"Before each document": layout.prefix, "After each document": layout.suffix}
        ids |= {f"Padding, in rows of {layout.pack} tokens": (layout.pad_id or 0,)} if layout.pack else {}
        if rows := [[where, str(own[0])] for where, own in ids.items() if own]:
            yield _table(["Where", "Token id"], rows)


def card_of(settings: Reading, manifest: Manifest) -> str:
    parts = [f"# {_code(settings.name)}" if settings.name else "# Exported text"]
    parts.append(f"Written by Tokenloom. `tokenloom verify FOLDER` checks each shard against `{MANIFEST}`.")
    if settings.sources:
        parts[-1] += f" `tokenloom {manifest.kind} --recipe {RECIPE} --output FOLDER` makes it again."
    if manifest.layout:
        parts[-1] += f" Copy the hidden `{INDEX_FOLDER}/` too, to check it, trace its documents or continue it."
    parts += [*_loading(manifest), "## Counts", _counts(manifest), "## Sources", _sources(settings, manifest)]
    if isinstance(settings, PrepareSettings) and settings.after:
        parts.append(f"It continues {_place(settings.after)}.")
    parts += ["## Cleaning", *_cleaning(settings, manifest)]
    return "\n\n".join([*parts, *(_tokenizer(manifest, manifest.layout) if manifest.layout else ())]) + "\n"
