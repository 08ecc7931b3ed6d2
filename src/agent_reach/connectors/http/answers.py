"""From what an upstream answered to an outcome."""

import html
import re
from functools import lru_cache
from typing import Any, NamedTuple

from aiohttp.helpers import parse_mimetype

from agent_reach.connectors import tolerant
from agent_reach.connectors.base import Success
from agent_reach.connectors.tolerant import UNQUOTABLE, quotable
from agent_reach.manifest.models import ActionSpec
from agent_reach.protocol import jsonio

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
_OPENS_JSON = re.compile(r"\s*[\[{]").match
_DECLARES_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<\?xml\s").match
_OPENS_TAG = re.compile(rb"(?:\xef\xbb\xbf)?\s*<(?!(?i:!doctype\s+html|html))|\xff\xfe|\xfe\xff").match


def is_xml(body: bytes, content_type: str, *, expected: bool = False) -> bool:
    """`expected`: the request was XML. Many such systems label their answers as plain text or HTML."""
    if not _OPENS_TAG(body):
        return False
    media = parse_mimetype(content_type)
    return expected or "xml" in (media.subtype, media.suffix) or bool(_DECLARES_XML(body))


def plain_json(body: bytes, content_type: str) -> Success | None:
    """The usual answer, by the shortest way. None for any that needs `success_of`."""
    media = _media(content_type)
    if media.is_json and media.charset in (None, "utf-8"):
        try:
            return Success(jsonio.loads(body))
        except jsonio.JsonError:
            pass
    return None


def success_of(body: bytes, content_type: str, encoding: str | None, action: ActionSpec) -> Success:
    if not body or body.isspace():
        return Success(None)
    media = _media(content_type)
    try:
        text, warnings = tolerant.decode(body, encoding or media.charset)
    except tolerant.Undecodable as error:
        return Success(None, f"the answer is {error}")
    if media.is_json:
        return tolerant.json_or_text(text, action, warnings)
    # Unless it is declared as JSON, `00123` or `true` is text.
    if _OPENS_JSON(text):
        try:
            data, mended = tolerant.loads(text)
            return Success(data, warnings=warnings + mended)
        except jsonio.TooDeep as error:
            return Success(None, f"the answer is not usable JSON ({error})")
        except jsonio.JsonError:
            pass
    if warnings and not media.is_text:
        return Success(None, "the answer is not text")
    return Success(text, warnings=warnings)


def message_of(body: bytes, content_type: str, encoding: str | None = None) -> str:
    """The upstream's own words for an error. Nothing is cut or escaped, so that a secret can be found."""
    if is_xml(body, content_type):
        from agent_reach.connectors.http.xml_answers import error_fields

        if fields := error_fields(body, content_type, encoding):
            return quotable(_said(fields))
    try:
        text = tolerant.decode(body, encoding or _media(content_type).charset)[0].strip()
    except tolerant.Undecodable:
        return UNQUOTABLE
    try:
        return quotable(_said(tolerant.loads(text)[0]))
    except jsonio.JsonError:
        if "html" not in content_type or not text.startswith("<"):
            return quotable(text)
    title = _TITLE.search(text)
    return quotable(html.unescape(title[1]).strip()) if title else ""


class _Media(NamedTuple):
    is_json: bool
    is_text: bool
    charset: str | None


@lru_cache(maxsize=256)
def _media(content_type: str) -> _Media:
    media = parse_mimetype(content_type)
    label = media.parameters.get("charset")
    is_text = media.type in ("text", "") or label is not None
    return _Media(
        "json" in (media.subtype, media.suffix), is_text, tolerant.codec_of(label) if label else None
    )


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
