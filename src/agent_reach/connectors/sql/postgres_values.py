"""JSON values as PostgreSQL's text, and back."""

import base64
import math
import re
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.pq import Format

from agent_reach.connectors.sql.values import read_json, shortest_single
from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import as_decimal, fits_double, is_number

# What a statement takes a list as: an array of any depth, an array of JSON values, or one JSON value.
ListForm = Literal["array", "json_array", "json"]
_NUMBER = re.compile(r"\s*[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,3})?\s*")


def list_form(oid: int) -> ListForm | None:
    """None for a type that is not built in."""
    if (known := psycopg.adapters.types.get(oid)) is None:
        return None
    return "json" if known.oid == oid else "json_array" if known.name in ("json", "jsonb") else "array"


def is_rounded_as(name: str | None, value: Any) -> bool:
    """Whether the type is a float that would not give back this number, or one in this list."""
    if name not in ("float4", "float8"):
        return False
    if isinstance(value, list):
        return any(is_rounded_as(name, each) for each in value)
    if isinstance(value, str) and len(value) < 400 and _NUMBER.fullmatch(value):
        value = Decimal(value)
    if not is_number(value) or (isinstance(value, int) and abs(value) <= 2**24):
        return False
    return not (fits_double(value) if name == "float8" else _fits_single(as_decimal(value)))


def _fits_single(exact: Decimal) -> bool:
    """Whether it is the shortest spelling of a 32-bit float, which is what the server gives back."""
    try:
        return Decimal(shortest_single(float(exact))) == exact
    except OverflowError:
        return False


def type_name(oid: int) -> str | None:
    """Of a built-in type, or of such an array's items."""
    return known.name if (known := psycopg.adapters.types.get(oid)) else None


def bound(value: Any, form: ListForm = "array") -> bytes | None:
    """With no type, so that the server reads it as whatever the statement needs: a date, a decimal, a key."""
    if isinstance(value, list) and form != "json":
        return _array(value, nests=form == "array").encode()
    return None if value is None else _text(value).encode()


def _array(values: list[Any], nests: bool) -> str:
    def element(value: Any) -> str:
        if isinstance(value, list) and nests:
            return _array(value, nests)
        return "NULL" if value is None else _quoted(_text(value))

    return "{" + ",".join(map(element, values)) + "}"


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return value if isinstance(value, str) else jsonio.text(value)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _float(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


_READERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: text == "t",
    "bytea": lambda text: base64.b64encode(bytes.fromhex(text.removeprefix("\\x"))).decode(),
    **dict.fromkeys(("int2", "int4", "int8", "oid"), int),
    **dict.fromkeys(("float4", "float8"), _float),
    **dict.fromkeys(("json", "jsonb"), read_json),
    **dict.fromkeys(("timestamp", "timestamptz"), lambda text: datetime.fromisoformat(text).isoformat()),
}


def _loader(read: Callable[[str], Any]) -> type[Loader]:
    class Plain(Loader):
        def load(self, data: Buffer) -> Any:
            text = str(data, "utf-8", "replace")
            try:
                return read(text)
            except ValueError:
                return text  # Such as a timestamp of `infinity`.

    return Plain


# Every other type stays the server's own text, so a decimal keeps its digits. psycopg takes arrays apart.
_ADAPTERS = AdaptersMap(psycopg.adapters)
for _type in _ADAPTERS.types:
    _ADAPTERS.register_loader(_type.oid, _loader(_READERS.get(_type.name, str)))


def loaders_for(types: list[int]) -> list[Callable[[bytes], Any]]:
    transformer = Transformer(_ADAPTERS)
    return [transformer.get_loader(oid, Format.TEXT).load for oid in types]
