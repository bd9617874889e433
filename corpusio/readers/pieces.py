"""Cutting a source's files into pieces of work."""

import logging
from concurrent.futures import ThreadPoolExecutor

from corpusio import tuning
from corpusio.readers import decoding, most_parts, warc
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Piece, Slice

FILE_OVERHEAD = 16 << 10  # opening a file costs about as much as processing this many bytes
LARGE_FILE = 10**9


def plan_pieces(source: Source, files: list[InputFile]) -> list[Piece]:
    """Pieces of about one size, in input order. The listing decides them, never the number of workers."""
    if source.sequential:
        if source.limit is None:
            _mention_large(files)
        return [Piece(tuple(Slice(file, ordinal) for ordinal, file in enumerate(files)))] if files else []

    total = sum(file.size + FILE_OVERHEAD for file in files)
    target = max(
        min(max(total // tuning.WANTED_PIECES, tuning.MIN_PIECE), tuning.MAX_PIECE), total // tuning.MOST_PIECES
    )
    shares = _shares(source, files, target)
    whole = [file for file, parts in zip(files, shares, strict=True) if parts == 1 and not file.tar_compression]
    whole += [InputFile(tar, "") for tar in dict.fromkeys(file.entry for file in files if file.tar_compression)]
    _mention_large([file for file in whole if file.size > 2 * target])

    groups: list[list[Slice]] = []
    room = 0
    for ordinal, (file, parts) in enumerate(zip(files, shares, strict=True)):
        if parts > 1:
            groups += [[Slice(file, ordinal, part, parts)] for part in range(parts)]
            room = 0
            continue
        weight = file.size + FILE_OVERHEAD
        # A piece that began inside a compressed tar would have to unpack all that comes before.
        follows = file.tar_compression and ordinal and files[ordinal - 1].entry == file.entry
        if weight > 2 * room and not follows:  # the file would take the piece further from the target than it is now
            groups.append([])
            room = target
        groups[-1].append(Slice(file, ordinal))
        room -= weight
    return [Piece(tuple(group)) for group in groups]


def _shares(source: Source, files: list[InputFile], target: int) -> list[int]:
    """Into how many slices each file is cut."""
    crawl = [file for file in files if file.kind == "warc" and file.has_pages and file.size > target]
    is_alike = len(crawl) > tuning.WANTED_PIECES and most_parts(source, crawl[0]) > 1  # too many to open each

    def share(file: InputFile) -> int:
        wanted, most = (
            round(file.size / target),
            warc.most_parts_unseen if is_alike and file.kind == "warc" else most_parts,
        )
        return min(wanted, most(source, file)) if wanted > 1 else 1

    with ThreadPoolExecutor(16) as threads:  # only these kinds are opened, to see whether they can be cut
        opened = (file for file in files if file.kind in ("json", "warc") and file.size > target)
        looks = {file: threads.submit(share, file) for file in opened}
        return [looks[file].result() if file in looks else share(file) for file in files]


def lines_before(file: InputFile, offset: int) -> int:
    """Of a slice that begins there. The only compressed files that are cut are WARC, whose lines are records."""
    return offset and (warc.records_before if file.compression else decoding.lines_before)(file, offset)


def _mention_large(whole: list[InputFile]) -> None:
    if large := [file for file in whole if file.size > LARGE_FILE]:
        others = f" The same holds for {len(large) - 1} more." if len(large) > 1 else ""
        logging.getLogger("tokenloom").warning(
            f"{large[0].label} ({large[0].size / 1e9:.1f} GB) can only be read from its start, by one core.{others} "
            "To use every core in later jobs, run `tokenloom export` first and read its shards."
        )
