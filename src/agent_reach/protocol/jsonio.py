"""JSON as the whole product reads and writes it: exact and finite numbers, bounded depth."""

import json
import secrets
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from agent_reach.protocol.numbers import read_number

MAX_DEPTH = 64
_CONTAINERS = (dict, list)
# Random, so that no string in the data can pass for a number.
_NUMBER_MARK = secrets.token_hex(16)

MEDIUM_BYTES = 16 * 1024
"""Up to this, any work on JSON takes a few milliseconds at most."""
LARGE_BYTES = 128 * 1024
"""JSON of more than this takes long enough to parse, walk and free that it would hold up other calls."""


class Packed:
    """A large value, as the JSON that `dumps` wrote and writes again. It is only ever a whole `data`."""

    __slots__ = ("json", "sample")

    def __init__(self, json: bytes, sample: Any = None) -> None:
        self.json = json
        # The value cut to a size that a trace can show, if that has been done.
        self.sample = sample

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Packed) and self.json == other.json

    def __hash__(self) -> int:
        return hash(self.json)


def _embedded(value: Any) -> msgspec.Raw:
    if type(value) is not Packed:
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(value.json)


dumps = msgspec.json.Encoder(enc_hook=_embedded, decimal_format="number").encode
canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode
trusted_loads = msgspec.json.Decoder(float_hook=read_number).decode
"""For JSON that the gateway wrote itself, whose envelope may nest a value of the full depth."""
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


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


def weight(params: bytes) -> int:
    """Roughly the memory that they take as sent and as repaired, in Python's objects and as text."""
    return 4 * len(params) + 2 * (
        80 * params.count(b"[") + 200 * params.count(b"{") + 40 * params.count(b",")
    )


def packed(value: Any) -> Any:
    """The value itself if it is small."""
    return Packed(written) if len(written := dumps(value)) > LARGE_BYTES else value


def loads_packing(raw: bytes) -> Any:
    """`trusted_loads` of an object, whose `data` stays `Packed` if it is large."""
    if len(raw) <= LARGE_BYTES:
        return trusted_loads(raw)
    return {
        key: Packed(bytes(part)) if key == "data" and len(part) > LARGE_BYTES else trusted_loads(part)
        for key, part in _members(raw).items()
    }


def unpacked(value: Any) -> Any:
    return trusted_loads(value.json) if type(value) is Packed else value


def check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, _CONTAINERS)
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


def given(**values: Any) -> dict[str, Any]:
    """An object without what was left empty, so that its reader's defaults apply."""
    return {name: value for name, value in values.items() if value is not None}
