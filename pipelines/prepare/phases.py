"""The chain that a job continues, and its settings with what it inherits from that."""

import logging

from msgspec.structs import replace

from corpusio.folders.chain import Phase, held_out_sources, read_chain
from corpusio.folders.prepared import PreparedFolder
from corpusio.messages.errors import InputError, TokenloomError, UsageError
from corpusio.settings.jobs import PrepareSettings
from corpusio.sources.hub import unpinned
from pipelines.execution import Execution
from pipelines.prepare.inheritance import Inheritance, with_same_texts
from pipelines.prepare.plan import consulted
from transforms.steps.binding import Binder
from transforms.steps.checks import check_source

_AFRESH = "To start afresh, add --no-inherit and give the filters and cleaning that you want."


def open_chain(settings: PrepareSettings, execution: Execution) -> tuple[PrepareSettings, list[Phase]]:
    chain = read_chain(settings.after, settings.seen, execution.output)
    if not chain or settings.no_inherit:
        return settings, chain
    start = max(number for number, phase in enumerate(chain) if not number or phase.folder.settings.no_inherit)
    folders, inheritance = [phase.folder for phase in chain[start:]], Inheritance()
    for folder in folders:
        _check_validation(folder, held_out_sources(chain))
        inheritance.pass_to(folder.settings)
    earlier = inheritance.sources
    settings = inheritance.pass_to(settings)
    if inheritance.taken:
        logging.getLogger("tokenloom").info("Inherited from the earlier folders: %s.", ", ".join(inheritance.taken))
    try:
        if inheritance.problems:
            raise UsageError(f"{inheritance.problems[0]}.")
        for source in settings.sources:
            check_source(source)
        _check_files(folders, settings)
        settings = Binder(execution.plugin).bind(settings)
        settings = replace(settings, sources=tuple(with_same_texts(each, earlier) for each in settings.sources))
    except TokenloomError as error:
        kind = UsageError if isinstance(error, UsageError) else InputError
        raise kind(f"This job cannot inherit from {chain[-1].folder.url}: {error} {_AFRESH}") from None
    return settings, chain


def _check_validation(folder: PreparedFolder, held_out: set[str]) -> None:
    settings = folder.settings
    if settings.only == "train" and any(s.has_validation and s.name not in held_out for s in settings.sources):
        raise UsageError(
            f"{folder.url} was written with --only train, so its validation is unknown and could be trained on here. "
            "First run its command with --only validation. If that will never be used, add --no-inherit."
        )


def _check_files(folders: list[PreparedFolder], settings: PrepareSettings) -> None:
    """A list or an evaluation set that has changed may no longer hold what it kept out."""
    if earlier := [(folder.url, file) for folder in folders for file in folder.manifest.consulted]:
        now = {replace(file, url=unpinned(file.url)) for file in consulted(settings)}
        for url, file in earlier:
            if replace(file, url=unpinned(file.url)) not in now:
                raise InputError(
                    f"{file.url} is gone or has changed since {url} was prepared. Restore it with its modification "
                    "time, and put what is new in another file."
                )
