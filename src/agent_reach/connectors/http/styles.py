"""How a JSON value is written where HTTP has only names and text."""

import re
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import quote, unquote

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import positional

Style = Literal["repeat", "brackets", "deep", "comma", "space", "tab", "pipe", "spread", "json"]
HeaderStyle = Literal["comma", "space", "tab", "pipe", "spread", "json"]
PathStyle = Literal[HeaderStyle, "label", "matrix"]
Pairs = list[tuple[str, str]]

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch
# The escapes of $ ! ' ( ) * , / : = ? @, and of a % that begins one. Others would end or change the value.
_RESERVED = re.compile(r"%(?:2[14789ACF]|3[ADF]|40|25(?=[0-9A-Fa-f]{2}))")
SEPARATORS = {"comma": ",", "space": " ", "tab": "\t", "pipe": "|"}


def escaped(text: str) -> str:
    return text if _UNRESERVED(text) else quote(text, safe="")


def with_reserved(escaped_text: str) -> str:
    return _RESERVED.sub(lambda found: unquote(found[0]), escaped_text)


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    # JSON Schema counts 7.0 as an integer, but /orders/7.0 is not order 7.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return positional(value) if isinstance(value, Decimal) else jsonio.text(value)


def items_of(value: Any) -> list[str]:
    """What a separator goes between: a list's items, or an object's names and values in turn."""
    if isinstance(value, dict):
        value = [half for pair in value.items() if pair[1] is not None for half in pair]
    return [text_of(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def joined(name: str, value: Any, style: PathStyle, *, escape: bool) -> str:
    """As one text, for a path or a header."""
    write = escaped if escape else str
    if style == "json":
        return write(jsonio.text(value))
    if separator := SEPARATORS.get(style):
        return (quote(separator, safe=",") if escape else separator).join(map(write, items_of(value)))
    items = [write(item) for item in items_of(value)]
    if isinstance(value, dict):
        items = [f"{key}={item}" for key, item in zip(items[::2], items[1::2], strict=True)]
    elif style == "matrix":
        items = [f"{write(name)}={item}" for item in items]
    if style == "spread":
        return ",".join(items)
    return "".join(("." if style == "label" else ";") + item for item in items)


def pairs_of(name: str, value: Any, style: Style, *, escape: bool) -> Pairs:
    """With `escape`, the text is ready for a URL: a comma inside an item differs from one between items."""
    if value is None:
        return []
    if style == "json" or not isinstance(value, dict | list):
        text = jsonio.text(value) if style == "json" else text_of(value)
        return [(name, escaped(text) if escape else text)]
    if separator := SEPARATORS.get(style):
        items = items_of(value)
        if escape:
            items, separator = [escaped(item) for item in items], quote(separator, safe=",")
        return [(name, separator.join(items))] if items else []
    if isinstance(value, dict):
        children = [(key if style == "spread" else f"{name}[{key}]", item) for key, item in value.items()]
    elif style == "deep" or any(isinstance(item, dict | list) for item in value):
        children = [(f"{name}[{index}]", item) for index, item in enumerate(value)]
    else:
        children = [(f"{name}[]" if style == "brackets" else name, item) for item in value]
    inner = "repeat" if style == "spread" else style
    return [pair for key, item in children for pair in pairs_of(key, item, inner, escape=escape)]
