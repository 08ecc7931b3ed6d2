"""Recognising the gateway's own tokens, of any tenant: by their checksum, or else by their hash."""

import base64
import hashlib
import re
import string
from collections.abc import Callable, Iterator

from agent_reach.credentials.readings import BLOCK
from agent_reach.protocol.tokens import BODY_LENGTH, PREFIXES, WEBHOOK_SECRET, payload_of

# Asked with the SHA-256, in hex, of what may be a token of release 0.1.0. Those have no checksum.
IsIssued = Callable[[str], bool]

_ALPHABET = (string.ascii_letters + string.digits + "+/_-").encode()
IN_ALPHABET = bytes(byte in _ALPHABET for byte in range(256))
# Every token, in base64 too, has a run of this many, and little other text has.
RUN = b"\1" * 42
_LONGEST = 96

_PREFIX = b"(?:%b)" % "|".join(PREFIXES).encode()
# Release 0.1.0 gave completion tokens no prefix, so they are known by the address around them.
_OLD_COMPLETION = rb"token=(?<=/complete\?token=)[0-9]{1,9}-"
# What 32 bytes look like in base64. A match takes only the prefix, or a false one could hide a true one.
_TOKEN = re.compile(
    rb"%b(?=([\w+/-]{%d}[AEIMQUYcgkosw048]))|%b(?=([0-9a-f]{40}))"
    % (_PREFIX, BODY_LENGTH - 1, _OLD_COMPLETION)
)


def _cores(marker: bytes) -> Iterator[tuple[bytes, int]]:
    """What stays the same of it in base64, and how many characters into a group of four that starts."""
    for offset, lead in enumerate((0, 2, 3)):
        core = base64.b64encode(bytes(offset) + marker)[lead : (offset + len(marker)) * 8 // 6]
        yield from ((core, lead), (core.replace(b"+", b"-").replace(b"/", b"_"), lead))


_LEADS = dict(each for marker in (*PREFIXES, "/complete?token=") for each in _cores(marker.encode()))
_CORE = re.compile(b"|".join(map(re.escape, _LEADS)))
_BASE64 = re.compile(rb"[\w+/-]{0,%d}" % _LONGEST)
_BEGUN = re.compile(
    rb"(?:%b[\w+/-]{1,%d}|%b[0-9a-f]{1,39}|(?:%b)[\w+/-]{1,80})\Z"
    % (_PREFIX, BODY_LENGTH - 1, _OLD_COMPLETION, _CORE.pattern)
)
_CUT_OFF = re.compile(rb"(?<![\w-])%b(?=.*[A-Z])(?=.*[a-z])(?=.*[0-9])[\w+/-]{24,42}\Z" % _PREFIX)


def may_hold_token(data: bytes) -> bool:
    return data.translate(IN_ALPHABET).find(RUN) >= 0


def token_spans(data: bytes, is_issued: IsIssued) -> Iterator[tuple[int, int]]:
    for start in range(0, len(data), BLOCK):
        end = start + BLOCK + 2 * _LONGEST
        if may_hold_token(data[start:end]):
            yield from _plain(data, start, end, is_issued)
            yield from _in_base64(data, start, end, is_issued)


def token_begun_at(data: bytes) -> int | None:
    """Where a token may start that the end cuts short. A prefix alone gives nothing away."""
    found = _BEGUN.search(data, max(len(data) - 2 * _LONGEST, 0))
    return found.start() if found else None


def token_cut_off_at(data: bytes) -> int | None:
    """Like `token_begun_at`, for enough of one to be of use. A part can only be told by its looks."""
    found = _CUT_OFF.search(data, max(len(data) - _LONGEST, 0))
    return found.start() if found else None


def _plain(data: bytes, start: int, end: int, is_issued: IsIssued) -> Iterator[tuple[int, int]]:
    for found in _TOKEN.finditer(data, start, end):
        if found[2]:
            yield found.start() + len("token="), found.end(2)
            continue
        body, last = found[1], found.end(1)
        padding = b"=" if found[0] == WEBHOOK_SECRET.encode() else b""
        if payload_of(body) is not None or is_issued(hashlib.sha256(found[0] + body + padding).hexdigest()):
            yield found.start(), last + (len(padding) if data.startswith(padding, last) else 0)


def _in_base64(data: bytes, start: int, end: int, is_issued: IsIssued) -> Iterator[tuple[int, int]]:
    while found := _CORE.search(data, start, end):
        start = found.start() + 1
        # From one group earlier, for the byte before the prefix. Zeros stand in for what is not base64.
        group = found.start() - _LEADS[found[0]] - 4
        before = _BASE64.match(data[max(group, 0) : found.start()][::-1])
        rest = _BASE64.match(data, found.start())
        assert before and rest
        text = before[0][::-1].rjust(found.start() - group, b"A") + rest[0]
        plain = base64.urlsafe_b64decode(text[: len(text) - (len(text) % 4 == 1)] + b"==")
        for first, last in _plain(plain, 0, len(plain), is_issued):
            stop = group - (-last * 8 // 6)
            padding = len(data[stop : stop + 2]) - len(data[stop : stop + 2].lstrip(b"="))
            yield max(group + first * 8 // 6, 0), stop + padding
