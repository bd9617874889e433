"""--step language."""

import re
from functools import cache
from typing import Annotated

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import UsageError
from corpusio.settings.options import Group, option
from corpusio.storage import Entry
from transforms.steps.consulted import consulted, described
from transforms.steps.detector import TAGS, UNDETERMINED, detect
from transforms.steps.fasttext_model import SUFFIXES, labels_of, predict
from transforms.steps.named import NamedStep

# Models name these by their standard form, which ICU does not take for the language itself.
_STANDARD_FORMS = {"arb": "ar", "azj": "az", "cmn": "zh", "ekk": "et", "khk": "mn", "lvs": "lv", "npi": "ne"}
_STANDARD_FORMS |= {"ory": "or", "pes": "fa", "swh": "sw", "uzn": "uz", "ydd": "yi", "zsm": "ms"}
_THRESHOLD = 0.5


def _by_model(file: Entry, text: str) -> tuple[str, float]:
    return next(iter(predict(file, text, most=1).items()), (UNDETERMINED, 0.0))


@cache
def _tag_of(label: str) -> str:
    """Some models write eng_Latn for en."""
    from icu4py.locale import Locale

    if not (found := re.fullmatch("([a-z]{3})(_[A-Z][a-z]{3})?", label)):
        return label
    return _STANDARD_FORMS.get(found[1]) or Locale(found[1]).language or found[1]


class Language(NamedStep, frozen=True, kw_only=True):
    """Adds each document's language, and how sure that is."""

    name = "language"
    adds = ("language", "language_score")

    keep: Annotated[tuple[str, ...], option(Group.CLEANING, "The languages to keep, such as en,de.", kind="names")] = ()
    threshold: Annotated[
        float | None, option(Group.CLEANING, f"The lowest score to keep. With `keep` it is {_THRESHOLD}.", most=1)
    ] = None
    model: Annotated[
        str | None, option(Group.CLEANING, "The path, URL or Hub name of a fastText model to use.", kind="model")
    ] = None

    def _file(self) -> Entry | None:
        return None if self.model is None else consulted(self.model, self.version, SUFFIXES)

    def consults(self) -> list[FileVersion]:
        return [described(file)] if (file := self._file()) else []

    def check(self) -> None:
        labels = labels_of(file) if (file := self._file()) else TAGS.split()
        for tag in sorted({*self.keep} - {*labels} - {*map(_tag_of, labels if file else ())}):
            known = sorted({*map(_tag_of, labels)})
            near = _tag_of(code := re.split("[-_]", tag.lower())[0]), {"nb": "no", "cn": "zh", "jp": "ja"}.get(code)
            hint = next((f" Did you mean {each!r}?" for each in near if each in known), "")
            listed = f"{', '.join(known[:200])}{', ...' * (len(known) > 200)}"
            raise UsageError(f"--step language cannot keep {tag!r}.{hint} The detector gives {listed}.")

    def apply(self, batch: Batch) -> Batch:
        file = self._file()
        found = [_by_model(file, text) if file else detect(text) for text in batch["text"]]
        tags = [_tag_of(label) if file else label for label, _ in found]
        batch = batch.annotate(language=tags, language_score=[score for _, score in found])
        if self.keep:
            others = [
                tag not in self.keep and label not in self.keep for tag, (label, _) in zip(tags, found, strict=True)
            ]
            batch = batch.drop(others, "other_language")
        least = _THRESHOLD if self.keep and self.threshold is None else self.threshold or 0
        return batch.drop([row["language_score"] < least for row in batch["fields"]], "low_score")
