"""A page's main text."""

from functools import partial

from corpusio import tuning
from corpusio.readers.html import Flaw
from transforms.web.monsters import is_monster
from transforms.web.pruning import pruned

# Within these, a page takes a few seconds and 200 MB at worst.
_MOST_NODES = {"resiliparse": 300_000, "trafilatura": 50_000}
_MOST_WORK = 30_000_000
_AROUND_CONTENT = "nav,header,footer,aside,menu,button,select,dialog,[role=navigation],[role=dialog],[hidden]"
_SCRAP, _MUCH = 500, 2000  # characters


def _by_resiliparse(html: str) -> str:
    """It goes by the names of classes, so a wrapper such as `has-sidebar` can cost a page all but a scrap."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    extract = partial(extract_plain_text, HTMLTree.parse(html), list_bullets=False, alt_texts=False)
    text = extract(main_content=True, comments=False)
    if len(text) < _SCRAP and len(wider := extract(skip_elements=[_AROUND_CONTENT])) >= _MUCH:
        return wider
    return text


def _by_trafilatura(html: str) -> str:
    import trafilatura

    return trafilatura.extract(html, include_comments=False) or ""


def main_text(html: str, extractor: str) -> str:
    """Empty if there is none. Raises Flaw."""
    if len(html) > tuning.MOST_PAGE_BYTES:
        raise Flaw("too_large")
    if extractor != "trafilatura":  # which also looks for text in scripts
        html = pruned(html)
    if is_monster(html, _MOST_NODES[extractor], _MOST_WORK):
        raise Flaw("too_complex")
    return (_by_trafilatura if extractor == "trafilatura" else _by_resiliparse)(html).strip()
