"""JSON values as PostgreSQL's text, and back."""

import base64
import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Loader, Transformer
from psycopg.pq import Format
from psycopg.pq.abc import PGresult

from agent_reach.protocol import jsonio


def bound(value: Any) -> bytes | None:
    """With no type, so that the server reads it as whatever the statement needs: a date, a decimal, a key."""
    return None if value is None else _text(value).encode()


def _text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
        return "{" + ",".join("NULL" if each is None else _quoted(_text(each)) for each in value) + "}"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return value if isinstance(value, str) else jsonio.text(value)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _float(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _json(text: str) -> Any:
    value = jsonio.loads(text)
    jsonio.check_depth([[[[value]]]])  # As deep as it will lie in the result.
    return value


_READERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: text == "t",
    "bytea": lambda text: base64.b64encode(bytes.fromhex(text.removeprefix("\\x"))).decode(),
    **dict.fromkeys(("int2", "int4", "int8", "oid"), int),
    **dict.fromkeys(("float4", "float8"), _float),
    **dict.fromkeys(("json", "jsonb"), _json),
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


def loaders_for(result: PGresult) -> list[Callable[[bytes], Any]]:
    transformer = Transformer(_ADAPTERS)
    return [transformer.get_loader(result.ftype(at), Format.TEXT).load for at in range(result.nfields)]
