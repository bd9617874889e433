"""A source: where some documents are, and how to read them."""

import re
from collections.abc import Callable, Sequence
from itertools import count
from typing import Annotated, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from corpusio.settings.options import Group, option

Kind = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "warc", "html"]
Quoting = Literal["standard", "backslash", "none"]
DocumentMode = Literal["file", "line", "paragraph", "wikitext", "wikitext-rows"]


class Chat(Struct, frozen=True):
    """All that decides the text of a conversation, as the driver found it. Workers fetch nothing."""

    template: str
    variables: dict[str, str] = {}  # bos_token and the like
    refused: tuple[str, ...] = ()  # the special tokens that no message may spell
    refused_normalized: dict[str, tuple[str, ...]] = {}  # by the JSON of a normalizer: what it may not make of one
    for_tools: str | None = None  # the template for a row that has tools, where that is another
    name: str = ""  # for errors: its file, or "of" and its tokenizer

    @property
    def wording(self) -> tuple[str, dict[str, str]]:
        """Two that agree in this make the same text."""
        templates = self.template + (self.for_tools or "")
        return templates, {name: token for name, token in self.variables.items() if name in templates}


class Code:
    """A function of the user's, on its way to the workers. No file can be decoded into one."""

    version = ""

    def load(self) -> Callable[..., Any]:
        raise NotImplementedError


