"""How a stage reaches a cluster's workers, and its result or error the driver: as files in scratch."""

import hashlib
import io
import pickle
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import msgspec

from corpusio import errors, storage
from corpusio.errors import TokenloomError, UsageError
from pipelines.engine.cluster.secret import adopt_token
from pipelines.engine.stage import Stage

_DECIDE_BYTES = ("tokenloom", "tokenizers", "gigatoken", "icu4py", "isal", "pyarrow")


def refuse_credentials(url: str) -> None:
    if storage.is_web(url) and storage.redact(url) != url:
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
    """A stage in scratch. This is all of it that enters the job's graph."""

    folder: str
    key: str
    sha256: str
    versions: tuple[tuple[str, str], ...]
    secret: str | None  # the name of the one that holds HF_TOKEN

    def _url(self, kind: str) -> str:
        return storage.join(self.folder, f"{self.key}.{kind}")

    def open(self) -> Stage:
        """On a worker."""
        try:
            return _load(self)
        except TokenloomError as error:
            self.send("error", error)
            raise

    def send(self, event: str, value: Any) -> None:
        """On a worker. An error is a file too, since each runner wraps and cuts an exception's text in its own way."""
        if event == "result":
            storage.write(self.folder, f"{self.key}.result", value)
        elif event == "error":
            with suppress(TokenloomError):  # storage itself may be the trouble
                storage.write(self.folder, f"{self.key}.error", msgspec.json.encode([type(value).__name__, str(value)]))

    def result(self) -> bytes | None:
        entry = storage.stat(self._url("result"))
        return storage.read(entry) if entry else None

    def error(self) -> TokenloomError | None:
        with suppress(TokenloomError):
            kind, message = msgspec.json.decode(storage.read(self._url("error")))
            return getattr(errors, kind, TokenloomError)(message)
        return None

    def remove(self) -> None:
        with suppress(TokenloomError):  # it must not hide the job's own error
            storage.delete(map(self._url, ("stage", "result", "error")))


def post(stage: Stage, folder: str, secret: str | None = None) -> Posted:
    _Pickler(data := io.BytesIO()).dump(stage)
    storage.write(folder, f"{stage.key}.stage", data.getvalue())
    versions = tuple((name, version(name)) for name in _DECIDE_BYTES)
    return Posted(folder, stage.key, hashlib.sha256(data.getvalue()).hexdigest(), versions, secret)


@lru_cache(maxsize=2)  # an exchange has two stages
def _load(posted: Posted) -> Stage:
    for name, wanted in posted.versions:
        if version(name) != wanted:
            raise TokenloomError(
                f"The workers have {name} {version(name)} and this machine has {wanted}, so they might write other "
                "bytes. Install the same version on both."
            )
    url = posted._url("stage")
    if hashlib.sha256(data := storage.read(url)).hexdigest() != posted.sha256:  # unpickle only the driver's own bytes
        raise TokenloomError(f"{url} changed after the job was launched. Run the job again.")
    if posted.secret:
        adopt_token(posted.secret)
    return pickle.loads(data)
