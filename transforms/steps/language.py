"""--step language."""

import re
from functools import cache
from typing import TYPE_CHECKING, Annotated

from corpusio.batches.batch import Batch
from corpusio.manifests.manifest import FileVersion
from corpusio.messages.errors import UsageError
from corpusio.settings.options import Group, option
from corpusio.storage import Entry
from transforms.steps.consulted import consulted, described
from transforms.steps.fasttext_model import SUFFIXES, labels_of, predict
from transforms.steps.named import NamedStep

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

UNDETERMINED = "und"
# Those of the default detector, which takes a second to load. So only workers do.
TAGS = """
    ace af am an ar as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa ff fi fo fr fy ga gcf gcr
    gd gl gn gom grc gu guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab ki kk km kn ko ku ky la lb lg lij ln lo lt
    ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pl ps pt qu ro ru rw sa sdh se si sk sl sn so sq sr st sv
    sw ta te tg th tk tl tr tt ug uk ur uz vec vi vo wa xh yo zh zu
"""
# It gives plain English, Chinese and Arabic to the first five often enough that keep=zh would lose good text.
_COUNTED_AS = {"pcm": "en", "yue": "zh", "wuu": "zh", "ary": "ar", "arz": "ar"}
_COUNTED_AS |= {"fuv": "ff", "gug": "gn", "kik": "ki", "uzs": "uz", "zxx": UNDETERMINED}
# Models name these by their standard form, which ICU does not take for the language itself.
_STANDARD_FORMS = {"arb": "ar", "azj": "az", "cmn": "zh", "ekk": "et", "khk": "mn", "lvs": "lv", "npi": "ne"}
_STANDARD_FORMS |= {"ory": "or", "pes": "fa", "swh": "sw", "uzn": "uz", "ydd": "yi", "zsm": "ms"}
_GUESS = 0.1  # a lower score is what digits or punctuation get
_THRESHOLD = 0.5
_EXCERPTS, _EXCERPT_CHARS = 5, 160


@cache
def _detector() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    own = LanguageIdentifier.from_model_file(MODEL_FILE)
    tags = [_COUNTED_AS.get(tag, tag) for tag in own.nb_classes]  # it adds up the probabilities of equal ones
    return LanguageIdentifier(own.nb_ptc, own.nb_pc, tags, own.tk_nextmove, own.tk_output, True, tk_row=own.tk_row)


def _excerpts(text: str) -> str:
    """From all over the text, since a page often starts with a menu or a notice in another language."""
    if len(text) <= _EXCERPTS * _EXCERPT_CHARS:
        return text
    starts = (len(text) * (2 * part + 1) // (2 * _EXCERPTS) - _EXCERPT_CHARS // 2 for part in range(_EXCERPTS))
    return " ".join(text[start : start + _EXCERPT_CHARS] for start in starts)


def _detect(text: str) -> tuple[str, float]:
    tag, score = _detector().classify(_excerpts(text))
    return (tag, round(score, 3)) if score >= _GUESS and tag != UNDETERMINED else (UNDETERMINED, 0.0)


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
        found = [_by_model(file, text) if file else _detect(text) for text in batch["text"]]
        tags = [_tag_of(label) if file else label for label, _ in found]
        batch = batch.annotate(language=tags, language_score=[score for _, score in found])
        if self.keep:
            others = [
                tag not in self.keep and label not in self.keep for tag, (label, _) in zip(tags, found, strict=True)
            ]
            batch = batch.drop(others, "other_language")
        least = _THRESHOLD if self.keep and self.threshold is None else self.threshold or 0
        return batch.drop([row["language_score"] < least for row in batch["fields"]], "low_score")
