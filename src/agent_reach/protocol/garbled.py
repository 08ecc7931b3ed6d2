"""Text that could not be decoded is never quoted: a secret in it may be one that the scrubber cannot find."""

import re
from typing import Any

LEFT_OUT = "(text that could not be decoded)"
# What decoders put in place of bad bytes, and the NULs of UTF-16 or UTF-32 that was read as UTF-8.
_SIGNS = re.compile("[\0\ufffd\ud800-\udfff]")


def is_garbled(text: str) -> bool:
    return _SIGNS.search(text) is not None


def legible(text: str) -> str:
    return LEFT_OUT if is_garbled(text) else text


def legible_in(value: Any) -> Any:
    """The same for every text of a JSON value."""
    if isinstance(value, dict):
        return {legible_in(key): legible_in(child) for key, child in value.items()}
    if isinstance(value, list):
        return [legible_in(child) for child in value]
    return legible(value) if isinstance(value, str) else value
