"""Keeps plain text from giving a special token's id.

The library can be told not to look for special tokens in a text, but its model still reaches those that are also in
its vocabulary, such as T5's `</s>`. A text that would have given none of them keeps the library's ids.
"""

from functools import cached_property

import numpy as np

from tokenizer.shape import Config, may_be_merged, merges_of

_OPTIONS = ("unk_token", "fuse_unk", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")


def _letters(token: str, model: Config) -> str:
    prefix, suffix = (model.get(affix) or "" for affix in ("continuing_subword_prefix", "end_of_word_suffix"))
    return token.removeprefix(prefix).removesuffix(suffix) or token


class Control:
    """Most models can do without the `special` ids, and `hidden_from` takes them out. A BPE may need one on its way to
    a longer token, so it keeps them, and `respelt` takes apart those that are left in the end.
    """

    def __init__(self, model: Config, special: set[int], max_id: int) -> None:
        self._special = special
        self._reachable: dict[int, str] = {}
        self._spellings: dict[int, list[int]] = {}
        self._stand_in: int | None = None  # for a BPE's unknown token, if text can also spell that
        if model["type"] == "BPE" and special:
            self._reachable = {
                index: token
                for token, index in model["vocab"].items()
                if index in special
                and (model.get("ignore_merges") or len(_letters(token, model)) == 1 or may_be_merged(token, model))
            }
        self.respells = bool(self._reachable)
        if self.respells:
            self._model = model
            if (unknown := model["vocab"].get(model.get("unk_token"))) in self._reachable:
                self._stand_in = max_id + 1
                self._spellings[self._stand_in] = [unknown]
            self._watched = np.zeros(max_id + 2, dtype=bool)
            self._watched[[*self._reachable, *self._spellings]] = True

    def hidden_from(self, model: Config) -> Config:
        """The model to run: the same object, if it needs no change. No text matches a token that is spelt ""."""
        vocab = model["vocab"]
        if model["type"] == "BPE":
            if self._stand_in is None:
                return model
            return model | {"vocab": vocab | {"": self._stand_in}, "unk_token": "", "dropout": None}
        if self._special.isdisjoint(vocab.values() if isinstance(vocab, dict) else range(len(vocab))):
            return model
        if model["type"] == "Unigram":  # the scores stay, as the lowest sets that of an unknown character
            pieces = [("" if index in self._special else piece, score) for index, (piece, score) in enumerate(vocab)]
            return model | {"vocab": pieces}
        kept = {token: index for token, index in vocab.items() if index not in self._special}
        if (unknown := vocab.get(model["unk_token"])) in self._special:
            return model | {"vocab": kept | {"": unknown}, "unk_token": ""}
        return model | {"vocab": kept}

    def respelt(self, ids: np.ndarray) -> np.ndarray:
        if not self.respells or not np.count_nonzero(found := self._watched.take(ids)):
            return ids
        parts, start = [], 0
        for at in found.nonzero()[0].tolist():
            parts += [ids[start:at], np.array(self._spelling(int(ids[at])), dtype=np.uint32)]
            start = at + 1
        return np.concatenate([*parts, ids[start:]])

    @cached_property
    def _merges(self) -> list[tuple[str, str, str]]:
        """Those that lead to a special token: two parts, and what they give."""
        skip, spelt = len(self._model.get("continuing_subword_prefix") or ""), "\n".join(self._reachable.values())
        merges = ((left, right, left + right[skip:]) for left, right in merges_of(self._model))
        return [merge for merge in merges if _letters(merge[2], self._model) in spelt]

    def _spelling(self, index: int) -> list[int]:
        if index not in self._reachable:
            return self._spellings.get(index, [index])
        if index not in self._spellings:
            self._spellings[index] = self._taken_apart(self._reachable[index]) or [index]
        return self._spellings[index]

    def _taken_apart(self, token: str) -> list[int]:
        """Empty for a character that the model has no other way to give."""
        from tokenizers.models import BPE

        model = self.hidden_from(self._model)
        vocab, options = model["vocab"], {key: model[key] for key in _OPTIONS if model.get(key) is not None}
        if parts := next((merge[:2] for merge in self._merges if merge[2] == token), None):
            ids = [vocab[part] for part in parts]
        elif len(letters := _letters(token, model)) > 1:  # a whole word under `ignore_merges`, now merged as any other
            ids = [part.id for part in BPE(vocab, [merge[:2] for merge in self._merges], **options).tokenize(token)]
        else:
            others = {other: index for other, index in vocab.items() if _letters(other, model) != letters}
            ids = [part.id for part in BPE(others, [], **options).tokenize(letters)]
        return [index for part in ids for index in self._spelling(part)]
