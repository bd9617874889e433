"""Which tokens start, end and pad a text, and whether the one that ends it is in doubt."""

import re

from tokenizer.configs import Configs, spelling
from tokenizer.reference import Reference

WELL_KNOWN = {
    "eos": {"<|endoftext|>", "<|end_of_text|>", "<|eos|>", "<eos>", "</s>", "[EOS]"},
    "bos": {"<|startoftext|>", "<|begin_of_text|>", "<|bos|>", "<bos>", "<s>", "[BOS]"},
    "pad": {"<|pad|>", "<|padding|>", "<pad>", "[PAD]"},
}
_ENDS_TEXT = WELL_KNOWN["eos"] | {"<EOS_TOKEN>", "<\uff5cend\u2581of\u2581sentence\uff5c>"}
_ENDS_TURN = re.compile(r"im_end|\beo[tm](_id)?\b|end_?of_?(turn|message)|<turn\||<\|(end|return)\|>", re.IGNORECASE)


def _stated(role: str, configs: Configs, reference: Reference) -> dict[str, list[str | None]]:
    """By file, in order of authority: the tokens that it gives this role. None says that there is no such token."""
    stated: dict[str, list[str | None]] = {}
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        token = spelling(configs(file).get(f"{role}_token", False))
        if token is None or (isinstance(token, str) and reference.vocabulary.token_to_id(token) is not None):
            stated[file] = [token]
    ids = configs("config.json").get(f"{role}_token_id")
    ids = [each for each in (ids if isinstance(ids, list) else [ids]) if isinstance(each, int)]
    if tokens := [reference.vocabulary.id_to_token(each) for each in ids if 0 <= each <= reference.max_id]:
        stated["config.json"] = tokens
    return stated


def find_marker(role: str, configs: Configs, reference: Reference) -> str | None:
    """By the tokenizer's settings, else the model's, else the one well-known candidate."""
    if stated := _stated(role, configs, reference):
        return next(iter(stated.values()))[0]
    candidates = WELL_KNOWN[role] & set(reference.special)
    return candidates.pop() if len(candidates) == 1 else None


def doubt_of(eos: str, configs: Configs, reference: Reference) -> str | None:
    """Why the end-of-text token that was found may not be the one to part documents."""
    if _ENDS_TURN.search(eos) and (others := sorted(_ENDS_TEXT & set(reference.special))):
        return (
            f"its eos token {eos!r} ends a turn of a chat. Pretraining usually parts documents with {others[0]!r}: "
            f"add --eos-token {others[0]!r}, or --eos-token {eos!r} to keep it"
        )
    stated = _stated("eos", configs, reference)
    if differing := [(file, tokens[0]) for file, tokens in stated.items() if eos not in tokens and tokens[0]]:
        return (
            f"its {next(iter(stated))} ends a text with {eos!r}, and its {differing[0][0]} with {differing[0][1]!r}. "
            "The first is used. Choose with --eos-token"
        )
    return None
