"""Finding personal data and secrets in UTF-8.

RE2 finds candidates. Each pattern takes in the whole of a run, so no byte is scanned over and over, and a judge then
looks at a few bytes on each side.
"""

import ipaddress
import re
from collections.abc import Callable
from functools import cache
from typing import Any

Span = tuple[int, int] | None
Judge = Callable[[bytes, int, int], Span]  # from a candidate to what is replaced

_LETTER = r"A-Za-z\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{24f}\x{386}-\x{52f}"  # of scripts that part words with spaces
_LABEL = rf"[{_LETTER}0-9][{_LETTER}0-9-]*"
_EMAIL = rf"[{_LETTER}0-9_](?:[{_LETTER}0-9_.%+-]|'[A-Za-z])*@{_LABEL}(?:\.{_LABEL})+"
_IPV4 = r"[0-9]+(?:\.[0-9]+){3,}"
_IPV6 = r"[23][0-9A-Fa-f]{3}:[0-9A-Fa-f]*:[0-9A-Fa-f:]+(?:\.[0-9]+)*"  # every public one starts with 2 or 3
_ARMOUR = r"-{4,5} ?%s [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_KEY = _ARMOUR % "BEGIN" + rf"(?:-{{0,3}}[^-])*(?:{_ARMOUR % 'END'})?"
_TOKEN = r"""
    gh[pousr]_[A-Za-z0-9]{36,}  github_pat_\w{22,}  gl(?:pat|ptt|rt|dt)-[\w-]{20,}
    (?:AKIA|ASIA)[A-Z0-9]{16}\b  AIza[\w-]{35}  ya29\.[\w.-]{30,}[\w-]  GOCSPX-[\w-]{28}
    x(?:ox[abeprs]|app)-[0-9][A-Za-z0-9-]{9,}  [sr]k_(?:live|test)_[A-Za-z0-9]{20,}
    sk-[A-Za-z0-9]{32,}  sk-(?:proj|svcacct|admin|ant|or)-[\w-]{32,}  hf_[A-Za-z0-9]{30,}
    npm_[A-Za-z0-9]{36}  pypi-AgE[\w-]{50,}  dckr_pat_[\w-]{27,}  do[opr]_v1_[0-9a-f]{64}
    shp(?:at|ca|pa|ss)_[0-9a-f]{32}
    SG\.[\w-]{22}\.[\w-]{43}  AGE-SECRET-KEY-1[A-Z0-9]{58}  eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}
"""
# These have no form of their own, and are known by what stands before them.
_NAMED_TOKEN = r"""
    (?i:(?:aws_?secret|secret_?access)_?(?:access_?)?key)["']?\s?[:=]\s?["']?[A-Za-z0-9/+]{40}
    AccountKey=[A-Za-z0-9/+]{86}==  hooks\.slack\.com/services/T[A-Z0-9]+/B[A-Z0-9]+/[A-Za-z0-9]{24}
"""

_WORD_BEFORE = re.compile(rb"(?<!\\)(?<!%[0-9A-F])[A-Za-z0-9]\Z")  # \n and %3D are not part of a word
_ESCAPE = re.compile(rb"(?<=\\)(?:[nrt]|u[0-9a-f]{4})")
_DOMAIN = re.compile(rb".*\.(?:xn--[a-z0-9-]+|[a-z\x80-\xff]{2,})(?=-|\.|\Z)", re.I)
_CODE = re.compile(
    rb"git@.*|.*@(?:self|np|torch|\dx)\..*|.*@(?:openssh\.com|libssh\.org)"
    rb"|.*\.(?:png|jpe?g|gif|svg|webp|css|js|json|html?|txt|service|weight|data|shape)"
)
_VERSION_BEFORE = re.compile(
    rb"(?:version|\bver|\bv\.|release|build|firmware|\brev|revision|section|\bsec|chapter|clause|paragraph|table|figure"
    rb"|upgraded?|updated?|\boid|\bec|rfc ?\d+|\xc2\xa7)s?[\W_]{0,5}(?:(?:is|to|of|from) )?\Z|[<>~!=]=\Z|\w\.\Z",
    re.I,
)
_SMALL = 32
_PRODUCT_BEFORE = re.compile(rb"[A-Za-z][-/_]\Z")
_ADDRESS_BEFORE = re.compile(
    rb"(?:\bip|ip\b|ipv4|addr|host|server|\bdns|\bping|connect|gateway|proxy|client|\bssh|\bfrom|\bat\b|//|@)[^\n]{0,25}\Z",
    re.I,
)
_BETWEEN_LINES = rb"""(?:\\[nr]|[\s\\"'`,+#*>.]|<br ?/?>|//|\bb(?=["']))*+"""
_KEY_LINES = re.compile(
    rb"(?:%s(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,99}+)*+(?:%s[A-Za-z0-9+/=]{16,}+)++(?:%s[\w+/]{1,15}=+)?"
    % (_BETWEEN_LINES, _BETWEEN_LINES, _BETWEEN_LINES)
)


