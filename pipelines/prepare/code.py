"""--fim and --group-by: what they go with."""

from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import PrepareSettings
from transforms.steps.checks import check_has_fields

_SHORTEST = 16  # tokens, which hold any one character with its markers and the three tokens


def check_code(settings: PrepareSettings) -> None:
    fim = [source for source in settings.sources if source.fim]
    length = settings.pack or (settings.max_length if settings.unit in (None, "tokens") else None)
    problems = {
        "--fim-tokens names the tokens that --fim writes. Add --fim RATE.": settings.fim_tokens and not fim,
        "--fim needs a tokenizer. Add one that has its three tokens.": fim and not settings.tokenizer,
        "--fim cuts chunks between characters, so few have exactly --max-length. Leave out --drop-remainder, or use "
        "--pack in place of both.": fim and settings.drop_remainder,
        f"--fim needs rows of at least {_SHORTEST} tokens. Raise --pack or --max-length.": (
            fim and length and length < _SHORTEST
        ),
        "--group-by keeps every file's end. Leave out --drop-remainder, or use --pack in place of it and "
        "--max-length.": settings.has_groups and settings.drop_remainder,
        "With --group-by, --max-length counts tokens. Give a tokenizer, and no other --unit.": (
            settings.has_groups and settings.max_length and not (length and settings.tokenizer)
        ),
    }
    for source in settings.sources:
        if source.group_by is not None:
            problems["--group-by is empty. Name the field with each row's repository."] = not source.group_by
            check_has_fields(source, "--group-by")
        if (source.fim or source.group_by) and (source.gives_special or source.masked):
            key = "fim" if source.fim else "group_by"
            raise UsageError(
                f"--{key.replace('_', '-')} would break the turns, mask or special tokens of {source.name}. In a "
                f"recipe, set `{key}` only for sources of plain text, without allow_special."
            )
    if found := [problem for problem, present in problems.items() if present]:
        raise UsageError(found[0])
