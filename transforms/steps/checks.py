"""Settings with which no file could be read."""

from itertools import product

from corpusio.messages.errors import UsageError
from corpusio.readers import check_cutting
from corpusio.settings.source import Source
from transforms.conditions.parsing import parse_where
from transforms.steps.text import parse_template


def check_source(source: Source) -> None:
    try:
        "\n".encode(source.encoding)
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {source.encoding!r} is not a text encoding. Use a name such as utf-8, utf-16 or cp1252."
        ) from None
    places = ("text_field", "text_template", "chat_field", "prompt_field")
    if len(given := [f"--{name.replace('_', '-')}" for name in places if getattr(source, name) is not None]) > 1:
        raise UsageError(f"{given[0]} and {given[1]} both say where the text is. Give only one.")
    if (source.prompt_field is None) != (source.completion_field is None):
        raise UsageError("--prompt-field and --completion-field go together. Give both.")
    if source.prompt_field and source.prompt_field == source.completion_field:
        raise UsageError("--prompt-field and --completion-field name the same field. For messages, use --chat-field.")
    if (source.chat_field or source.prompt_field) and (source.strip_headings or source.detokenize):
        raise UsageError(f"--strip-headings and --detokenize would alter what {given[0]} gives. Drop them.")
    if source.chat_field and source.join_lists is not None:
        raise UsageError("--join-lists joins strings, and --chat-field reads messages. Give only one.")
    if source.no_header and source.where and parse_where(*source.where).compares_literals:
        raise UsageError("--where compares two literals. Under --no-header, write its columns as _1, _2 and so on.")
    if source.separator is not None and source.documents != "file":
        raise UsageError(f"--separator and --documents {source.documents} both say how to cut text. Give only one.")
    if source.id_field is not None and source.documents == "wikitext":
        raise UsageError("--documents wikitext joins many rows into an article, which has no id. Drop --id-field.")
    if source.limit is not None and source.limit < 1:
        raise UsageError(f"--limit {source.limit} leaves nothing to read. Give a number of rows.")
    texts = (*places, "completion_field", "id_field", "separator", "language", "language_field", "records_field")
    for name, value in [*((name, getattr(source, name)) for name in texts), *product(["where"], source.where)]:
        if value is not None and (not value or any("\ud800" <= char <= "\udfff" for char in value)):
            raise UsageError(f"--{name.replace('_', '-')} {value!r} is empty or not UTF-8. Correct it, or drop it.")
    if source.text_template is not None:
        parse_template(source.text_template)
    if source.chat_field or source.prompt_field:
        check_has_fields(source, given[0])
    if source.language_field:
        check_has_fields(source, "--language-field")
    if source.where and (tested := parse_where(*source.where).fields):
        check_has_fields(source, f"{tested[0]!r} from --where")
    if source.input_format:
        check_cutting(source, source.input_format, f"--input-format {source.input_format}")


def check_has_fields(source: Source, use: str) -> None:
    if source.documents == "wikitext":
        raise UsageError(f"--documents wikitext joins many rows into an article, which has only text. Drop {use}.")
