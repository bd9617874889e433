"""What differs from one kind of cluster to the next."""

from contextlib import ExitStack
from typing import Any


class Service:
    """Made from a job's options, and refuses then what cannot work. It starts nothing until `start`."""

    shares_disk = False  # whether its workers see the driver's files even without --shared-disk
    runs_any_graph = True  # otherwise it gets one stage a pipeline, as `Create` of task numbers and one `ParDo`

    def start(self, stack: ExitStack) -> None:
        """Start what serves all of a job's pipelines. The stack ends it."""

    def flags(self, label: str) -> list[str]:
        """Beam's options for the next pipeline."""
        raise NotImplementedError

    def wait(self, label: str, result: Any) -> str:
        """Follow a launched pipeline to its end, and give its state."""
        return result.wait_until_finish()
