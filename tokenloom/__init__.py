"""Exact, fast pretraining shards and token counts. What this module and `tokenloom.beam` export is the public API."""

from tokenloom import _siblings  # noqa: F401 - must come first

# isort: split
from typing import TYPE_CHECKING

from corpusio.manifests.counts import TokenCounts
from corpusio.manifests.manifest import Counts
from corpusio.messages.errors import TokenloomError, UsageError
from pipelines.results import Audit, Exported, Forecast, Perplexity, TrainedTokenizer, Verification
from tokenloom.api import audit, count, export, perplexity, prepare, recount, train_tokenizer, verify
from tokenloom.loading import load

if TYPE_CHECKING:
    from tokenloom.loader import Loader

__all__ = [
    "Audit",
    "Counts",
    "Exported",
    "Forecast",
    "Loader",
    "Perplexity",
    "TokenCounts",
    "TokenloomError",
    "TrainedTokenizer",
    "UsageError",
    "Verification",
    "audit",
    "count",
    "export",
    "load",
    "perplexity",
    "prepare",
    "recount",
    "train_tokenizer",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The loader needs NumPy and Arrow, for which --help should not wait."""
        if name != "Loader":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tokenloom.loader import Loader

        return Loader
