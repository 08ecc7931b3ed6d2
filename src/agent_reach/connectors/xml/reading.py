"""From XML to plain JSON. Names lose their namespace, as prefixes are the sender's to choose."""

import re
from contextlib import suppress
from typing import Any

from lxml import etree

from agent_reach.connectors.xml.parsing import XmlError, local_name
from agent_reach.connectors.xml.shapes import Shape
from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import read_number

_XSI = "{http://www.w3.org/2001/XMLSchema-instance}"
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}").fullmatch
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?").fullmatch
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_SPACE = " \t\r\n"


def read_document(root: etree._Element, shape: Shape) -> Any:
    """An object with the root's name as its one key. Raises `XmlError`."""
    name = local_name(root.tag)
    return _bounded({name: _value(root, shape.field(name).item)})


def read_content(element: etree._Element, shape: Shape) -> Any:
    """Raises `XmlError`."""
    return _bounded(_value(element, shape))


def _bounded(value: Any) -> Any:
    try:
        jsonio.check_depth(value)
    except jsonio.TooDeep:
        raise XmlError(f"it is nested more than {jsonio.MAX_DEPTH} levels deep") from None
    return value


def _value(element: etree._Element, shape: Shape) -> Any:
    attributes = element.items()
    if attributes:
        if element.get(f"{_XSI}nil") in ("true", "1"):
            return None
        attributes = [pair for pair in attributes if not str(pair[0]).startswith(_XSI)]
    text, types = element.text or "", shape.types
    if not len(element):
        if types and "object" not in types:
            return _scalar(text, types)
        structured = "string" not in types if types else bool(shape.names) and not text.strip(_SPACE)
        if not (attributes or structured):
            return _scalar(text, types)

    groups: dict[str, list[etree._Element]] = {}
    for child in element:
        groups.setdefault(local_name(child.tag), []).append(child)
    fields: dict[str, Any] = {}

    def put(key: str, plain: str, text: str) -> None:
        # A schema may give an attribute, or the text, a plain name.
        if key not in shape.names and plain in shape.names and plain not in groups:
            key = plain
        if (value := _scalar(text, shape.field(key).types)) is not None:
            fields[key] = value

    for name, value in attributes:
        put(f"@{local_name(name)}", local_name(name), str(value))
    for name, group in groups.items():
        field = shape.field(name)
        items = [_value(child, field.item) for child in group]
        if len(items) > 1 or "array" in field.types:
            fields[name] = items
        elif items[0] is not None or not field.types or "null" in field.types:
            fields[name] = items[0]
    if groups:
        text = "".join([text, *(child.tail or "" for child in element)])
    if text.strip(_SPACE):
        put("#text", "value", text)
    for name in shape.lists:
        fields.setdefault(name, [])
    return fields


def _scalar(text: str, types: set[str]) -> Any:
    """Text that is not of the expected type stays text, for the output schema to report."""
    if not types or types <= {"string", "null"}:
        return text
    word = text.strip(_SPACE)
    if not word:
        return text if "string" in types else None
    if "integer" in types or "number" in types:
        if _INTEGER(word):
            return int(word)
        if _NUMBER(word):
            with suppress(ValueError):
                number = read_number(word)
                # Where text is allowed, a long amount stays text, which no client rounds.
                return number if "string" not in types or isinstance(number, float) else text
    return _BOOLEANS.get(word.lower(), text) if "boolean" in types else text
