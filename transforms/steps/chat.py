"""--chat-field, and --prompt-field with --completion-field. A masked source's rows also get their `spans` of loss."""

from typing import Any, NamedTuple

from corpusio.batches.batch import BadRow, Batch
from corpusio.batches.fields import field_of, picked
from corpusio.settings.source import Chat
from tokenizer.chat.conversations import conversation, refuse_special
from tokenizer.chat.forms import revealed
from tokenizer.chat.messages import Message, holds_messages, is_conversation, is_reply, messages_of, opted_out, tools_of
from tokenizer.chat.spans import Span, loss_spans
from transforms.steps.text import MakeText, readable, string_of

_REMEDY = "Set --chat-field to the one holding the messages."
_PAIR_REMEDY = "Set --prompt-field and --completion-field to fields that hold text, or lists of messages."
_TABLES = ("parquet", "arrow", "datasets")


class _Example(NamedTuple):
    text: str = ""
    spans: tuple[Span, ...] = ()


class _MakeExample(MakeText, frozen=True):
    chat: Chat | None
    train_on: str | None

    def example(self, row: dict[str, Any], from_table: bool) -> _Example:
        """Raises BadRow."""
        raise NotImplementedError

    def wants(self) -> tuple[str, ...]:
        return (*self._tool_fields(self.chat), "system") if self.chat else ()

    def _tool_fields(self, chat: Chat) -> tuple[str, ...]:
        """A field named tools may be anything, to a template that takes none."""
        beside = next(iter(self.needs())).rpartition(".")[0]
        return (*[f"{beside}.tools"] * bool(beside), "tools") if chat.for_tools or "tools" in chat.template else ()

    def _rendered(
        self, chat: Chat, field: str, row: dict[str, Any], from_table: bool, messages: list[Message], given: int = 0
    ) -> _Example:
        """The first `given` messages are a prompt."""
        if not messages:
            return _Example()
        tools = tools_of(next(filter(None, picked(row, self._tool_fields(chat)).values()), None), from_table)
        form, text = conversation(chat, field, messages, tools)
        if self.train_on != "assistant":
            return _Example(revealed(text))
        skipped = {at for at, each in enumerate(messages) if is_reply(each) and (at < given or opted_out(field, each))}
        return _Example(revealed(text), tuple(loss_spans(chat, field, form, text, skipped)))

    def __call__(self, batch: Batch) -> Batch:
        def checked(row: dict[str, Any] | BadRow) -> _Example:
            self._fitting((example := self.example(readable(row), batch.cursor.kind in _TABLES)).text)
            return example

        batch = batch.compute("text", checked, "fields")
        texts, spans = [each.text for each in batch["text"]], [each.spans for each in batch["text"]]
        return batch.add(text=texts, **{"spans": spans, "spanned": texts} if self.train_on == "assistant" else {})


class RenderChat(_MakeExample, frozen=True):
    costly = True

    chat_field: str

    @classmethod
    def switch(cls) -> str:
        return "chat_field"

    def needs(self) -> dict[str, str]:
        return {self.chat_field: _REMEDY}

    def example(self, row: dict[str, Any], from_table: bool) -> _Example:
        assert self.chat is not None
        messages = messages_of(self.chat_field, field_of(row, self.chat_field, _REMEDY), from_table, row.get("system"))
        return self._rendered(self.chat, self.chat_field, row, from_table, messages)


class JoinPair(_MakeExample, frozen=True):
    """Two strings are simply joined. Beside a list of messages, a string is the user's message, or the assistant's."""

    prompt_field: str
    completion_field: str
    join_lists: str | None

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return self.chat is not None

    @classmethod
    def switch(cls) -> str:
        return "prompt_field"

    def needs(self) -> dict[str, str]:
        return dict.fromkeys((self.prompt_field, self.completion_field), _PAIR_REMEDY)

    def example(self, row: dict[str, Any], from_table: bool) -> _Example:
        values = {name: field_of(row, name, _PAIR_REMEDY) for name in (self.prompt_field, self.completion_field)}
        is_list = holds_messages if self.chat else is_conversation
        lists = [name for name, value in values.items() if value == [] or is_list(value)]
        texts = {
            name: string_of(own, name, _PAIR_REMEDY, self.join_lists)
            for name, own in values.items()
            if name not in lists
        }
        if not any(values[name] for name in lists):
            prompt, completion = texts.get(self.prompt_field, ""), texts.get(self.completion_field, "")
            if self.chat:  # the source's text gives special tokens, for its other rows' sake
                refuse_special(self.chat, " or ".join(map(repr, values)), [prompt + completion])
            return _Example(text := prompt + completion, ((len(prompt), len(text) + 1),) * bool(completion))
        if self.chat is None:
            raise BadRow(
                f"{lists[0]!r} is a list of messages, and the first rows of its source held text. Make the two kinds "
                "of rows two sources.",
                fatal=True,
            )
        asked, answered = (
            messages_of(name, values[name], from_table, row.get("system") if role == "user" else None)
            if name in lists
            else [{"role": role, "content": texts[name]}] * bool(texts[name])
            for name, role in ((self.prompt_field, "user"), (self.completion_field, "assistant"))
        )
        return self._rendered(self.chat, " + ".join(values), row, from_table, asked + answered, len(asked))
