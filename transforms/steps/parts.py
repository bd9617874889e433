"""--group-by: reading a row's group, and making the row a part that could stand alone, until its group is joined."""

import re
from decimal import Decimal
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from corpusio.batches.batch import BadRow, Batch, lengths
from corpusio.batches.fields import value_or_null
from corpusio.folders.parts import PATH
from corpusio.manifests.manifest import CodeTokens
from corpusio.settings.source import Source
from tokenizer.encode import get_encoder
from tokenizer.fragments import continuing
from tokenizer.spec import TokenizerSpec
from transforms.conditions.comparing import comparable
from transforms.identity import PLAIN
from transforms.steps.base import Shaping, TextStep, TokenStep
from transforms.steps.labels import label
from transforms.steps.text import KINDS

_CONTROLS = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")  # with a line break, a name could pose as its file's text
_REMEDY = "Set --group-by to the field that names each row's repository."


def _one_line(name: str) -> str:
    return name if name.isprintable() else _CONTROLS.sub(" ", name)


class ReadGroup(TextStep, frozen=True):
    """Gives `group_name` and `path`, which are empty where a row has none."""

    group_by: str

    @classmethod
    def of(cls, source: Source) -> Self | None:
        return cls(field) if (field := getattr(source, "group_by", None)) else None

    def looks_for(self) -> dict[str, str]:
        return {self.group_by: _REMEDY}

    def wants(self) -> tuple[str, ...]:
        return (PATH,)

    @staticmethod
    def _name(row: dict[str, Any], field: str, remedy: str) -> str:
        if type(value := value_or_null(row, field)) is str:
            return value
        if kind := KINDS.get(type(value)):
            raise BadRow(f"{field!r} is {kind}, not a name. {remedy}")
        number = comparable(value)
        if isinstance(number, Decimal) and -(2**53) < number < 2**53 and not number % 1:  # 7.0 in a table with gaps
            value = int(number)
        name = value.decode(errors="backslashreplace") if isinstance(value, bytes) else label(value)
        return "" if name is None else str(name)

    def __call__(self, batch: Batch) -> Batch:
        batch = batch.compute("group_name", lambda row: self._name(row, self.group_by, _REMEDY), "fields")
        return batch.compute(PATH, lambda row: self._name(row, PATH, "Make it the file's name."), "fields")


class AddHeaders(TokenStep, frozen=True):
    """A part's header is its *lead*, which is the repository's token and name, and then the file's token and path.

    It gives the `header`'s ids, of which so many are the `lead`, and the `spelled` lead and file token. The path's line
    goes before the text, as its `head` characters. `saving` is the units that a part loses by following another.
    """

    tokens: CodeTokens
    tokenizer: TokenizerSpec | None
    unit: str
    markers: int  # that a part loses by following another
    longest: int | None  # a header that takes more of a row is left out

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        markers = len(shaping.prefix) if shaping.markers_part_files else shaping.markers
        longest = shaping.max_length // 2 - shaping.markers if shaping.fim and shaping.max_length else None
        return cls(shaping.code_tokens, shaping.tokenizer, shaping.unit, markers, longest)

    def _ids(self, texts: list[str]) -> dict[str, list[int]]:
        if self.tokenizer is None:
            return {text: [] for text in texts}
        distinct, spec = list(set(texts)), self.tokenizer if self.tokens.file else continuing(self.tokenizer)
        return {text: ids.tolist() for text, ids in zip(distinct, get_encoder(spec).encode(distinct), strict=True)}

    def __call__(self, batch: Batch) -> Batch:
        zeros, repository, file = np.zeros(len(batch), np.int64), self.tokens.repository, self.tokens.file
        if "group_name" not in batch or not len(batch):
            empty = {"header": [[]] * len(batch), "spelled": [("", "")] * len(batch)}
            return batch.add(head=zeros, lead=zeros, saving=zeros, newline=zeros, **empty)
        end = "\n" if repository and repository[0] == "<|repo_name|>" else ""  # as Qwen has it
        names = [_one_line(name) + end if repository else "" for name in batch["group_name"]]
        heads = [_one_line(path) + "\n" if path else "" for path in batch[PATH]]
        ids, rows = self._ids([*names, *heads]), []
        for group, name, head, text in zip(batch["group_name"], names, heads, batch["text"], strict=True):
            lead, spelled = ([repository[1], *ids[name]], repository[0] + name) if repository else ([], "")
            if not group or (self.longest is not None and len(lead) + len(ids[head]) > self.longest):
                lead, spelled, head = [], "", ""
            opener, token = (file[0], [file[1]]) if file and group else ("", [])
            newline = bool(group) and not file and not text.endswith("\n")
            header = lead + token + (ids[head] if head else [])
            rows.append((head + text + "\n" * newline, len(head), newline, header, len(lead), (spelled, opener)))
        texts, chars, added, headers, leads, spellings = map(list, zip(*rows, strict=True))
        saving = np.array(leads) + self.markers if self.unit == "tokens" else zeros + (self.unit == "documents")
        numbers = {"head": np.array(chars), "newline": np.array(added), "lead": np.array(leads), "saving": saving}
        return batch.add(text=texts, header=headers, spelled=spellings, **numbers)


class Joint(NamedTuple):
    """What the shuffle must know of an example of a part, to join it to others."""

    path: str
    lead: int  # ids
    header: int
    units: int  # the tokens of all the part's examples, before a budget took any
    lead_chars: int
    chars: tuple[int, int] | None  # as in a Part
    newline: bool


class DescribeParts(TokenStep, frozen=True):
    """Gives `parts`: a Joint, as MessagePack."""

    @classmethod
    def of(cls, shaping: Shaping) -> Self | None:
        return cls() if shaping.grouped else None

    def __call__(self, batch: Batch) -> Batch:
        leads, openers = (lengths([each[number] for each in batch["spelled"]]) for number in range(2))
        ends, newline = lengths(batch["text"]), batch["newline"].astype(bool) & ~batch["truncated"]
        starts = np.minimum(leads + openers + batch["head"], ends)
        whole = (batch["chunk"] == 0) & batch["last"] & (batch.columns.get("order", PLAIN) == PLAIN)
        spans = zip(starts.tolist(), (ends - newline).tolist(), strict=True)
        joints = zip(
            batch[PATH],
            batch["lead"].tolist(),
            lengths(batch["header"]).tolist(),
            batch.columns.get("uncapped", 0 * leads).tolist(),
            leads.tolist(),
            (span if is_whole else None for span, is_whole in zip(spans, whole.tolist(), strict=True)),
            newline.tolist(),
            strict=True,
        )
        return batch.add(parts=list(map(msgspec.msgpack.Encoder().encode, joints)))
