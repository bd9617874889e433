"""Telling, from its tags alone, a page that would take a parser minutes or gigabytes.

No clock has a say, so every machine leaves out the same pages.
"""

import re
from collections import Counter

import numpy as np

from transforms.arrays import changes

_CHARS_PER_NODE = 50  # of text, which are as much work
# A parser compares each of these with those before it.
_MOST_ATTRIBUTES = 1000  # of a tag
_MOST_NAMES = 5000  # of elements
_MOST_TAGS = {"option": 10_000, "html": 50, "body": 50}  # the last two pool their attributes

_FORMATS = ("b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")
_VOID = {
    *("", "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "wbr"),
    *("circle", "ellipse", "line", "path", "polygon", "polyline", "rect", "stop", "use"),  # SVG's, as they are written
}
_BLOCKS = {"table", "ul", "ol", "dl", "div", "section", "article", "blockquote"}
_END_BLOCKS = {*_BLOCKS, "tr", "td", "th"}
_ENDED_BY_NEXT = {"p", "li", "dd", "dt", "tr", "td", "th", "option", "a"}

# Outside comments and scripts: a tag's name, or the whole of one that formats or is long.
_TAG = re.compile(
    r"<(?:!--(?:[^-]++|-(?!->))*+|script\b(?:[^<]++|<(?!/script))*+"
    rf"|(?=/?[a-z])((?:{'|'.join(_FORMATS)})\s[^>]*+|[^>]{{{2 * _MOST_ATTRIBUTES},}}+|/?[^\s/>]++))",
    re.ASCII | re.IGNORECASE,
)
_NAME = re.compile(r"/?[^\s/>]*", re.ASCII)
_CROWDED = re.compile(
    rf"""(?:[\s/]*+[^\s/>=]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s>]*+))?+){{{_MOST_ATTRIBUTES}}}+""".encode()
)
_IN_NAMES = np.frombuffer(re.sub(rb"[\s/>]", b"\0", bytes(range(256)).lower()), np.uint8)


def _census(data: bytes, starts: np.ndarray) -> tuple[Counter[str], Counter[str]]:
    """By the first 8 letters of their name: the tags, and the most that are ever without an end tag."""
    codes = np.frombuffer(data + bytes(9), np.uint8)
    ends = codes[starts] == ord("/")
    letters = _IN_NAMES[np.ndarray(len(data) + 2, "u8", codes, strides=(1,))[starts + ends].view(np.uint8)]
    words = letters.view("<u8")
    zeros = (letters == 0).view("<u8")
    words &= (zeros & -zeros) - np.uint64(1)  # up to the first byte that is no letter
    order = np.argsort(words, kind="stable")
    firsts = changes(words[order]).nonzero()[0]
    names, counts = words[order[firsts]], np.diff(firsts, append=len(order))
    opens = ~ends[order]
    level = np.cumsum(2 * opens - 1) - np.repeat(np.arange(len(names)), counts) * 2 * len(starts)  # each starts lower
    peaks = np.maximum.reduceat(level - np.minimum.accumulate(level - opens), firsts)
    spelled = [name.decode("latin-1") for name in names.view("S8").tolist()]
    return Counter(dict(zip(spelled, counts.tolist(), strict=True))), Counter(
        dict(zip(spelled, peaks.tolist(), strict=True))
    )


def _close(path: list[str], name: str) -> None:
    barriers = {"table"} if name in _END_BLOCKS else _BLOCKS
    for at in range(len(path) - 1, 0, -1):
        if path[at] == name:
            del path[at:]
            return
        if path[at] in barriers:
            return


def _is_deeper(names: list[str], most: int) -> bool:
    """By a rough copy of how a parser closes elements."""
    path = [""]
    for name in names:
        if name[0] == "/":
            _close(path, name[1:])
            continue
        if name in _ENDED_BY_NEXT:
            _close(path, name)
        path.append(name)
        if len(path) > most:
            return True
    return False


def is_monster(html: str, most_nodes: int, most_work: int) -> bool:
    """Nodes take memory, and each is as much work as the page is deep.

    A census, which is quick, clears most pages. It errs on the high side, as it knows no scripts or implied end tags.
    """
    data = html.encode()
    starts = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("<")) + 1
    if not 0 < (nodes := len(starts)) <= most_nodes:
        return bool(nodes)
    most_depth = most_work // (nodes + len(html) // _CHARS_PER_NODE)
    counts, unclosed = _census(data, starts)
    long = starts[np.diff(starts, append=len(data)) > 2 * _MOST_ATTRIBUTES].tolist()
    if not (
        sum(unclosed[name] for name in unclosed.keys() - _VOID if name[0].isalpha()) > most_depth
        or sum(unclosed[name] for name in _FORMATS) * nodes > most_nodes
        or any(counts[name] > most for name, most in _MOST_TAGS.items())
        or nodes > 4 * _MOST_NAMES
        or any(_CROWDED.match(data, start) for start in long)
    ):
        return False
    tags = _TAG.findall(html)
    name_of = {tag: _NAME.findall(tag[:100])[0].lower() for tag in set(tags)}
    names = [name for name in map(name_of.__getitem__, tags) if name not in _VOID]
    counts, forms = Counter(names), Counter(name_of.values())
    # An element that formats is opened again in each paragraph until it is closed, unless it is like an earlier one.
    reopened = sum(min(unclosed[name], forms[name]) for name in _FORMATS)
    return (
        reopened * nodes > 2 * most_nodes
        or any(counts[name] > most for name, most in _MOST_TAGS.items())
        or len(counts) > _MOST_NAMES
        or any(_CROWDED.match(tag.encode()) for tag in name_of if len(tag) >= 2 * _MOST_ATTRIBUTES)
        or _is_deeper(names, most_depth)
    )