class StepCall(Struct, frozen=True, omit_defaults=True):
    """One --step."""

    name: str
    options: dict[str, Any] = {}
    version: str = ""  # of the user's code and of the files that it reads, as the driver found them
    keeps_text: bool = False  # whether it must, since an earlier phase read the same input without it
    code: Code | None = None  # never stored

    @property
    def role(self) -> tuple[str, Any]:
        """Where lists of steps add up, a later one replaces the earlier that has its role."""
        return self.name, self.options.get("field")


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: Annotated[str, option(Group.OUTPUT, "Name in counts and file names. Default: from the input.")] = ""
    path: Annotated[tuple[str, ...], option(Group.COMMON, "Files, folders, globs or URLs.", kind="location")] = ()
    dataset: Annotated[
        str | None, option(Group.DATASETS, "A Hub dataset, or a local `datasets` folder.", kind="model", metavar="NAME")
    ] = None
    config: Annotated[str | None, option(Group.DATASETS, "The dataset's configuration.")] = None
    split: Annotated[
        str | None, option(Group.DATASETS, "The split of a dataset or prepared folder. Default: train.")
    ] = None
    revision: Annotated[str | None, option(Group.DATASETS, "The dataset's branch, tag or commit.")] = None

    text_field: Annotated[
        str | None, option(Group.COMMON, "The field with the text, such as meta.body. Default: text.", makes_text=True)
    ] = None
    text_template: Annotated[
        str | None,
        option(
            Group.FIELDS, "Build the text from fields, as in '{title}\\n\\n{body}'.", kind="escaped", makes_text=True
        ),
    ] = None
    join_lists: Annotated[
        str | None,
        option(
            Group.FIELDS,
            "Where the text is a list of strings, join them with this.",
            kind="escaped",
            metavar="S",
            makes_text=True,
        ),
    ] = None
    chat_field: Annotated[
        str | None, option(Group.FIELDS, "The field with a conversation's messages, in place of text.")
    ] = None
    prompt_field: Annotated[str | None, option(Group.FIELDS, "The field with a prompt, as text or as messages.")] = None
    completion_field: Annotated[str | None, option(Group.FIELDS, "The field with what follows the prompt.")] = None
    chat_template: Annotated[
        str | None,
        option(Group.FIELDS, "A Jinja chat template. Default: the tokenizer's.", kind="location", metavar="FILE"),
    ] = None
    chat: Chat | None = None  # follows from those and the tokenizer
    train_on: Annotated[
        Literal["all", "assistant"] | None,
        option(
            Group.TOKENS,
            "What carries loss: everything, or only replies and completions. Default: all, unless there is a prompt.",
        ),
    ] = None
    id_field: Annotated[str | None, option(Group.FIELDS, "The field with each document's id.")] = None
    language: Annotated[str | None, option(Group.FIELDS, "A language tag for every document, such as tha_Thai.")] = None
    language_field: Annotated[str | None, option(Group.FIELDS, "The field with each document's language tag.")] = None
    steps: Annotated[
        tuple[StepCall, ...],
        option(
            Group.CLEANING,
            "Filter or change each row, as with fineweb or language:keep=en. Repeat it for several, in order.",
            kind="steps",
            metavar="NAME[:KEY=VALUE,...]",
        ),
    ] = ()
    where: Annotated[
        tuple[str, ...],
        option(
            Group.CLEANING,
            "Keep only rows that meet a condition, such as 'score >= 3'. Repeat it for several.",
            metavar="EXPR",
        ),
    ] = ()

    input_format: Annotated[Kind | None, option(Group.FILES, "Read files as this, whatever their extension.")] = None
    encoding: Annotated[str, option(Group.FILES, "The encoding of text files, such as utf-16 or cp1252.")] = "utf-8"
    records_field: Annotated[
        str | None, option(Group.FILES, "The field of a JSON file that holds its rows, such as data.")
    ] = None
    no_header: Annotated[bool, option(Group.FILES, "CSV and TSV files have no header: name the columns 1, 2, 3.")] = (
        False
    )
    quoting: Annotated[
        Quoting | None,
        option(Group.FILES, 'How CSV and TSV write a quote inside a cell: as "", as \\", or with no quoting.'),
    ] = None
    limit: Annotated[
        int | None, option(Group.FILES, "Read only the first ROWS rows.", kind="quantity", metavar="ROWS", least=1)
    ] = None
    on_bad_row: Annotated[
        Literal["fail", "skip"], option(Group.FILES, "Stop at a row that cannot be read, or count and list it.")
    ] = "fail"
    max_document_size: Annotated[int, option(Group.FILES, "Refuse a longer row or document.", kind="size", least=1)] = (
        64 * 2**20
    )

    documents: Annotated[
        DocumentMode, option(Group.PLAIN_TEXT, "What a document is in plain text.", makes_text=True)
    ] = "file"
    separator: Annotated[
        str | None,
        option(Group.PLAIN_TEXT, "Cut plain text into documents at this string.", kind="escaped", makes_text=True),
    ] = None
    strip_headings: Annotated[
        bool, option(Group.PLAIN_TEXT, "Drop WikiText's '= Heading =' lines.", makes_text=True)
    ] = False
    detokenize: Annotated[
        Literal["wikitext"] | None,
        option(Group.PLAIN_TEXT, "Undo WikiText's @-@ and spaced punctuation.", makes_text=True),
    ] = None

    @property
    def content_options(self) -> dict[str, object]:
        """Those that decide what a file yields. What it is called, or where it is found, does not."""
        places = ("name", "path", "revision", "chat_template")
        return {name: getattr(self, name) for name in Source.__struct_fields__ if name not in places}

    @property
    def filters(self) -> bool:
        """Whether a row with text may be left out as it is read."""
        return bool(self.where or self.steps) or self.masked

    @property
    def masked(self) -> bool:
        """Whether only some of its tokens carry loss. Plain text is always trained on whole."""
        return self.train_on == "assistant" and bool(self.chat_field or self.prompt_field)

    @property
    def sequential(self) -> bool:
        """Whether what a file yields depends on the files before it, so that one task must read them all."""
        return self.limit is not None or self.documents == "wikitext"


def numbered(sources: Sequence[Source]) -> tuple[Source, ...]:
    """A repeated name gets a number: many benchmarks are a `test.jsonl`."""
    wanted, names = [source.name for source in sources], list[str]()
    for name in wanted:
        others = (f"{name}-{number}" for number in count(2))
        names.append(next(each for each in others if each not in wanted + names) if name in names else name)
    return tuple(replace(source, name=name) for source, name in zip(sources, names, strict=True))


def can_name_files(name: str) -> bool:
    return bool(re.fullmatch(r"\w([\w.+-]{0,98}\w)?", name)) and len(name.encode()) <= 150
