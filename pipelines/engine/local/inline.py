"""Beam's local runner inside this process: for one worker, or an input too small to repay more."""

from collections.abc import Callable
from itertools import count
from typing import Any

from corpusio.messages.errors import TokenloomError
from pipelines.engine.beam_import import import_beam_for_local_use, quiet_beam
from pipelines.engine.stage import Stage

_idle: list[Any] = []  # pipelines, built and free for another stage


def _is_interrupt(error: BaseException | None) -> bool:
    """Beam wraps whatever is raised in a step."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__context__))


def run(stage: Stage, on_advance: Callable[[int], None]) -> list[bytes]:
    events: dict[str, Any] = {}

    def send(event: str, value: Any) -> None:
        if event != "advance":
            events.setdefault(event, value)
        elif "over" in events:  # Ctrl-C reaches only the caller's thread; this ends any other that works
            raise TokenloomError("Interrupted.")
        else:
            on_advance(value)

    with quiet_beam():
        import_beam_for_local_use()
        from pipelines.engine.graph import LOCAL_STAGES
        from pipelines.engine.local.pipeline import LocalPipeline

        try:
            pipeline = _idle.pop()
        except IndexError:
            pipeline = LocalPipeline(stage.key, 1)
        LOCAL_STAGES[pipeline.key] = stage, send, count().__next__
        try:
            pipeline.run(1)
        except Exception as error:
            if _is_interrupt(error):
                raise KeyboardInterrupt from None
            if "error" not in events:
                raise
        finally:
            events["over"] = True
            LOCAL_STAGES.pop(pipeline.key)
    if "error" in events:
        raise events["error"]
    _idle.append(pipeline)  # not after a failure, when a thread of it may linger
    return [events["result"]]
