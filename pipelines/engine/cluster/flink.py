"""Cancelling a job on a Flink cluster. Beam's job server only stops waiting for it."""

import logging

import requests
from apache_beam.runners.portability.flink_runner import FlinkRunner

_ENDED = ("FINISHED", "FAILED", "CANCELED")
_SECONDS_TO_ANSWER = 20


def cancel_jobs(master: str, name: str) -> None:
    """Those of this name."""
    jobs = f"{FlinkRunner.add_http_scheme(master).rstrip('/')}/jobs"
    try:
        with requests.Session() as web:
            web.trust_env = False  # the job server knows no proxy either
            for job in web.get(f"{jobs}/overview", timeout=_SECONDS_TO_ANSWER).json()["jobs"]:
                if job["name"] == name and job["state"] not in _ENDED:
                    web.patch(f"{jobs}/{job['jid']}?mode=cancel", timeout=_SECONDS_TO_ANSWER).raise_for_status()
    except (requests.RequestException, KeyError):
        logging.getLogger("tokenloom").warning("Flink may still run a job named %s. Cancel it there.", name)
