"""Fetching the two texts of a pair in a folder's evidence, which holds only their places."""

import re
from contextlib import closing, suppress
from functools import cache
from itertools import islice

from msgspec.structs import replace

from corpusio.folders.chain import Phase, follow
from corpusio.folders.documents import read_texts
from corpusio.folders.evidence import Pair, Spot
from corpusio.folders.places import Place
from corpusio.folders.prepared import PreparedFolder
from corpusio.messages.errors import TokenloomError
from corpusio.settings.jobs import MixSource
from corpusio.sources.files import Piece, Slice
from corpusio.sources.hub import unpinned
from pipelines.inputs import Input
from pipelines.prepare.listing import list_validation
from tokenizer.load import decoder_of
from transforms.feeds import own_validation
from transforms.hashing import hash_texts
from transforms.overlap.evaluation import read_items
from transforms.overlap.excerpts import excerpts
from transforms.reading import read_piece

_MOST_COMPARED = 1_000_000  # characters of a text in which its excerpt is sought
_IN_FOLDER = re.compile(r"(.*?)(?:, shard (\d+))?, document (\d+)", re.DOTALL)


def listed_again(source: MixSource, commit: str | None, validation: bool) -> Input | None:
    """A finished job's source, or else its own validation. None if that is out of reach."""
    source = replace(source, revision=commit or source.revision)
    with suppress(TokenloomError):
        if not validation:
            return Input.of(source)
        if own := own_validation(source):
            return list_validation(own)
    return None


class MatchedTexts:
    def __init__(self, folder: PreparedFolder) -> None:
        self._folder, self._listed, self._items = folder, cache(self._list), cache(self._read_set)

    def excerpts(self, pair: Pair) -> tuple[str | None, str | None]:
        """Of the document and its match, where they meet. None for one that is out of reach or has changed."""
        if not pair.spots:
            return pair.text, pair.matched_text
        text, matched = self._document(pair.removal.document, pair.spots[0]), pair.removal.matched
        other = self._document(matched, pair.spots[1]) if matched.item is None else self._item(matched)
        found = excerpts((text or other or " ")[:_MOST_COMPARED], (other or text or " ")[:_MOST_COMPARED])
        return text and found[0], other and found[1]

    def _list(self, name: str, validation: bool) -> Input | None:
        pairs = zip(self._folder.settings.sources, self._folder.manifest.sources, strict=True)
        return next(listed_again(s, account.commit, validation) for s, account in pairs if s.name == name)

    def _document(self, place: Place, spot: Spot) -> str | None:
        wanted = bytes.fromhex(spot.hash)
        for listed in filter(None, (self._listed(place.source, validation) for validation in (False, True))):
            for file in (file for file in listed.listing.files if unpinned(file.label) == unpinned(place.file)):
                piece = Piece((Slice(file, 0, spot.part, spot.parts),))
                with suppress(TokenloomError), closing(read_piece(listed.source, piece)) as batches:
                    for batch in batches:
                        for number in (hash_texts(batch["text"]) == wanted).nonzero()[0]:
                            return batch["text"][number]
        return None

    def _read_set(self, name: str | None) -> dict[str, str]:
        consulted = {replace(file, url=unpinned(file.url)) for file in self._folder.manifest.consulted}
        for items in (read_items(each) for each in self._folder.settings.decontaminate if each.name == name):
            if all(replace(file, url=unpinned(file.url)) in consulted for file in items.inputs):
                texts = ("\n".join(row.texts + row.choices) for row in items.rows)
                return dict(zip(items.places, texts, strict=True))
        return {}

    def _item(self, place: Place) -> str | None:
        """Of an evaluation set, or else a document of another folder."""
        with suppress(TokenloomError):
            (split, _, name), named = (place.set or "").partition("/"), _IN_FOLDER.fullmatch(place.item or "")
            if not (name and named):
                return self._items(place.set).get(place.item or "")
            if folder := self._other_folder(named[1]):
                shards = [
                    shard
                    for shard in folder.shards(split)
                    if ((shard.name, shard.number) == (name, int(named[2])) if named[2] else name in shard.counts)
                ]
                texts = (text for shard in shards for text in read_texts(folder, shard, decoder_of(folder)))
                return next(islice(texts, int(named[3]) - 1, None), None)
        return None

    def _other_folder(self, url: str) -> PreparedFolder | None:
        for link in (link for link in self._folder.manifest.after if link.url == url):
            return phase.folder if isinstance(phase := follow(self._folder.url, link), Phase) else None
        return PreparedFolder.find(url)
