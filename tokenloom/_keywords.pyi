"""For editors and type checkers. `make stubs` writes this file from the declared options: do not edit it."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

class WriteKeywords(TypedDict, total=False):
    name: str | None
    num_shards: int | float | str | None
    shard_size: int | float | str | None
    compression: Literal["none", "gzip", "zstd"] | None
    overwrite: bool | None

class VerifyKeywords(TypedDict, total=False):
    workers: int | None
    runner: str | None
    work_dir: str | PathLike[str] | None
    shared_disk: bool | None
    trusted_network: bool | None
    hf_token_secret: str | None
    beam_options: Sequence[str] | None

class RecountKeywords(VerifyKeywords, total=False):
    full: bool | None
    plugin: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    cache: str | PathLike[str] | None

class ReadKeywords(TypedDict, total=False):
    recipe: str | PathLike[str] | Mapping[str, Any] | None
    name: str | None
    dataset: str | PathLike[str] | None
    config: str | None
    split: str | None
    revision: str | None
    text_field: str | None
    text_template: str | None
    join_lists: str | None
    chat_field: str | None
    prompt_field: str | None
    completion_field: str | None
    chat_template: str | PathLike[str] | None
    id_field: str | None
    language: str | None
    language_field: str | None
    steps: str | Mapping[Any, Any] | Callable[..., Any] | Sequence[str | Mapping[Any, Any] | Callable[..., Any]] | None
    where: str | Sequence[str] | None
    input_format: Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "warc", "html"] | None
    encoding: str | None
    records_field: str | None
    no_header: bool | None
    quoting: Literal["standard", "backslash", "none"] | None
    limit: int | float | str | None
    on_bad_row: Literal["fail", "skip"] | None
    max_document_size: int | float | str | None
    documents: Literal["file", "line", "paragraph", "wikitext", "wikitext-rows"] | None
    separator: str | None
    strip_headings: bool | None
    detokenize: Literal["wikitext"] | None
    plugin: str | PathLike[str] | Sequence[str | PathLike[str]] | None

class PerplexityKeywords(ReadKeywords, total=False):
    model: str | PathLike[str] | None
    window: int | float | str | None
    stride: int | float | str | None
    join: str | None
    max_tokens: int | float | str | None
    allow_special: bool | None
    workers: int | None

class AuditKeywords(ReadKeywords, VerifyKeywords, total=False):
    against: str | PathLike[str] | Mapping[str, Any] | Sequence[str | PathLike[str] | Mapping[str, Any]] | None

class ExportKeywords(ReadKeywords, VerifyKeywords, total=False):
    num_shards: int | float | str | None
    shard_size: int | float | str | None
    compression: Literal["none", "gzip", "zstd"] | None
    overwrite: bool | None
    cache: str | PathLike[str] | None

class CountKeywords(ReadKeywords, VerifyKeywords, total=False):
    engine: Literal["auto", "tokenizers"] | None
    segmenter: Literal["icu", "words-segmentation"] | None
    max_bytes_per_word: int | None
    tokenizer: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    by: str | None
    train_on: Literal["all", "assistant"] | None
    allow_special: bool | None
    full: bool | None
    cache: str | PathLike[str] | None

class TrainTokenizerKeywords(ReadKeywords, VerifyKeywords, total=False):
    model: Literal["bpe", "unigram"] | None
    vocab_size: int | float | str | None
    dropout: float | None
    no_prefix_space: bool | None
    special_tokens: str | Sequence[str] | None
    code_tokens: bool | None
    sample_size: int | float | str | None
    seed: int | None
    unit: Literal["documents", "bytes", "chars", "words", "tokens"] | None
    train_units: int | float | str | None
    archive: bool | None
    push_to_hub: str | None
    overwrite: bool | None
    cache: str | PathLike[str] | None

class PrepareKeywords(ReadKeywords, VerifyKeywords, total=False):
    engine: Literal["auto", "tokenizers"] | None
    segmenter: Literal["icu", "words-segmentation"] | None
    max_bytes_per_word: int | None
    tokenizer: str | PathLike[str] | None
    format: str | Sequence[str] | None
    keep_fields: str | Sequence[str] | None
    unit: Literal["documents", "bytes", "chars", "words", "tokens"] | None
    train_units: int | float | str | None
    only: Literal["train", "validation"] | None
    on_short: Literal["fail", "take-all"] | None
    sample: Literal["auto", "full"] | None
    max_length: int | float | str | None
    drop_remainder: bool | None
    pack: int | float | str | None
    pad_token: str | None
    fim_tokens: str | Sequence[str] | None
    markers: Literal["auto", "eos", "bos", "both", "none"] | None
    eos_token: str | None
    units_per_shard: int | float | str | None
    block_size: int | float | str | None
    seed: int | None
    no_shuffle: bool | None
    no_mix: bool | None
    dedup: bool | None
    after: str | PathLike[str] | None
    seen: int | float | str | None
    in_order: bool | None
    no_inherit: bool | None
    near_dedup: bool | None
    exclude: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    decontaminate: str | PathLike[str] | Mapping[str, Any] | Sequence[str | PathLike[str] | Mapping[str, Any]] | None
    decontaminate_validation: bool | None
    train_on: Literal["all", "assistant"] | None
    validation_units: int | float | str | None
    validation_path: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    validation_split: str | None
    max_epochs: float | None
    allow_special: bool | None
    epochs: int | None
    fim: float | None
    group_by: str | None
    overwrite: bool | None
    cache: str | PathLike[str] | None
