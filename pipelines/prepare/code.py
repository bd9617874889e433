"""--fim: what it goes with."""

from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import PrepareSettings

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
    }
    for source in fim:
        problems[
            f"--fim would cut through the turns or special tokens of {source.name}. In a recipe, set `fim` only for "
            "sources of plain text, without allow_special."
        ] = source.gives_special
        problems[
            f"--fim would move the completions of {source.name} away from their loss mask. Add --train-on all, or in a "
            "recipe set `fim` only for sources of plain text."
        ] = source.masked
    if found := [problem for problem, present in problems.items() if present]:
        raise UsageError(found[0])
