"""Which characters of a conversation carry loss, and so which tokens."""

import random

import numpy as np
import pytest

from corpusio.batches.batch import BadRow
from corpusio.settings.source import Chat
from tests.masks.templates import CALL, CHANGES, SHAPES, conversation, parts, reply, template, user
from tokenizer.chat import conversations
from tokenizer.encode import get_encoder
from tokenizer.load import load_tokenizer
from tokenizer.offsets import mask_of
from transforms.steps.chat import RenderChat

LOOP = "{%% for m in messages %%}%s{%% endfor %%}"
PLAIN = LOOP % "{{ m.role }}: {{ m.content | replace('x', 'X') }}{{ '\\n' }}"
TWO = [user("Q1"), reply("A1"), user("Q2"), reply("A2")]


def example(text, messages):
    step = RenderChat(Chat(text, {"eos_token": "</s>"}), "assistant", "messages", max_document_size=2**20)
    return step.example({"messages": messages}, False)


def learned(text, messages):
    """$ stands for the end marker."""
    made = example(text, messages)
    return [(made.text + "$")[start:stop] for start, stop in made.spans]


@pytest.mark.parametrize("blocks", [None, "end", "after"])
@pytest.mark.parametrize("name", SHAPES)
def test_loss_falls_on_all_that_the_assistant_says_and_on_nothing_else(name, blocks):
    chance, shape = random.Random(f"{name}{blocks}"), SHAPES[name]
    for change in CHANGES:
        text = template(shape, change, blocks, prompts=chance.random() < 0.6)
        for messages in (conversation(chance) for _ in range(8)):
            made, expected = example(text, messages), parts(shape, change, messages)
            assert made.text == "".join(part for _, part in expected)
            found = [any(start <= at < stop for start, stop in made.spans) for at in range(len(made.text) + 1)]
            assert found == [*(loss for loss, part in expected for _ in part), False], (text, messages)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(PLAIN, ["A1\n", "A2\n$"], id="no token ends a turn"),
        pytest.param(LOOP % "<|{{ m.role }}|>{{ m.content }}", ["A1<|user|>", "A2$"], id="the next header ends it"),
        pytest.param(
            LOOP % "<|{{ m.role }}|>{{ m.content }}<|end|> " + "</s>", ["A1<|end|>", "A2<|end|>"], id="an end of text"
        ),
        pytest.param(
            LOOP % "<{{ m.role }}>{{ m.content }}</{{ m.role }}> ", ["A1</assistant>", "A2</assistant>"], id="xml"
        ),
        pytest.param(
            LOOP % "<|{{ m.role }}|>{{ '<t></t>' * (loop.last and m.role != 'user') + m.content }}</s>"
            + "{{ '<|assistant|>' * add_generation_prompt }}",
            ["A1</s>", "<t></t>A2</s>"],
            id="the last turn differs",
        ),
        pytest.param(
            LOOP % "<|{{ m.role }}|>{{ '<t></t>' * (m.role != 'user') + m.content }}</s>"
            + "{{ '<|assistant|><t>' * add_generation_prompt }}",
            ["</t>A1</s>", "</t>A2</s>"],
            id="the prompt begins the reply",
        ),
        pytest.param(
            "{% macro say(m) %}{% generation %}{{ m.content }}!{% endgeneration %}{% endmacro %}"
            + LOOP % "[{{ m.role }}]{{ say(m) if m.role != 'user' else m.content }}?",
            ["A1!", "A2!"],
            id="a block in a macro",
        ),
        pytest.param(
            "{% macro say(m) %}{% generation %}{{ m.content }}{% endgeneration %}{% endmacro %}"
            + LOOP % "{{ m.role + ': ' + (say(m) if m.role != 'user' else m.content) + eos_token }}",
            ["A1</s>", "A2</s>"],
            id="a block that is lost in a sum",
        ),
    ],
)
def test_where_a_turn_starts_and_stops(text, expected):
    assert learned(text, TWO) == expected


def test_a_system_prompt_may_move_to_the_last_question():
    text = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}[INST] {{ messages[0].content * (loop.revindex < 3) }}"
        "{{ m.content }}[/INST]{% elif m.tool_calls %}[TOOL_CALLS]{{ m.tool_calls[0].function | tojson }}</s>"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    )
    messages = [{"role": "system", "content": "S"}, *TWO[:3], reply("", tool_calls=[CALL])]
    assert learned(text, messages) == ["A1</s>", '[TOOL_CALLS]{"name": "add", "arguments": {"x": 1, "y": "two"}}</s>']


