"""Cutting a result to a size in bytes, so that what is left is valid JSON and still of use."""

from itertools import islice
from typing import Any

from agent_reach.protocol.jsonio import dumps

_NO_ROOM: Any = object()
# A smaller share of an object's room would hold only a stub of each field.
_SMALLEST_SHARE = 128


def cut_to_size(data: Any, limit: int) -> tuple[Any, bool]:
    """The data within `limit` bytes of compact UTF-8 JSON, and whether anything was cut."""
    if _size(data, limit) <= limit:
        return data, False
    cut = _cut(data, limit)
    return None if cut is _NO_ROOM else cut, True


def _size(value: Any, room: int) -> int:
    """The encoded size. For what plainly cannot fit, some number above `room`."""
    if isinstance(value, str | list | dict) and len(value) > room:
        return len(value)
    return len(dumps(value))


def _cut(value: Any, room: int) -> Any:
    """Part of a value that does not fit whole. A number is never cut: it would be another number."""
    if room < 2:
        return _NO_ROOM
    if isinstance(value, str):
        return _cut_string(value, room)
    if isinstance(value, list):
        return _cut_list(value, room)
    return _cut_object(value, room) if isinstance(value, dict) else _NO_ROOM


def _cut_string(text: str, room: int) -> Any:
    room -= len(dumps("…"))
    if room < 0:
        return _NO_ROOM
    # No character takes over six bytes, so each step fits, and the steps shrink quickly.
    end = 0
    while end < len(text):
        piece = text[end : end + max(room // 6, 1)]
        room -= len(dumps(piece)) - 2
        if room < 0:
            break
        end += len(piece)
    return text[:end] + "…"


def _cut_list(items: list[Any], room: int) -> list[Any]:
    left = room - 1
    count = 0
    for item in items:
        left -= _size(item, left) + 1
        if left < 0:
            break
        count += 1
    if count:
        return items[:count]
    first = _cut(items[0], room - 2)
    return [] if first is _NO_ROOM else [first]


def _cut_object(fields: dict[str, Any], room: int) -> dict[str, Any]:
    """The smallest fields whole, as they are the ids and totals. The others share what room is left."""
    # Of a map with more keys than could ever fit, only the two ends are weighed.
    keys = list(dict.fromkeys([*islice(fields, room // 4), *reversed(list(islice(reversed(fields), 64)))]))
    sizes = {key: len(dumps(key)) + 2 + _size(fields[key], room) for key in keys}
    left = room - 1
    kept = {}
    for key in sorted(keys, key=sizes.__getitem__):
        if sizes[key] > left:
            break
        kept[key] = fields[key]
        left -= sizes[key]
    large = [key for key in keys if key not in kept and isinstance(fields[key], str | list | dict)]
    large = large[: max(left // _SMALLEST_SHARE, 1)]
    for index, key in enumerate(large):
        label = len(dumps(key)) + 2
        part = _cut(fields[key], left // (len(large) - index) - label)
        if part is not _NO_ROOM:
            kept[key] = part
            left -= label + len(dumps(part))
    return {key: kept[key] for key in keys if key in kept}
