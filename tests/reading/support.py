"""Files on disk, read as a driver would read them."""

import io
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from corpusio import storage
from corpusio.readers import most_parts
from corpusio.readers.pieces import plan_pieces
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Piece, Slice
from corpusio.sources.listing import list_source
from pipelines.export.rows import json_lines
from transforms.reading import read_piece, rejected
from transforms.steps.checks import check_source

COMPRESSIONS = {"gz": "gzip", "zst": "zstd", "bz2": "bzip2", "xz": "xz"}


def listed(path):
    _, kind, *packing = Path(path).name.split(".")
    compression = COMPRESSIONS[packing[0]] if packing else None
    return InputFile(storage.stat(str(path)), "text" if kind == "txt" else kind, compression)


def source_of(where=None, **settings):
    return Source(where=() if where is None else (where,), **settings)


def read_path(*paths, **settings):
    """The texts of whatever a user might name, listed and cut into pieces as a job would."""
    check_source(source := source_of(path=tuple(map(str, paths)), **settings))
    pieces = plan_pieces(source, list_source(source).files)
    return [text for piece in pieces for batch in read_piece(source, piece, keep_empty=True) for text in batch["text"]]


def tar_of(members, mode="w", **options):
    """From names to contents. A TarInfo in place of the content is added as it is."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode, **options) as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            info = data if isinstance(data, tarfile.TarInfo) else tarfile.TarInfo()
            info.name, info.size = name, 0 if info is data else len(data)
            archive.addfile(info, None if info is data else io.BytesIO(data))
    return out.getvalue()


def read_files(files, *, parts=1, keep_rows=False, **settings):
    """Everything that the files yield, with absolute line numbers."""
    source = source_of(**settings)
    check_source(source)
    pieces = [Piece(tuple(Slice(file, ordinal) for ordinal, file in enumerate(files)))]
    if parts > 1:
        (file,) = files
        parts = min(parts, most_parts(source, file))
        pieces = [Piece((Slice(file, 0, part, parts),)) for part in range(parts)]
    result = SimpleNamespace(
        texts=[], lines=[], ids=[], rows=[], rejected=[], batches=[], slices=sum(len(p.slices) for p in pieces)
    )
    before = 0
    for piece in pieces:
        last_line = 0
        for batch in read_piece(source, piece, None if keep_rows else (), keep_empty=True):
            offset = before if batch.cursor.start else 0
            result.texts += batch["text"]
            result.lines += [offset + line for line in batch["line"]]
            result.ids += batch.columns.get("id", [])
            result.rows += json_lines(source, batch)[0] if keep_rows else []
            result.rejected += [(offset + line, bad.reason) for line, bad in rejected(batch)]
            result.batches.append(replace(batch, dropped=()))
            last_line = batch.cursor.last_line
        before += last_line
    assert len(result.lines) == len(result.texts)
    assert len(result.rows) == (len(result.texts) if keep_rows else 0)
    return result
