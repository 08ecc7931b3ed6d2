"""Finding a number that a protobuf field would round. The parser does so without a word."""

import re
import struct
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import Number, as_decimal, is_number

# The narrowest field, a `float`, gives back any six digits.
_LONG = re.compile(rb"[0-9][0-9.]{6}|[0-9][eE]").search
_INTEGER = re.compile(r"-?[0-9]+").fullmatch


def may_be_rounded(value: Any) -> bool:
    return _LONG(jsonio.dumps(value)) is not None


def refuse_rounded(sent: Any, held: Any = None) -> None:
    """`held` is the message read back as JSON. Without it, finds what no field holds. Raises `ValueError`."""
    for path in _rounded(sent, held, ""):
        raise ValueError(
            f"`{path.removeprefix('.') or 'value'}` has more digits than its field holds, and would be "
            "rounded. A float holds 6 digits and a double 15. Send fewer, if that is what the user means."
        )


def _rounded(sent: Any, held: Any, path: str) -> Iterator[str]:
    if isinstance(sent, dict):
        fields = held if isinstance(held, dict) else {}
        for key, child in sent.items():
            # Inside an `Any`, no schema holds a field to its name in the .proto file.
            name = key if key in fields else re.sub("[A-Z]", r"_\g<0>", key).lower()
            yield from _rounded(child, fields.get(name), f"{path}.{key}")
    elif isinstance(sent, list):
        items = held if isinstance(held, list) and len(held) == len(sent) else [None] * len(sent)
        for index, child in enumerate(sent):
            yield from _rounded(child, items[index], f"{path}[{index}]")
    elif isinstance(sent, Decimal) or (is_number(sent) and not _is_kept(sent, held)):
        yield path


def _is_kept(sent: Number, held: Any) -> bool:
    if isinstance(held, str) and _INTEGER(held):
        held = int(held)
    if not is_number(held):
        return held not in ("Infinity", "-Infinity")
    if as_decimal(sent) == as_decimal(held):
        return True
    # A `float` is read back in its shortest form, but may have been sent with all its digits.
    return isinstance(held, float) and abs(held) < 3.4028235e38 and sent == _single(held)


def _single(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])
