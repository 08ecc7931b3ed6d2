"""JSON values in MySQL's binary protocol, and back. A param is never part of a statement's text."""

import base64
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from asyncmy.constants import FIELD_TYPE as TYPE
from asyncmy.constants import FLAG

from agent_reach.connectors.sql.values import read_json, shortest_single
from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import as_decimal, fits_double, is_number

_BINARY_CHARSET = 63
_UNSIGNED_PARAM = 0x80
_DECIMAL_DIGITS, _DECIMAL_PLACES = 65, 30
_INTEGERS = {TYPE.TINY: 1, TYPE.SHORT: 2, TYPE.YEAR: 2, TYPE.INT24: 4, TYPE.LONG: 4, TYPE.LONGLONG: 8}
_WIDTHS = _INTEGERS | {TYPE.FLOAT: 4, TYPE.DOUBLE: 8}
_COUNT_WIDTHS = {0xFC: 2, 0xFD: 3, 0xFE: 8}


class Param(NamedTuple):
    type: int
    # None for NULL.
    data: bytes | None
    flags: int = 0


class Column(NamedTuple):
    name: str
    type: int
    is_unsigned: bool
    is_binary: bool

    @property
    def is_text(self) -> bool:
        return not self.is_binary and self.type in (
            TYPE.VARCHAR,
            TYPE.VAR_STRING,
            TYPE.STRING,
            TYPE.BLOB,
            TYPE.LONG_BLOB,
        )


def bound(value: Any) -> Param:
    """Raises `OverflowError` for a number that no type holds exactly."""
    if value is None:
        return Param(TYPE.NULL, None)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        data = value.to_bytes(8, "little", signed=value < 0)
        return Param(TYPE.LONGLONG, data, _UNSIGNED_PARAM if value >= 2**63 else 0)
    if not is_number(value):
        return Param(TYPE.VAR_STRING, _sized(value if isinstance(value, str) else jsonio.text(value)))
    exact = as_decimal(value)
    places = max(-int(exact.as_tuple().exponent), 0)
    # As a double, it would make the sums and comparisons that it is in inexact.
    if places <= _DECIMAL_PLACES and exact.adjusted() + 1 + places <= _DECIMAL_DIGITS:
        return Param(TYPE.NEWDECIMAL, _sized(f"{exact:f}"))
    if not fits_double(value):
        raise OverflowError
    return Param(TYPE.DOUBLE, struct.pack("<d", float(value)))


def packed(params: list[Param]) -> bytes:
    """As COM_STMT_EXECUTE takes them."""
    if not params:
        return b""
    nulls = sum(1 << at for at, param in enumerate(params) if param.data is None)
    types = b"".join(bytes((param.type, param.flags)) for param in params)
    head = nulls.to_bytes((len(params) + 7) // 8, "little") + b"\1" + types
    return b"".join([head, *(param.data or b"" for param in params)])


def _sized(text: str) -> bytes:
    data = text.encode()
    return (bytes((len(data),)) if len(data) < 0xFB else b"\xfe" + len(data).to_bytes(8, "little")) + data


def read_count(packet: bytes, at: int) -> tuple[int, int]:
    """A length-encoded integer, and where it ends."""
    if (width := _COUNT_WIDTHS.get(packet[at])) is None:
        return packet[at], at + 1
    return int.from_bytes(packet[at + 1 : at + 1 + width], "little"), at + 1 + width


def read_sized(packet: bytes, at: int) -> tuple[bytes, int]:
    size, at = read_count(packet, at)
    return packet[at : at + size], at + size


def read_column(packet: bytes, has_format: bool) -> Column:
    """With `has_format`, MariaDB says which of its texts are JSON."""
    texts, at = [], 0
    for _ in range(6 + has_format):
        text, at = read_sized(packet, at)
        texts.append(text)
    charset, _, kind, flags = struct.unpack_from("<HIBH", packet, at + 1)
    if has_format and texts[6].endswith(b"\1\4json"):
        kind = TYPE.JSON
    return Column(
        texts[4].decode(errors="replace"), kind, bool(flags & FLAG.UNSIGNED), charset == _BINARY_CHARSET
    )


def cells_of(row: bytes, columns: list[Column]) -> list[bytes | None]:
    at = 1 + (len(columns) + 9) // 8
    nulls = int.from_bytes(row[1:at], "little") >> 2
    cells: list[bytes | None] = []
    for number, column in enumerate(columns):
        if nulls >> number & 1:
            cell = None
        elif width := _WIDTHS.get(column.type):
            cell, at = row[at : at + width], at + width
        else:
            cell, at = read_sized(row, at)
        cells.append(cell)
    return cells


def _text(cell: bytes) -> str:
    return cell.decode(errors="replace")


def _json(cell: bytes) -> Any:
    try:
        return read_json(_text(cell))
    except ValueError:
        return _text(cell)


def _clock(hours: int, minutes: int, seconds: int, micros: int) -> str:
    return f"{hours:02}:{minutes:02}:{seconds:02}" + (f".{micros:06}" if micros else "")


def _date(cell: bytes) -> str:
    """Not through `datetime`, which has no 0000-00-00. The server leaves out the parts that are zero."""
    return "{:04}-{:02}-{:02}".format(*struct.unpack_from("<HBB", cell.ljust(4, b"\0")))


def _datetime(cell: bytes) -> str:
    return _date(cell) + "T" + _clock(*struct.unpack_from("<BBBI", cell.ljust(11, b"\0"), 4))


def _time(cell: bytes) -> str:
    negative, days, hours, *rest = struct.unpack("<BIBBBI", cell.ljust(12, b"\0"))
    return ("-" if negative else "") + _clock(days * 24 + hours, *rest)


_READERS: dict[int, Callable[[bytes], Any]] = {
    TYPE.FLOAT: lambda cell: float(shortest_single(struct.unpack("<f", cell)[0])),
    TYPE.DOUBLE: lambda cell: struct.unpack("<d", cell)[0],
    TYPE.BIT: int.from_bytes,
    TYPE.JSON: _json,
    TYPE.DATE: _date,
    TYPE.TIME: _time,
    **dict.fromkeys((TYPE.DATETIME, TYPE.TIMESTAMP), _datetime),
    **dict.fromkeys((TYPE.DECIMAL, TYPE.NEWDECIMAL), _text),
}


def loaders_for(columns: list[Column]) -> list[Callable[[bytes], Any]]:
    def loader(column: Column) -> Callable[[bytes], Any]:
        if column.type in _INTEGERS:
            return partial(int.from_bytes, byteorder="little", signed=not column.is_unsigned)
        if column.type in _READERS:
            return _READERS[column.type]
        return (lambda cell: base64.b64encode(cell).decode()) if column.is_binary else _text

    return list(map(loader, columns))
