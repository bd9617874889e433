"""Where and how a job runs. Unlike its settings, this is never stored."""

from typing import Annotated

from msgspec import Struct

from corpusio.settings.options import Group, option


class Execution(Struct, frozen=True, kw_only=True):
    """None of it changes a byte of any shard, but for the code of a step, whose version the settings hold."""

    output: Annotated[str | None, option(Group.COMMON, "The folder to write, local or remote.", kind="location")] = None
    plugin: Annotated[
        tuple[str, ...],
        option(Group.CLEANING, "A Python file whose functions --step may name.", kind="location", metavar="FILE"),
    ] = ()
    overwrite: Annotated[bool, option(Group.OUTPUT, "Replace what other settings wrote in the folder.")] = False
    dry_run: Annotated[bool, option(Group.COMMON, "Print the plan and write nothing.")] = False
    full: Annotated[bool, option(Group.RUNNING, "Read every file again, reusing no saved count.")] = False
    work_dir: Annotated[
        str | None,
        option(Group.RUNNING, "Where scratch data goes. Default: inside the output folder.", kind="location"),
    ] = None
    cache: Annotated[
        str | None,
        option(Group.RUNNING, "Keep what steps and measuring gave here, to speed up later runs.", kind="location"),
    ] = None
    workers: Annotated[int | None, option(Group.COMMON, "Worker processes. Default: every core.", least=1)] = None
    runner: Annotated[
        str, option(Group.RUNNING, "DirectRunner, slurm, DaskRunner, FlinkRunner, DataflowRunner, ...", metavar="NAME")
    ] = "DirectRunner"
    shared_disk: Annotated[bool, option(Group.RUNNING, "A cluster's workers have this machine's paths too.")] = False
    trusted_network: Annotated[
        bool, option(Group.RUNNING, "Allow a job server that takes jobs from anyone who can reach this machine.")
    ] = False
    hf_token_secret: Annotated[
        str | None,
        option(
            Group.RUNNING, "The Secret Manager secret from which a cluster's workers take HF_TOKEN.", metavar="NAME"
        ),
    ] = None
    beam_options: tuple[str, ...] = ()  # as on Beam's command line
