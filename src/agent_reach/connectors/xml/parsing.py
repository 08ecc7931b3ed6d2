"""Parsing XML that came from outside. It opens no file or address, and expands no entity."""

import re

from aiohttp.helpers import parse_mimetype
from lxml import etree

from agent_reach.connectors import tolerant
from agent_reach.protocol import jsonio

_DECLARED = re.compile(rb"""\s*<\?xml[^>]{1,100}?encoding\s*=\s*["']([\w.-]{1,40})""").match
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
_SUSPECT = re.compile(
    r"(?P<cdata><!\[CDATA\[.*?(?:\]\]>|\Z))|&#x(?P<hex>[0-9a-fA-F]{1,8});|&#(?P<decimal>[0-9]{1,8});|"
    + _CONTROL,
    re.DOTALL,
)
_FORBIDDEN = "Characters of the answer that XML forbids were replaced with \ufffd."
_TOO_DEEP = etree.XPath(f"boolean({'/*' * (jsonio.MAX_DEPTH + 1)})")


class XmlError(ValueError):
    """The message names the cause."""


def decoded(body: bytes, content_type: str, encoding: str | None = None) -> tuple[str, tolerant.Warnings]:
    """As RFC 7303 ranks them: a byte order mark, the header's charset, the declaration, UTF-8.

    The manifest's `encoding` comes before the header.
    """
    declared = _DECLARED(body)
    label = encoding or parse_mimetype(content_type).parameters.get("charset")
    try:
        return tolerant.decode(body, label or (declared[1].decode() if declared else None))
    except tolerant.Undecodable as error:
        raise XmlError(f"it is {error}") from None


def parse_answer(
    body: bytes, content_type: str, encoding: str | None = None
) -> tuple[etree._Element, tolerant.Warnings]:
    """One character that XML forbids does not lose it."""
    text, warnings = decoded(body, content_type, encoding)
    try:
        return parse(text), warnings
    except XmlError:
        mended = _SUSPECT.sub(_allowed, text)
    try:
        return parse(mended), (*warnings, _FORBIDDEN)
    except XmlError:
        if warnings:
            # The parser's message may quote it.
            raise XmlError("it could not be decoded; set `encoding` to its charset") from None
        raise


def _allowed(found: re.Match[str]) -> str:
    if found["cdata"]:
        return re.sub(_CONTROL, "\ufffd", found[0])
    point = int(found["hex"], 16) if found["hex"] else int(found["decimal"] or 0)
    legal = (
        point in (9, 10, 13)
        or 0x20 <= point < 0xD800
        or 0xE000 <= point < 0xFFFE
        or 0xFFFF < point < 0x110000
    )
    return found[0] if legal else "\ufffd"


def parse(text: str) -> etree._Element:
    # Leave `collect_ids` alone: turning it off makes libxml2 load external DTDs.
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(text.lstrip("\ufeff \t\r\n").encode(), parser)
    except (etree.XMLSyntaxError, UnicodeError) as error:
        raise XmlError(str(error).removesuffix(" (<string>, line 1)")) from None
    if dtd := root.getroottree().docinfo.internalDTD:
        undeclared = any(entry.type_name == "WAR_UNDECLARED_ENTITY" for entry in parser.error_log)
        if undeclared or dtd.entities():
            raise XmlError("it uses a DTD's entities, which are refused")
    if _TOO_DEEP(root):
        raise XmlError(f"it is nested more than {jsonio.MAX_DEPTH} levels deep")
    return root


def local_name(name: object) -> str:
    return str(name).rpartition("}")[2]
