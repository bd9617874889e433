"""Which tokens start, end and pad a text."""

import logging
import re

from tokenizer.configs import Configs, spelling
from tokenizer.reference import Reference

WELL_KNOWN = {
    "eos": {"<|endoftext|>", "<|end_of_text|>", "<|eos|>", "<eos>", "</s>", "[EOS]"},
    "bos": {"<|startoftext|>", "<|begin_of_text|>", "<|bos|>", "<bos>", "<s>", "[BOS]"},
    "pad": {"<|pad|>", "<|padding|>", "<pad>", "[PAD]"},
}
CHOSEN = "eos_ends_documents"  # in the config of a folder whose job ended documents with what also ends a turn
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


def ends_turn(token: str, templates: dict[str, str], reference: Reference) -> bool:
    """Whether an eos token is a chat's alone: by its name, or since a template writes it while another ends texts."""
    has_other = not _ENDS_TEXT.isdisjoint(reference.special)
    if _ENDS_TURN.search(token):
        return has_other or bool(templates)  # otherwise its "eot" may well be the end of text
    is_written = any(token in template or "eos_token" in template for template in templates.values())
    return is_written and has_other and token not in _ENDS_TEXT


def is_end(token: str, eos: str | None) -> bool:
    """Whether its name says that it ends a turn or a text."""
    return token in (eos, "<|call|>") or token in _ENDS_TEXT or bool(_ENDS_TURN.search(token))


def end_of_text(configs: Configs, reference: Reference) -> str | None:
    """For a tokenizer whose eos token ends a turn. Of several, the one that its files also give that role."""
    candidates = _ENDS_TEXT & set(reference.special)
    stated = [token for tokens in _stated("eos", configs, reference).values() for token in tokens]
    return next((token for token in stated if token in candidates), min(candidates) if len(candidates) == 1 else None)


def warn_of_other_ends(name: str, eos: str, configs: Configs, reference: Reference) -> None:
    stated = _stated("eos", configs, reference)
    if differing := [(file, tokens[0]) for file, tokens in stated.items() if eos not in tokens and tokens[0]]:
        logging.getLogger("tokenloom").warning(
            f"{name}: its {next(iter(stated))} ends a text with {eos!r}, and its {differing[0][0]} with "
            f"{differing[0][1]!r}. The first is used. Choose with --eos-token."
        )


def find_start(configs: Configs, reference: Reference) -> tuple[str | None, bool]:
    """The start token, and whether the tokenizer puts it before every text. BERT's [CLS] is none: it has a [SEP]."""
    from tokenizers import Tokenizer, models

    probe = Tokenizer(models.WordLevel({"a": 0}))  # its own would also pad and truncate
    probe.post_processor = reference.vocabulary.post_processor
    encoding, bos = probe.encode("a"), find_marker("bos", configs, reference)
    added = encoding.special_tokens_mask
    first = reference.vocabulary.id_to_token(encoding.ids[0]) if added[:2] == [1, 0] else None
    bos = bos or (first if len(added) == 2 else None)
    stated = configs("tokenizer_config.json").get("add_bos_token")
    return bos, bos is not None and (stated if isinstance(stated, bool) else first == bos)
