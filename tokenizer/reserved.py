"""Control tokens, whose ids no text may give unless its source allows special tokens, and the one to pad with."""

import re
from collections.abc import Sequence

from corpusio.settings.jobs import MixSource
from tokenizer.encode import get_encoder
from tokenizer.spec import TokenizerSpec

_UNAVOIDABLE = re.compile(r"(?s).|<0x[0-9A-F]{2}>")  # text cannot be spelled without its characters and bytes
_PADS = re.compile(r"(?<![a-z])pad", re.IGNORECASE)
_IDLE = re.compile(r"reserved|unused|placeholder|dummy|(extra|special|control)(_id)?_?\d", re.IGNORECASE)
# Chats and code are laid out with these, and a template may put one together from a role's name.
_BUSY = re.compile(
    r"im_|turn|eo[tm]|start|end\b|header|user|assistant|system|model|tool|think|inst|fim|repo|file", re.IGNORECASE
)


def control_tokens(spec: TokenizerSpec) -> dict[int, str]:
    """By id. The unknown token is not among them, since it stands for text."""
    reference = get_encoder(spec).reference
    return {
        token["id"]: token["content"]
        for token in reference.added
        if token["special"] and token["id"] != reference.unknown_id and not _UNAVOIDABLE.fullmatch(token["content"])
    }


def _written(sources: tuple[MixSource, ...]) -> str:
    """Their chat templates, and the tokens that those write by name."""
    chats = [(chat.template + (chat.for_tools or ""), chat.variables) for each in sources if (chat := each.chat)]
    return " ".join(" ".join([text, *(own[name] for name in own if name in text)]) for text, own in chats)


def spare_id(spec: TokenizerSpec, sources: tuple[MixSource, ...], taken: Sequence[int] = ()) -> int | None:
    """A control token that is no marker, and that these sources will not give. First choice is the pad token."""
    written = _written(sources)
    free = {
        id: token
        for id, token in sorted(control_tokens(spec).items())
        if id not in (spec.eos_id, spec.bos_id, *taken) and token not in written and not _BUSY.search(token)
    }
    choices = [
        *(id for id in free if id == spec.pad_id),
        *(id for id in free if _PADS.search(free[id])),
        *(id for id in reversed(free) if _IDLE.search(free[id])),  # people put the first few to use
        *(() if any(source.allow_special for source in sources) else reversed(free)),
    ]
    return next(iter(choices), None)


def gives_eos(spec: TokenizerSpec, sources: tuple[MixSource, ...]) -> bool:
    """Whether a document of these sources may hold the end-of-text token."""
    return any(source.allow_special for source in sources) or bool(
        spec.eos_token and spec.eos_token in _written(sources)
    )
