"""A stand-in for Dataflow's REST API on loopback. It runs each job's staged graph on Beam's in-process runner."""

import json
import traceback

from corpusio import storage
from tests.servers import Server, json_reply


def staged_graph(job):
    from apache_beam.portability.api import beam_runner_api_pb2

    return beam_runner_api_pb2.Pipeline.FromString(storage.read(options_of(job)["pipelineUrl"]))


def options_of(job):
    return job["environment"]["sdkPipelineOptions"]["options"]


def execute(graph):
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability import python_urns
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    for environment in graph.components.environments.values():
        environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
        environment.ClearField("dependencies")
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([])).wait_until_finish()


class DataflowService(Server):
    def reset(self):
        super().reset()
        self.jobs, self.states, self.errors = [], {}, {}
        self.hold = False  # leave jobs running until they are cancelled
        self.delay = 0  # polls for which a job seems to run
        self.warnings = []

    @property
    def flags(self):
        endpoint = f"http://localhost:{self.server_port}"
        return [
            "--runner=DataflowRunner",
            "--project=looms",
            "--region=europe-west4",
            "--no_auth",
            f"--dataflow_endpoint={endpoint}",
        ]

    def respond(self, request):
        from google.cloud.dataflow import JobState

        job_id, _, detail = request.path.partition("/jobs/")[2].partition("/")
        if request.method == "POST":
            return json_reply({"id": self._create(json.loads(request.body))})  # a new job has no state yet
        if request.method == "PUT":
            self.states[job_id] = JobState(json.loads(request.body)["requestedState"]).name
        elif detail == "messages":
            message = {"time": "2030-01-01T00:00:00Z", "messageImportance": "JOB_MESSAGE_ERROR"}
            errors = [message | {"messageText": self.errors[job_id]}] if job_id in self.errors else []
            warning = message | {"messageImportance": "JOB_MESSAGE_WARNING"}
            return json_reply({"jobMessages": [warning | {"messageText": text} for text in self.warnings] + errors})
        elif self.delay:
            self.delay -= 1
            return json_reply({"id": job_id, "currentState": "JOB_STATE_RUNNING"})
        return json_reply({"id": job_id, "currentState": self.states[job_id]})

    def _create(self, job):
        self.jobs.append(job)
        job_id = f"job-{len(self.jobs)}"
        self.states[job_id] = "JOB_STATE_RUNNING"
        if not self.hold:
            try:
                execute(staged_graph(job))
                self.states[job_id] = "JOB_STATE_DONE"
            except Exception:
                self.states[job_id], self.errors[job_id] = "JOB_STATE_FAILED", traceback.format_exc()
        return job_id
