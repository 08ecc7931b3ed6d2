"""The backup file: gzipped lines of JSON.

A label comes first. Then each table has a heading, an array for each row, and an empty line. gzip's
checksum and length show damage, but only at the end, so nothing that was read counts until then.
"""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import IO, Any, TypeVar

import msgspec

from agent_reach.store.copying import CannotCopy, Label, Part

_FIRST_LINE = b"agent-reach backup 1\n"
_LAST_LINE = b"end\n"
_LONGEST_LINE = 256 * 1024 * 1024
_BUFFER = 1024 * 1024
_UNREADABLE = (EOFError, gzip.BadGzipFile, zlib.error)
_DAMAGED = "the file is cut short, damaged, or not a backup: copy it again, or take another backup"
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class _Heading:
    table: str
    columns: list[str]


def write(file: IO[bytes], label: Label, parts: Iterable[Part]) -> int:
    """Says how many rows."""
    count = 0
    # The gateway shares the machine, so speed matters more than size.
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
        packed.write(_FIRST_LINE + _line(asdict(label)))
        for part in parts:
            packed.write(_line({"table": part.table, "columns": part.columns}))
            for row in part.rows:
                packed.write(_line(tuple(row)))
                count += 1
            packed.write(b"\n")
        # A backup that failed half way is sound gzip too.
        packed.write(_LAST_LINE)
    return count


@contextmanager
def read(file: IO[bytes]) -> Iterator[tuple[Label, Iterator[Part]]]:
    """Each part's rows must be read before the next part. The parts end only if the whole file is sound."""
    with gzip.GzipFile("", "rb", fileobj=file) as packed:
        try:
            try:
                first = packed.readline(100)
                if first != _FIRST_LINE:
                    later = first.startswith(b"agent-reach backup ")
                    raise CannotCopy("a newer release wrote it: upgrade Agent-Reach" if later else _DAMAGED)
                yield _value(_next(packed), Label), _parts(packed)
            except _UNREADABLE:
                raise
            except Exception:
                # Damage can pass for any other trouble, such as a wrong key or a row that does not fit.
                while packed.read(_BUFFER):
                    pass
                raise
        except _UNREADABLE:
            raise CannotCopy(_DAMAGED) from None


def _parts(packed: gzip.GzipFile) -> Iterator[Part]:
    while (line := _next(packed)) != _LAST_LINE:
        heading = _value(line, _Heading)
        yield Part(heading.table, heading.columns, _rows(packed, len(heading.columns)))
    if packed.read(1):
        raise CannotCopy(_DAMAGED)


def _rows(packed: gzip.GzipFile, width: int) -> Iterator[list[Any]]:
    while (line := _next(packed)) != b"\n":
        if len(row := _value(line, list)) != width:
            raise CannotCopy(_DAMAGED)
        yield row


def _line(value: Any) -> bytes:
    return f"{_encode(value)}\n".encode()


def _next(packed: gzip.GzipFile) -> bytes:
    line = packed.readline(_LONGEST_LINE)
    if not line.endswith(b"\n"):
        raise CannotCopy(_DAMAGED)
    return line


def _value(line: bytes, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(json.loads(line), kind)
    except (ValueError, RecursionError):
        raise CannotCopy(_DAMAGED) from None
