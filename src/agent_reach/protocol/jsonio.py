"""JSON as the whole product reads and writes it: exact and finite numbers, bounded depth."""

import json
import secrets
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from agent_reach.protocol.numbers import read_number

MAX_DEPTH = 64
# Random, so that no string in the data can pass for a number.
_NUMBER_MARK = secrets.token_hex(16)

dumps = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode
trusted_loads = msgspec.json.Decoder(float_hook=read_number).decode
"""For JSON that the gateway wrote itself, whose envelope may nest a value of the full depth."""


class JsonError(ValueError):
    """The text is not acceptable JSON. The message names the cause."""


class TooDeep(JsonError):
    """Validators recurse in native code, where a very deep value would crash the process."""

    def __init__(self) -> None:
        super().__init__(f"JSON is nested more than {MAX_DEPTH} levels deep")


def loads(raw: bytes | str) -> Any:
    """Parse JSON that came from outside."""
    try:
        data = (raw.encode() if isinstance(raw, str) else raw).removeprefix(b"\xef\xbb\xbf")
        value = trusted_loads(data)
    except RecursionError:
        raise TooDeep from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise JsonError(str(error)) from None
    if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
        check_depth(value)
    return value


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise TooDeep


def text(value: Any) -> str:
    return dumps(value).decode()


def styled(value: Any, **style: Any) -> str:
    """As `json.dumps` writes it in that `style`, but with every digit."""
    return unmarked(json.dumps(marked(value), **style))


def marked(value: Any, long: type = Decimal) -> Any:
    """A copy for another library to write: each `long` number is a string, until `unmarked` has the text."""
    if isinstance(value, dict):
        return {key: marked(child, long) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [marked(child, long) for child in value]
    return f"{_NUMBER_MARK}{value}{_NUMBER_MARK}" if isinstance(value, long) else value


def unmarked(written: str) -> str:
    return written.replace(f'"{_NUMBER_MARK}', "").replace(f'{_NUMBER_MARK}"', "")


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in which all that is neither an object nor a list has been through `change`."""
    if isinstance(value, dict):
        return {key: map_leaves(child, change) for key, child in value.items()}
    return [map_leaves(child, change) for child in value] if isinstance(value, list) else change(value)
