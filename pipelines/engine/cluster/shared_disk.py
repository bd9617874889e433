"""Local paths on a cluster: what a worker must find there, to show that it has the driver's disk."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from corpusio import storage
from pipelines.engine.scratch import WORK, fingerprint

_MOST_SAMPLED = 64  # inputs. One that a worker lacks fails aloud in any case, only later


def remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def sample_inputs(urls: list[str]) -> dict[str, str]:
    """A file from each of some folders."""
    found = list({os.path.dirname(url): url for url in urls if storage.is_local(url)}.values())
    return {url: url for url in found[:: 1 + len(found) // _MOST_SAMPLED] if os.path.isfile(url)}


@contextmanager
def probes(folders: list[str], scratch: str) -> Iterator[dict[str, str]]:
    """A new file in each folder. A worker with a folder of its own at that path would write where nobody looks."""
    prefix, made = f"probe-{fingerprint(scratch)[:8]}-", {}
    try:
        for folder in folders:
            if storage.is_local(folder) and not storage.is_within(scratch, folder):
                work = storage.join(folder, WORK)
                made[storage.join(work, storage.write(work, prefix + uuid.uuid4().hex, b"").path)] = folder
        yield made
    finally:
        for work in map(os.path.dirname, made):
            storage.delete(map(str, Path(work).glob(f"{prefix}*")))  # those of a run that was killed, too
            remove_if_empty(work)
