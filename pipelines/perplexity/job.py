"""Score each source under a causal model, and state the protocol with the result."""

import logging
import math
from contextlib import closing
from statistics import fmean
from typing import Any

from corpusio.manifests.manifest import Rows
from corpusio.messages.errors import InputError, UsageError
from corpusio.settings.jobs import MixSource, PerplexitySettings
from pipelines.engine.progress import progress
from pipelines.execution import Execution
from pipelines.inputs import SliceRead, warn_if_all_filtered
from pipelines.perplexity.texts import Texts, texts_of
from pipelines.results import Perplexity, SourcePerplexity
from tokenizer import score
from tokenizer.encode import get_encoder
from tokenizer.load import load_tokenizer
from tokenizer.passage import Passage, passage
from transforms.count import count_text
from transforms.segment import Segmenter

log = logging.getLogger("tokenloom")

DEFAULT_WINDOW = 2048  # or the model's context, if that is shorter


def perplexity(settings: PerplexitySettings, execution: Execution) -> Perplexity:
    if not settings.model:
        raise UsageError("There is no model to score with. Add one, such as --model openai-community/gpt2.")
    if execution.beam_options:
        raise UsageError("perplexity runs in one process, not on Beam. Leave out Beam's options.")
    if settings.window and settings.stride:
        score.check_window(settings.window, settings.stride)
    score.require_extra()
    reads: list[list[SliceRead]] = []
    texts: dict[str, tuple[MixSource, Texts]] = {}
    for source in settings.sources:
        for name, documents in texts_of(source, reads).items():
            label = name if len(settings.sources) == 1 or name == source.name else f"{source.name}/{name}"
            texts[label] = source, documents

    spec = load_tokenizer(settings.model, allow_special=settings.allow_special)
    join = "\n\n" if settings.join is None else settings.join
    special = get_encoder(spec).reference.special
    if not all(source.gives_special for source in settings.sources) and any(token in join for token in special):
        log.warning("--join spells a special token, which is scored as plain text. For the token, add --allow-special.")
    passages: dict[str, Passage] = {}
    for name, (source, documents) in texts.items():
        opened = len(reads)
        with closing(documents):
            passages[name] = passage(documents, join, get_encoder(spec.for_source(source)), settings.max_tokens)
        if len(passages[name].ids) < 2:
            warn_if_all_filtered(name, sum((seen.rows for own in reads[opened:] for seen in own), Rows()))
            raise InputError(
                f"{name} has fewer than 2 tokens, so none can be scored. Check the input and --text-field."
            )
    if rejected := sum(seen.rows.rejected for own in reads for seen in own):
        log.warning(f"Rejected rows: {rejected:,}. `tokenloom count` lists them.")
    if filtered := sum(seen.rows.filtered or 0 for own in reads for seen in own):
        log.info(f"Rows that were filtered out: {filtered:,}.")

    model = score.load_model(settings.model)
    window = settings.window or min(score.context_length(model) or DEFAULT_WINDOW, DEFAULT_WINDOW)
    stride = settings.stride or window // 2
    with score.threads(execution.workers):
        sources = {name: _score(name, each, model, window, stride) for name, each in passages.items()}
    own = sources.values()
    loss = fmean(each.loss for each in own)
    per_word = [each.loss * each.tokens / each.words if each.words else math.inf for each in own]
    return Perplexity(
        perplexity=math.exp(loss),
        word_perplexity=_exp(fmean(per_word)),
        bits_per_byte=fmean(each.bits_per_byte for each in own),
        loss=loss,
        tokens=sum(each.tokens for each in own),
        tokens_scored=sum(each.tokens_scored for each in own),
        words=sum(each.words for each in own),
        bytes=sum(each.bytes for each in own),
        model=settings.model,
        device=str(model.device),
        window=window,
        stride=stride,
        join=join,
        max_tokens=settings.max_tokens,
        sources=sources,
    )


def _score(name: str, scored: Passage, model: Any, window: int, stride: int) -> SourcePerplexity:
    units = count_text([scored.text], Segmenter())
    size, words, tokens = int(units.bytes[0]), int(units.words[0]), len(scored.ids)
    with progress(f"Scoring {name}", size) as advance:
        total, count = score.score(model, scored.ids, window, stride, lambda passed: advance(passed * size // tokens))
    loss = total / count
    # Tokens that no window scores count at the mean loss: leaving them out would hand the model their text for free.
    nats = loss * tokens
    return SourcePerplexity(
        perplexity=math.exp(loss),
        word_perplexity=_exp(nats / words) if words else None,
        bits_per_byte=nats / math.log(2) / size,
        loss=loss,
        tokens=tokens,
        tokens_scored=count,
        words=words,
        bytes=size,
    )


def _exp(nats: float) -> float | None:
    """None if a float cannot hold it, as when one long line of base64 counts as a word."""
    return math.exp(nats) if nats < 700 else None
