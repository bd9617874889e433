"""Finding where to cut a .warc.gz file, in which each record is a gzip stream of its own."""

from typing import IO

_MAGIC = b"\x1f\x8b\x08"
_SEARCHED, _UNPACKED = 1 << 18, 1 << 13  # bytes at a time
# A crawled file may itself be a .warc.gz. Deflate stores it unchanged, but puts a header in after each 64 KiB at most.
_ENOUGH = 1 << 17


def _begins_records(stream: IO[bytes], start: int) -> bool:
    """Whether whole gzip streams follow one another from there, for longer than those inside a record can."""
    from isal import isal_zlib

    stream.seek(start)
    head, data = b"", stream.read(_UNPACKED)
    while data and stream.tell() - len(data) < start + _ENOUGH:
        decoder = isal_zlib.decompressobj(31)
        while not decoder.eof:
            try:
                head = (head + decoder.decompress(data)[:5])[:5]
            except isal_zlib.error:  # type: ignore[misc]
                return False
            data = decoder.unused_data or stream.read(_UNPACKED)
            if not (b"WARC/".startswith(head) and (data or decoder.eof)):
                return False
    return True


def next_record(stream: IO[bytes], start: int, stop: int) -> int:
    """Where the first one from `start` on begins, or else `stop`."""
    for at in range(start, stop, _SEARCHED):
        stream.seek(at)
        block, found = stream.read(min(_SEARCHED, stop - at) + len(_MAGIC) - 1), -1
        while (found := block.find(_MAGIC, found + 1)) >= 0:
            if _begins_records(stream, at + found):
                return at + found
    return stop
