"""Stages as Beam pipelines. The graph holds only tickets, so its size does not depend on the job's."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import apache_beam as beam
import msgspec

from pipelines.engine.cluster.stage_files import Posted
from pipelines.engine.stage import Done, Send, Stage, run_task, running

# On one machine, the runner puts each stage here, in every process, with the way to reach the driver, and a
# function that counts up from 0 for all workers together.
LOCAL_STAGES: dict[str, tuple[Stage, Send, Callable[[], int]]] = {}

_loading = threading.Lock()


@dataclass(frozen=True)
class Ticket:
    """Leads a worker to a stage: in its own memory or, on a cluster, in scratch."""

    key: str
    posted: Posted | None = None
    workers: int = 0  # on one machine

    def redeem(self) -> tuple[Stage, Send]:
        if self.posted is None:
            return LOCAL_STAGES[self.key][:2]
        with _loading:
            return self.posted.open(), self.posted.send


class _Call:
    """Unpickles as what the function returns."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _pickled(kind: type, ticket: Ticket, *arguments: Any) -> tuple[Any, ...]:
    """A cluster's worker may start in a folder with a user's own `tokenizer.py` or `transforms/`.

    Importing `tokenloom` finds the right packages, so that must happen before a pickle names any of them.
    """
    first = _Call(import_module, "tokenloom") if ticket.posted else None
    return operator.getitem, ([first, _Call(kind, ticket, *arguments)], 1)


class _Apply(beam.DoFn):
    def __init__(self, ticket: Ticket, function: Callable[[Any, Ticket], Iterable[Any]]) -> None:
        self.ticket, self.function = ticket, function

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickled(_Apply, self.ticket, self.function)

    def process(self, element: Any) -> Iterable[Any]:
        return self.function(element, self.ticket)


def _largest_first(stage: Stage) -> list[int]:
    return sorted(range(len(stage.tasks)), key=lambda number: -stage.tasks[number].size)


def _deal(_: bytes, ticket: Ticket) -> Iterator[tuple[int, None]]:
    """A cluster gets the tasks' numbers. The local runner deals its keys once and for all, so it gets one a worker."""
    return ((number, None) for number in range(ticket.workers) or _largest_first(ticket.redeem()[0]))


def _run(number: int, ticket: Ticket) -> Iterator[Done]:
    stage, send = ticket.redeem()
    task = stage.tasks[number]
    with running(stage, task.size, send):
        done = Done(number, *run_task(stage, task.group, task.number, task))
    yield done


def _take_turns(_: int, ticket: Ticket) -> Iterator[Done]:
    """A local worker takes the next task whenever it is idle."""
    stage, _send, next_turn = LOCAL_STAGES[ticket.key]
    numbers = _largest_first(stage)
    while (turn := next_turn()) < len(numbers):
        yield from _run(numbers[turn], ticket)


def _scatter(number: int, ticket: Ticket) -> Iterator[Any]:
    stage, send = ticket.redeem()
    with running(stage, 0, send):
        result, blocks = stage.work(stage.job, stage.tasks[number])
        yield from blocks
        yield beam.pvalue.TaggedOutput("done", Done(number, result))


def _gather(group: tuple[int, Iterable[bytes]], ticket: Ticket) -> list[Done]:
    stage, send = ticket.redeem()
    with running(stage, 0, send):
        return [Done(group[0], *run_task(stage, 0, group[0], *group))]


class _Collect(beam.CombineFn):
    """Gathers the tasks' results, folding them into one if the stage says how."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickled(_Collect, self.ticket)

    def create_accumulator(self) -> list[Done]:
        return []

    def add_input(self, results: list[Done], done: Done) -> list[Done]:
        stage = self.ticket.redeem()[0]
        if stage.fold and results:
            return [Done(0, stage.fold(stage.job, results[0].value, done.value))]
        results.append(done)
        return results

    def merge_accumulators(self, accumulators: Iterable[list[Done]]) -> list[Done]:
        merged: list[Done] = []
        for results in accumulators:
            for done in results:
                merged = self.add_input(merged, done)
        return merged

    def extract_output(self, results: list[Done]) -> bytes:
        return msgspec.msgpack.encode(sorted(results, key=lambda done: done.number))


def _deliver(data: bytes, ticket: Ticket) -> list[None]:
    ticket.redeem()[1]("result", data)
    return []


def build(pipeline: beam.Pipeline, tickets: list[Ticket]) -> None:
    """One stage, or the two of an exchange. Each must have a task, and delivers its results to the driver."""
    numbers = (
        pipeline
        | beam.Impulse()
        | "ListTasks" >> beam.ParDo(_Apply(tickets[0], _deal)).with_output_types(tuple[int, None])
        | "Spread" >> beam.GroupByKey()
        | beam.Keys()
    )
    if len(tickets) == 1:
        work = _take_turns if tickets[0].workers else _run
        outputs = [numbers | "Work" >> beam.ParDo(_Apply(tickets[0], work)).with_output_types(Any)]
    else:
        scattered = numbers | "Scatter" >> beam.ParDo(_Apply(tickets[0], _scatter)).with_outputs("done", main="blocks")
        grouped = (
            scattered.blocks
            | "Key" >> beam.Map(lambda block: block).with_output_types(tuple[int, bytes])
            | "Exchange" >> beam.GroupByKey()
        )
        outputs = [scattered.done, grouped | "Gather" >> beam.ParDo(_Apply(tickets[1], _gather)).with_output_types(Any)]
    for number, (results, ticket) in enumerate(zip(outputs, tickets, strict=True)):
        collected = results | f"Collect{number}" >> beam.CombineGlobally(_Collect(ticket)).without_defaults()
        collected | f"Deliver{number}" >> beam.ParDo(_Apply(ticket, _deliver))
