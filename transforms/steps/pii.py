"""--step pii."""

from operator import is_
from typing import Annotated, Any

from corpusio.batches.batch import Batch
from corpusio.settings.options import Group, option
from transforms.steps.named import NamedStep
from transforms.steps.pii_patterns import scrubbed

_SHORTEST = len("a@b.cc")


def _clean(value: Any, known: dict[Any, Any]) -> Any:
    """The same object, if nothing in it changes. `known` has the answers for some strings."""
    if isinstance(value, str) and len(value) >= _SHORTEST:
        if known and value in known:
            return value if known[value] == value else known[value]
        data = value.encode(errors="surrogatepass")
        return value if (new := scrubbed(data)) is data else new.decode(errors="surrogatepass")
    if isinstance(value, bytes) and b"\0" not in value:  # a table's text, and not an image
        return scrubbed(value)
    if isinstance(value, list | dict):
        old = value.values() if isinstance(value, dict) else value
        if not all(map(is_, items := [_clean(each, known) for each in old], old)):
            return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items
    return value


class Pii(NamedStep, frozen=True, kw_only=True):
    """Replaces e-mail addresses, public IP addresses, private keys and access tokens, in the text and in all fields."""

    name = "pii"
    edits = True
    costly = False  # what was stored would not cover the columns of a table that only a later stage reads

    spare: Annotated[tuple[str, ...], option(Group.CLEANING, "Top-level fields to leave alone.", kind="names")] = ()

    def apply(self, batch: Batch) -> Batch:
        texts, rows = [_clean(text, {}) for text in batch["text"]], []
        ids = batch.columns.get("id", [None] * len(batch))
        for old, new, row, own in zip(batch["text"], texts, batch["fields"], ids, strict=True):
            clean = _clean(row, {own: own, old: new})  # a mail's id looks like an address, and must stay distinct
            rows.append(row if clean is row else clean | {name: row[name] for name in self.spare if name in row})
        return batch.add(text=texts, fields=rows)
