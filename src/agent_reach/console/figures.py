"""Numbers as people read them. Anything that is not a number is a dash."""

import math


def number(value: object) -> str:
    return f"{value:,.10g}" if isinstance(value, int | float) else "–"


def percent(share: object) -> str:
    """Rounded down, so that 100% means no failure at all."""
    return f"{math.floor(share * 10_000 + 1e-9) / 100:g}%" if isinstance(share, int | float) else "–"


def duration(ms: object) -> str:
    if not isinstance(ms, int | float):
        return "–"
    return _scaled(ms, ((3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")))


def seconds(value: object) -> str:
    return duration(value * 1000 if isinstance(value, int | float) else None)


def brief(count: float) -> str:
    return _scaled(count, ((10**6, "M"), (1000, "k"), (1, ""))).replace(" ", "")


def size(count: object) -> str:
    if not isinstance(count, int | float):
        return "–"
    return _scaled(count, ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")))


def _scaled(value: float, units: tuple[tuple[int, str], ...]) -> str:
    step, unit = next((each for each in units if value >= each[0]), units[-1])
    return f"{round(value / step, 1 if value < 100 * step else 0):g} {unit}"
