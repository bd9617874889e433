"""Putting each chat source's template and `train_on` into a job's settings, so they are keyed and stored too."""

from functools import cache

from msgspec.structs import replace

from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import Counting, CountSettings, MixSource, PerplexitySettings, PrepareSettings, Reading, S
from corpusio.settings.source import Chat


def with_chats(settings: S, recipe_tokenizers: tuple[str, ...]) -> S:
    """A job with no tokenizer of its own takes the recipe's, for a source that names no template."""
    chatting = {each.name for each in settings.sources if each.chat_field or (each.prompt_field and _has_lists(each))}
    if not chatting:
        if any(source.chat_template for source in settings.sources):
            raise UsageError(
                "--chat-template has no conversations to render. Name their field with --chat-field. A prompt and a "
                "completion that are both text are joined as they are."
            )
        return settings
    from tokenizer.chat.load import load_chat

    load = cache(load_chat)

    def chat_of(source: MixSource) -> Chat:
        file = source.chat_template
        tokenizers = _tokenizers(settings) or (() if file else recipe_tokenizers[:1])
        if not (file or tokenizers):
            field = source.chat_field or source.prompt_field
            other = ", or a --tokenizer that has one" * hasattr(settings, "tokenizer")
            raise UsageError(f"The messages in {field!r} need a template. Add --chat-template FILE{other}.")
        first, *others = [load(name, file) for name in tokenizers or [None]]
        if any(chat.wording != first.wording for chat in others):
            raise UsageError(
                f"The tokenizers would make different texts of {source.name}'s conversations. Count with one at a "
                "time, or give a --chat-template that spells out its tokens."
            )
        refusing = () if source.allow_special else (first, *others)
        refused = dict.fromkeys(token for chat in refusing for token in chat.refused)
        normalized: dict[str, tuple[str, ...]] = {}
        for normalizer, tokens in (pair for chat in refusing for pair in chat.refused_normalized.items()):
            normalized[normalizer] = normalized.get(normalizer, ()) + tokens
        return replace(first, refused=tuple(refused), refused_normalized=normalized)

    sources = [
        replace(s, chat=chat_of(s)) if s.name in chatting else replace(s, chat_template=None) for s in settings.sources
    ]
    return replace(settings, sources=tuple(sources))


def _has_lists(source: MixSource) -> bool:
    """Of messages, as its prompts or completions. That decides how all its text is encoded, so the first rows say."""
    from corpusio.batches.fields import value_or_null
    from corpusio.sources.files import Piece, Slice
    from corpusio.sources.listing import list_source
    from tokenizer.chat.messages import holds_messages, is_conversation
    from transforms.presence import first_rows

    files = list_source(source).files
    rows = next(filter(None, (first_rows(source, Piece((Slice(file, 0),))) for file in files)), [])
    columns = [
        [value_or_null(row, name or "") for row in rows] for name in (source.prompt_field, source.completion_field)
    ]
    return any(any(map(is_conversation, own)) or 2 * sum(map(holds_messages, own)) > len(own) for own in columns)


def with_masks(settings: S) -> S:
    """Only the jobs that count tokens heed `train_on`."""

    def train_on(source: MixSource) -> str | None:
        if not isinstance(settings, Counting):
            return None
        return source.train_on or ("assistant" if source.prompt_field else None)

    sources = tuple(replace(each, train_on=train_on(each)) for each in settings.sources)
    if any(each.train_on == "assistant" for each in sources) and not any(each.masked for each in sources):
        raise UsageError(
            "--train-on assistant needs to know what the assistant says. Name the messages with --chat-field, or give "
            "--prompt-field and --completion-field."
        )
    return replace(settings, sources=sources)


def _tokenizers(settings: Reading) -> tuple[str, ...]:
    if isinstance(settings, CountSettings):
        return settings.tokenizer
    if isinstance(settings, PrepareSettings) and settings.tokenizer:
        return (settings.tokenizer,)
    return (settings.model,) if isinstance(settings, PerplexitySettings) and settings.model else ()
