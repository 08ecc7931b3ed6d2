"""From what an upstream answered to an outcome."""

import asyncio
import codecs
import html
import re
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from typing import Any, TypeVar

from aiohttp.helpers import parse_mimetype

from agent_reach.connectors.base import Success
from agent_reach.protocol import jsonio

T = TypeVar("T")

MAX_RETRY_AFTER = 3600.0
_BULKY = 16 * 1024

_MESSAGE_KEYS = (
    "message",
    "error_description",
    "errmsg",
    "msg",
    "errorMessage",
    "Message",
    "detail",
    "title",
)
_DETAIL_KEYS = ("error", "errors", "details", "detail")
_TITLE = re.compile(r"<title>([^<]*)</title>", re.IGNORECASE)
_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]").match
_DECLARES_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<\?xml\s").match
_OPENS_TAG = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?!(?i:!doctype\s+html|html))|\xff\xfe|\xfe\xff").match


def is_xml(body: bytes, content_type: str, *, expected: bool = False) -> bool:
    """`expected`: the request was XML. Many such systems label their answers as plain text or HTML."""
    if not _OPENS_TAG(body):
        return False
    media = parse_mimetype(content_type)
    return expected or "xml" in (media.subtype, media.suffix) or bool(_DECLARES_XML(body))


async def computed(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Work on a large document is done outside the event loop."""
    return await asyncio.to_thread(work, *arguments) if size > _BULKY else work(*arguments)


def success_of(body: bytes, content_type: str) -> Success:
    if not body or body.isspace():
        return Success(None)
    is_json, charset = _media(content_type)
    try:
        if charset != "utf-8":
            body = body.decode(charset).encode()
        # Unless it is declared as JSON, `00123` or `true` is text.
        if is_json or _OPENS_JSON(body):
            try:
                return Success(jsonio.loads(body))
            except jsonio.JsonError as error:
                if is_json or isinstance(error, jsonio.TooDeep):
                    return Success(None, f"the answer is not usable JSON ({error})")
        return Success(body.decode("utf-8-sig"))
    except UnicodeError:
        return Success(None, f"the answer is not {charset} text")


def message_of(body: bytes, content_type: str) -> str:
    """The upstream's own words for an error. Nothing is cut or escaped, so that a secret can be found."""
    if is_xml(body, content_type):
        from agent_reach.connectors.http.xml_answers import error_fields

        if fields := error_fields(body, content_type):
            return _said(fields)
    text = body.decode(_media(content_type)[1], "replace").strip()
    try:
        return _said(jsonio.loads(text))
    except jsonio.JsonError:
        if "html" not in content_type or not text.startswith("<"):
            return text
    title = _TITLE.search(text)
    return html.unescape(title[1]).strip() if title else ""


def retry_after_of(header: str | None) -> float | None:
    if not header:
        return None
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
            seconds = float(header)
        elif date := parsedate_tz(header):
            seconds = mktime_tz(date) - time.time()
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0.0), MAX_RETRY_AFTER)


@lru_cache(maxsize=256)
def _media(content_type: str) -> tuple[bool, str]:
    media = parse_mimetype(content_type)
    try:
        charset = codecs.lookup(media.parameters.get("charset", "utf-8")).name
        b"text".decode(charset, "replace")  # Python also knows codecs that are not for text, such as hex.
    except (LookupError, ValueError):
        charset = "utf-8"
    # Servers that say GB2312 send GBK as well, and GB18030 holds both.
    return "json" in (media.subtype, media.suffix), "gb18030" if charset in ("gb2312", "gbk") else charset


def _said(value: Any) -> str:
    if not isinstance(value, dict):
        return _words(value)
    message = next((text for key in _MESSAGE_KEYS if isinstance(text := value.get(key), str) and text), "")
    # These often name the field at fault, which is what a model needs.
    details = [
        _said(detail) if key == "error" else _words(detail)
        for key in _DETAIL_KEYS
        if (detail := value.get(key)) and detail is not True and detail != message
    ]
    return "; ".join(filter(None, [message, *details])) or _words(value)


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_words(item)}" for key, item in value.items())
    if isinstance(value, list):
        return "; ".join(map(_words, value))
    return value if isinstance(value, str) else jsonio.text(value)
