"""Words as the filters count them, for many texts at once.

The thresholds were tuned on the tokens of spaCy's English rules, in which punctuation is a word too. Splitting at
spaces would change one verdict in nine. So between two spaces, marks come off the front and the back one by one, and
what is left is split at the marks inside it, unless it is a web address.

The work is done on a *sketch*: a byte for each character, in which ASCII stands for all that behaves like it.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import count
from string import ascii_lowercase, ascii_uppercase, digits

import numpy as np

from transforms.arrays import distinct, spans
from transforms.steps.quality import lines
from transforms.steps.quality.characters import LETTER, Characters, traits

_BLOCK = 1 << 17  # characters of short texts that are worked on at once: few enough for the processor's cache
_SPACE = ord(" ")
# Stand-ins that ASCII lacks. Those from _ICON on are marks, and the last three stand for several characters.
_UNCASED, _OTHER, _ICON, _DASH, _DOTS, _HYPHENS, _CLITIC = map(chr, range(128, 135))
_ALIKE = {
    "'": "’",
    '"': "”“‘´‚„»«「」『』（）〔〕【】《》〈〉⟦⟧",
    "!": "¿؟¡。？！，、；：～·।،۔؛٪",
    "%": "§",
    _DASH: "–—",
}
_STAND_INS = {each: stand_in for stand_in, alike in (_ALIKE | {_DOTS: "…"}).items() for each in alike}
_BY_CATEGORY = {"Ll": "x", "Lu": "X", "So": _ICON, "Sc": "$"}
# The scripts without case after which a full stop comes off. In others, such as Thai, it stays with its word.
_UNCASED_SCRIPTS = (
    "[\u0591-\u05f4\u0620-\u064a\u066e-\u06ff\u0900-\u09ff\u0b80-\u0cff\u0d80-\u0dff\u1100-\u137f"
    "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\ufb1d-\ufefc]"
)

_LOWER, _UPPER = ascii_lowercase + _UNCASED, ascii_uppercase + _UNCASED
_LETTERS, _QUOTES, _ANY = _LOWER + _UPPER, "'\"`,", "".join(map(chr, range(256)))
_LOOSE = _QUOTES + ":;!?()[]{}<>_#*&"
_FRONT, _BACK, _INSIDE = range(3)
# Where a mark is a word of its own, if it has such characters before it (the nearest last) and after it.
_SPLITS = [
    (_FRONT, _LOOSE + _ICON + _DOTS + _DASH + "%=$", [], _ANY),
    (_FRONT, "+", [], _ANY.translate(dict.fromkeys(map(ord, digits)))),
    (_BACK, _LOOSE + _ICON + _DOTS + _DASH + _CLITIC, [], _ANY),
    (_BACK, "+$%", [digits], _ANY),
    (_BACK, ".", [_LOWER + digits + _LOOSE + _DOTS + "%-+|"], _ANY),
    (_BACK, ".", [_UPPER, _UPPER], _ANY),
    (_INSIDE, _ICON + _DOTS, [], _ANY),
    (_INSIDE, "+-*^", [digits], digits + "-"),
    (_INSIDE, ".", [_LOWER + _QUOTES], _UPPER + _QUOTES),
    (_INSIDE, ",", [_LETTERS], _LETTERS),
    (_INSIDE, "-~:<>=/" + _DASH + _HYPHENS, [_LETTERS + digits], _LETTERS),
]
_ADDRESS = re.compile(rb"(?:[\w+.-]+://)?(?:.+@)?(?:[\w\x80-\x84-]+\.)+[a-z\x80]{2,}(?::\d+)?(?:[/?#].*)?")
_MEASURE = re.compile(rb".*\d([kcdmn]?m|[km]?g|[kmgt]b|[KMGT]B?|ha|yd|in|ft|t|lb|oz|mph)|1?\d([ap]m)")
# What stays whole, though the rules above would split it.
_WHOLE = """
    a. b. c. d. e. f. g. h. i. j. k. l. m. n. o. p. q. r. s. t. u. v. w. x. y. z. e.g. i.e. E.g. I.e. a.m. p.m. vs.
    Mr. Mrs. Ms. Dr. Prof. Ph.D. Jr. St. Mt. Rev. Gen. Gov. Sen. Rep. Inc. Ltd. Corp. Co. co. Bros.
    Jan. Feb. Mar. Apr. Jun. Jul. Aug. Sep. Sept. Oct. Nov. Dec. Calif. Conn. Fla. Ga. Ill. Mass. Pa. Va. Wash.
    and/or w/o :) :( ;) :-) ;-) :D :P <3 ): 8) ''
