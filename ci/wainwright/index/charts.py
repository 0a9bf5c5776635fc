"""Where a chart's marks go. Widths are percentages, so a chart fits any page and its text stays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wainwright.index.trends import Point

HEIGHT = 112
_MARGIN = 10
_LEAST_REACH = 0.05
"""The axis spans this much each side of the first value, so that noise looks like noise."""
_MOST_REACH = 0.25
"""An interval that is wider than this runs off the chart, and does not flatten the line."""


@dataclass(frozen=True)
class Chart:
    points: Sequence[Point]
    places: int
    ticks: Sequence[float]
    label: Callable[[float], str]

    def x(self, point: Point) -> str:
        return f"{3 + 94 * point.place / (self.places - 1):.2f}%"

    def y(self, value: float) -> float:
        share = (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0])
        return round(min(max(_MARGIN + share * (HEIGHT - 2 * _MARGIN), 0), HEIGHT), 1)


def chart(points: Sequence[Point], places: int, label: Callable[[float], str]) -> Chart:
    shown = [points[0].value * (1 - _LEAST_REACH), points[0].value * (1 + _LEAST_REACH)]
    for point in points:
        shown.append(max(point.low or point.value, point.value * (1 - _MOST_REACH)))
        shown.append(min(point.high or point.value, point.value * (1 + _MOST_REACH)))
    return Chart(points, places, round_ticks(min(shown), max(shown)), label)


def round_ticks(low: float, high: float) -> list[float]:
    """At most five round numbers that enclose the range."""
    power = 10.0 ** math.floor(math.log10((high - low) / 4))
    for step in (power, 2 * power, 5 * power, 10 * power, 20 * power):
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if last - first <= 4:
            break
    return [number * step for number in range(first, last + 1)]
