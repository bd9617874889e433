"""What the tasks of a test cluster do, and a gate that holds them at a known point, so that no kill is a race."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.cluster.helpers import wait_for
from tests.cluster.network import NODES

_SPY = Path(__file__).with_name("spy")
PASSES = 2


class Watch:
    def __init__(self, folder):
        self._folder, self._log = folder, folder / "log"
        path = os.pathsep.join([str(_SPY), str(_SPY.parents[2])])
        self.env = os.environ | {"PYTHONPATH": path, "WATCH_FOLDER": str(folder)}
        self.forget()

    def forget(self):
        self._log.write_text("")

    def events(self, event, **facts):
        whole_lines = self._log.read_text().split("\n")[:-1]
        found = (each for each in map(json.loads, whole_lines) if each.items() >= (facts | {"event": event}).items())
        return [SimpleNamespace(**each) for each in found]

    def made(self):
        """The record of each task that was worked out, and not taken from an earlier attempt."""
        return [each.record for each in self.events("done", reused=False) if each.record]

    @contextmanager
    def gate(self, label, passes=PASSES):
        """Lets so many of a stage's tasks by, and stops the rest just before their first file is in place.

        Yields a function that waits until those have ended and both nodes are held, and gives the held tasks.
        """
        (gate := self._folder / f"gate-{label}").mkdir()
        (gate / "passes").mkdir()
        for name in ["shut", *(f"passes/{number}" for number in range(passes))]:
            (gate / name).touch()

        def wait(check_driver, workers=2):
            def reached():
                check_driver()
                held = self.events("held", label=label)
                done = len(self.events("done", label=label, reused=False))
                return done == passes and len(held) >= workers and {each.host for each in held} == set(NODES) and held

            return wait_for(reached, 900)

        try:
            yield wait
        finally:
            (gate / "shut").unlink()
            shutil.move(gate, self._folder / f"open-{os.urandom(4).hex()}")
