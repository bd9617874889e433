"""What workers do: cut a piece's documents into excerpts, then measure them or keep the chosen ones.

An excerpt has two seeded levels. One follows from its position, and the sample takes the lowest. The other follows
from its text, and the lowest are held out, so that all copies of a text fall on one side. Levels are spaced
geometrically: a histogram of a few thousand entries then resolves a share of the input, however small, to 1%.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from corpusio import storage
from corpusio.settings import TrainTokenizerSettings
from corpusio.sources.records import Piece
from pipelines.engine.stage import Task
from pipelines.inputs import SliceRead, read
from tokenizer.train import shortened
from transforms.count import count_text
from transforms.hashing import hash_numbers, hash_texts, mixed, salt
from transforms.segment import Segmenter

_LENGTH = 1024  # characters, so that even one long book is sampled from end to end
_LEVELS_PER_DOUBLING = 128
_LONE_SPACE = re.compile(r"(?<=\S) (?=\S)")

Histogram = dict[int, int]  # bytes by level


class Excerpt(NamedTuple):
    text: str
    continues: bool  # whether it follows another in its document
    level: int = 0


@dataclass(frozen=True)
class Sampling:
    settings: TrainTokenizerSettings
    scratch: str
    levels: tuple[tuple[int, int], ...] = ()  # by source, once measured: the highest to hold out, and to sample


class PieceSizes(Struct):
    by_position: Histogram
    by_text: Histogram
    units: int  # in the recipe's unit, unless that is bytes or tokens
    reads: list[SliceRead]


def cut(text: str) -> Iterator[Excerpt]:
    """Excerpts that join back to the text. Each ends before a lone space, if one is near."""
    start = 0
    while len(text) - start > 2 * _LENGTH:
        space = _LONE_SPACE.search(text, start + _LENGTH, start + 2 * _LENGTH)
        end = space.start() if space else start + _LENGTH
        yield Excerpt(text[start:end], start > 0)
        start = end
    if text:
        yield Excerpt(text[start:], start > 0)


def _levels(keys: np.ndarray) -> list[int]:
    return (np.log2(keys.astype(np.float64) + 1) * _LEVELS_PER_DOUBLING).astype(np.int64).tolist()


def _ranked(
    job: Sampling, task: Task[Piece], reads: list[SliceRead]
) -> Iterator[tuple[list[str], list[tuple[Excerpt, int, int]]]]:
    """Each batch's texts, and their excerpts with the levels by position and by text."""
    source, seed = job.settings.sources[task.group], job.settings.seed
    passed = 0
    for _, batch in read(source, task.item, reads):
        # Once cut into excerpts, an endless run could no longer be told from ordinary unspaced text.
        texts = list(shortened(batch.texts)) if job.settings.model == "unigram" else batch.texts
        excerpts = [excerpt for text in texts for excerpt in cut(text)]
        by_position = mixed(passed + np.arange(len(excerpts)), salt(seed, "sample", source.name, task.number))
        by_text = mixed(hash_numbers(hash_texts([each.text for each in excerpts])), salt(seed, "held out"))
        passed += len(excerpts)
        yield texts, list(zip(excerpts, _levels(by_position), _levels(by_text), strict=True))


def measure(job: Sampling, task: Task[Piece]) -> PieceSizes:
    result, unit = PieceSizes(Counter(), Counter(), 0, []), job.settings.unit
    for texts, excerpts in _ranked(job, task, result.reads):
        for excerpt, by_position, by_text in excerpts:
            size = len(excerpt.text.encode())
            result.by_position[by_position] += size
            result.by_text[by_text] += size
        if unit == "documents":
            result.units += len(texts) - texts.count("")
        elif unit in ("chars", "words"):
            result.units += int(getattr(count_text(texts, Segmenter()), unit).sum())
    return result


def keep(job: Sampling, task: Task[Piece]) -> Histogram:
    """Write the piece's held-out excerpts, and its candidates for the sample. Gives the sizes of those."""
    kept, encoder = Counter[int](), msgspec.json.Encoder()
    held_out_to, sample_to = job.levels[task.group]
    held_out: dict[str, Excerpt] = {}
    with storage.create(job.scratch, f"sample-{task.key}.jsonl") as sink:
        for _, excerpts in _ranked(job, task, []):
            chosen = []
            for excerpt, by_position, by_text in excerpts:
                if by_text <= held_out_to:
                    held_out.setdefault(excerpt.text, excerpt)
                elif by_position <= sample_to:
                    chosen.append((excerpt.text, excerpt.continues, by_position))
                    kept[by_position] += len(excerpt.text.encode())
            sink.write(encoder.encode_lines(chosen))
    storage.write(job.scratch, f"held-out-{task.key}.jsonl", encoder.encode_lines(held_out.values()))
    return kept


def read_kept(job: Sampling, task: Task[Piece], kind: str) -> Iterator[Excerpt]:
    with storage.open(storage.join(job.scratch, f"{kind}-{task.key}.jsonl")) as lines:
        yield from map(msgspec.json.Decoder(Excerpt).decode, lines)
