"""The geometry of charts, in percent of the plot, so that one drawing fits any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

Values = Sequence[float | None]


@dataclass(slots=True)
class Chart:
    # Height from the top, and label.
    grid: list[tuple[float, str]]
    target: float | None = None
    # Each is the `points` of a polyline. A gap in the values ends one.
    lines: list[str] = field(default_factory=list)
    dots: list[tuple[float, float]] = field(default_factory=list)
    # The tone, x, y, width and height.
    bars: list[tuple[str, float, float, float, float]] = field(default_factory=list)


def line(values: Values, target: float, label: Callable[[float], str], *, share: bool = False) -> Chart:
    """A `share` ends at 1, and its axis starts just under its worst value. Others start at 0."""
    known = [each for each in (*values, target) if each is not None]
    low, high = (
        (max(0.0, 1 - _round_up(max(1 - min(known), 0.01))), 1.0) if share else (0.0, _round_up(max(known)))
    )

    def y(value: float) -> float:
        return round(100 * (high - value) / (high - low), 2)

    chart = Chart(_grid(low, high, label), y(target))
    for present, run in groupby(enumerate(values), lambda each: each[1] is not None):
        points = [(round(100 * (at + 0.5) / len(values), 2), y(value or 0)) for at, value in run]
        if present and len(points) == 1:
            chart.dots += points
        elif present:
            chart.lines.append(" ".join(f"{x},{y}" for x, y in points))
    return chart


def stacked(layers: dict[str, list[int]], label: Callable[[float], str]) -> Chart:
    """`layers` are by tone, the lowest first."""
    columns = list(zip(*layers.values(), strict=True))
    high, slot = _round_up(max(2, *map(sum, columns))), 100 / len(columns)
    chart = Chart(_grid(0, high, label))
    for at, counts in enumerate(columns):
        top = 100.0
        for tone, count in zip(layers, counts, strict=True):
            if count:
                top -= (height := 100 * count / high)
                chart.bars.append(
                    (
                        tone,
                        round((at + 0.14) * slot, 2),
                        round(top, 2),
                        round(0.72 * slot, 2),
                        round(height, 2),
                    )
                )
    return chart


def _grid(low: float, high: float, label: Callable[[float], str]) -> list[tuple[float, str]]:
    # 1 - 0.6 is not quite 0.4 in binary.
    low, middle, high = (round(each, 10) for each in (low, (low + high) / 2, high))
    return [(0, label(high)), (50, label(middle)), (100, label(low) if low else "0")]


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value * (1 - 1e-9))
