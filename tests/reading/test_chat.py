"""From messages to text, and what a template may not do."""

import pytest

from corpusio.batches.batch import BadRow
from corpusio.settings.source import Chat
from tokenizer.chat.conversations import rendered
from transforms.steps.chat import RenderChat

HELLO = [{"role": "user", "content": "Hi <é>"}, {"role": "assistant", "content": "Yes"}]
LINES = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"


def text(template, messages=HELLO):
    step = RenderChat(Chat(template, {"eos_token": "</s>"}, ("</s>",)), None, "messages", max_document_size=2**20)
    return step.example({"messages": messages}, False).text


def refusal(template, messages=HELLO):
    with pytest.raises(BadRow) as caught:
        text(template, messages)
    assert caught.value.reason.isprintable()
    return caught.value


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("  {% if true %}\na\n  {% endif %}\nb\n", "a\nb"),
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "Hi <é>"}'),
        ("{% for m in messages %}{{ loop.length }}{{ loop.last }}{% break %}{% endfor %}", "2False"),
        ("{% generation %}{{ eos_token }}{{ bos_token }}{% endgeneration %}", "</s>"),
        ("{{ tools }} {{ documents }} {{ add_generation_prompt }}", "None None False"),
        ("{{ strftime_now('%d %B %Y %H:%M') }}", "01 January 2026 00:00"),
        ("{% set a, b = 1, [2] %}{{ a ~ b ~ '-' * 2 ~ '%s' % a ~ '{}'.format(7 % 4) }}", "1[2]--13"),
        ("{{ messages | map(attribute='role') | join(', ') | replace('user', 'u') }}", "u, assistant"),
    ],
)
def test_the_sandbox_is_set_up_as_in_transformers(template, expected):
    assert rendered(Chat(template, {"eos_token": "</s>"}), HELLO) == expected


def test_sharegpt_nulls_bytes_and_no_messages():
    turns = [{"from": "system", "value": b"a"}, {"from": "human", "value": "b", "role": None}]
    assert text(LINES, [*turns, {"from": "gpt", "value": ""}]) == "system:a;user:b;assistant:;"
    assert text(LINES, []) == text(LINES, None) == ""


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ("Hi", "not a list of messages"),
        (["Hi"], "message 1"),
        ([HELLO[0], {"role": "user", "content": None}], "message 2"),
        ([{"role": "user", "content": 3}], "message 1"),
        ([{"role": "user", "content": b"\xff"}], "message 1"),
        ([{"content": "Hi"}], "lacks a role"),
        ([{"role": "user", "content": "a</s>"}], "allow_special"),
        ([{"role": "</s>", "content": "a"}], "allow_special"),
        ([{"role": "assistant", "tool_calls": [{"arguments": {"</s>": 1}}]}], "allow_special"),
    ],
)
def test_a_bad_conversation_can_be_skipped(messages, problem):
    bad = refusal(LINES, messages)
    assert problem in bad.reason and not bad.fatal


def test_a_template_that_raises_makes_a_bad_row():
    bad = refusal("{{ raise_exception('Roles must\n\x1b alternate.') }}")
    assert "(Roles must ? alternate)" in bad.reason and not bad.fatal


def doubling(step, start="'ab'"):
    return f"{{% set n = namespace(v={start}) %}}{{% for _ in range(26) %}}{{% set n.v = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{% set r = range(3000) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too many steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "without bound"),
        ("{{ range(10 ** 9) | list }}", "without bound"),
        ("{% for a in range(99999) %}" + "x" * 200 + "{% endfor %}", "too much"),
        ("{{ 'a' * 10 ** 15 }}", "too much"),
        ("{{ 9 ** (9 ** 7) }}", "too much"),
        ("{{ 'a' | center(1000000000000000) }}", "too much"),
        ("{{ 'a'.ljust(10 ** 15) }}", "too much"),
        ("{{ '{:999999999999}'.format(1) }}", "too much"),
        ("{% set a = 'a' * 900000 %}{{ a.replace('a', a) }}", "too much"),
        ("{% set a = 'a' * 900000 %}{{ a | join(a) }}", "too much"),
        (doubling("n.v + n.v"), "too much"),
        (doubling("n.v ~ n.v"), "too much"),
        (doubling("[n.v, n.v]"), "too much"),
        (doubling("n.v * n.v", 3), "too much"),
        ("{{ messages.__class__ }}", "forbids"),
        ("{{ messages.append(1) }}", "forbids"),
        ("{{ messages | random }}", "at random"),
        ("{{ '\\ud800' }}", "surrogate"),
    ],
)
def test_a_runaway_template_stops_the_job(template, problem):
    bad = refusal(template)
    assert problem in bad.reason and bad.fatal


def test_a_long_conversation_has_room_to_be_copied_at_every_turn():
    template = (
        "{% set n = namespace(v='') %}{% for m in messages %}{% set n.v = n.v + m.content %}{% endfor %}{{ n.v }}"
    )
    assert len(text(template, [{"role": "user", "content": "a" * 5000}] * 400)) == 2_000_000
