"""A funnel's lines, as the summaries and the report show them."""

from collections import Counter
from typing import NamedTuple

from corpusio.manifests.funnel import WHERE, Passed
from corpusio.manifests.manifest import Counts, SourceAccount


class Line(NamedTuple):
    """A step, a rule, or one of a step's reasons."""

    label: str
    left_out: int = 0
    changed: int = 0
    documents: int | None = None  # left after it
    bytes: int | None = None
    is_reason: bool = False


def lines_of(funnel: list[Passed], by_rules: dict[str, int] | None = None) -> list[Line]:
    """`by_rules` counts the documents that prepare then left out, by reason."""
    from transforms.rules import describe, in_order

    lines = []
    for each in funnel:
        reasons, label = dict(each.left_out), "--where" if each.step == WHERE else each.step
        lines.append(Line(label, reasons.pop(WHERE, 0), each.changed, each.documents, each.bytes))
        lines += [Line(reason, count, is_reason=True) for reason, count in reasons.items()]
    documents, by_rules = funnel[-1].documents, by_rules or {}
    for reason in in_order(by_rules):
        documents -= by_rules[reason]
        lines.append(Line(describe(reason).lower(), by_rules[reason], documents=documents))
    return lines


def prepared_lines(source: SourceAccount, written: Counts) -> list[Line]:
    by_rules = sum((Counter(each.dropped) for each in source.splits.values()), Counter())
    return [*lines_of(source.funnel, by_rules), Line("written", documents=written.documents, bytes=written.bytes)]
