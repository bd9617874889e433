"""Stages as Beam pipelines. The graph holds only tickets, so its size does not depend on the job's."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import apache_beam as beam
import msgspec

from pipelines.engine.stage import Done, Send, Stage, collected, run_task, running

# On one machine, the runner puts each stage here, in every process, with the way to reach the driver, and a
# function that counts up from 0 for all workers together.
LOCAL_STAGES: dict[str, tuple[Stage, Send, Callable[[], int]]] = {}


class AnyTicket(Protocol):
    @property
    def bundles(self) -> int: ...


@dataclass(frozen=True)
class Ticket:
    """Leads a worker on this machine to a stage in its own memory. On a cluster, a `Posted` does that."""

    key: str
    bundles: int  # one a worker, since the local runner deals its keys once and for all


class _Call:
    """Unpickles as what the function returns."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


class Apply(beam.DoFn):
    def __init__(self, ticket: AnyTicket, function: Callable[[Any, Any], Iterable[Any]]) -> None:
        self.ticket, self.function = ticket, function

    def __reduce__(self) -> tuple[Any, ...]:
        """A cluster's worker may start in a folder with a user's own `tokenizer.py` or `transforms/`.

        Importing `tokenloom` finds the right packages, so that must happen before a pickle names any of them.
        """
        first = None if isinstance(self.ticket, Ticket) else _Call(import_module, "tokenloom")
        return operator.getitem, ([first, _Call(Apply, self.ticket, self.function)], 1)

    def process(self, element: Any) -> Iterable[Any]:
        return self.function(element, self.ticket)


def run_numbered(stage: Stage, number: int, send: Send) -> Done:
    task = stage.tasks[number]
    with running(stage, task.size, send):
        return Done(number, *run_task(stage, task))


def _deal(_: Any, ticket: AnyTicket) -> Iterator[tuple[int, None]]:
    return ((number, None) for number in range(ticket.bundles))


def spread(start: beam.PCollection, ticket: AnyTicket, name: str = "") -> beam.PCollection:
    return (
        start
        | f"ListTasks{name}" >> beam.ParDo(Apply(ticket, _deal)).with_output_types(tuple[int, None])
        | f"Spread{name}" >> beam.GroupByKey()
        | f"Numbers{name}" >> beam.Keys()
    )


def _take_turns(_: int, ticket: Ticket) -> list[None]:
    """A local worker takes the next task whenever it is idle, and the largest come first."""
    stage, send, next_turn = LOCAL_STAGES[ticket.key]
    numbers = sorted(range(len(stage.tasks)), key=lambda number: -stage.tasks[number].size)
    results: list[Done] = []
    while (turn := next_turn()) < len(numbers):
        collected(stage, [run_numbered(stage, numbers[turn], send)], results)
    send("result", msgspec.msgpack.encode(results))
    return []


def new_pipeline(options: Any, runner: Any = None) -> beam.Pipeline:
    pipeline = beam.Pipeline(runner, options)
    os.rmdir(pipeline.local_tempdir)  # for other languages' transforms. Only a Pipeline.run that succeeds removes it
    return pipeline


def build(pipeline: beam.Pipeline, ticket: Ticket) -> None:
    """One stage on this machine. Each of its bundles sends the driver one "result"."""
    spread(pipeline | beam.Impulse(), ticket) | "Work" >> beam.ParDo(Apply(ticket, _take_turns))
