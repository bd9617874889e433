"""Several hosts on this machine, which share its disk and reach nothing but each other.

All run in one pid namespace. The kernel ends every process of it with its first, and that ends with the test run.
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from signal import SIGKILL

import psutil
import pytest

from tests.cluster.helpers import wait_for

HOSTS = {"head": "10.77.0.1", "node1": "10.77.0.2", "node2": "10.77.0.3"}
NODES = ["node1", "node2"]

needs_root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="makes namespaces, as root")

_FIRST = "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
_SWITCH = """
mount -t tmpfs tmpfs /run
echo "$1" > /run/hosts
mount --bind /run/hosts /etc/hosts
ip link add name switch up type bridge
"""
_HOST = """
touch /run/$1.net /run/$1.uts
unshare --net=/run/$1.net --uts=/run/$1.uts hostname $1
ip link add name $1 up master switch type veth peer name eth0 netns /run/$1.net
nsenter --net=/run/$1.net sh -ec "ip address add $2/24 dev eth0; ip link set eth0 up; ip link set lo up"
"""


class Network:
    def __init__(self, first, folder):
        self._first, self.folder, self._started = first, folder, []
        self._enter = ["nsenter", f"--target={first.pid}", "--pid", "--mount", "--net"]
        names = "\n".join(["127.0.0.1 localhost", *(f"{address} {host}" for host, address in HOSTS.items())])
        for script, *arguments in [(_SWITCH, names), *((_HOST, *host) for host in HOSTS.items())]:
            subprocess.run([*self._enter, "sh", "-ec", script, "sh", *arguments], check=True)

    def on(self, host, cwd=None):
        """The words that run a command there."""
        enter = ["nsenter", f"--net=/run/{host}.net", f"--uts=/run/{host}.uts"]
        return [*self._enter, *enter, "env", f"--chdir={cwd or self.folder}"]

    def run(self, host, *command, cwd=None, **options):
        """What a command prints. It must succeed."""
        words = list(map(str, [*self.on(host, cwd), *command]))
        done = subprocess.run(words, capture_output=True, text=True, timeout=900, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def start(self, host, log, *command, cwd=None, **options):
        options |= {"start_new_session": True}  # as a daemon's is
        with open(self.folder / log, "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._started.append(psutil.Popen(list(map(str, [*self.on(host, cwd), *command])), **streams, **options))
        return self._started[-1]

    def wait_for(self, condition):
        """While daemons start, none of which may end."""

        def check():
            assert all(each.poll() is None for each in self._started), [*map(Path.read_text, self.folder.glob("*.log"))]
            return condition()

        wait_for(check, 600)

    # These three know processes by their numbers in here, and see no others.

    def find(self, words):
        """The process whose command holds these words, if one does."""
        rows = self.run("head", "ps", "-ewwo", "pid=,args=").splitlines()
        return next((int(row.split()[0]) for row in rows if words in row), None)

    def parent(self, pid):
        return int(self.run("head", "ps", "-o", "ppid=", pid))

    def kill(self, *pids, signal=SIGKILL):
        self.run("head", "kill", f"-{signal:d}", *pids)

    def close(self):
        self._first.kill()
        for process in self._started:
            process.wait(60)


@contextmanager
def network(folder):
    apart = ["unshare", "--net", "--pid", "--mount", "--mount-proc", "--fork", "--kill-child"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with psutil.Popen([*apart, sys.executable, "-c", _FIRST], **pipes) as outer:
        assert outer.stdout.readline(), outer.stderr.read()
        made = Network(outer.children()[0], folder)
        try:
            yield made
        finally:
            made.close()
