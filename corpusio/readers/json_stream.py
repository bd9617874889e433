"""JSON files: an array of objects, objects one after another, or lines."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

from corpusio.compression import BLOCK
from corpusio.readers import jsonl
from corpusio.readers.decoding import can_seek, open_text
from corpusio.readers.json_values import LENIENT, as_record, too_deep
from corpusio.readers.opening import Opener, peek
from corpusio.readers.raw_rows import BadRow, Extra, RawRows, Row, gather, too_large, undecodable
from corpusio.sources.records import InputFile, Slice
from corpusio.sources.source import Source

_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_LONGEST_TOKEN = 16  # a parser that stops this close to the end of the buffer may only lack the rest of a token


def most_parts(source: Source, file: InputFile) -> int:
    if not can_seek(source, file):
        return 1
    with Opener() as opener, open_text(source, Slice(file, 0), opener) as (_, blocks):
        return sys.maxsize if _holds_lines(source, peek(blocks, BLOCK)[0]) else 1


def read(source: Source, part: Slice, opener: Opener, extra: Extra) -> Iterator[RawRows]:
    with open_text(source, part, opener) as (start, blocks):
        head, blocks = peek(blocks, BLOCK)
        if part.parts > 1 or _holds_lines(source, head):
            yield from jsonl.parse(source, blocks, start)
        else:
            yield from gather(_Scanner(source, blocks).rows())


def _holds_lines(source: Source, head: bytes) -> bool:
    """Whether one of the first lines is a whole object. The very first may be a bad row."""
    head = head.lstrip()
    return not head.startswith(b"[") and any(
        line.startswith(b"{") and isinstance(jsonl.parse_line(source, line), dict) for line in head.split(b"\n", 2)[:2]
    )


class _Scanner:
    """Takes values from the front of a rolling buffer."""

    def __init__(self, source: Source, blocks: Iterator[bytes]) -> None:
        self._source = source
        self._texts = codecs.iterdecode(blocks, "utf-8", "surrogateescape")
        self._buffer, self._at, self._line = "", 0, 1

    def rows(self) -> Iterator[Row]:
        try:
            while token := self._next_token():
                if token == "[":
                    yield from self._array()
                else:
                    yield self._row()
        except BadRow as bad:
            yield self._line, bad, 0, self._line
        yield 0, None, 0, self._line - (self._buffer[-1:] in ("", "\n"))

    def _array(self) -> Iterator[Row]:
        self._advance(self._at + 1)
        while self._next_token() != "]":
            yield self._row()
            if (token := self._next_token()) == ",":
                self._advance(self._at + 1)
            elif token != "]":
                raise self._broken("Expecting ',' or ']'" if token else "the array is never closed")
        self._advance(self._at + 1)

    def _row(self) -> Row:
        line = self._line
        value, end = self._value()
        try:
            size = len(self._buffer[self._at : end].encode())
            record = too_large(self._source) if size > self._source.max_document_size else as_record(value)
        except UnicodeEncodeError:
            size, record = end - self._at, undecodable(self._source)
        self._advance(end)
        return line, record, size, self._line

    def _value(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = LENIENT.raw_decode(self._buffer, self._at)
                if isinstance(value, dict) or end + _LONGEST_TOKEN < len(self._buffer) or not self._extend():
                    return value, end
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos + _LONGEST_TOKEN >= len(self._buffer)
                if not (cut and self._extend()):
                    self._advance(error.pos)
                    raise self._broken(error.msg.removesuffix(" at")) from None
            except RecursionError:
                raise BadRow(too_deep().reason, fatal=True) from None
            except ValueError:
                raise self._broken("an integer has too many digits") from None

    def _broken(self, problem: str) -> BadRow:
        """Fatal, because nothing tells where the next row begins."""
        return BadRow(f"not valid JSON ({problem}). Mend the file or, if it was cut short, fetch it again.", fatal=True)

    def _next_token(self) -> str:
        """Pass over white space. The next character, or "" at the end."""
        while True:
            self._advance(_SPACE.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._extend():
                return self._buffer[self._at : self._at + 1]

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _extend(self) -> bool:
        """Double what is unread, so that parsing a long value over again stays linear. False at the end."""
        unread = len(self._buffer) - self._at
        room = self._source.max_document_size + _LONGEST_TOKEN - unread
        if room < 0:
            raise too_large(self._source)
        more, length = [], 0
        for text in self._texts:
            more.append(text)
            length += len(text)
            if length > min(unread, room):
                break
        if more:
            self._buffer, self._at = "".join([self._buffer[self._at :], *more]), 0
        return bool(more)
