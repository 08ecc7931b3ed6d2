"""Values as people read them. Where a number is missing, there is a dash."""

import json
import math
import re

from agent_reach.protocol import jsonio

# These hide or reorder text, and would let params look like others to whoever approves them.
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


def as_json(value: object, indent: int | None = None) -> str:
    text = jsonio.styled(value, indent=indent, ensure_ascii=False, default=lambda _: None)
    return _INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def number(value: object) -> str:
    return f"{value:,.10g}" if isinstance(value, int | float) else "–"


def percent(share: object) -> str:
    """Rounded down, so that 100% means no failure at all."""
    return f"{math.floor(share * 10_000 + 1e-9) / 100:g}%" if isinstance(share, int | float) else "–"


def duration(ms: object) -> str:
    if not isinstance(ms, int | float):
        return "–"
    units = (3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")
    return _scaled(ms, units if ms >= 300_000 else units[2:])


def seconds(value: object) -> str:
    return duration(value * 1000 if isinstance(value, int | float) else None)


def brief(count: float) -> str:
    return _scaled(count, ((10**6, "M"), (1000, "k"), (1, ""))).replace(" ", "")


def size(count: object) -> str:
    if not isinstance(count, int | float):
        return "–"
    return _scaled(round(count), ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")))


def _scaled(value: float, units: tuple[tuple[int, str], ...]) -> str:
    step, unit = next((each for each in units if value >= each[0]), units[-1])
    return f"{round(value / step, 1 if value < 100 * step else 0):g} {unit}"
