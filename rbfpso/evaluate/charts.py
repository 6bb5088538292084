"""The report's charts, as marks at their places on the page. The template draws them in SVG."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rbfpso.model import Floats

WIDTH, HEIGHT = 720, 250
LEFT, RIGHT, TOP, BOTTOM = 72, 706, 10, 208  # the edges of the plotting area
_MARGIN = 0.04  # of an axis, beyond its data
_TICKS = 6  # about
_MOST_DOTS = 1500  # of one series
_LINE_BINS = 600  # a longer line keeps its least and greatest value in each of so many stretches

Shape = Literal["dots", "line", "band"]


@dataclass(frozen=True, eq=False)
class Series:
    """`style` is a class of the page's style sheet. A band lies between `y` and `upper`."""

    shape: Shape
    style: str
    label: str
    x: Floats
    y: Floats
    upper: Floats = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    logarithmic: bool

    @classmethod
    def around(cls, label: str, values: Floats, logarithmic: bool = False) -> "Axis":
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        logarithmic = logarithmic and bool(values.min() > 0)
        low, high = (
            np.log10([values.min(), values.max()]) if logarithmic else (values.min(), values.max())
        )
        margin = _MARGIN * (high - low) or _MARGIN * abs(low) or 1.0
        return cls(label, float(low - margin), float(high + margin), logarithmic)

    def shares(self, values: Floats) -> Floats:
        """From 0 at one end to 1 at the other."""
        return ((np.log10(values) if self.logarithmic else values) - self.low) / (
            self.high - self.low
        )

    def ticks(self) -> list[tuple[float, str]]:
        """Round values, each with its text."""
        rough = (self.high - self.low) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(each * power for each in (1, 2, 5, 10) if each * power >= rough)
        step = max(step, 1.0) if self.logarithmic else step
        places = step * np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [
            (value, f"{value + 0:.10g}") for value in (10**places if self.logarithmic else places)
        ]


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series]

    @classmethod
    def of(
        cls,
        title: str,
        labels: tuple[str, str],
        series: list[Series],
        logarithmic: tuple[bool, bool] = (False, False),
    ) -> "Chart":
        """The axes hold every series that has points."""
        series = [each for each in series if np.isfinite(each.x + each.y).any()]
        across = np.concatenate([[np.nan], *(each.x for each in series)])
        up = np.concatenate([[np.nan], *(part for s in series for part in (s.y, s.upper))])
        x, y = map(Axis.around, labels, (across, up), logarithmic)
        return cls(title, x, y, series)

    def across(self, values: Floats) -> Floats:
        return np.round(LEFT + (RIGHT - LEFT) * self.x.shares(values), 1)

    def down(self, values: Floats) -> Floats:
        return np.round(BOTTOM - (BOTTOM - TOP) * self.y.shares(values), 1)

    def path(self, series: Series) -> str:
        """The `d` of an SVG path. A dot is a stroke of no length, and a NaN breaks a line."""
        x, y = self.across(series.x), self.down(series.y)
        if series.shape == "dots":
            spots = np.unique(np.column_stack([x, y])[np.isfinite(x + y)], axis=0)
            return "".join(f"M{a:g} {b:g}h0" for a, b in _thinned(spots))
        if series.shape == "band":
            upper = self.down(series.upper)
            rows = np.flatnonzero(np.isfinite(x + y + upper))
            rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _LINE_BINS)).astype(int)]
            edge = zip([*x[rows], *x[rows[::-1]]], [*y[rows], *upper[rows[::-1]]], strict=True)
            return "M" + "L".join(f"{a:g} {b:g}" for a, b in edge) + "Z"
        rows = np.array(_extremes(y))
        known = np.isfinite(x + y)[rows]
        pens = np.where(np.append(False, known[:-1]), "L", "M")[known]
        points = zip(pens, x[rows][known], y[rows][known], strict=True)
        # A stroke of no length after each move makes a point between two gaps visible.
        return "".join(f"M{a:g} {b:g}h0" if pen == "M" else f"L{a:g} {b:g}" for pen, a, b in points)


def _thinned(spots: Floats) -> Floats:
    """[spots, 2]: one from each square of a grid just coarse enough, so no stray is lost."""
    size = 1.0
    while len(spots) > _MOST_DOTS:
        spots = spots[np.unique(spots // size, axis=0, return_index=True)[1]]
        size *= 1.5
    return spots


def _extremes(y: Floats) -> list[int]:
    """The rows that keep a line's look: all of a short one, else the extremes of each stretch."""
    if len(y) <= 2 * _LINE_BINS:
        return list(range(len(y)))
    rows = set()
    for stretch in np.array_split(np.arange(len(y)), _LINE_BINS):
        for sign in (-1, 1):
            rows.add(int(stretch[np.nan_to_num(sign * y[stretch], nan=-np.inf).argmax()]))
    return sorted(rows)
