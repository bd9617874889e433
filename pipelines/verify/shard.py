"""What verify does to one shard: read it back in every format, and count it again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa

from corpusio import storage
from corpusio.batches.batch import offsets
from corpusio.folders import index
from corpusio.folders.ids import IdReader
from corpusio.folders.parts import all_hashes
from corpusio.folders.prepared import PreparedFolder
from corpusio.folders.rearranged import original_text
from corpusio.formats.base import Format, TextRow
from corpusio.manifests.manifest import MANIFEST, Counts, Shard
from corpusio.messages.errors import DamagedFile, InputError
from corpusio.messages.phrases import plural
from corpusio.settings.source import Source
from corpusio.sources.files import InputFile, Piece, Slice
from pipelines.engine.stage import Task
from pipelines.results import Fault
from pipelines.verify.mask import MaskCheck
from pipelines.verify.packing import PackingCheck, unpadded
from pipelines.verify.parts import PartsCheck
from pipelines.verify.settings import fits_max_length
from tokenizer.rows import encode_rows
from tokenizer.spec import TokenizerSpec
from transforms.count import count_text
from transforms.hashing import contains, hash_texts
from transforms.reading import read_piece
from transforms.segment import Segmenter

_BATCH_UNITS = 2_000_000  # bytes and tokens looked at in one go


@dataclass(frozen=True)
class Expected:
    """What every shard of a prepared folder is checked against."""

    folder: PreparedFolder
    tokenizer: TokenizerSpec | None
    validation: np.ndarray  # its hashes, sorted
    control: dict[int, str]  # the tokens that no text may give, by id


def check_exported(job: tuple[str, str], task: Task[Shard]) -> list[Fault]:
    (folder, compression), shard = job, task.item
    entry = storage.stat(storage.join(folder, path := shard.files[0].path))
    assert entry is not None
    file = InputFile(entry, "jsonl", None if compression == "none" else compression)
    try:
        batches = read_piece(
            Source(max_document_size=max(shard.units, 1) * 2), Piece((Slice(file, 0),)), keep_empty=True
        )
        rows = sum(len(batch) for batch in batches)
    except InputError as error:
        return [Fault(path, f"it cannot be read ({error})")]
    return [] if rows == shard.examples else [Fault(path, f"it holds {plural(rows, 'rows')}, not {shard.examples:,}")]


def check_prepared(expected: Expected, task: Task[Shard]) -> list[Fault]:
    check = _ShardCheck(expected, task.item)
    with check.noting(check.shard.index_path):
        check.run()
    return list(check.faults.values())


def _in_small_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        sizes = np.cumsum(index.column(batch, "bytes") + index.column(batch, "tokens")) // _BATCH_UNITS
        cuts = [0, *(np.flatnonzero(np.diff(sizes)) + 1).tolist(), len(batch)]
        yield from (batch.slice(start, stop - start) for start, stop in pairwise(cuts))


class _ShardCheck:
    """Walks the shard's index, with a reader of every format keeping step."""

    def __init__(self, expected: Expected, shard: Shard) -> None:
        folder = self.folder = expected.folder
        self.expected, self.shard, self.layout = expected, shard, folder.layout
        self.segmenter = Segmenter(folder.settings.segmenter, folder.settings.max_bytes_per_word)
        self.allowing = {source.name for source in folder.settings.sources if source.gives_special}
        self.faults: dict[str, Fault] = {}  # the first of each file
        self.onward, self.position = folder.onward(shard), shard.start
        self.readers = {
            format: IdReader(folder, format, self.onward, format.extent(shard, self.layout).start)
            for format in folder.id_formats
        }
        self.packing = PackingCheck(shard, self.layout) if self.layout.pack else None
        self.mask = MaskCheck(folder, shard)
        self.parts, self.has_length = PartsCheck(folder, shard), bool(self.layout.pack or folder.settings.max_length)
        self.text_path = folder.text_path(shard)
        self.rows = folder.rows(shard) if folder.has_text else None

    def fault(self, path: str, problem: str) -> None:
        self.faults.setdefault(path, Fault(path, problem))

    @contextmanager
    def noting(self, path: str | IdReader) -> Iterator[None]:
        try:
            yield
        except DamagedFile as error:
            self.fault(error.path, error.problem)
        except (InputError, KeyError) as error:
            self.fault(path if isinstance(path, str) else path.path, f"it cannot be read ({error})")

    def run(self) -> None:
        shard, counts, lengths = self.shard, dict[str, Counts](), [np.empty(0, np.int32)]
        for batch in _in_small_batches(self.folder.index(shard)):
            columns = {name: index.column(batch, name) for name in batch.schema.names}
            lengths.append(columns["tokens"].astype(np.int32))
            self._add_counts(counts, columns)
            columns["fim"] = self.folder.rearranges(columns["source"])
            columns["parts"] = self.parts.read(columns)
            full = ~columns["last"] & ~columns["fim"] & (self.has_length or ~self.parts.grouped(columns))
            if not fits_max_length(self.folder.settings, columns, full):
                self.fault(MANIFEST, "the examples were not cut by its max_length and drop_remainder")
            if shard.split == "train" and contains(self.expected.validation, all_hashes(batch)[1]).any():
                self.fault(shard.index_path, "a document of this training shard is also in validation")
            ids = self._check_ids(columns, real := self.packing.real_tokens(columns, full) if self.packing else None)
            self._check_mask(columns, real)
            if self.rows is not None:
                with self.noting(self.text_path):
                    self._check_rows(list(islice(self.rows, len(batch))), columns, ids)
            self.position += int(columns["tokens"].sum())
        with self.noting(self.text_path):
            if self.rows is not None and next(self.rows, None) is not None:
                self.fault(self.text_path, "it holds more rows than the index lists")

        all_lengths, total = np.concatenate(lengths), sum(counts.values(), Counts())
        found = (counts, len(all_lengths), total.tokens or 0, getattr(total, self.layout.unit) or 0)
        if (
            self.parts.begun != shard.parts
            or found != (shard.counts, shard.examples, shard.tokens, shard.units)
            or (self.packing and not self.packing.fits_manifest())
        ):
            self.fault(MANIFEST, f"its counts are not those of {shard.index_path}")
        for format in self.folder.formats:
            for path in format.paths(shard, self.layout)[:1]:
                with self.noting(path):
                    self._check_token_columns(format, path)
                    if self.packing is None:
                        format.check_lengths(self.folder.url, shard, self.layout, all_lengths)
                        continue
                    format.check_packing(self.folder.url, shard, self.layout, all_lengths, self.packing.opens)
                    if format.holds_ids and format.pads:
                        self.packing.check_end(self.readers[format])

    def _check_mask(self, columns: dict[str, np.ndarray], real: np.ndarray | None) -> None:
        sound: dict[str, np.ndarray] = {}
        with self.noting(self.shard.index_path):
            self.mask.check_index(columns)
        for format, reader in self.mask.readers.items():
            with self.noting(reader):
                self.mask.take(format, columns, real, sound)

    def _check_token_columns(self, format: Format, path: str) -> None:
        for name, dtype in self.layout.token_columns.items() if format.holds_ids else ():
            blocks = format.read_tokens(self.folder.url, self.shard, self.layout, name)
            if sum(len(each) for each in blocks if each.dtype == dtype) != len(format.window(self.shard, self.layout)):
                raise DamagedFile(path, f"it does not hold one {name} for each id")

    def _add_counts(self, counts: dict[str, Counts], columns: dict[str, np.ndarray]) -> None:
        names = ["bytes", "chars", "words", *(["tokens"] if self.folder.manifest.tokenizer else [])]
        names += ["trained_tokens"] * self.layout.masks_text
        for source in set(columns["source"]):
            own = columns["source"] == source
            self.folder.input(source, int(columns["file"][own].max()))
            found = Counts(int((columns["chunk"][own] == 0).sum()), *(int(columns[name][own].sum()) for name in names))
            counts[source] = counts.get(source, Counts()) + found

    def _holder(self, format: Format, wrong: np.ndarray) -> str:
        """The file with the first of some wrong ids, which a format may keep in a later shard than their example."""
        position = self.position + int(wrong.argmax())
        onward = [] if self.packing else self.onward
        shard = next((s for s in onward if position in format.window(s, self.layout)), self.shard)
        return format.paths(shard, self.layout)[0]

    def _markers(self, columns: dict[str, np.ndarray]) -> list[tuple[np.ndarray, int]]:
        """Each marker, after its offsets among these examples' ids."""
        bounds = offsets(columns["tokens"])
        markers = [(bounds[:-1][(columns["chunk"] == 0) | columns["fim"]], marker) for marker in self.layout.prefix]
        return markers + [(bounds[1:][columns["last"] | columns["fim"]] - 1, marker) for marker in self.layout.suffix]

    def _fim_places(self, columns: dict[str, np.ndarray], ids: np.ndarray) -> np.ndarray:
        """Of the tokens of --fim, where all three stand in their order in one example."""
        tokens = [id for _, id in self.layout.code_tokens.fim]
        places = np.isin(ids, tokens).nonzero()[0]
        threes = np.column_stack([places[:-2], places[1:-1], places[2:]])
        owners = np.cumsum(columns["tokens"]).searchsorted(threes, "right")
        return threes[
            (ids[threes] == tokens).all(axis=1) & (owners[:, 0] == owners[:, 2]) & columns["fim"][owners[:, 0]]
        ]

    def _check_control(self, columns: dict[str, np.ndarray], ids: np.ndarray, format: Format | None) -> None:
        """Without a format, the ids are those of the text shard."""
        wrong = np.isin(ids, list(self.expected.control))
        for marked, _ in self._markers(columns):
            wrong[marked] = False
        wrong[self.parts.token_places(columns, ids)] = False
        if columns["fim"].any():
            wrong[self._fim_places(columns, ids)] = False
        if wrong.any():
            wrong &= np.repeat([source not in self.allowing for source in columns["source"]], columns["tokens"])
        if wrong.any():
            id, example = int(ids[at := wrong.argmax()]), np.cumsum(columns["tokens"]).searchsorted(at, "right")
            self.fault(
                self._holder(format, wrong) if format else self.text_path,
                f"the control token {self.expected.control[id]!r} (id {id}) stands inside a document of "
                f"{columns['source'][example]}, whose hash is {columns['hash'][example : example + 1].tobytes().hex()}",
            )

    def _check_ids(self, columns: dict[str, np.ndarray], real: np.ndarray | None) -> tuple[Format, np.ndarray] | None:
        """The first format whose ids for these examples are sound, and those ids. `real` tells them from padding."""
        bounds, agreed = offsets(columns["tokens"]), None
        markers = self._markers(columns)
        for format, reader in self.readers.items():
            with self.noting(reader):
                ids = (
                    unpadded(reader, real, self.layout)
                    if real is not None and format.pads
                    else reader.take(int(bounds[-1]))
                )
                if len(ids) < bounds[-1]:
                    raise DamagedFile(reader.path, "it ends before the examples that the index lists")
                if (wrong := ids > self.layout.max_id).any():
                    raise DamagedFile(
                        self._holder(format, wrong), f"it holds id {ids.max()}, which the tokenizer lacks"
                    )
                for marked, marker in markers:
                    wrong[marked] |= ids[marked] != marker
                if wrong.any():
                    raise DamagedFile(self._holder(format, wrong), "a document lacks its marker")
                agreed = agreed or (format, ids)
                if (wrong := ids != agreed[1]).any():
                    other = self._holder(agreed[0], wrong)
                    raise DamagedFile(self._holder(format, wrong), f"its ids are not those of {other}")
        if agreed:
            self._check_control(columns, agreed[1], agreed[0])
        return agreed

    def _check_rows(
        self, rows: list[TextRow], columns: dict[str, np.ndarray], ids: tuple[Format, np.ndarray] | None
    ) -> None:
        if [row.source for row in rows] != columns["source"].tolist():
            raise DamagedFile(self.text_path, "its rows are not the examples that the index lists")
        self.parts.check_texts(columns, rows, self.text_path)
        named = columns["group"].astype(bool) if "group" in columns else np.zeros(len(rows), bool)
        originals = [
            None if own and row.input_ids else original_text(self.folder, row)
            for row, own in zip(rows, named, strict=True)
        ]
        first, last = columns["chunk"] == 0, columns["last"]
        texts, alone = [text or "" for text in originals], first & last & [text is not None for text in originals]
        hashes, whole = hash_texts(texts), alone & ~columns["truncated"] & ~named
        exact = np.array([row.input_ids is None for row in rows], bool)
        if self.shard.split == "train" and (whole & contains(self.expected.validation, hashes)).any():
            raise DamagedFile(self.text_path, "a document of this training shard is also in validation")
        if (hashes != columns["hash"])[whole].any():
            raise DamagedFile(self.text_path, "a text is not the one whose hash the index holds")
        for name, found in count_text(texts, self.segmenter)._asdict().items():
            if (found != columns[name])[exact | alone].any():
                raise DamagedFile(self.text_path, f"its {name} are not as the index counts them")
        if self.expected.tokenizer is None:
            return
        again = encode_rows(self.expected.tokenizer, self.folder, rows, first.tolist(), last.tolist())
        if list(map(len, again)) != columns["tokens"].tolist():
            raise DamagedFile(self.text_path, "its tokens are not as the index counts them")
        if not self.readers:
            self._check_control(columns, np.concatenate(again), None)
        if ids is not None and (wrong := np.concatenate(again) != ids[1]).any():
            raise DamagedFile(self._holder(ids[0], wrong), f"its ids are not those of the texts in {self.text_path}")
