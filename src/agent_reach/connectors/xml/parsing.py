"""Parsing XML that came from outside. It opens no file or address, and expands no entity."""

import codecs
import re

from aiohttp.helpers import parse_mimetype
from lxml import etree

from agent_reach.protocol import jsonio

_DECLARED = re.compile(rb"""\s*<\?xml[^>]{1,100}?encoding\s*=\s*["']([\w.-]{1,40})""").match
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_TOO_DEEP = etree.XPath(f"boolean({'/*' * (jsonio.MAX_DEPTH + 1)})")


class XmlError(ValueError):
    """The message names the cause."""


def decoded(body: bytes, content_type: str) -> str:
    """As RFC 7303 ranks them: a byte order mark, the header's charset, the declaration, UTF-8."""
    declared = _DECLARED(body)
    charset = (
        next((name for mark, name in _MARKS.items() if body.startswith(mark)), None)
        or parse_mimetype(content_type).parameters.get("charset")
        or (declared[1].decode() if declared else "utf-8")
    )
    try:
        # Servers that say GB2312 send GBK as well, and GB18030 holds both.
        return body.decode("gb18030" if codecs.lookup(charset).name in ("gb2312", "gbk") else charset)
    except (LookupError, ValueError):
        raise XmlError(f"it is not {charset[:40]} text") from None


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
