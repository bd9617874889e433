"""The `tokenloom` command: its subcommands, and how their errors end it."""

import errno
import io
import os
import signal
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn

import click

from corpusio.messages.errors import TokenloomError, UsageError
from pipelines.engine import beam_import
from tokenloom import commands
from tokenloom.help import Command, Commands
from tokenloom.terminal import printable, reporting


def _commands() -> list[click.Command]:
    modules = (import_module(f"{commands.__name__}.{module.name}") for module in iter_modules(commands.__path__))
    return [value for module in modules for value in vars(module).values() if isinstance(value, Command)]


@click.group(
    cls=Commands,
    commands=_commands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="tokenloom")
def tokenloom() -> None:
    """Turn crawls and text datasets into shards: the numbered files that a trainer reads.

    `tokenloom COMMAND --help` shows a command's options and an example.
    """


def run(arguments: list[str] | None = None) -> int:
    """0 is success, 1 a failed job or check, 2 a wrong call, and 130 an interruption."""
    try:
        with reporting():
            return tokenloom.main(arguments, "tokenloom", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show(shown := io.StringIO())  # it quotes what was typed
        print(printable(shown.getvalue()), end="", file=sys.stderr)
        return error.exit_code
    except TokenloomError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        remedy = "Raise the limit with `ulimit -n`" if error.errno == errno.EMFILE else "Mend that"
        print(f"Error: {printable(str(error))}. {remedy}, then run the same command again.", file=sys.stderr)
        return 1
    except (click.Abort, KeyboardInterrupt):
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        return 130


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115 - if it is closed, print would use stdout
    beam_import.own_process = True
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # or what it frees is of no use to anything else
    code = run()
    if code == 130:  # an interrupted runner's threads would hold up the exit
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)
