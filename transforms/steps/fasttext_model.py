"""A fastText classifier's file. It holds only words and numbers, so loading it runs no code."""

import io
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, BinaryIO

from corpusio import storage
from corpusio.messages.errors import InputError, StorageError, UsageError
from corpusio.messages.extras import how_to_install
from corpusio.sources.signatures import refuse_pointer
from corpusio.storage import Entry
from corpusio.storage.local import explained

SUFFIXES = (".bin", ".ftz")
PREFIX = "__label__"
_MAGIC, _SUPERVISED = 793712314, 3
_AFTER_WORD = 10  # bytes: a zero, its count and its type
_CENTROIDS = 256


def _read(stream: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(f"<{layout}", stream.read(struct.calcsize(f"<{layout}")))


def _skip(stream: BinaryIO, size: int) -> None:
    if not 0 <= size < 1 << 40:
        raise EOFError
    stream.seek(size, io.SEEK_CUR)


def _labels_among(stream: BinaryIO, words: int) -> Iterator[str]:
    data, at = b"", 0
    for _ in range(words):
        while not 0 <= (end := data.find(b"\0", at)) <= len(data) - _AFTER_WORD:
            if not (more := stream.read(1 << 20)):
                raise EOFError
            data, at = data[at:] + more, 0
        if data[end + _AFTER_WORD - 1]:
            yield data[at:end].decode(errors="replace").removeprefix(PREFIX)
        at = end + _AFTER_WORD
    stream.seek(at - len(data), io.SEEK_CUR)


def _skip_matrix(stream: BinaryIO, is_quantized: int) -> None:
    if not is_quantized:
        rows, columns = _read(stream, "qq")
        _skip(stream, 4 * rows * columns)
        return
    has_norms, rows, _, codes = _read(stream, "?qqi")
    for size in (codes, rows)[: 1 + has_norms]:
        _skip(stream, size)
        _skip(stream, 4 * _CENTROIDS * _read(stream, "4i")[0])


@lru_cache(maxsize=8)
def labels_of(file: Entry) -> list[str]:
    """Without loading it. This also refuses a file that is cut short, on which fastText hangs or answers wrongly."""
    place = storage.redact(file.url)
    if find_spec("fasttext") is None:
        raise UsageError(f"{place} needs the fastText library. {how_to_install('fasttext')}")
    with storage.open(file) as stream:
        refuse_pointer(place, head := stream.read(1024))
        if not head.startswith(struct.pack("<i", _MAGIC)):
            raise InputError(f"{place} is not a fastText model. Give the .bin or .ftz file that fastText saved.")
        stream.seek(0)
        try:
            kind, words, pruned = _read(stream, "36xi24xi16xq")
            labels = list(_labels_among(stream, words))
            _skip(stream, 8 * max(pruned, 0))
            _skip_matrix(stream, is_quantized := _read(stream, "?")[0])
            _skip_matrix(stream, _read(stream, "?")[0] and is_quantized)
            if stream.tell() > file.size:
                raise EOFError
        except (EOFError, struct.error):
            raise InputError(f"{place}: this fastText model is cut short or damaged. Fetch it again.") from None
    if kind != _SUPERVISED:
        raise InputError(f"{place} holds word vectors. Give a classifier, as `train_supervised` makes.")
    return labels


@contextmanager
def _on_disk(file: Entry) -> Iterator[str]:
    if storage.is_local(file.url):
        yield file.url
    elif storage.scheme(file.url) == "hf":  # its cache serves a machine's other workers, and later jobs
        from huggingface_hub import hf_hub_download

        from corpusio.storage import hf, remote

        kind, repo, revision, name = hf.parse(file.url)
        try:
            path = hf_hub_download(repo, name, repo_type=kind[:-1], revision=revision, user_agent=remote.user_agent())
        except Exception as error:
            raise StorageError(
                f"{file.url}: cannot fetch it ({type(error).__name__}). Check the connection and the space in HF_HOME."
            ) from None
        yield path
    else:
        with explained("write to", tempfile.gettempdir()), tempfile.NamedTemporaryFile() as copy:
            with storage.open(file) as stream:
                shutil.copyfileobj(stream, copy)
            copy.flush()
            yield copy.name


@lru_cache(maxsize=8)
def _loaded(file: Entry) -> Any:
    try:
        import fasttext
    except ImportError:
        raise UsageError(f"A worker lacks the fastText library. {how_to_install('fasttext')}") from None
    with _on_disk(file) as path:
        try:
            return fasttext.load_model(path)
        except (ValueError, MemoryError) as error:
            raise InputError(f"{storage.redact(file.url)}: fastText cannot load it ({error}).") from None


def predict(file: Entry, text: str, most: int = -1) -> dict[str, float]:
    """The probabilities of its likeliest labels, best first."""
    line = text.replace("\n", " ").replace("</s>", " ")  # it would read no further than either
    labels, scores = _loaded(file).predict(line, k=most, on_unicode_error="replace")
    return {
        label.removeprefix(PREFIX): min(round(float(score), 6), 1.0)
        for label, score in zip(labels, scores, strict=True)
    }
