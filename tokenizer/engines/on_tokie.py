"""What the engines that run on tokie share."""

from typing import Any

from tokenizer.engines.base import Engine, as_file


class OnTokie(Engine):
    name = "tokie"
    _data: bytes  # the tokenizer.json that it is given

    def load(self) -> Any:
        import tokie

        with as_file(self._data) as path:
            return tokie.Tokenizer.from_json(path)
