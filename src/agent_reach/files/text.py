"""Whether a file is text, and in which charset."""

import codecs
from email.message import Message

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY = ("image/", "audio/", "video/", "font/", "application/pdf")
_TEXT_ENDINGS = ("json", "xml", "yaml", "javascript", "/sql", "/toml")


def label_of(content_type: str) -> tuple[str, str]:
    """The media type and the charset."""
    label = Message()
    label["content-type"] = content_type
    return label.get_content_type(), label.get_content_charset() or "utf-8"


def is_binary_type(kind: str) -> bool:
    return kind.startswith(_BINARY) and not kind.endswith("+xml")


def is_text_type(kind: str) -> bool:
    return kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS)


def codec_for(start: bytes, labelled: str) -> str:
    return next((codec for mark, codec in _MARKS.items() if start.startswith(mark)), labelled)


def is_garbled(decoded: str) -> bool:
    return "\0" in decoded or decoded.count("\ufffd") > 1 + len(decoded) // 100
