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

# On one machine, the runner puts each stage here, in every process, with the way to reach the driver.
LOCAL_STAGES: dict[str, tuple[Stage, Send]] = {}

_loading = threading.Lock()


@dataclass(frozen=True)
class Ticket:
    """Leads a worker to a stage: in its own memory or, on a cluster, in scratch."""

    key: str
    posted: Posted | None = None

    def redeem(self) -> tuple[Stage, Send]:
        if self.posted is None:
            return LOCAL_STAGES[self.key]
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


class _Step(beam.DoFn):
    def __init__(self, ticket: Ticket, function: Callable[[Any, Ticket], Iterable[Any]]) -> None:
        self.ticket, self.function = ticket, function

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickled(_Step, self.ticket, self.function)

    def process(self, element: Any) -> Iterable[Any]:
        return self.function(element, self.ticket)


def _largest_first(_: bytes, ticket: Ticket) -> Iterator[tuple[int, None]]:
    """The local runner deals keys round-robin, so this order evens out its workers' loads."""
    tasks = ticket.redeem()[0].tasks
    return ((number, None) for number in sorted(range(len(tasks)), key=lambda n: -tasks[n].size))


def _run(number: int, ticket: Ticket) -> list[Done]:
    stage, send = ticket.redeem()
    task = stage.tasks[number]
    with running(stage, task.size, send):
        return [run_task(stage, number, getattr(task, "key", ""), task)]


def _scatter(number: int, ticket: Ticket) -> Iterator[Any]:
    stage, send = ticket.redeem()
    with running(stage, 0, send):
        for order, item in enumerate(stage.work(stage.job, stage.tasks[number])):
            if isinstance(item, tuple):
                yield item[0], (number, order, item[1])
            else:
                yield beam.pvalue.TaggedOutput("done", Done(number, item))


def _gather(group: tuple[int, Iterable[tuple[int, int, bytes]]], ticket: Ticket) -> list[Done]:
    stage, send = ticket.redeem()
    with running(stage, 0, send):
        bucket, blocks = group[0], [block for _, _, block in sorted(group[1])]
        return [run_task(stage, bucket, f"bucket-{bucket}", bucket, blocks)]


class _Collect(beam.CombineFn):
    """Gathers the tasks' records, folding them into one if the stage says how."""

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
    """One stage, or the two of an exchange. Each must have a task, and delivers its records to the driver."""
    numbers = (
        pipeline
        | beam.Impulse()
        | "ListTasks" >> beam.ParDo(_Step(tickets[0], _largest_first)).with_output_types(tuple[int, None])
        | "Spread" >> beam.GroupByKey()
        | beam.Keys()
    )
    if len(tickets) == 1:
        records = [numbers | "Work" >> beam.ParDo(_Step(tickets[0], _run)).with_output_types(Any)]
    else:
        scattered = numbers | "Scatter" >> beam.ParDo(_Step(tickets[0], _scatter)).with_outputs("done", main="blocks")
        grouped = (
            scattered.blocks
            | "Key" >> beam.Map(lambda block: block).with_output_types(tuple[int, tuple[int, int, bytes]])
            | "Exchange" >> beam.GroupByKey()
        )
        records = [scattered.done, grouped | "Gather" >> beam.ParDo(_Step(tickets[1], _gather)).with_output_types(Any)]
    for number, (results, ticket) in enumerate(zip(records, tickets, strict=True)):
        collected = results | f"Collect{number}" >> beam.CombineGlobally(_Collect(ticket)).without_defaults()
        collected | f"Deliver{number}" >> beam.ParDo(_Step(ticket, _deliver))
