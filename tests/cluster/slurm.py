"""A real Slurm on the hosts of a `Network`: a controller, and two nodes of two cores."""

import os

from tests.cluster.helpers import wait_for
from tests.cluster.network import NODES

_CONFIGURATION = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
ReturnToService=2
NodeName=node[1-2] CPUs=2
PartitionName=whole Nodes=ALL Default=YES OverSubscribe=EXCLUSIVE
PartitionName=cores Nodes=ALL
"""


class SlurmCluster:
    def __init__(self, network):
        self.network = network
        (configuration := network.folder / "slurm.conf").write_text(_CONFIGURATION)
        self.variables = {"SLURM_CONF": str(configuration), "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        env = os.environ | self.variables
        network.run("head", "mungekey", "--keyfile=/run/munge.key", env=env)
        files = [f"--{name}-file=/run/munge.{name}" for name in ("key", "pid", "seed", "log")]
        network.run("head", "munged", "--force", "--socket=/run/munge.socket", *files, env=env)
        network.run("head", "mkdir", "/run/slurmctld")
        network.start("head", "slurmctld.log", "slurmctld", "-D", env=env)
        for node in NODES:
            network.start(node, f"{node}.log", "slurmd", "-D", env=env)
        network.wait_for(lambda: set(self.run("sinfo", "--noheader", "--Node", "--format=%T").split()) == {"idle"})

    def run(self, *command, cwd=None, env=os.environ):
        return self.network.run("head", *command, cwd=cwd, env={**self.variables, **env})

    def queue(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def wait(self, job):
        """Its state and exit code, once it has left the nodes."""
        wait_for(lambda: job not in self.queue(), 900)
        fields = dict(word.partition("=")[::2] for word in self.run("scontrol", "show", "job", job).split())
        return fields["JobState"], int(fields["ExitCode"].partition(":")[0])
