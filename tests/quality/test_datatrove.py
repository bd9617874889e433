"""The quality rules against datatrove's, on Python's own manual."""

import re
from pydoc_data.topics import topics

import pytest

from tests.quality.support import outcomes
from transforms.steps.quality.c4 import C4
from transforms.steps.quality.fineweb_quality import FineWebQuality
from transforms.steps.quality.gopher_quality import GopherQuality
from transforms.steps.quality.gopher_repetition import GopherRepetition

pytestmark = pytest.mark.slow


def documents():
    """Of a few paragraphs each, so that many are near a threshold. Most are unwrapped and unquoted, as on the web."""
    paragraphs, found = "\n\n".join(dict.fromkeys(topics.values())).split("\n\n")[:2500], []
    while paragraphs:
        size = [2, 3, 4, 6, 9][len(found) % 5]
        text, paragraphs = "\n\n".join(paragraphs[:size]), paragraphs[size:]
        found.append(re.sub(r"(?<=\S)\n *(?=\S)", " ", re.sub('["*]', "", text)) if len(found) % 3 else text)
    return [text for text in found if text.strip()]


@pytest.mark.parametrize(
    ("step", "name", "options"),
    [
        (GopherRepetition(), "GopherRepetitionFilter", {}),
        (GopherQuality(), "GopherQualityFilter", {}),
        (C4(), "C4QualityFilter", {}),
        (C4(terminal_punctuation=False), "C4QualityFilter", {"filter_no_terminal_punct": False}),
        (FineWebQuality(), "FineWebQualityFilter", {}),
    ],
)
def test_the_same_documents_stay_with_the_same_text(step, name, options):
    from datatrove.data import Document
    from datatrove.pipeline import filters

    oracle, texts = getattr(filters, name)(**options), documents()
    expected = [each.text if oracle.filter(each) is True else None for each in (Document(text, "") for text in texts)]
    assert 0.05 < expected.count(None) / len(texts) < 0.95
    differing = [
        text for text, own, (_, ours) in zip(texts, expected, outcomes([step], texts), strict=True) if own != ours
    ]
    assert len(differing) <= 0.007 * len(texts), differing