def _before(data: bytes, start: int, size: int = 40) -> bytes:
    return data[max(start - size, 0) : start]


def _stands_alone(data: bytes, start: int, stop: int) -> bool:
    return not (_WORD_BEFORE.search(_before(data, start, 3)) or data[stop : stop + 1].isalnum())


def _email(data: bytes, start: int, stop: int) -> Span:
    """Not a product of matrices, an image for dense screens, a package's version or a Git remote."""
    if escape := _ESCAPE.match(data, start):
        start = escape.end()
    at = data.index(b"@", start)
    if at == start or not (domain := _DOMAIN.match(data, at, stop)) or _CODE.fullmatch(data, start, domain.end()):
        return None
    is_call = domain.end() == stop and re.match(rb"_\w|\(|\[(?!\d+\])", data[stop : stop + 6])
    return None if is_call and not domain[0].endswith((b".com", b".org", b".net", b".edu")) else (start, domain.end())


def _is_public(address: bytes) -> bool:
    try:
        parsed = ipaddress.ip_address(address[:50].decode())
    except ValueError:
        return False
    return parsed.is_global and not parsed.is_multicast


def _ipv4(data: bytes, start: int, stop: int) -> Span:
    """Versions and numbered sections look the same, so four small numbers need a word such as `host` before them."""
    if not (_stands_alone(data, start, stop) and _is_public(data[start:stop])):
        return None
    before, parts = _before(data, start), [int(part) for part in data[start:stop].split(b".")]
    if parts[2:] == [0, 0] or (sorted(parts)[1] < _SMALL and _VERSION_BEFORE.search(before)):
        return None
    if max(parts[:2]) < _SMALL and _PRODUCT_BEFORE.search(before):
        return None
    is_small = max(parts[:3]) < _SMALL and not parts[0] == parts[1] == parts[2] and parts != [8, 8, 4, 4]
    if is_small and not _ADDRESS_BEFORE.search(before):
        return (start, stop) if re.match(rb":\d\d", data[stop : stop + 3]) else None
    return start, stop


def _ipv6(data: bytes, start: int, stop: int) -> Span:
    """Not a slice, as in x[2048::2]."""
    stop -= data.endswith(b":", start, stop) and not data.endswith(b"::", start, stop)
    is_slice = re.fullmatch(rb"\d+::\d*", data[start:stop])
    return (start, stop) if not is_slice and _stands_alone(data, start, stop) and _is_public(data[start:stop]) else None


def _key(data: bytes, start: int, stop: int) -> Span:
    """Not code that only names the first line. A key that is cut short goes as far as its lines do."""
    first = data.index(b"----", start + 5) + 4
    first += data.startswith(b"-", first)
    lines, last = _KEY_LINES.match(data, first, stop), data.find(b"----", first, stop)
    if last > 0 and (lines or re.fullmatch(rb"(?:\\[nr]|\s)*+[\w+/=]++(?:\\[nr]|[\s\w+/=])*+", data[first:last])):
        return start, stop
    return (start, lines.end()) if lines else None


def _token(data: bytes, start: int, stop: int) -> Span:
    return None if _WORD_BEFORE.search(_before(data, start, 3)) else (start, stop)


def _named_token(data: bytes, start: int, stop: int) -> Span:
    return stop - len(re.split(rb"""services/|[:=]\s?["']?""", data[start:stop], maxsplit=1)[1]), stop


_KINDS: list[tuple[str, Judge, bytes]] = [
    (_KEY, _key, b"<PRIVATE_KEY>"),
    ("|".join(_TOKEN.split()), _token, b"<ACCESS_TOKEN>"),
    ("|".join(_NAMED_TOKEN.split()), _named_token, b"<ACCESS_TOKEN>"),
    (_EMAIL, _email, b"<EMAIL>"),
    (_IPV6, _ipv6, b"<IP_ADDRESS>"),
    (_IPV4, _ipv4, b"<IP_ADDRESS>"),
]


@cache
def _compiled() -> list[Any]:
    import re2

    options = re2.Options()
    options.log_errors, options.max_mem = False, 32 << 20
    patterns = [pattern.encode() for pattern, _, _ in _KINDS]
    return [re2.compile(pattern, options) for pattern in (b"|".join(patterns), *patterns)]


def scrubbed(data: bytes) -> bytes:
    """The same object, if it holds nothing to replace."""
    any_kind, *patterns = _compiled()
    if not any_kind.search(data):
        return data
    for pattern, (_, judge, mark) in zip(patterns, _KINDS, strict=True):
        kept, done = [], 0
        for found in pattern.finditer(data):
            if span := judge(data, *found.span()):
                kept.append(data[done : span[0]])
                done = span[1]
        if kept:
            data = mark.join([*kept, data[done:]])
    return data
