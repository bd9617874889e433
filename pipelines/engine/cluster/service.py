"""What differs from one kind of cluster to the next."""

from contextlib import ExitStack
from typing import Any


class Service:
    """Made from a job's options, and refuses then what cannot work. It starts nothing until `start`."""

    shares_disk = False  # whether its workers see the driver's files even without --shared-disk
    runs_any_graph = True  # otherwise it gets one stage a pipeline, as `Create` of task numbers and one `ParDo`
    default_scratch: str | None = None  # for a job that names no folder

    def check(self, urls: list[str]) -> None:
        """Refuse places that its workers cannot reach."""

    def start(self, stack: ExitStack, folder: str) -> None:
        """Start what serves all of a job's pipelines. The stack ends it. `folder` is a new name in scratch."""

    def flags(self, label: str) -> list[str]:
        """Beam's options for the next pipeline."""
        raise NotImplementedError

    def run(self, pipeline: Any) -> Any:
        return pipeline.run()

    def wait(self, label: str, result: Any) -> str:
        """Follow a launched pipeline to its end, and give its state."""
        return result.wait_until_finish()
