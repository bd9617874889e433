"""PTransforms for your own Beam pipeline. Importing this module imports Beam."""

from typing import Any

from corpusio.settings import Reading
from tokenloom.api import Input
from tokenloom.configure import Signature
from transforms.ptransforms import Chunk, Count, Document, ReadSources, Segment, Tokenize

__all__ = ["Chunk", "Count", "Document", "Read", "Segment", "Tokenize"]


class Read(ReadSources):
    """Any input to Documents, leaving out empty rows. It takes the input options of `tokenloom.count`."""

    def __init__(self, input: Input = None, **options: Any) -> None:
        super().__init__(Signature(Reading, ()).configure({"path": input, **options})[0].sources)
