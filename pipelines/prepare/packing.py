"""--pack: what it goes with, and what it changes in a job's layout."""

import logging

from msgspec.structs import replace

from corpusio.formats import FORMATS
from corpusio.manifests.manifest import Layout
from corpusio.messages.errors import UsageError
from corpusio.settings.jobs import PrepareSettings
from tokenizer.reserved import control_tokens, spare_id
from tokenizer.spec import TokenizerSpec


def check_packing(settings: PrepareSettings) -> None:
    if not settings.pack:
        if settings.pad_token is not None:
            raise UsageError("--pad-token fills packed rows. Add --pack N, or leave it out.")
        return
    problems = {
        "--pack needs a tokenizer. Add one, such as --tokenizer openai-community/gpt2.": not settings.tokenizer,
        "--pack lays out ids, and jsonl holds text. Add a format such as parquet or megatron to --format.": not any(
            FORMATS[name].holds_ids for name in settings.format
        ),
        f"--pack counts tokens, not {settings.unit}. Use --unit tokens.": settings.unit not in (None, "tokens"),
        "--pack cuts long documents itself. Leave out --max-length.": settings.max_length,
        "--pack keeps every token. Leave out --drop-remainder.": settings.drop_remainder,
        f"Under --pack a LitData block is one row, of {settings.pack:,} tokens. Leave out --block-size.": (
            settings.block_size not in (None, settings.pack)
        ),
    }
    if found := [problem for problem, present in problems.items() if present]:
        raise UsageError(found[0])


def packed_layout(layout: Layout, settings: PrepareSettings, tokenizer: TokenizerSpec) -> Layout:
    chosen = tokenizer.pad_id if settings.pad_token else spare_id(tokenizer, settings.sources, layout.code_tokens.ids)
    pad_id = next((id for id in (chosen, tokenizer.eos_id) if id is not None), None)
    pads = any(FORMATS[name].pads for name in layout.formats)
    if pad_id is None and pads:
        raise UsageError(
            f"{tokenizer.name} has no spare or end-of-text token to pad with. Choose one with --pad-token."
        )
    if pads and settings.pad_token and pad_id != tokenizer.eos_id and pad_id not in control_tokens(tokenizer):
        logging.getLogger("tokenloom").warning(
            f"Text can give {settings.pad_token!r}, so a trainer that masks by id cannot tell it from padding. "
            "Leave out --pad-token, or choose a special token."
        )
    markers = "eos" if layout.markers == "auto" else layout.markers
    return replace(layout, pack=settings.pack, pad_id=pad_id, masks_padding=pads, markers=markers)
