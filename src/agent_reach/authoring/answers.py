"""An answer as people save it: a bare body, what `curl -i` writes, or `{status, headers, body}`."""

import gzip
import mimetypes
import re
import zlib
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from typing import Any

from agent_reach.connectors.base import SavedAnswer, UnusableAnswer
from agent_reach.protocol import jsonio

_STATUS_LINE = re.compile(rb"\s*HTTP/[\d.]+ +(\d{3})\b")
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
# They describe the bytes on the wire, which are not those that were saved.
_OF_TRANSPORT = ("content-length", "content-encoding", "transfer-encoding")


def answer_in(raw: bytes, filename: str = "") -> SavedAnswer:
    """Of a file's bytes. Raises `UnusableAnswer`."""
    if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        # As Windows PowerShell saves what a command prints.
        with suppress(UnicodeDecodeError):
            raw = raw.decode("utf-16").encode()
    if _STATUS_LINE.match(unmarked := raw.removeprefix(BOM_UTF8)):
        return _from_curl(unmarked)
    with suppress(jsonio.JsonError):
        if _has_head(value := jsonio.loads(unmarked)):
            return answer_of(value)
        raw = unmarked
    return _labelled(SavedAnswer(raw), filename)


def answer_of(value: Any) -> SavedAnswer:
    """Of an example's `answer`. Raises `UnusableAnswer`."""
    if isinstance(value, str):
        return answer_in(value.encode())
    parts = value if _has_head(value) else {"body": value}
    body, headers = parts.get("body"), parts.get("headers") or {}
    if not isinstance(headers, dict):
        raise UnusableAnswer("its `headers` must be names with values")
    raw = b"" if body is None else body.encode() if isinstance(body, str) else jsonio.dumps(body)
    pairs = [
        (name, str(each))
        for name, given in headers.items()
        for each in (given if isinstance(given, list) else [given])
    ]
    return _labelled(SavedAnswer(raw, parts.get("status"), pairs))


def _has_head(value: Any) -> bool:
    """Many a body has a `status` or a `body` of its own, as in `{status: sent, body: Hello}`."""
    if not isinstance(value, dict) or value.keys() - {"status", "headers", "body"}:
        return False
    if "status" not in value:
        return len(value) == 2
    status = value["status"]
    if type(status) is int:
        return len(value) > 1 or 200 <= status < 600
    return "body" in value and isinstance(status, str) and re.fullmatch("[A-Z_]+", status) is not None


def _from_curl(rest: bytes) -> SavedAnswer:
    """The last head counts. A proxy's, a `100 Continue` and redirects that were followed come before it."""
    while status := _STATUS_LINE.match(rest):
        head, rest = [*_BLANK_LINE.split(rest.lstrip(), 1), b""][:2]
        code = int(status[1])
    headers = []
    for line in head.decode(errors="replace").splitlines()[1:]:
        name, colon, value = line.partition(":")
        if not (colon and re.fullmatch(r"[\w.-]+", name)):
            raise UnusableAnswer(f"`{line[:40]}` is no header; leave an empty line before the body")
        headers.append((name, value.strip()))
    if rest.startswith(b"\x1f\x8b") and any(name.lower() == "content-encoding" for name, _ in headers):
        try:
            rest = gzip.decompress(rest)
        except (OSError, EOFError, zlib.error):
            raise UnusableAnswer("its gzip is damaged; save it with `curl --compressed`") from None
    return _labelled(SavedAnswer(rest, code, headers))


def _labelled(saved: SavedAnswer, filename: str = "") -> SavedAnswer:
    saved.headers = [pair for pair in saved.headers if pair[0].lower() not in _OF_TRANSPORT]
    if saved.body and all(name.lower() != "content-type" for name, _ in saved.headers):
        saved.headers.append(("Content-Type", _type_of(saved.body, filename)))
    return saved


def _type_of(body: bytes, filename: str) -> str:
    start = body.removeprefix(BOM_UTF8).lstrip()[:20].lower()
    if start.startswith((b"<!doctype html", b"<html")):
        return "text/html"
    with suppress(jsonio.JsonError):
        jsonio.loads(body)
        return "application/json"
    by_name = mimetypes.guess_type(filename)[0] if filename else None
    return by_name or ("text/xml" if start.startswith(b"<") else "text/plain")
