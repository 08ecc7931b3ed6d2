"""The top level of a form, a JSON object or an XML document, where `auth` reads and sets fields."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol
from urllib.parse import parse_qsl, unquote_plus

from agent_reach.connectors.http.styles import Pairs, escaped, text_of
from agent_reach.protocol import jsonio

FORM = "application/x-www-form-urlencoded"


class BodyFields(Protocol):
    def pairs(self) -> Pairs: ...

    def set(self, fields: Mapping[str, str]) -> bytes:
        """The new body. What a caller put under those names is gone."""


def fields_of(body: object, content_type: str) -> BodyFields | None:
    """None for any other body, and for one that holds a file."""
    media = content_type.partition(";")[0].strip().lower()
    if isinstance(body, bytes):
        with suppress(ValueError, jsonio.JsonError):
            if media == FORM:
                return _Form(body.decode())
            if media.endswith("json") and isinstance(value := jsonio.loads(body), dict):
                return _Json(value)
            if media.endswith("xml"):
                return _Xml(body.decode())
    return None


def with_pairs(encoded: str, fields: Mapping[str, str]) -> str:
    """A query or a form, with these fields in place of any of their names."""
    kept = [
        pair for pair in encoded.split("&") if pair and unquote_plus(pair.partition("=")[0]) not in fields
    ]
    return "&".join(kept + [f"{escaped(name)}={escaped(text)}" for name, text in fields.items()])


class _Form:
    def __init__(self, text: str) -> None:
        self._text = text

    def pairs(self) -> Pairs:
        return parse_qsl(self._text)

    def set(self, fields: Mapping[str, str]) -> bytes:
        self._text = with_pairs(self._text, fields)
        return self._text.encode()


class _Json:
    def __init__(self, value: dict[str, Any]) -> None:
        self._value = value

    def pairs(self) -> Pairs:
        return [(name, text_of(value)) for name, value in self._value.items() if value is not None]

    def set(self, fields: Mapping[str, str]) -> bytes:
        self._value |= fields
        return jsonio.dumps(self._value)


class _Xml:
    def __init__(self, text: str) -> None:
        from agent_reach.connectors.xml.parsing import parse

        self._root = parse(text)

    def pairs(self) -> Pairs:
        return [(str(child.tag).rpartition("}")[2], child.text or "") for child in self._root]

    def set(self, fields: Mapping[str, str]) -> bytes:
        from lxml import etree

        for name, text in fields.items():
            for child in self._root.findall(f"{{*}}{name}"):
                self._root.remove(child)
            etree.SubElement(self._root, etree.QName(etree.QName(self._root).namespace, name)).text = text
        return etree.tostring(self._root, encoding="UTF-8", xml_declaration=True)
