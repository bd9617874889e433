import re
import shlex

import pytest

from tokenloom.cli import tokenloom as commands


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def flags_by_heading(text):
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  (?:-h, )?(--[\w-]+)", body, re.MULTILINE) for heading, body in sections}


def test_each_summary_is_a_whole_sentence_on_one_line(cli):
    lines = cli("--help").out.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in lines] == sorted(commands.commands)
    assert [line for line in lines if not re.search(r"\w\.$", line)] == []


def test_a_narrower_terminal_wraps_a_summary(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "55")
    assert "prepare Select, shuffle and tokenize text into training shards." in " ".join(cli("--help").out.split())


def test_prepares_flags_are_grouped_with_the_common_ones_first(cli):
    groups = flags_by_heading(cli("prepare", "--help").out)
    heading, first = next(iter(groups.items()))
    assert (heading, len(first), first[:3]) == ("What most jobs need", 10, ["--output", "--recipe", "--tokenizer"])
    assert groups["Phases"] == ["--after", "--seen", "--in-order", "--no-inherit"]
    assert max(map(len, groups.values())) <= 12


@pytest.mark.parametrize("name", commands.commands)
def test_a_command_shows_each_flag_once_and_examples_that_it_takes(cli, name):
    text, command = cli(name, "--help").out, commands.commands[name]
    declared = [flag for each in command.params for flag in each.opts if flag.startswith("--")]
    assert sorted(flag for own in flags_by_heading(text).values() for flag in own) == sorted([*declared, "--help"])
    assert max(map(len, text.splitlines())) <= 80
    examples = re.findall(rf"^    tokenloom {name} (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert examples
    for words in map(shlex.split, examples):
        assert {word for word in words if word.startswith("-")} <= set(declared)
        command.make_context(name, words)


def test_a_whole_default_has_no_decimal_point(cli):
    assert "budget. Default: 1. " in " ".join(cli("prepare", "--help").out.split())
