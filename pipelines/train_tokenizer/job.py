"""Sample, train, measure on held-out text, then save and publish."""

import json
import logging
from contextlib import ExitStack
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np
from msgspec.structs import replace

from corpusio import storage
from corpusio.manifests.funnel import figures
from corpusio.manifests.manifest import Rows
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import TrainTokenizerSettings
from corpusio.settings.storing import stored
from pipelines.engine import scratch
from pipelines.engine.runner import Runner
from pipelines.execution import Execution
from pipelines.inputs import Input, check_inputs, files_of, rough_size, urls_of, written_before
from pipelines.results import HeldOut, SourceSample, TrainedTokenizer
from pipelines.shards.output_folder import OutputFolder, check_apart
from pipelines.train_tokenizer import saved
from pipelines.train_tokenizer.candidates import Sampling
from pipelines.train_tokenizer.excerpts import Excerpt, as_given
from pipelines.train_tokenizer.fit import Files, fit
from pipelines.train_tokenizer.sample import Drawn, draw, mix, texts_of
from pipelines.train_tokenizer.words import count_words
from tokenizer import hub
from tokenizer.code_tokens import CODE_TOKENS
from tokenizer.encode import Encoder, get_encoder
from tokenizer.load import spec_from_bytes
from tokenizer.train import SPECIAL_TOKENS, resolve, train
from tokenizer.words import has_ffbpe
from transforms.count import count_text
from transforms.segment import Segmenter

log = logging.getLogger("tokenloom")

SAMPLE_SIZE = {"bpe": 100_000_000, "unigram": 10_000_000}  # Unigram's trainer is far slower, above all without spaces


def _special_tokens(settings: TrainTokenizerSettings) -> tuple[str, ...]:
    return (settings.special_tokens or SPECIAL_TOKENS[settings.model]) + CODE_TOKENS * settings.code_tokens


def train_tokenizer(settings: TrainTokenizerSettings, execution: Execution) -> TrainedTokenizer:
    if (output := execution.output) is None:
        raise UsageError("There is nowhere to save the tokenizer. Add --output DIR.")
    vocab_size = resolve(settings.model, settings.vocab_size, settings.dropout, _special_tokens(settings))[0]
    settings = replace(settings, vocab_size=vocab_size, sample_size=settings.sample_size or SAMPLE_SIZE[settings.model])
    if settings.sample_size == "all" and settings.model == "unigram":
        raise UsageError(
            "--sample-size all: Unigram's trainer holds its whole sample on one machine. "
            "Give a size, such as 100MB, or use --model bpe."
        )
    mix(settings)  # to refuse an impossible one before reading
    if settings.push_to_hub is not None:
        hub.check_repo(settings.push_to_hub)
    ours = written_before(output, f"{output}-{vocab_size}")
    inputs = [Input.of(source, ours) for source in settings.sources]
    check_apart(output, inputs)
    decisive = stored(replace(settings, archive=False, push_to_hub=None))
    fingerprint = scratch.fingerprint(decisive, [(each.versions, each.listing.commit) for each in inputs])

    with ExitStack() as stack:
        owned = cache(lambda url: stack.enter_context(OutputFolder(url, "train-tokenizer")))  # a lock is taken once

        def claim(url: str) -> tuple[saved.SavedTraining, Files] | None:
            return saved.earlier(owned(url).url, fingerprint, execution.overwrite)

        in_output, in_archive = claim(output), claim(f"{output}-{vocab_size}") if settings.archive else None
        if found := in_output or in_archive:
            log.info("Keeping the tokenizer that the same input and settings gave before. --overwrite trains again.")
            training, files = found
        else:
            result, files = _train(settings, execution, inputs, output)
            libraries = scratch.libraries() | ({"ffbpe": version("ffbpe")} if has_ffbpe() else {})
            training = saved.SavedTraining(
                fingerprint=fingerprint, settings=decisive, libraries=libraries, result=result
            )
        if not in_output:
            saved.save(output, training, files)
        archive = f"{output}-{training.result.vocab_size}" if settings.archive else None
        if archive and (claim(archive) or (None, None))[1] != files:
            saved.save(archive, training, files)
    url = hub.push_to_hub(files, settings.push_to_hub) if settings.push_to_hub else None
    return replace(training.result, output=output, archive=archive, hub_url=url)


def _train(
    settings: TrainTokenizerSettings, execution: Execution, inputs: list[Input], output: str
) -> tuple[TrainedTokenizer, Files]:
    work, listed = f"{scratch.scratch_root(execution, output)}-sample", files_of(inputs)
    kept = scratch.cache_folder(execution)
    job = Sampling(settings, work, [each.store(work, kept) for each in inputs])
    trainer = partial(
        train,
        model=settings.model,
        vocab_size=settings.vocab_size,
        dropout=settings.dropout,
        prefix_space=not settings.no_prefix_space,
        special_tokens=_special_tokens(settings),
    )
    urls = urls_of(listed, (each.source for each in inputs), job.scratch, kept)
    try:
        with Runner(execution, rough_size(listed), urls, job.scratch, [kept]) as runner:
            check_inputs(runner, inputs)
            job, drawn = draw(job, inputs, runner, kept)
            counted = count_words(job, drawn, runner) if settings.model == "bpe" else None
        log.info(f"Training {settings.model} on a sample of {sum(each.planned for each in drawn):,} bytes.")
        files = fit(lambda _: trainer(counted.words)) if counted else fit(trainer, texts_of(job, drawn))
    finally:
        scratch.remove_scratch(job.scratch)
    result = _account(settings, output, drawn, files)
    return replace(result, distinct_words=counted.distinct, dropped_words=counted.dropped) if counted else result, files


def _account(settings: TrainTokenizerSettings, output: str, drawn: list[Drawn], files: Files) -> TrainedTokenizer:
    spec = spec_from_bytes(output, files["tokenizer.json"])
    encoder = get_encoder(spec)
    special = {token["content"]: token["id"] for token in sorted(encoder.reference.added, key=lambda t: t["id"])}
    config: dict[str, Any] = json.loads(files["tokenizer_config.json"])
    unknown = special.get(config.get("unk_token"), -1)
    return TrainedTokenizer(
        output=storage.redact(output),
        archive=None,
        hub_url=None,
        model=settings.model,
        vocab_size=spec.max_id + 1,
        special_tokens=special,
        sha256=spec.sha256,
        engine=spec.engine,
        seed=settings.seed,
        sample_bytes=sum(each.taken for each in drawn),
        sources={
            each.account.name: SourceSample(
                sample_bytes=each.taken, held_out=_measure(settings, encoder, unknown, each.held_out)
            )
            for each in drawn
        },
        rows=sum((each.account.rows for each in drawn), Rows()),
        funnel=figures((each.account.name, each.account.funnel) for each in drawn),
        rejected_rows=[row for each in drawn for row in each.account.rejected],
    )


def _measure(
    settings: TrainTokenizerSettings, encoder: Encoder, unknown: int, excerpts: list[Excerpt]
) -> HeldOut | None:
    if not excerpts:
        return None
    units = count_text([excerpt.text for excerpt in excerpts], Segmenter())
    ids = np.concatenate(encoder.encode([as_given(settings, each.text, each.continues) for each in excerpts]))
    size, words = int(units.bytes.sum()), int(units.words.sum())
    return HeldOut(
        bytes=size,
        words=words,
        tokens=len(ids),
        bytes_per_token=size / len(ids),
        tokens_per_word=len(ids) / words if words else None,
        unknown_rate=int(np.count_nonzero(ids == unknown)) / len(ids),
    )