"""


def _stand_in(character: str) -> int:
    if character.isspace():
        return _SPACE
    if character.isascii():
        return ord(character)
    otherwise = _UNCASED if re.match(_UNCASED_SCRIPTS, character) else _OTHER
    return ord(_STAND_INS.get(character) or _BY_CATEGORY.get(unicodedata.category(character), otherwise))


@cache
def _among(characters: str) -> np.ndarray:
    """By a sketch's byte."""
    return np.isin(np.arange(256), list(map(ord, characters)))


@cache
def _tables() -> tuple[np.ndarray, list[int]]:
    """By each of the four characters that decide a split, a bit for each that it allows. Then each side's bits."""
    tables, sides = np.zeros((4, 256), np.uint16), [0, 0, 0]
    for bit, (side, marks, before, after) in enumerate(_SPLITS):
        sides[side] |= 1 << bit
        for table, characters in zip(tables, [_ANY, _ANY, *before, marks, after][-4:], strict=True):
            table[_among(characters)] |= 1 << bit
    return tables, sides


@cache
def _by_remainder(words: str) -> np.ndarray:
    """Each word as a number, in the smallest table in which no two have the same place."""
    numbers = np.array([int.from_bytes(word.encode(), "little") for word in set(words.split())])
    size = next(size for size in count(1) if len(set((numbers % size).tolist())) == len(numbers))
    table = np.zeros(size, np.int64)
    table[numbers % size] = numbers
    return table


def _is_one_of(sketch: np.ndarray, starts: np.ndarray, sizes: np.ndarray | int, words: str) -> np.ndarray:
    """For stretches of up to seven characters."""
    found = np.ndarray(len(sketch) - 7, "<i8", sketch, strides=(1,))[starts] & (1 << 8 * sizes) - 1
    table = _by_remainder(words)
    return (table.take(found % len(table)) == found) & (found != 0)


