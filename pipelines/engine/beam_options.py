"""Beam's own options, as Beam spells them."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from typing import NoReturn

from corpusio.errors import UsageError
from pipelines.engine.beam_import import quiet_beam
from pipelines.execution import Execution

_RUNNERS = ("Direct", "FnApi", "Dataflow", "Flink", "Portable", "Spark", "Prism")


def runner_name(execution: Execution) -> str:
    """As Beam spells it. Like Beam, this takes any case, with or without the suffix."""
    for name in _RUNNERS:
        if execution.runner.lower().removesuffix("runner") == name.lower():
            return f"{name}Runner"
    raise UsageError(
        f"Tokenloom has no runner {execution.runner!r}. Use DirectRunner, DataflowRunner, FlinkRunner or, "
        "for any other job server, PortableRunner."
    )


def is_local_runner(execution: Execution) -> bool:
    return runner_name(execution) in ("DirectRunner", "FnApiRunner")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.")


def _subclasses(cls: type) -> Iterator[type]:
    subclass: type
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def parse(words: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The values of Beam's options, and the words that are not theirs."""
    with quiet_beam():
        from apache_beam.options.pipeline_options import PipelineOptions

    parser = _Parser(add_help=False, allow_abbrev=False, conflict_handler="resolve")
    for group in _subclasses(PipelineOptions):
        if group.__module__ == PipelineOptions.__module__ and "_add_argparse_args" in vars(group):
            group._add_argparse_args(parser)  # type: ignore[attr-defined]
    return parser.parse_known_args(words)


def check(words: Sequence[str]) -> argparse.Namespace:
    """Beam itself only warns of an option that it does not know."""
    values, unknown = parse(words)
    if unknown:
        raise UsageError(f"Neither Tokenloom nor Beam has an option {unknown[0].partition('=')[0]}. See --help.")
    return values


def local_workers(execution: Execution) -> int | None:
    """The number of workers asked of the local runner, if any was."""
    if execution.hf_token_secret:
        logging.getLogger("tokenloom").warning("The local runner has no use for --hf-token-secret. Set HF_TOKEN.")
    if not execution.beam_options:
        return execution.workers
    values = check(execution.beam_options)
    given = {word.partition("=")[0] for word in execution.beam_options if word.startswith("--")}
    if "--dry_run" in given:
        raise UsageError("--dry_run is Dataflow's option. To see a plan without writing, use prepare --dry-run.")
    if ignored := sorted(given - {"--direct_num_workers"}):
        logging.getLogger("tokenloom").warning("The local runner has no use for %s. See --runner.", ", ".join(ignored))
    return execution.workers or (values.direct_num_workers if "--direct_num_workers" in given else None)
