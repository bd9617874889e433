"""WikiText: lines into articles, and the optional undoing of its markup."""

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from corpusio.readers.raw_rows import BadRow, RawRows, too_large
from corpusio.readers.text_rows import TextRows
from corpusio.sources.records import Slice
from corpusio.sources.source import Source

_BLANK = " \n"  # as the raw files spell the line that the Hub's rows give as ""
_DETOKENIZE = [
    (re.compile(r" @([-,.])@ "), r"\1"),
    (re.compile(r'" ([^"\n]*) "'), r'"\1"'),
    (re.compile(r"(?<=\S) (\.\.\.|[,.;:!?%)\]]|'(?:s|re|ve|ll|d|m|t)|n't)(?![^\s\"])"), r"\1"),
    (re.compile(r"([(\[$£]) (?=\S)"), r"\1"),
]


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="\n").readlines()


def _is_heading(line: str) -> bool:
    line = line.strip()
    return line.startswith("= ") and line.endswith(" =") and bool(line.strip("= "))


def _is_title(line: str) -> bool:
    return _is_heading(line) and not line.lstrip().startswith("= =")


def clean(source: Source, text: str) -> str:
    """Apply --strip-headings and --detokenize."""
    if source.strip_headings:
        lines = ["\n", *_lines(text), "\n"]
        kept = "".join(
            line
            for before, line, after in zip(lines, lines[1:], lines[2:], strict=False)
            if not (_is_heading(line) and all(other.isspace() or _is_heading(other) for other in (before, after)))
        )
        text = "" if kept != text and kept.isspace() else kept
    if source.detokenize:
        for pattern, replacement in _DETOKENIZE:
            text = pattern.sub(replacement, text)
    return text


@dataclass
class _Held:
    """Stands for a run of lines until every article that begins in it has ended."""

    slice: Slice
    last_line: int
    found: list[tuple[int, Any]] = field(default_factory=list)  # articles and BadRows, by line

    def release(self) -> TextRows:
        self.found.sort(key=lambda entry: entry[0])
        texts = [text for _, text in self.found]
        raw = RawRows([{"text": text} for text in texts], [line for line, _ in self.found], self.last_line)
        return TextRows(self.slice, raw, texts)


class _Article:
    """The article being read. A title is a `= Title =` line between blank lines; rows of tables have none around."""

    def __init__(self) -> None:
        self.home: _Held | None = None
        self.number = self.size = 0
        self._lines: list[str] = []
        self._has_text = False
        self._title: tuple[_Held, int] | None = None  # where the last line is, if it may yet prove a title

    def add(self, home: _Held, number: int, line: str) -> None:
        if self._title and line.isspace():
            place, title = self._title, self._lines.pop()
            self.end()
            self.add(*place, title)
        self._title = None
        if self._has_text and self._lines[-1].isspace() and _is_title(line):
            self._title = home, number
        if self.home is None:
            self.home, self.number = home, number
        self._lines.append(line)
        self._has_text = self._has_text or not line.isspace()
        self.size += len(line.encode())

    def end(self) -> None:
        if self.home:
            self.home.found.append((self.number, "".join(self._lines) if self._has_text else ""))
        self.home, self.size, self._lines, self._has_text, self._title = None, 0, [], False, None

    def is_over(self, limit: int) -> bool:
        return self.size > limit and self._title is None


def articles(source: Source, runs: Iterable[TextRows]) -> Iterator[TextRows]:
    """Join lines into articles, each placed where it begins. One ends with a text file, but not with a file of rows."""
    held: deque[_Held] = deque()
    article = _Article()
    previous: Slice | None = None
    for run in runs:
        plain = run.slice.file.kind == "text"
        if previous and previous != run.slice and (plain or previous.file.kind == "text"):
            article.end()
        previous = run.slice
        held.append(home := _Held(run.slice, run.raw.last_line))
        for number, text in zip(run.raw.lines, run.texts, strict=True):
            if isinstance(text, BadRow):
                home.found.append((number, text))
                if text.fatal or source.on_bad_row == "fail":
                    break
                continue
            for line in [text] if plain else _lines(text or _BLANK):
                article.add(home, number, line if plain or line.endswith("\n") else line + "\n")
            if article.home and article.is_over(source.max_document_size):
                article.home.found.append((article.number, too_large(source)))
                break
        else:
            while held and held[0] is not article.home:
                yield held.popleft().release()
            continue
        break  # the job ends at the bad row, unless a limit ends it before
    else:
        article.end()
    for home in held:
        yield home.release()
