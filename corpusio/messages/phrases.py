"""Phrases that messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


def summary(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def plural(number: int, nouns: str) -> str:
    """As "1,024 rows" or "1 row". The noun is given in the plural, as units are named, and must be regular."""
    noun = nouns.removesuffix("ies") + "y" if nouns.endswith("ies") else nouns.removesuffix("s")
    return f"{number:,} {noun if number == 1 else nouns}"


def nearest(typed: str, known: Iterable[str]) -> str | None:
    """The known name that `typed` nearly spells, in any case. With another first letter it is another word."""
    names = {name.casefold(): name for name in known if name.lstrip("-")[:1].lower() == typed.lstrip("-")[:1].lower()}
    return next((names[found] for found in get_close_matches(typed.casefold(), names, n=1, cutoff=0.8)), None)


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A sentence to add to a message, after its space, or nothing."""
    found = nearest(typed, known)
    return "" if found is None else f" Did you mean {found if found.startswith('--') else repr(found)}?"


def shortened(text: str, most: int) -> str:
    """With both its ends."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-(most // 2) :]}"
