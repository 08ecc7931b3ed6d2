"""From plain JSON to XML. Text can never become markup, and only a manifest declares namespaces."""

import re
from collections.abc import Mapping
from typing import Any

from lxml import etree

from agent_reach.connectors.http.styles import text_of
from agent_reach.protocol.jsonio import map_leaves
from agent_reach.protocol.numbers import positional

Scope = Mapping[str | None, str]

_XML = "http://www.w3.org/XML/1998/namespace"
_ILLEGAL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Unwritable(ValueError):
    """The message is a clause that names the place, and holds no value."""


class _Declaration(str):
    """An `@xmlns` key that the manifest wrote. The same key from a caller is refused."""


def trusted(template: Any) -> Any:
    """A manifest's template, which may declare namespaces."""
    if isinstance(template, list):
        return [trusted(item) for item in template]
    if not isinstance(template, dict):
        return template
    return {
        _Declaration(key) if key.partition(":")[0] == "@xmlns" else key: trusted(child)
        for key, child in template.items()
    }


def check_template(template: dict[str, Any]) -> None:
    """Raises `Unwritable` for a name or a prefix that could never be sent."""

    elements(map_leaves(trusted(template), lambda _: "urn:sample"))


def elements(content: dict[str, Any]) -> list[etree._Element]:
    return [_element(None, name, item, {}) for name, value in content.items() for item in _repeats(value)]


def document(name: str, content: Any, charset: str) -> bytes:
    """What `charset` lacks is written as a character reference."""
    text = etree.tostring(_element(None, name, content, {}), encoding="unicode")
    return f'<?xml version="1.0" encoding="{charset.upper()}"?>{text}'.encode(charset, "xmlcharrefreplace")


def xml_text(value: Any, name: str) -> str:
    if isinstance(value, dict | list):
        raise Unwritable(f"`{name}` must be a single value")
    text = text_of(value)
    if isinstance(value, float) and "e" in text:
        return positional(value)  # XML Schema's decimals have no exponent.
    if _ILLEGAL.search(text):
        raise Unwritable(f"`{name}` holds a control character, which XML cannot carry")
    return text


def _repeats(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _element(parent: etree._Element | None, name: str, value: Any, scope: Scope) -> etree._Element:
    fields = value if isinstance(value, dict) else {"#text": value}
    declared: dict[Any, str] = {
        key[7:] or None: xml_text(uri, key) for key, uri in fields.items() if isinstance(key, _Declaration)
    }
    scope = {**scope, **declared} if declared else scope
    tag = _qualified(name, scope, scope.get(None))
    try:
        node = (
            etree.Element(tag, nsmap=declared)
            if parent is None
            else etree.SubElement(parent, tag, nsmap=declared)
        )
    except ValueError:
        raise Unwritable(f"`{name}` declares a namespace that is not valid") from None
    for key, child in fields.items():
        if child is None or isinstance(key, _Declaration):
            continue
        if key == "#text":
            node.text = xml_text(child, name)
        elif key.startswith("@"):
            node.set(_qualified(key[1:], scope, None), xml_text(child, key))
        else:
            for item in _repeats(child):
                _element(node, key, item, scope)
    return node


def _qualified(name: str, scope: Scope, default: str | None) -> str:
    prefix, colon, local = name.rpartition(":")
    if "xmlns" in (prefix, name):
        raise Unwritable("a param cannot declare a namespace")
    namespace = default if not colon else _XML if prefix == "xml" else scope.get(prefix)
    try:
        # lxml would read `{a}b` as a name in a namespace.
        qualified = etree.QName(namespace or None, local.replace("{", " ")).text
    except ValueError:
        raise Unwritable(f"`{name[:80]}` is not a name that XML allows") from None
    if colon and not namespace:
        raise Unwritable(f"the prefix of `{name[:80]}` is not declared with `@xmlns:{prefix[:80]}`")
    return qualified