def test_a_reply_of_only_reasoning_learns_the_header_that_stops_it():
    text = LOOP % "<|{{ m.role }}|>{{ m.content }}" + "{{ '<|assistant|>' * add_generation_prompt }}"
    assert learned(text, [user("Q"), reply("<think>hm</think>"), *TWO[2:]]) == ["<think>hm</think><|user|>", "A2$"]


def test_reasoning_that_the_template_would_cut_is_learned():
    text = (
        LOOP % "<|{{ m.role }}|>{{ m.content.split('</think>')[-1] }}</s>"
        + "{{ '<|assistant|>' * add_generation_prompt }}"
    )
    assert learned(text, [user("Q"), reply("<think>hm</think>A"), *TWO[2:]]) == ["<think>hm</think>A</s>", "A2</s>"]


def test_a_reply_may_quote_the_template_unless_that_leaves_two_readings():
    assert learned(PLAIN, [user("Q"), reply("a\nuser: Q\nassistant: b"), user("Q"), reply("c")]) == [
        "a\nuser: Q\nassistant: b\n",
        "c\n$",
    ]
    assert learned(PLAIN, [user("x"), reply("x\nuser: x"), user("x"), reply("c")]) == ["X\nuser: X\n", "c\n$"]
    for hard in (
        [user("x"), reply("x\nuser: x\nassistant: b"), user("x"), reply("c")],
        [user("x 7310000029137\n"), reply("x")],  # what stands for the reply in an outline
    ):
        with pytest.raises(BadRow, match="for certain"):
            example(PLAIN, hard)


def test_a_block_that_holds_a_message_with_weight_0_and_another_is_a_bad_row():
    text = "{{ messages[0].content }}{% generation %}{{ messages[1:] | join(' ', 'content') }}{% endgeneration %}"
    with pytest.raises(BadRow, match="for certain"):
        example(text, [user("Q"), reply("A1", weight=0), reply("A2")])


def test_a_weight_is_0_or_1():
    assert learned(PLAIN, [user("Q") | {"weight": 7}, reply("A1", weight=0.0), user("Q"), reply("A2", weight=1)]) == [
        "A2\n$"
    ]
    with pytest.raises(BadRow, match=r"weight 0\.5"):
        example(PLAIN, [user("Q"), reply("A", weight=0.5)])


@pytest.mark.parametrize(("change", "blocks", "renders"), [("", None, 1), (" | trim", None, 1), (" | upper", "end", 1)])
def test_a_conversation_of_a_known_outline_is_rendered_once(monkeypatch, change, blocks, renders):
    from tokenizer.chat import sandbox

    monkeypatch.setattr(conversations, "_shown", {})
    text, calls, real = template(SHAPES["chatml"], change, blocks), [], sandbox.render
    example(text, TWO)
    monkeypatch.setattr(sandbox, "render", lambda *given: calls.append(given) or real(*given))
    assert len(example(text, [user(" a "), reply("b\n"), user("c"), reply("d")]).spans) == 2
    assert len(calls) == renders


@pytest.mark.parametrize("kind", ["bytes", "nfc", "pieces"])
def test_a_token_carries_loss_if_any_of_it_lies_in_a_span(tokenizers, kind):
    encoder, chance = get_encoder(load_tokenizer(str(tokenizers[kind]), allow_special=True)), random.Random(kind)
    for _ in range(200):
        text = "".join(part for _, part in parts(chance.choice(list(SHAPES.values())), "", conversation(chance)))
        cuts = sorted(chance.sample(range(len(text) + 1), 4))
        spans, theirs = [cuts[:2], cuts[2:]], encoder.reference.tokenizer.encode(text)
        expected = [any(first < stop and last > start for start, stop in spans) for first, last in theirs.offsets]
        assert mask_of(encoder, text, np.array(theirs.ids), spans).tolist() == expected, (text, spans)


@pytest.mark.parametrize("kind", ["bytes", "nfc", "pieces"])
def test_usual_text_is_not_encoded_again(tokenizers, kind, monkeypatch):
    encoder = get_encoder(load_tokenizer(str(tokenizers[kind]), allow_special=True))
    (ids,) = encoder.encode([text := "<s>user 我们<|over|> 🙂 yes<|over|>yes"])
    monkeypatch.setattr(encoder.reference, "tokenizer", None)
    mask = mask_of(encoder, text, ids, [(text.index("🙂"), len(text) - 3)])
    monkeypatch.undo()
    assert encoder.decode(ids[mask > 0]).strip() == "🙂 yes<|over|>"
