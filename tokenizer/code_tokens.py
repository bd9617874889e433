"""The tokens with which code is laid out, found by their usual spellings."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from corpusio.manifests.manifest import CodeTokens
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import PrepareSettings
from tokenizer.configs import lacking_special, with_tokens
from tokenizer.encode import get_encoder
from tokenizer.load import spec_from_bytes
from tokenizer.reference import Reference
from tokenizer.reserved import control_tokens
from tokenizer.spec import TokenizerSpec

# Prefix, suffix and middle.
FIM_SPELLINGS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, Gemma, OLMo 2, tiktoken
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    ("<\uff5cfim\u2581begin\uff5c>", "<\uff5cfim\u2581hole\uff5c>", "<\uff5cfim\u2581end\uff5c>"),  # DeepSeek
    ("\u2581<PRE>", "\u2581<SUF>", "\u2581<MID>"),  # Code Llama
    ("<PRE>", "<SUF>", "<MID>"),
    ("[PREFIX]", "[SUFFIX]", "[MIDDLE]"),  # Mistral
)
REPOSITORY_SPELLINGS = "<|repo_name|>", "<repo_name>", "<reponame>"
FILE_SPELLINGS = "<|file_sep|>", "<file_sep>", "<|file_separator|>", "<filename>"
CODE_TOKENS = (*FIM_SPELLINGS[0], REPOSITORY_SPELLINGS[0], FILE_SPELLINGS[0])  # what train-tokenizer adds


def _has(reference: Reference, token: str) -> bool:
    return reference.vocabulary.token_to_id(token) is not None


def _fim_tokens(name: str, reference: Reference, given: Sequence[str]) -> Sequence[str]:
    if given and not len(given) == len(set(given)) == 3:
        raise UsageError("--fim-tokens takes three different tokens: for the prefix, the suffix and the middle.")
    for tokens in [given] if given else FIM_SPELLINGS:
        if all(_has(reference, token) for token in tokens):
            return tokens
    lacking = next(token for token in given or FIM_SPELLINGS[0] if not _has(reference, token))
    raise UsageError(
        f"--fim needs three tokens, and {name} has no {lacking!r}{'' if given else ' or the like'}. Name three of its "
        "special tokens with --fim-tokens P,S,M, or make a tokenizer with `train-tokenizer --code-tokens`."
    )


def with_code_tokens(spec: TokenizerSpec, settings: PrepareSettings) -> tuple[TokenizerSpec, CodeTokens]:
    """Those that the job writes. Some tokenizers have them as ordinary tokens, and here no text may give them."""
    reference = get_encoder(spec).reference
    fim = _fim_tokens(spec.name, reference, settings.fim_tokens) if any(s.fim for s in settings.sources) else ()
    file, repository = (
        next((token for token in spellings if settings.has_groups and token not in fim and _has(reference, token)), "")
        for spellings in (FILE_SPELLINGS, REPOSITORY_SPELLINGS)
    )
    repository = file and repository  # nothing else would end its name
    ids: dict[str, Any] = {
        token: reference.vocabulary.token_to_id(token) for token in filter(None, (*fim, repository, file))
    }
    if promoted := lacking_special(reference.vocabulary, ids):
        data = with_tokens(spec.data, promoted, without_dropout=False)
        other = spec_from_bytes(spec.name, data, allow_special=spec.allow_special, engine=settings.engine)
        spec = replace(spec, data=data, sha256=other.sha256, engine=other.engine)
    taken = spec.eos_id, spec.bos_id, *[spec.pad_id] * bool(settings.pad_token)
    for token, id in ids.items():
        if id in taken or id not in control_tokens(spec):
            problem = "is a marker or padding already" if id in taken else "is no special token, so text could give it"
            remedy = "other special tokens with --fim-tokens" if token in fim else "another marker or pad token"
            raise UsageError(f"{token!r} {problem}. Choose {remedy}.")
    others = ((token, ids[token]) if token else None for token in (repository, file))
    return spec, CodeTokens(tuple((token, ids[token]) for token in fim), *others)
