"""Flink, Dataflow and other runners whose workers share nothing with the driver but storage."""

import logging
import os
import re
import uuid
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory
from typing import Any

from corpusio import storage
from corpusio.errors import TokenloomError, UsageError
from pipelines.engine import beam_options
from pipelines.engine.beam_import import quiet_beam
from pipelines.engine.cluster import secret
from pipelines.engine.cluster.stage_files import Posted, post, refuse_credentials
from pipelines.engine.stage import Stage
from pipelines.execution import Execution

with quiet_beam():
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    from pipelines.engine import graph
    from pipelines.engine.cluster.dataflow import Dataflow
    from pipelines.engine.cluster.portable import Portable

log = logging.getLogger("tokenloom")

_ALWAYS = [
    "--no_save_main_session",  # the caller's own variables have no place in a job
    "--experiments=disable_logging_submission_environment",  # nor has `pip freeze`, whose URLs may hold passwords
]


class Cluster:
    """Refuses what cannot work when it is made, and starts nothing until a stage runs."""

    def __init__(self, execution: Execution, urls: list[str], scratch: str | None) -> None:
        self._runner, values = beam_options.runner_name(execution), beam_options.check(execution.beam_options)
        secret.refuse_token(execution.beam_options)
        self._secret = execution.hf_token_secret and secret.full_name(execution.hf_token_secret, values.project)
        on_dataflow = self._runner == "DataflowRunner"
        self._service = Dataflow(execution, values) if on_dataflow else Portable(self._runner, execution, values)
        scratch = scratch or (values.temp_location and storage.absolute(values.temp_location))
        for url in filter(None, [*urls, scratch]):
            refuse_credentials(url)
            if storage.is_local(url) and not self._service.shares_disk:
                raise UsageError(
                    f"{url} is on this machine, where the workers of {self._runner} cannot reach it. "
                    "Use a gs:// or s3:// URL, or the local runner."
                )
        if not scratch and not self._service.shares_disk:
            raise UsageError(f"{self._runner} needs a bucket for scratch data. Add --work-dir or --temp_location.")
        self.scratch, self._folder, self._stack = scratch, "", ExitStack()

    def _start(self) -> str:
        self._stack.enter_context(quiet_beam())
        scratch = self.scratch or self._stack.enter_context(TemporaryDirectory())
        folder = storage.join(scratch, f".stages-{uuid.uuid4().hex[:12]}")
        if storage.is_local(folder):
            if not os.path.exists(scratch):
                self._stack.callback(_remove_if_empty, scratch)
            self._stack.callback(_remove_if_empty, folder)
        self._service.start(self._stack)
        return folder

    def run(self, stages: list[Stage]) -> list[bytes | None]:
        """One pipeline. Each stage's encoded records, or None if it had no task."""
        self._folder, label = self._folder or self._start(), stages[0].label
        with ExitStack() as files:
            posted = []
            for stage in stages:
                posted.append(post(stage, self._folder, self._secret))
                files.callback(posted[-1].remove)
            try:
                state = self._execute(label, posted)
            except TokenloomError:
                raise
            except Exception as error:
                raise _explained(label, self._runner, posted, error) from None
            results = [each.result() for each in posted]
            if state != "DONE" or results[0] is None:
                problem = RuntimeError(f"the job ended as {state}, with no result")
                raise _explained(label, self._runner, posted, problem)
            return results

    def _execute(self, label: str, posted: list[Posted]) -> str:
        flags = [f"--runner={self._runner}", *_ALWAYS, *self._service.flags(label)]
        try:
            pipeline = beam.Pipeline(options=PipelineOptions(flags))
        except ValueError as error:
            raise UsageError(f"{self._runner}: {' '.join(str(error).split())}") from None
        os.rmdir(pipeline.local_tempdir)  # for other languages' transforms, and left behind by a failure
        graph.build(pipeline, [graph.Ticket(each.key, each) for each in posted])
        result = pipeline.run()
        try:
            return self._service.wait(label, result)
        except KeyboardInterrupt:
            _cancel(label, result)
            raise

    def close(self) -> None:
        self._stack.close()


def _remove_if_empty(folder: str) -> None:
    with suppress(OSError):
        os.rmdir(folder)


def _cancel(label: str, result: Any) -> None:
    log.info("%s: cancelling the job.", label)
    try:
        result.cancel()
    except Exception:
        log.warning("%s: the job could not be cancelled, and may still run. Stop it in the runner's console.", label)


def _explained(label: str, runner: str, posted: list[Posted], error: Exception) -> TokenloomError:
    """A task's own error or, failing that, the innermost one in what the runner said."""
    if own := next(filter(None, (each.error() for each in posted)), None):
        return own
    text = error.details() if callable(getattr(error, "details", None)) else str(error)  # type: ignore[attr-defined]
    cause = (re.findall(r"(?m)^.*\w(?:Error|Exception): (\S.*)$", text) or [" ".join(text.split())])[-1]
    remedy = "See the runner's logs, then run the same command again to go on."
    if "No module named" in cause:
        remedy = "Install Tokenloom and its dependencies where the workers run."
    return TokenloomError(f"{label}: {runner} failed: {cause[:500].rstrip('.') or type(error).__name__}. {remedy}")