def _marks(sketch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The start, end and stand-in of all that could be split off. A run of dots is one mark, and so is n't."""
    is_mark = ~_among(_LETTERS + digits + _OTHER + " ")
    places = np.frombuffer(sketch.tobytes().translate(is_mark.tobytes()), bool).nonzero()[0]
    kinds = sketch[places]
    runs = _among(".-").take(kinds)
    first, last = ~runs | (sketch[places - 1] != kinds), ~runs | (sketch[places + 1] != kinds)
    starts, ends, kinds = places[first], places[last] + 1, kinds[first]
    long = (ends - starts > 1).nonzero()[0]
    kinds[long] = np.where(kinds[long] == ord("."), ord(_DOTS), ord(_HYPHENS))
    apostrophes = (kinds == ord("'")).nonzero()[0]
    for before, size, clitics in ((0, 2, "'s 'S 'd 'm"), (0, 3, "'ll 're 've"), (1, 3, "n't")):
        at = starts[apostrophes] - before
        found = _is_one_of(sketch, at, size, clitics) & ~_among(_LETTERS + digits).take(sketch[at + size])
        own, at = apostrophes[found], at[found]
        starts[own], ends[own], kinds[own] = at, at + size, ord(_CLITIC)
    return starts, ends, kinds


def _peeled(allowed: np.ndarray, outermost: np.ndarray, touches_last: np.ndarray) -> np.ndarray:
    """The marks that come off, going inwards from a space for as long as each is allowed to."""
    follows = np.append(False, touches_last & allowed[:-1])
    return allowed & outermost[~follows][np.cumsum(~follows) - 1]


def _edges(solid: np.ndarray, *cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of runs of solid characters, which also part before each of the cuts."""
    parts = np.ones(len(solid), bool)
    np.not_equal(solid[1:], solid[:-1], out=parts[1:])
    for places in cuts:
        parts[places] = True
    edges = parts.nonzero()[0]
    own = solid[edges].nonzero()[0]
    return edges[own], edges[own + 1]


def _in_address(sketch: np.ndarray, walls: np.ndarray, dots: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Whether what lies between the two walls around each place is a web address. That has one of the dots."""
    owners, is_address = walls.searchsorted(places), np.zeros(len(walls), bool)
    is_address[walls.searchsorted(dots)] = True
    maybe = distinct(owners[is_address[owners]])
    between = zip((walls[maybe - 1] + 1).tolist(), walls[maybe].tolist(), strict=True)
    is_address[maybe] = [bool(_ADDRESS.fullmatch(sketch.data, *each)) for each in between]
    return is_address[owners]


def _split(sketch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    solid = sketch != _SPACE
    starts, ends, kinds = _marks(sketch)
    if not len(starts):
        return _edges(solid)
    tables, sides = _tables()
    before, after, touching = sketch[starts - 1], sketch[ends], ends[:-1] == starts[1:]
    splits = tables[0].take(sketch[starts - 2]) & tables[1].take(before) & tables[2].take(kinds) & tables[3].take(after)
    front, back, inside = (splits & side != 0 for side in sides)
    outer = _peeled(front, before == _SPACE, touching)
    outer |= _peeled(back[::-1], after[::-1] == _SPACE, touching[::-1])[::-1]
    inside &= ~outer

    if len(dots := starts[(kinds == ord(".")) & ~outer & _among(_LOWER).take(after)]):
        around = ~solid
        around[starts[outer]] = around[ends[outer] - 1] = True
        inside[inside] = ~_in_address(sketch, around.nonzero()[0], dots, starts[inside])
    return _edges(solid, starts[outer | inside], ends[outer | inside])


def _mended(sketch: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With abbreviations put together again, numbers apart from their units, and `cannot` in two."""
    stays = np.ones(len(starts) + 1, bool)  # for the cut before each word
    pairs = (ends[:-1] == starts[1:]).nonzero()[0]
    for more, firsts in ((1, pairs), (2, pairs[:-1][np.diff(pairs) == 1])):
        sizes = np.minimum(ends[firsts + more] - starts[firsts], 7)
        whole = firsts[_is_one_of(sketch, starts[firsts], sizes, _WHOLE)]
        stays[whole + 1] = stays[whole + more] = False
    starts, ends = starts[stays[:-1]], ends[stays[1:]]

    numbers = _among(digits).take(sketch[starts]).nonzero()[0]
    numbers = numbers[~_among(digits).take(sketch[ends[numbers] - 1])]
    places = zip(starts[numbers].tolist(), ends[numbers].tolist(), strict=True)
    found = filter(None, (_MEASURE.fullmatch(sketch.data, *each) for each in places))
    cuts = np.array([each.start(each.lastindex or 0) for each in found], np.int64)
    sixes = starts[ends - starts == 6]
    cuts = np.sort(np.append(cuts, sixes[_is_one_of(sketch, sixes, 6, "cannot Cannot")] + 3))
    return np.insert(starts, starts.searchsorted(cuts), cuts), np.insert(ends, ends.searchsorted(cuts), cuts)


class Words:
    """Those of some texts, in order."""

    def __init__(self, texts: list[str]) -> None:
        self.characters = Characters(texts)
        sketch = self.characters.map(_stand_in)
        self.starts, self.ends = _mended(sketch, *_split(sketch))
        self.sizes = self.ends - self.starts
        self.bounds = self.starts.searchsorted(self.characters.bounds)  # of each text among the words
        self.counts = np.diff(self.bounds)

    def traits(self) -> np.ndarray:
        """For each word, those that any of its characters has."""
        own = self.characters.map(traits)
        found = own[self.starts]
        more = ((found & LETTER == 0) & (self.sizes > 1)).nonzero()[0]  # a letter has every trait
        found[more] = np.bitwise_or.reduceat(own, np.stack([self.starts[more], self.ends[more]], 1).ravel())[::2]
        return found

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each text, the sum of its words' values."""
        sums = np.zeros(len(self.counts), np.int64)
        sums[self.counts > 0] = np.add.reduceat(values, self.bounds[:-1][self.counts > 0], dtype=np.int64)
        return sums


def measure(texts: list[str], function: Callable[[Words, np.ndarray], list[np.ndarray]]) -> np.ndarray:
    """Some counts for each of at least one text. `function` gets the words of a few, and those texts' numbers.

    A text of more than STRETCH characters comes in parts, whose counts are added up.
    """
    places = []
    for number, text in enumerate(texts):
        start = 0
        while len(text) > (stop := start + lines.STRETCH):
            space = max(text.rfind(each, start + 1, stop) for each in " \n")
            places.append((number, start, start := space if space > 0 else stop))
        places.append((number, start, len(text)))
    owners, starts, stops = np.array(places).T
    counts = [
        function(Words([texts[number][start:stop] for number, start, stop in places[span]]), owners[span])
        for span in spans(stops - starts + 1, _BLOCK)
    ]
    return np.add.reduceat(np.concatenate(counts, axis=1), (starts == 0).nonzero()[0], axis=1)
