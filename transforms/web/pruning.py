"""Emptying the elements that give no main text. They are over half of a page, and cheaper to skip than to parse."""

import re
from collections.abc import Iterator

# A comment, a script or a style sheet up to its end, or else a tag of another such element.
_PART = re.compile(
    r"<(?=!|s[cvte]|na|as|/(?:s[ve]|na|as))"  # only for speed
    r"(?:!--(?:[^-]++|-(?!->))*+"
    r"|(?P<raw>script|style)[\s>](?:[^<]++|<(?!/?(?i:(?P=raw))))*+(?=(?P<ended></)?)"
    r"|(?P<ends>/)?(?P<name>svg|select|nav|aside)[\s>])",
    re.ASCII,
)


def _elements(html: str) -> Iterator[tuple[str, int, int]]:
    """Each one's name, its start and that of its end tag.

    Only where its name's next tag is an end tag, for one that is never closed must not take the page with it.
    """
    opened, start = None, 0
    for part in _PART.finditer(html):
        name = part["name"]
        if part["ended"] and not opened:
            yield part["raw"], *part.span()
        elif name and not part["ends"]:
            opened, start = (name, part.start()) if opened in (None, name) else (opened, start)
        elif name and name == opened:
            yield name, start, part.start()
            opened = None


def pruned(html: str) -> str:
    parts, done = [], 0
    for name, start, stop in _elements(html):
        parts.append(f"{html[done:start]}<{name}>")
        done = stop
    return "".join([*parts, html[done:]])
