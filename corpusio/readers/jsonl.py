"""JSON Lines: an object on each line."""

import codecs
import json
import sys
from collections.abc import Iterator
from typing import Any

from corpusio.readers.decoding import can_seek, is_too_long, open_text, split_lines
from corpusio.readers.json_values import FAST, LENIENT, any_too_deep, as_record, too_deep
from corpusio.readers.opening import Opener
from corpusio.readers.raw_rows import BadRow, Extra, RawRows, too_large, undecodable
from corpusio.sources.records import InputFile, Slice
from corpusio.sources.source import Source


def most_parts(source: Source, file: InputFile) -> int:
    return sys.maxsize if can_seek(source, file) else 1


def read(source: Source, part: Slice, opener: Opener, extra: Extra) -> Iterator[RawRows]:
    with open_text(source, part, opener) as (start, blocks):
        yield from parse(source, blocks, start)


def parse(source: Source, blocks: Iterator[bytes], start: int) -> Iterator[RawRows]:
    done = 0
    for lines in split_lines(blocks, source.max_document_size):
        numbers = range(done + 1, done + len(lines) + 1)
        done += len(lines)
        if (records := _all_good(source, lines)) is not None:
            yield RawRows(records, numbers, done, start, lines)
            continue
        records, kept, verbatim = [], [], []
        for number, line in zip(numbers, lines, strict=True):
            bare = line.removeprefix(codecs.BOM_UTF8)  # files joined with `cat` keep their marks
            if is_too_long(line, source.max_document_size):
                records.append(too_large(source))
            elif bare.strip():
                records.append(parse_line(source, bare))
            else:
                continue
            kept.append(number)
            verbatim.append(bare)
        yield RawRows(records, kept, done, start, verbatim)
    if not done:
        yield RawRows([], [], 0, start)


def _all_good(source: Source, lines: list[bytes]) -> list[Any] | None:
    """The hot path. Every field is decoded, because skipping one would leave its UTF-8 and its depth unchecked."""
    if max(map(len, lines)) > source.max_document_size:
        return None
    try:
        records = list(map(FAST.decode, lines))
    except (ValueError, RecursionError):
        return None
    return None if any_too_deep(records) else records


def parse_line(source: Source, line: bytes) -> dict[str, Any] | BadRow:
    if good := _all_good(source, [line]):
        return good[0]
    try:
        return as_record(LENIENT.decode(line.decode()))
    except UnicodeDecodeError:
        return undecodable(source)
    except RecursionError:
        return too_deep()
    except json.JSONDecodeError as error:
        remedy = "Mend the line"
        if b"}\r{" in line:
            remedy = "Lines end in a lone carriage return: convert them to newlines"
        elif error.msg == "Extra data" or line.strip() == b"{" or line.startswith(b"["):
            remedy += " or, if the file is not one object a line, set --input-format json"
        return BadRow(f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1}). {remedy}.")
    except ValueError:
        return BadRow("an integer has too many digits to read. Write it as a string.")
