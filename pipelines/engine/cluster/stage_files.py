"""How a stage reaches a cluster's workers, and its results or error the driver: as files in scratch."""

import hashlib
import io
import os
import pickle
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import msgspec

from corpusio import storage, tuning
from corpusio.messages import errors
from corpusio.messages.errors import TokenloomError, UsageError
from pipelines.engine.ahead import fetched
from pipelines.engine.cluster.secret import adopt_token
from pipelines.engine.scratch import DECIDE_BYTES, code_hash, remove_scratch
from pipelines.engine.stage import Done, Stage, decoded

_MOST_LIGHT_BUNDLES = 1 << 10  # their tasks are short, and their results may each be a histogram


def refuse_credentials(url: str) -> None:
    if storage.has_secret(url):
        raise UsageError(
            f"{storage.redact(url)}: its password or query may be a credential, and a cluster's jobs are stored where "
            "others can read them. Copy the file to a bucket, or use the local runner."
        )


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> None:
        """Sees every object, so also the URLs in settings that no task reads."""
        if type(value) is str and value[:4].lower() == "http":
            refuse_credentials(value)


@dataclass(frozen=True)
class Posted:
    """A stage in scratch. This is all of it that enters the job's graph.

    Its tasks go out in *bundles* of neighbours, each of which delivers one file of results.
    """

    folder: str
    key: str
    sha256: str
    bundles: int
    versions: tuple[tuple[str, str], ...]
    code: str
    secret: str | None  # the name of the one that holds HF_TOKEN
    paths: tuple[tuple[str, str], ...]  # local files that a worker must see, each with the path that it stands for

    def _url(self, kind: str) -> str:
        return storage.join(self.folder, f"{self.key}.{kind}")

    def open(self) -> Stage:
        """On a worker."""
        try:
            return _load(self)
        except TokenloomError as error:
            self.send("error", error)
            raise

    def tasks(self, stage: Stage, bundle: int) -> range:
        return range(len(stage.tasks) * bundle // self.bundles, len(stage.tasks) * (bundle + 1) // self.bundles)

    def send(self, event: str, value: Any) -> None:
        """On a worker. An error is a file, since each runner wraps and cuts an exception's text in its own way."""
        if event == "error" and (not storage.is_local(self.folder) or os.path.isdir(self.folder)):
            with suppress(TokenloomError):  # storage itself may be the trouble
                storage.write(self.folder, f"{self.key}.error", msgspec.json.encode([type(value).__name__, str(value)]))

    def deliver(self, bundle: int, results: list[Done]) -> None:
        """On a worker."""
        storage.write(self._url("results"), str(bundle), msgspec.msgpack.encode(results))

    def delivered(self) -> Iterator[int]:
        names = (entry.url.rpartition("/")[2] for entry in storage.walk(self._url("results")))
        return map(int, filter(str.isdigit, names))

    def results(self, stage: Stage) -> list[Done]:
        urls = (storage.join(self._url("results"), str(bundle)) for bundle in range(self.bundles))
        return decoded(stage, fetched(self.folder, storage.read, urls))

    def error(self) -> TokenloomError | None:
        with suppress(TokenloomError):
            kind, message = msgspec.json.decode(storage.read(self._url("error")))
            return getattr(errors, kind, TokenloomError)(message)
        return None

    def remove(self) -> None:
        with suppress(TokenloomError):  # it must not hide the job's own error
            storage.delete(map(self._url, ("stage", "error")))
            remove_scratch(self._url("results"))


def post(stage: Stage, folder: str, secret: str | None = None, paths: dict[str, str] | None = None) -> Posted:
    _Pickler(data := io.BytesIO()).dump(stage)
    url = storage.join(folder, storage.write(folder, f"{stage.key}.stage", data.getvalue()).path)
    paths = ({url: os.path.dirname(folder)} if storage.is_local(url) else {}) | (paths or {})
    return Posted(
        folder=folder,
        key=stage.key,
        sha256=hashlib.sha256(data.getvalue()).hexdigest(),
        bundles=min(len(stage.tasks), tuning.MOST_BUNDLES, _MOST_LIGHT_BUNDLES if stage.light else tuning.MOST_BUNDLES),
        versions=tuple((name, version(name)) for name in DECIDE_BYTES),
        code=code_hash(),
        secret=secret,
        paths=tuple(paths.items()),
    )


def _check_worker(posted: Posted) -> None:
    for probe, path in posted.paths:
        if not os.path.exists(probe):
            raise TokenloomError(
                f"The worker on {socket.gethostname()} cannot see the driver's {path}. Use a disk that every machine "
                "has at that same path, or a bucket."
            )
    for name, wanted in posted.versions:
        if version(name) != wanted:
            raise TokenloomError(
                f"The workers have {name} {version(name)} and this machine has {wanted}, so they might write other "
                "bytes. Install the same version on both."
            )
    if code_hash() != posted.code:
        raise TokenloomError(
            "The workers' Tokenloom has other code than this machine's, so they might write other bytes. "
            "Install this one there, or rebuild their image, and restart them."
        )


@lru_cache(maxsize=2)
def _load(posted: Posted) -> Stage:
    _check_worker(posted)
    url = posted._url("stage")
    if hashlib.sha256(data := storage.read(url)).hexdigest() != posted.sha256:  # unpickle only the driver's own bytes
        raise TokenloomError(f"{url} changed after the job was launched. Run the job again.")
    if posted.secret:
        adopt_token(posted.secret)
    return pickle.loads(data)
