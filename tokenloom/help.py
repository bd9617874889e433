"""How commands describe themselves: whole summaries, flags in groups, and near spellings of unknown names."""

from collections import Counter
from contextlib import nullcontext
from typing import Any

import click

from corpusio.messages.errors import UsageError
from corpusio.messages.phrases import did_you_mean
from corpusio.settings.options import Group
from tokenloom.keys import in_units
from tokenloom.printing import results_only

_FLAG_WIDTH = 26
WORDS = "tokenloom.words"  # in a context's meta: the command's arguments, as they were typed


class Flag(click.Option):
    def __init__(self, group: Group, names: list[str], **settings: Any) -> None:
        super().__init__(names, **settings)
        self.group = group


class Command(click.Command):
    """Its docstring's first paragraph is its summary."""

    def get_short_help_str(self, limit: int = 45) -> str:
        """In a narrow terminal it wraps, where click would cut it off."""
        return " ".join((self.help or "").partition("\n\n")[0].split())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        parameters = self.get_params(ctx)
        if not any(isinstance(each, Flag) for each in parameters):
            super().format_options(ctx, formatter)
            return
        rows: dict[Group, list[tuple[str, str]]] = {group: [] for group in Group}
        for each in parameters:
            if isinstance(each, click.Option) and (row := each.get_help_record(ctx)):
                rows[each.group if isinstance(each, Flag) else Group.COMMON].append(row)
        for group in filter(rows.get, Group):
            with formatter.section(group.value):  # in every group, the descriptions start in the same column
                formatter.write_dl([(flag.ljust(_FLAG_WIDTH), text) for flag, text in rows[group]], _FLAG_WIDTH)

    def invoke(self, ctx: click.Context) -> object:
        with results_only() if ctx.params.get("plugin") else nullcontext():
            return super().invoke(ctx)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[WORDS] = list(args)
        try:
            for each, times in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
                if times > 1 and isinstance(each, click.Option) and not (each.multiple or each.is_flag):
                    raise repeated(each.opts[0], times)
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.message}{flag_hint(error.option_name, ctx)}", ctx) from None


class Commands(click.Group, Command):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{did_you_mean(args[0], self.commands)}")
        return super().resolve_command(ctx, args)


def repeated(flag: str, times: int) -> UsageError:
    return UsageError(f"{flag} is given {times} times. This command takes it once.")


def flag_hint(typed: str, context: click.Context) -> str:
    flags = [flag for each in context.command.get_params(context) for flag in each.opts if flag.startswith("--")]
    return did_you_mean(in_units(typed, flags), flags)
