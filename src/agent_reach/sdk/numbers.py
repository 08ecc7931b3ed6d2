"""Long numbers as users' programs hold them.

The gateway's `Decimal` would not do: a program's own is sent as a string, and `amount * 1.1` would raise.
"""

import json
from decimal import Decimal
from typing import Any

import msgspec

from agent_reach.protocol import jsonio
from agent_reach.protocol.numbers import ExactNumber, read_number


def _exact(value: Any) -> Any:
    return ExactNumber(value) if isinstance(value, Decimal) else value


loads = msgspec.json.Decoder(float_hook=lambda text: _exact(read_number(text))).decode


def for_program(value: Any) -> Any:
    """A value that the gateway has read, as `loads` would give it."""
    return jsonio.map_leaves(value, _exact)


def dumps(value: Any, **style: Any) -> str:
    """As `json.dumps`, which rounds an `ExactNumber`."""
    try:
        marked = jsonio.marked(value, ExactNumber)
    except RecursionError:
        raise ValueError("The value is nested too deeply, or contains itself.") from None
    return jsonio.unmarked(json.dumps(marked, **style))
