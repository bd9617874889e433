"""Hugging Face `tokenizers`, whose ids are right by definition, set up to encode text and nothing more.

It departs from the library in one way: see control.py.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from corpusio.errors import InputError
from tokenizer.control import Control
from tokenizer.seams import Seams
from tokenizer.shape import Config, parse

_BATCH = 1 << 18  # characters in the library's hands at once


class Reference:
    def __init__(self, name: str, data: bytes, allow_special: bool) -> None:
        from tokenizers import Tokenizer

        try:
            self.tokenizer = Tokenizer.from_buffer(data)
            self.model_type = type(self.tokenizer.model).__name__
            config = parse(data, self.model_type)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in Rust is no Exception
            raise InputError(
                f"{name}: not a tokenizer.json that can be read ({str(error)[:200]}). "
                "Give a Hub name, a tokenizer.json saved by `tokenizers` or `transformers`, or a folder holding one."
            ) from None
        self._name, self._data = name, data
        self.ignored = [setting for setting in ("padding", "truncation") if config.get(setting)]
        if self.model_type == "BPE" and config["model"].get("dropout"):
            self.ignored.append("dropout")
            self.tokenizer.model.dropout = None
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = not allow_special
        self.seams = Seams(config)
        # The library renumbers added tokens as it loads them, so the file's ids may not be the real ones.
        self.added: list[Config] = [
            {"id": index, **token.__getstate__()} for index, token in self.tokenizer.get_added_tokens_decoder().items()
        ]
        self.special: tuple[str, ...] = tuple(token["content"] for token in self.added if token["special"])
        vocab = config["model"]["vocab"]
        ids = vocab.values() if isinstance(vocab, dict) else range(len(vocab))
        self.max_id: int = max([*ids, *(token["id"] for token in self.added)], default=-1)
        self.unknown_id: int | None = (
            vocab.get(config["model"].get("unk_token")) if isinstance(vocab, dict) else config["model"].get("unk_id")
        )
        special = set() if allow_special else {token["id"] for token in self.added if token["special"]}
        self.control = Control(config["model"], special, self.max_id)
        model = self.control.hidden_from(config["model"])
        self.departs = model is not config["model"] or self.control.respells  # from the library, for some text
        if model is not config["model"]:
            # Added tokens keep their ids and spellings when the model is replaced, so these still decode.
            self.tokenizer.model = Tokenizer.from_buffer(msgspec.json.encode({"model": model})).model

    def config(self) -> Config:
        """The tokenizer.json as it is run. It is large, and so is not kept."""
        config = parse(self._data, self.model_type)
        return config | {"model": self.control.hidden_from(config["model"])}

    def encode(self, texts: list[str]) -> list[np.ndarray]:
        parts: list[list[np.ndarray]] = [[] for _ in texts]
        for owners, pieces in self._batches(texts):
            try:
                encodings = self.tokenizer.encode_batch_fast(pieces, add_special_tokens=False)
            except Exception as error:
                for piece in pieces:
                    piece.encode()  # the library's own complaint about a lone surrogate does not name it
                raise InputError(f"{self._name} cannot encode this text ({error}). Use another tokenizer.") from None
            for owner, encoding in zip(owners, encodings, strict=True):
                parts[owner].append(self.control.respelt(np.array(encoding.ids, dtype=np.uint32)))
        return [arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for arrays in parts]

    def _batches(self, texts: list[str]) -> Iterator[tuple[list[int], list[str]]]:
        owners: list[int] = []
        pieces: list[str] = []
        size = 0
        for owner, text in enumerate(texts):
            for piece in self.seams.cut(text):
                owners.append(owner)
                pieces.append(piece)
                size += len(piece) + 16
                if size >= _BATCH:
                    yield owners, pieces
                    owners, pieces, size = [], [], 0
        if pieces:
            yield owners, pieces

    def decode(self, ids: np.ndarray) -> str:
        return str(self.tokenizer.decode(ids.tolist(), skip_special_tokens=False))
