"""The jobs as functions. Their keyword options are the command's flags, in snake_case."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from corpusio.manifests.counts import TokenCounts
from corpusio.settings.jobs import (
    AuditSettings,
    CountSettings,
    ExportSettings,
    PerplexitySettings,
    PrepareSettings,
    TrainTokenizerSettings,
)
from corpusio.settings.options import Option, options_of
from pipelines.execution import Execution
from pipelines.results import Audit, Exported, Forecast, Perplexity, TrainedTokenizer, Verification
from tokenloom.configure import RUNNING, Signature, as_words, execution_options
from tokenloom.docstrings import with_keywords
from tokenloom.keys import check_keywords
from tokenloom.terminal import reporting
from tokenloom.values import Input, Location, convert

if TYPE_CHECKING:
    from tokenloom._keywords import (
        AuditKeywords,
        CountKeywords,
        ExportKeywords,
        PerplexityKeywords,
        PrepareKeywords,
        RecountKeywords,
        TrainTokenizerKeywords,
        VerifyKeywords,
    )

EXPORT = Signature(ExportSettings, ("output", "overwrite", "cache", *RUNNING))
COUNT = Signature(CountSettings, ("output", "full", "cache", *RUNNING))
PREPARE = Signature(PrepareSettings, ("output", "overwrite", "dry_run", "cache", *RUNNING))
AUDIT = Signature(AuditSettings, RUNNING)
TRAIN_TOKENIZER = Signature(TrainTokenizerSettings, ("output", "overwrite", "cache", *RUNNING))
PERPLEXITY = Signature(PerplexitySettings, ("workers",))
RECOUNT = execution_options("full", "plugin", "cache", *RUNNING)
VERIFY = execution_options(*RUNNING)


def on_folder(folder: Location, options: Mapping[str, Any], known: Mapping[str, Option]) -> Execution:
    """How to run a job whose only input is a folder that Tokenloom wrote."""
    given = {key: value for key, value in options.items() if value is not None}
    beam_options = as_words(given.pop("beam_options", ()))
    check_keywords(given, [*known, "beam_options"])
    values = {
        key: convert(options_of(Execution)[key], value, key) for key, value in (given | {"output": folder}).items()
    }
    return Execution(beam_options=beam_options, **values)


@with_keywords(EXPORT.options)
def export(input: Input = None, output: Location | None = None, **options: Unpack["ExportKeywords"]) -> Exported:
    """Write every row of the input, once and in order, to JSONL shards with a manifest."""
    from pipelines.export.job import export

    with reporting():
        return export(*EXPORT.configure({"path": input, "output": output, **options}))


@with_keywords(COUNT.options)
def count(input: Input = None, output: Location | None = None, **options: Unpack["CountKeywords"]) -> TokenCounts:
    """Count documents, bytes, characters, words and, given a `tokenizer`, tokens."""
    from pipelines.count.job import count

    with reporting():
        return count(*COUNT.configure({"path": input, "output": output, **options}))[0]


@with_keywords(RECOUNT)
def recount(folder: Location, **options: Unpack["RecountKeywords"]) -> TokenCounts:
    """Repeat the count saved in a folder, reading only the files that are new or changed."""
    from pipelines.count.job import recount

    with reporting():
        return recount(on_folder(folder, options, RECOUNT))[0]


@overload
def prepare(
    input: Input = ...,
    output: Location | None = ...,
    *,
    dry_run: Literal[True],
    **options: Unpack["PrepareKeywords"],
) -> Forecast: ...
@overload
def prepare(
    input: Input = ...,
    output: Location | None = ...,
    *,
    dry_run: Literal[False] | None = ...,
    **options: Unpack["PrepareKeywords"],
) -> TokenCounts: ...
@with_keywords(PREPARE.options)
def prepare(
    input: Input = None,
    output: Location | None = None,
    *,
    dry_run: bool | None = None,
    **options: Unpack["PrepareKeywords"],
) -> TokenCounts | Forecast:
    """Select, shuffle, chunk and tokenize the input, and write it in each `format`."""
    from pipelines.prepare.dry_run import forecast
    from pipelines.prepare.job import prepare

    with reporting():
        settings, execution = PREPARE.configure({"path": input, "output": output, "dry_run": dry_run, **options})
        return forecast(settings, execution) if execution.dry_run else prepare(settings, execution)[1]


@with_keywords(VERIFY)
def verify(folder: Location, **options: Unpack["VerifyKeywords"]) -> Verification:
    """Check an exported or prepared folder. Faults are returned, not raised: look at `ok`."""
    from pipelines.verify.job import verify

    with reporting():
        return verify(on_folder(folder, options, VERIFY))


@with_keywords(AUDIT.options)
def audit(input: Input = None, output: Location | None = None, **options: Unpack["AuditKeywords"]) -> Audit:
    """Find the evaluation sets in `against`, and a prepared folder's validation, in the input's training text."""
    from pipelines.audit.job import audit

    with reporting():
        return audit(*AUDIT.configure({"path": input, "output": output, **options}))


@with_keywords(TRAIN_TOKENIZER.options)
def train_tokenizer(
    input: Input = None, output: Location | None = None, **options: Unpack["TrainTokenizerKeywords"]
) -> TrainedTokenizer:
    """Train a BPE or Unigram tokenizer on a seeded sample of the input, and measure it on held-out text."""
    from pipelines.train_tokenizer.job import train_tokenizer

    with reporting():
        return train_tokenizer(*TRAIN_TOKENIZER.configure({"path": input, "output": output, **options}))


@with_keywords(PERPLEXITY.options)
def perplexity(input: Input = None, **options: Unpack["PerplexityKeywords"]) -> Perplexity:
    """Score the input, or a prepared folder's validation split, under a causal `model`. Needs the extra of its name."""
    from pipelines.perplexity.job import perplexity

    with reporting():
        return perplexity(*PERPLEXITY.configure({"path": input, **options}))
