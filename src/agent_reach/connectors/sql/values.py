"""Cells that PostgreSQL and MySQL read alike."""

import struct
from typing import Any

from agent_reach.protocol import jsonio


def read_json(text: str) -> Any:
    value = jsonio.loads(text)
    jsonio.check_depth([[[[value]]]])  # As deep as it will lie in the result.
    return value


def shortest_single(number: float) -> str:
    """The shortest spelling of the nearest 32-bit float. Raises `OverflowError`."""
    held = struct.pack("f", number)
    spellings = (f"{struct.unpack('f', held)[0]:.{digits}g}" for digits in range(6, 10))
    return next(text for text in spellings if struct.pack("f", float(text)) == held)
