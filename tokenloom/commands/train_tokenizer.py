from corpusio.settings.jobs import TrainTokenizerSettings
from pipelines.execution import Execution
from pipelines.results import SourceSample
from tokenloom.api import TRAIN_TOKENIZER
from tokenloom.flags import input_command
from tokenloom.printing import print_json, print_rows, print_table, say, size, warn_of_rejected


@input_command(TRAIN_TOKENIZER)
def train_tokenizer(settings: TrainTokenizerSettings, execution: Execution, as_json: bool) -> None:
    """Train a BPE or Unigram tokenizer.

    It learns from a seeded sample of INPUT. BPE can also learn from all of it.

    \b
    Example:
      tokenloom train-tokenizer data/ --output tokenizer/ --vocab-size 32k
    """
    from pipelines.train_tokenizer.job import train_tokenizer

    result = train_tokenizer(settings, execution)
    warn_of_rejected(result.rows, result.rejected_rows)
    if as_json:
        print_json(result)
        return
    header = ["source", "sample", "held out", "bytes/token", "tokens/word", "unknown tokens"]
    print_table(header, [[name, size(each.sample_bytes), *_figures(each)] for name, each in result.sources.items()])
    say()
    if any(each.held_out is None for each in result.sources.values()):
        say("- marks a source too small to spare held-out text.")
    print_rows(result.rows, result.funnel)
    if result.distinct_words is not None:
        say(f"Words: {result.distinct_words:,} distinct, {result.dropped_words:,} of them dropped as the rarest.")
    say(f"Tokenizer: {result.model} with {result.vocab_size:,} entries, on {result.engine}, in {result.output}")
    for label, url in (("Archive", result.archive), ("Hub", result.hub_url)):
        if url:
            say(f"{label}: {url}")


def _figures(source: SourceSample) -> list[str]:
    if (held := source.held_out) is None:
        return ["-"] * 4
    per_word = "no words" if held.tokens_per_word is None else f"{held.tokens_per_word:.3f}"
    return [size(held.bytes), f"{held.bytes_per_token:.3f}", per_word, f"{held.unknown_rate:.3%}"]
