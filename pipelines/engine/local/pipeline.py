"""One stage on Beam's FnApiRunner. Beam's DirectRunner would download Prism, which also ignores worker counts."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment, SubprocessSDKEnvironment

from pipelines.engine.graph import Ticket, build, new_pipeline


class LocalPipeline:
    """Runs whatever stage stands under `key` in graph.LOCAL_STAGES. Building it takes longer than a small stage."""

    def __init__(self, key: str, workers: int) -> None:
        self.key = key
        self._options = PipelineOptions([], experiments=["beam_fn_api"], save_main_session=False)
        build(pipeline := new_pipeline(self._options, FnApiRunner()), Ticket(key, workers))
        environment = SubprocessSDKEnvironment.from_command_string("") if workers > 1 else EmbeddedPythonEnvironment()
        self._graph: Any = pipeline.to_runner_api(default_environment=environment)

    def run(self, workers: int) -> None:
        """On the first so many of its workers."""
        runner, graph = FnApiRunner(), type(self._graph)()
        graph.CopyFrom(self._graph)
        runner._num_workers = workers
        runner.run_via_runner_api(graph, self._options)
