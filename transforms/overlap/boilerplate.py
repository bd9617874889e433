"""Which overlaps with validation count, in the light of all the others.

What many documents share with it, such as a preamble or a licence, has no weight. Documents meet by the keys of their
overlaps, and a key that enough of them have shows how much of each is usual. They also meet by their validation
document, which is *exposed* if they hold little of it each and most of it together.
"""

from collections.abc import Iterator

import numpy as np

from transforms.arrays import changes
from transforms.hashing import contains, scramble
from transforms.overlap.rows import MANY
from transforms.overlap.screen import PARTS, needed

# Under an item's key, `text` is the parts that it holds, and `shared` is 0.
SHARER = np.dtype(
    [
        *((name, "<u8") for name in ("key", "text", "stretch")),
        *((name, "<u4") for name in ("shared", "size", "own_size", "apart")),
        ("ends", bool, (2,)),
    ]
)
CROWD = np.dtype([("key", "<u8"), ("shared", "<u4"), ("documents", "<u4")])  # variants have no usual `shared`

_SEVERAL = 4  # documents that make a stretch usual, where they lack much of the validation document
_MOST_HELD = 0.65  # of it
_PLENTY = 100  # and those that make any stretch usual
_AFFORDABLE = 0.05  # of all documents. If smaller crowds have more than this, MANY are enough
_WELL_MEASURED = 40  # fingerprints of an item. Over half of fewer may be nearly all of its words
_FEWEST_OWN = 3  # fingerprints
_LEAST_OWN = 0.05  # of each row, in a small crowd under one template


def _item_keys(overlaps: np.ndarray) -> np.ndarray:
    return scramble(overlaps["item"].astype(np.uint64))


def _partial(overlaps: np.ndarray) -> np.ndarray:
    return overlaps["shared"] <= _MOST_HELD * overlaps["size"]


def sharers(overlaps: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """`texts` are the documents' hashes, since copies count once."""
    rows = np.zeros(overlaps["keys"].shape, SHARER)
    rows["key"], rows["stretch"], rows["text"] = overlaps["keys"], overlaps["keys"][:, :1], texts[:, None]
    for name in ("shared", "size", "own_size", "apart", "ends"):
        rows[name] = overlaps[name][:, None]
    partial = overlaps[_partial(overlaps)]
    parts = np.zeros(len(partial), SHARER)
    parts["key"], parts["text"], parts["size"] = _item_keys(partial), partial["parts"], partial["kept"].clip(max=PARTS)
    return _sample(np.append(rows, parts))


def _sample(rows: np.ndarray) -> np.ndarray:
    """Each key's lowest texts. Those are the same however the rows were batched."""
    rows = rows[np.lexsort((rows["text"], rows["key"]))]
    rows = rows[changes(rows["key"]) | changes(rows["text"])]
    return rows[np.arange(len(rows)) - rows["key"].searchsorted(rows["key"]) < _PLENTY]


def find_crowds(parts: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The keys of what is usual, and of the exposed items."""
    for rows in map(_sample, parts):
        keys, starts, counts = np.unique(rows["key"], return_index=True, return_counts=True)
        firsts, covered = rows[starts], np.bitwise_count(np.bitwise_or.reduceat(rows["text"], starts))
        crowds, by_item = np.zeros(len(keys), CROWD), firsts["shared"] == 0
        crowds["key"] = keys
        for number in (~by_item & (counts >= _SEVERAL)).nonzero()[0].tolist():
            own = rows[starts[number] :][: counts[number]]
            documents = _PLENTY if _have_a_template(own) else len(own)
            crowds[number] = keys[number], 0 if _are_variants(own) else np.median(own["shared"]), documents
        yield crowds[(crowds["documents"] > 0) | (by_item & (covered > _MOST_HELD * firsts["size"]))]


def _are_variants(rows: np.ndarray) -> bool:
    """Of one page, with edits all over it: they hold most of it, few hold the same, and no end is common to all."""
    whole = 2 * rows["shared"] > rows["size"]
    alike = np.unique(rows["stretch"], return_counts=True)[1].max()
    varied = 3 * alike < len(rows) and rows["ends"].sum(axis=0).max() < 0.9 * whole.sum()
    return bool(varied and np.median(rows["shared"] / rows["size"]) > _MOST_HELD)


def _have_a_template(rows: np.ndarray) -> bool:
    """They begin or end as the validation document does, and then each goes its own way, as that does too."""
    if len(rows) < 2 * _SEVERAL or rows["ends"].sum(axis=0).max() < 0.9 * len(rows):
        return False
    return bool(np.median(rows["apart"]) >= max(_FEWEST_OWN, _LEAST_OWN * np.median(rows["own_size"])))


def promoted(crowds: np.ndarray, documents: int) -> np.ndarray:
    """A few dozen documents are a small price for a clean validation document, unless the data is made of such."""
    sizes = crowds["documents"]
    middling = (sizes >= MANY) & (sizes < _PLENTY) & (crowds["shared"] > 0)
    if sizes[middling].sum() > 3 * _AFFORDABLE * documents:  # each has three keys
        sizes[middling] = _PLENTY
    sizes[sizes >= max(2 * _SEVERAL, documents // 2)] = _PLENTY
    return crowds


def too_close(overlaps: np.ndarray, crowds: np.ndarray) -> np.ndarray:
    """Whether each document is a twin, or shares enough beyond what is usual. `crowds` are sorted by key."""
    close = overlaps["twin"] | overlaps["enough"]
    numbers = ((overlaps["shared"] > 0) & ~overlaps["twin"] & bool(len(crowds))).nonzero()[0]
    rows = overlaps[numbers]
    exposed = contains(crowds["key"], _item_keys(rows))
    found = crowds.take(crowds["key"].searchsorted(rows["keys"]), mode="clip")
    met = found["key"] == rows["keys"]
    # Enough variants always give a crowd that lacks just the same, so the first key can only add to the others.
    large = (met & (found["documents"] >= _PLENTY))[:, 1:]
    harmless = _partial(rows) & ~exposed & ((2 * rows["shared"] <= rows["size"]) | (rows["size"] >= _WELL_MEASURED))
    usual = harmless | large.any(axis=1) & ~(large & (found["shared"][:, 1:] == 0)).any(axis=1)
    base = (found["shared"].astype(np.int64) * met).max(axis=1) * usual
    rest = np.minimum(rows["size"], rows["own_size"]) - base
    beyond = rows["shared"] - base >= np.maximum(needed(rest), _FEWEST_OWN)
    close[numbers] = np.where(base > 0, beyond, exposed | rows["enough"])
    return close
