"""Arrow data as rows whose values JSON can spell without loss."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from corpusio import tuning
from corpusio.batches.batch import BadRow, Batch
from corpusio.batches.values import Digits, spellable
from corpusio.messages.errors import InputError
from corpusio.readers.row_sizes import may_share, row_sizes
from corpusio.readers.rows import Wanted, batch_of, distinct, too_large
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile
from corpusio.storage.compression import BLOCK

_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


@contextmanager
def explained(file: InputFile, kind: str, head: bytes) -> Iterator[None]:
    """Turn Arrow's complaints about a file that begins with `head` into a message."""
    import pyarrow as pa

    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"{file.label}: a part of this {kind} file does not fit in memory. If the file is damaged, fetch it "
            "again. Otherwise write it in smaller batches, with no text longer than --max-document-size."
        ) from error
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None):  # the disk's fault, which storage explains
            raise
        if head.startswith(b"version https://git-lfs"):
            problem = f"not {kind} but a Git LFS pointer. Run `git lfs pull` to fetch the data."
        elif head.lstrip().startswith(b"<"):
            problem = f"not {kind} but a web page, probably an error from a download. Fetch the file again."
        else:
            detail = " ".join(str(error).split())[:200].rstrip(".")
            problem = (
                f"not {kind}, or cut short or corrupt ({detail}). Fetch it again, or check what kind of file it is."
            )
        raise InputError(f"{file.label}: {problem}") from error


def wanted_columns(file: InputFile, names: list[str], wanted: Wanted) -> list[str] | None:
    """The columns to read, or None for all."""
    try:
        return wanted.columns(names)
    except BadRow as bad:
        raise InputError(f"{file.label}: {bad.reason}") from None


def rows_between(tables: Iterable[Any], first: int, start: int, stop: int) -> Iterator[tuple[int, Any]]:
    """Rows `start` to `stop` of tables that begin at row `first`: each run, after the number of rows before it."""
    for table in tables:
        begin, end = max(start, first), min(stop, first + len(table))
        if begin < end:
            yield begin, table.slice(begin - first, end - begin)
        first += len(table)
        if first >= stop:
            return


def text_column(source: Source) -> str | None:
    """The name of a column that, if it holds strings, is the text as it stands."""
    return None if source.text_template or source.chat_field or source.prompt_field else source.text_field or "text"


def to_batches(table: Any, before: int, source: Source | None = None) -> Iterator[Batch]:
    """A table or record batch that has `before` rows of its file before it.

    A text that is too long for the `source` is refused as it lies, before Python makes a copy.
    """
    count = len(table)
    if count > tuning.MAX_BATCH_ROWS or (count > 1 and _decoded_bytes(table) > 2 * BLOCK):
        yield from to_batches(table.slice(0, count // 2), before, source)
        yield from to_batches(table.slice(count // 2), before + count // 2, source)
    elif count == 1 and source and _is_too_long(table, source):
        yield batch_of([too_large(source)], [before + 1], before + 1)
    elif count:
        rows = _objects(table.schema.names, table.columns, count)
        yield batch_of(rows, range(before + 1, before + count + 1), before + count)


def _decoded_bytes(table: Any) -> int:
    return sum(int(row_sizes(each).sum()) if may_share(each.type) else each.nbytes for each in table.columns)


def _is_too_long(row: Any, source: Source) -> bool:
    if row.schema.names.count(name := text_column(source)) != 1:
        return False
    kind = row[name].type
    is_string = "string" in str(kind.value_type if hasattr(kind, "index_type") else kind).partition("<")[0]
    return is_string and row_sizes(row[name])[0] > source.max_document_size


def _objects(names: list[str], columns: list[Any], count: int) -> list[Any]:
    names = distinct(names)
    rows = zip(*map(_values, columns), strict=True) if columns else [()] * count
    return [dict(zip(names, row, strict=True)) for row in rows]


def _values(array: Any) -> list[Any]:
    import pyarrow as pa

    kind, types = array.type, pa.types
    if isinstance(array, pa.ChunkedArray):
        return [value for chunk in array.chunks for value in _values(chunk)]
    if isinstance(array, pa.ExtensionArray):
        if kind.extension_name == "arrow.uuid":
            return [value and str(value) for value in array.to_pylist()]
        return _values(array.storage)
    if types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if types.is_struct(kind):
        return _masked(array, _objects([field.name for field in kind], array.flatten(), len(array)))
    if types.is_map(kind):
        entries = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        return [None if pairs is None else _mapping(pairs) for pairs in _values(entries)]
    if hasattr(array, "flatten"):  # every kind of list
        from pyarrow.compute import list_value_length

        items = iter(_values(array.flatten()))
        lengths = list_value_length(array).to_pylist()
        return [None if length is None else [next(items) for _ in range(length)] for length in lengths]
    if types.is_timestamp(kind):
        stamps = array.view(pa.int64()).fill_null(0).to_numpy().astype(f"datetime64[{kind.unit}]")
        return _masked(array, [f"{stamp}{'Z' if kind.tz else ''}" for stamp in stamps])
    if types.is_duration(kind):
        return [None if n is None else _duration(n, _DIGITS[kind.unit]) for n in array.view(pa.int64()).to_pylist()]
    if types.is_date(kind) or types.is_time(kind):
        return array.cast(pa.string()).to_pylist()
    if types.is_decimal(kind):
        return [None if value is None else Digits(f"{value:f}") for value in array.to_pylist()]
    if types.is_floating(kind):
        # By way of its shortest spelling, since a 32-bit 0.9 would widen to 0.8999999761581421.
        numbers = array.to_numpy(zero_copy_only=False)
        numbers = numbers if types.is_float64(kind) else numbers.astype(str).astype(float)
        return _masked(array, list(map(spellable, numbers.tolist())))
    try:
        return array.to_pylist()
    except UnicodeDecodeError:
        return [_text_or_bytes(value) for value in array.cast(pa.large_binary()).to_pylist()]


def _masked(array: Any, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)]


def _mapping(entries: list[dict[str, Any]]) -> Any:
    """An object where that loses nothing, and otherwise a list of [key, value]."""
    pairs = [list(entry.values()) for entry in entries]
    keys = {key for key, _ in pairs if isinstance(key, str)}
    return dict(pairs) if len(keys) == len(pairs) else pairs


def _duration(ticks: int, digits: int) -> str:
    seconds, fraction = divmod(abs(ticks), 10**digits)
    return f"{'-' * (ticks < 0)}PT{seconds}{f'.{fraction:0{digits}}' if fraction else ''}S"


def _text_or_bytes(value: bytes | None) -> str | bytes | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return value
