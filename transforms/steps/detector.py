"""The default language detector. Importing this module is quick, and its first answer takes a second."""

from functools import cache
from typing import Any

import numpy as np
from py3langid.langid import MODEL_FILE, LanguageIdentifier

UNDETERMINED = "und"
# Listed here so that the driver need not load the model.
TAGS = """
    ace af am an ar as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa ff fi fo fr fy ga gcf gcr
    gd gl gn gom grc gu guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab ki kk km kn ko ku ky la lb lg lij ln lo lt
    ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pl ps pt qu ro ru rw sa sdh se si sk sl sn so sq sr st sv
    sw ta te tg th tk tl tr tt ug uk ur uz vec vi vo wa xh yo zh zu
"""
# It gives plain English, Chinese and Arabic to the first five often enough that keep=zh would lose good text.
_COUNTED_AS = {"pcm": "en", "yue": "zh", "wuu": "zh", "ary": "ar", "arz": "ar"}
_COUNTED_AS |= {"fuv": "ff", "gug": "gn", "kik": "ki", "uzs": "uz", "zxx": UNDETERMINED}
_GUESS = 0.1  # a lower score is what digits or punctuation get
_EXCERPTS, _EXCERPT_CHARS = 5, 160


class _Identifier(LanguageIdentifier):
    def __init__(self, weights: np.ndarray, priors: np.ndarray, tags: list[str], *rest: Any, **named: Any) -> None:
        """It adds up the probabilities of equal tags."""
        super().__init__(weights, priors, [_COUNTED_AS.get(tag, tag) for tag in tags], *rest, **named)
        self._moves, self._features = np.asarray(self.tk_nextmove), np.array(self.tk_output)
        self._rows = np.array(self.tk_row, np.intp) << 8

    def _states(self, text: bytes) -> np.ndarray:
        """The automaton's, after each byte. One depends on only the last few, so all can take their steps at once."""
        codes, states = np.frombuffer(text, np.uint8), np.zeros(len(text) + 1, self._moves.dtype)
        while not np.array_equal(moved := self._moves.take(self._rows.take(states[:-1]) + codes), states[1:]):
            states[1:] = moved
        return moved

    def _raw_score(self, text: bytes) -> np.ndarray:
        """In 64 bits. In the library's 32, the order in which a processor adds would show in a score's third digit."""
        features = self._features.take(self._states(text))
        features, counts = np.unique(features[features >= 0], return_counts=True)
        if not len(features):
            return np.zeros(len(self.nb_classes))
        return np.log1p(counts) @ self.nb_ptc.take(features, 0).astype(float) + self.nb_pc


@cache
def identifier() -> LanguageIdentifier:
    return _Identifier.from_model_file(MODEL_FILE, norm_probs=True)


def _excerpts(text: str) -> str:
    """From all over the text, since a page often starts with a menu or a notice in another language."""
    if len(text) <= _EXCERPTS * _EXCERPT_CHARS:
        return text
    starts = (len(text) * (2 * part + 1) // (2 * _EXCERPTS) - _EXCERPT_CHARS // 2 for part in range(_EXCERPTS))
    return " ".join(text[start : start + _EXCERPT_CHARS] for start in starts)


def detect(text: str) -> tuple[str, float]:
    tag, score = identifier().classify(_excerpts(text))
    return (tag, round(score, 3)) if score >= _GUESS and tag != UNDETERMINED else (UNDETERMINED, 0.0)
