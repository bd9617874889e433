"""A page's main text."""

from corpusio import tuning
from corpusio.readers.html import Flaw


def main_text(html: str, extractor: str) -> str:
    """Empty if there is none. Raises Flaw."""
    if len(html) > tuning.MOST_PAGE_BYTES:
        raise Flaw("too_large")
    if extractor == "trafilatura":
        import trafilatura

        return trafilatura.extract(html, include_comments=False) or ""
    from resiliparse.extract.html2text import extract_plain_text

    return extract_plain_text(html, main_content=True, list_bullets=False, alt_texts=False, comments=False).strip()
