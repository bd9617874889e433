"""Finding a chat template, and checking it against the tokenizer whose ids it is to give."""

import json
import logging
import re

from corpusio import storage
from corpusio.batches.batch import BadRow
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.source import Chat
from tokenizer.chat.conversations import TRIAL, brief, rendered
from tokenizer.chat.sandbox import NOW, variables_of
from tokenizer.configs import named_tokens, parse_settings, settings_of, templates_of
from tokenizer.control import Control
from tokenizer.load import fetch_files
from tokenizer.reference import Reference
from tokenizer.saved import kept_settings

log = logging.getLogger("tokenloom")

_LARGEST_FILE = 1 << 24  # a tokenizer_config.json may list thousands of tokens
_LONGEST_TEMPLATE = 200_000


def load_chat(tokenizer: str | None, file: str | None) -> Chat:
    """The template in `file`, or else the tokenizer's."""
    place, templates, variables = storage.redact(file or tokenizer or ""), dict[str, str](), dict[str, str]()
    if file:
        templates = templates_of(place, {}, _read(file))
        if place.endswith(".json"):
            config = parse_settings(*place.rpartition("/")[::2], templates["default"].encode())
            templates, variables = templates_of(place, config), named_tokens(config)
    if tokenizer is None:
        missing = {name for name in _check(place, templates) if name in ("bos_token", "eos_token")}
        if missing and not variables:
            raise UsageError(
                f"{place} uses {min(missing)}, and this job has no tokenizer to say what that is. Give "
                "--chat-template a tokenizer_config.json that holds both, or write the token into the template."
            )
        return Chat(templates["default"], variables, for_tools=templates.get("tool_use"), name=place)

    data, sibling = fetch_files(tokenizer)
    name = storage.redact(tokenizer)
    reference = Reference(name, data, allow_special=True)
    settings = kept_settings(name, sibling, reference)
    used = _check(place, templates := templates if file else settings["chat_template"])
    implied = {key: token for key, token in named_tokens(settings).items() if key in used}  # GPT-2's config names none
    chat = Chat(
        templates["default"],
        implied | variables | named_tokens(settings_of(name, sibling)),
        reference.special,
        _after_normalizing(reference),
        templates.get("tool_use"),
        place if file else f"of {name}",
    )
    _warn_of_misfit(name, chat, reference)
    return chat


def _after_normalizing(reference: Reference) -> dict[str, tuple[str, ...]]:
    """The special tokens that are sought in normalized text, and those that the model itself could make of it."""
    if (normalizer := reference.vocabulary.normalizer) is None:
        return {}
    special, model = [token for token in reference.added if token["special"]], reference.config["model"]
    tokens = [normalizer.normalize_str(token["content"]) for token in special if token["normalized"]]
    control = Control(model, {token["id"] for token in special}, reference.max_id)
    if control.respells or control.hidden_from(model) is not model:
        tokens += [token for token in reference.special if reference.vocabulary.model.token_to_id(token) is not None]
    return {json.dumps(reference.config["normalizer"]): tuple(dict.fromkeys(filter(None, tokens)))} if tokens else {}


def _read(file: str) -> bytes:
    entry = storage.stat(file)
    if entry is None or entry.size > _LARGEST_FILE:
        problem = "no such file" if entry is None else "too large to be a template"
        raise UsageError(f"--chat-template {storage.redact(file)}: {problem}. Give the path of a Jinja file.")
    return storage.read(entry)


def _check(place: str, templates: dict[str, str]) -> set[str]:
    """Gives the variables that those in use read."""
    if "default" not in templates:
        raise UsageError(
            f"{place} has no {'default ' * bool(templates)}chat template, which messages need. Give a Jinja file "
            "with --chat-template, or use the tokenizer of an instruction-tuned model."
        )
    return {used for name in ("default", "tool_use") if name in templates for used in _read_by(place, templates[name])}


def _read_by(place: str, template: str) -> set[str]:
    try:
        if len(template.encode()) > _LONGEST_TEMPLATE:
            raise ValueError(f"it is longer than {_LONGEST_TEMPLATE:,} bytes")
        if "messages" not in (used := variables_of(template)):
            raise ValueError("it never reads `messages`")
    except Exception as error:
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        raise InputError(
            f"{place}: cannot use the chat template{line} ({brief(error)}). Mend it, or give another with "
            "--chat-template."
        ) from None
    if "strftime_now" in template:
        log.info(f"{place}: the chat template reads the clock. So that runs repeat, it is always told {NOW:%Y-%m-%d}.")
    return used


def _warn_of_misfit(name: str, chat: Chat, reference: Reference) -> None:
    try:
        text = rendered(chat, TRIAL)
    except BadRow:
        return  # real rows will tell
    tokenizer = reference.tokenizer
    decoded = tokenizer.decode(tokenizer.encode(text, add_special_tokens=False).ids, skip_special_tokens=False)
    if spaced := [token for token in reference.special if decoded.count(f"{token} ") > text.count(f"{token} ")]:
        log.warning(
            f"{name} adds a prefix space after each special token, such as {spaced[0]!r}, so the ids do not spell "
            "what the chat template wrote. To avoid that, train the tokenizer with --no-prefix-space."
        )
    if unknown := [token for token in re.findall(r"<\|\w+\|>", text) if tokenizer.token_to_id(token) is None]:
        log.warning(
            f"The chat template writes {unknown[0]!r}, which is no token of {name} and is encoded as plain text. "
            "Check that the two belong together."
        )
