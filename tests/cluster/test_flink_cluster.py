"""A standalone Flink: a job manager and two task managers, each a host of its own, with the driver on the first."""

import signal
import uuid
from collections import Counter

import pytest

from tests.cluster.flink import FlinkCluster
from tests.cluster.helpers import wait_for
from tests.cluster.network import needs_root, network
from tests.helpers import COMMAND

pytestmark = [pytest.mark.slow, needs_root]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, watcher):
    with network(tmp_path_factory.mktemp("flink")) as hosts:
        yield FlinkCluster(hosts, watcher.env)


class Driver:
    def __init__(self, cluster, phase, output, *flags):
        self._network, self._log, self._call = (
            cluster.network,
            cluster.network.folder / f"driver-{uuid.uuid4().hex}.log",
            f"{COMMAND} prepare",
        )
        call = [COMMAND, "prepare", "--recipe", phase.recipe, "--output", output, "--shared-disk", *flags]
        self._process = cluster.network.start("head", self._log, *call, *cluster.flags, env=cluster.env)

    def still_runs(self):
        assert self._process.poll() is None, self._log.read_text()

    def send(self, number):
        self._network.kill(self._network.find(self._call), signal=number)

    def end(self, code):
        assert self._process.wait(1200) == code, self._log.read_text()
        assert "Traceback" not in self._log.read_text()


def last_state(cluster):
    """Of its newest job, once none runs."""
    wait_for(lambda: cluster.ask("overview")["jobs-running"] == 0, 600)
    return max(cluster.ask("jobs/overview")["jobs"], key=lambda job: job["start-time"])["state"]


def test_two_task_managers_give_the_local_bytes(cluster, watch, phase, output):
    Driver(cluster, phase, output).end(0)
    phase.check(output, watch)
    assert set(Counter(each.task for each in watch.events("done")).values()) == {1}


def test_with_retries_a_killed_worker_costs_no_finished_task(cluster, watch, phase, output):
    with watch.gate("Writing") as wait:
        driver = Driver(cluster, phase, output, "--number_of_execution_retries", 2, "--execution_retry_delay=1")
        lost = next(each for each in wait(driver.still_runs) if each.host == "node2")
        finished = watch.made()
        cluster.network.kill(lost.pid)
    driver.end(0)

    phase.check(output, watch)
    made = Counter(watch.made())
    assert {made[record] for record in [*finished, lost.record]} == {1}


def test_a_job_goes_on_after_ctrl_c_and_after_its_driver_is_killed(cluster, watch, phase, output):
    with watch.gate("Measuring") as wait:
        wait((driver := Driver(cluster, phase, output)).still_runs)
        driver.send(signal.SIGINT)
        driver.end(130)
        assert last_state(cluster) == "CANCELED"
        wait_for(lambda: not cluster.network.find("SdkHarness"))
    with watch.gate("Encoding") as wait:
        wait((driver := Driver(cluster, phase, output)).still_runs)
        driver.send(signal.SIGKILL)
        driver.end(-signal.SIGKILL)
        wait_for(lambda: not cluster.network.find("--flink-master"))  # its job server
    assert last_state(cluster) == "FINISHED"  # nobody was left to cancel it
    assert not watch.events("done", label="Writing")
    Driver(cluster, phase, output).end(0)

    phase.check(output, watch)
    assert set(Counter(watch.made()).values()) == {1}
