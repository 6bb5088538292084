"""Telling a target that wraps from one that steps.

Around a jump in the target y, the nearest rows are fitted by

    y = a + b · x + J · [the row is on the upper side].

Where an angle wraps, the target runs towards the jump on one side and away from it on the other, at
one slope. So J is the period, and it is larger than the plain difference between the sides. Where
a target steps, the sides are level, or slope differently, or J is less than the target's range.

Inputs are [rows, inputs] and the target is [rows].
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from rbfpso.model import Flags, Floats, Ints

SAMPLED_ROWS = 400  # enough to resolve a turn to a degree, and quick for any table
_SORTED_ROWS = 10_000  # sorting all of a huge table would take too long
_NEAREST_ROWS = 6  # three on each side of a jump show a slope and its scatter
_MOST_JUMPS = 6  # that are examined along one input; most of them must be wraps
_LIKE_THE_LARGEST = 0.75  # of the largest change between neighbours: less is only a wide gap
_MOST_WIDE_GAPS = 4  # between neighbours, other than jumps: two mistakes give so many
SIGNIFICANT = 4.0  # standard errors
_PRECISION = 0.03  # of J: a pole or an overshoot is too bent to give so small a standard error
_BEND = 0.005  # of J: what a sensor's own error may add to it, beyond the standard error
_SLOPE_RATIO = 2.0  # the most by which a side's slope may differ from the common one
_WIDEST_GAP = 0.25  # of the range or the period: a target that goes round leaves no wider gap
_SOME_SPREAD = 0.1  # of the spread of both sides: a side with less stands at one set point
_ROUNDED_END = 1e-3  # of a period: a file may hold 6.284 for 2π


@dataclass(frozen=True)
class Jump:
    """The fitted J with its standard error, and the number of rows on the side with fewer."""

    size: float
    standard_error: float
    support: int

    def matches(self, period: float) -> bool:
        return abs(self.size - period) <= SIGNIFICANT * self.standard_error + _BEND * self.size


@dataclass(frozen=True)
class Wrap:
    """A target's period, and whether it is one of those that `familiar_periods` gives."""

    period: float
    evident: bool


def familiar_periods(values: Floats) -> list[float]:
    """Those of 360, 2π and the next power of two whose turn holds the values, from 0 or centred."""
    if (needed := _needed_period(values)) <= 0:
        return []
    periods = 360.0, 2 * math.pi, 2.0 ** math.ceil(math.log2(needed))
    return [period for period in periods if needed <= period < 2 * needed]


def find_wrap(x: Floats, y: Floats) -> Wrap | None:
    """How the target wraps as the inputs change, if it plainly does."""
    x, y = thinned(x, y)
    if len(y) < _NEAREST_ROWS or not np.ptp(y):
        return None
    for points in views(x):
        if jump := _typical_wrap(points, y) or _wrap_of_a_line(points, y):
            for period in sorted(familiar_periods(y), key=lambda each: abs(each - jump.size)):
                if jump.matches(period) and not _could_be_decimal(period, jump, y):
                    return Wrap(period, evident=True)
            spans_the_range = jump.size >= np.ptp(y) or jump.matches(float(np.ptp(y)))
            gaps = np.diff(np.sort(y), append=y.min() + jump.size)
            goes_round = gaps.max() <= _WIDEST_GAP * jump.size
            if spans_the_range and goes_round and 2 * jump.support >= _NEAREST_ROWS:
                return Wrap(jump.size, evident=False)
    return None


def thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """One row for each distinct point, and at most SAMPLED_ROWS, spread over all of them."""
    stride = 1 + len(y) // _SORTED_ROWS
    rows = np.unique(np.column_stack([x[::stride], y[::stride]]), axis=0)
    rows = rows[np.unique(rows[:, :-1], axis=0, return_index=True)[1]]
    if len(rows) > SAMPLED_ROWS:  # at random, since a stride could fall in step with a grid
        rows = rows[np.random.default_rng(0).permutation(len(rows))[:SAMPLED_ROWS]]
    return rows[:, :-1], rows[:, -1]


def views(x: Floats) -> Iterator[Floats]:
    """The inputs scaled to a range of 1: each alone, and then all together.

    An angle mostly follows one input. Rows that are neighbours in that one may be far apart in all.
    """
    varying = np.ptp(x, axis=0) > 0
    scaled = x[:, varying] / np.ptp(x[:, varying], axis=0)
    yield from scaled.T[:, :, None]
    if scaled.shape[1] > 1:
        yield scaled


def _could_be_decimal(period: float, jump: Jump, y: Floats) -> bool:
    """Whether what looks like 1,024 or 4,096 counts may as well be 1,000 or 4,000."""
    decimal = period * 1000 / 1024
    return math.log2(period).is_integer() and _needed_period(y) <= decimal and jump.matches(decimal)


def _needed_period(values: Floats) -> float:
    """The least whose turn holds the values, from 0 or centred on it."""
    low, high = float(values.min()), float(values.max())
    return (high if low >= 0 else 2 * max(-low, high)) / (1 + _ROUNDED_END)


def neighbours(points: Floats) -> Ints:
    """[pairs, 2]: rows that follow one another along one input, or are nearest in several."""
    if points.shape[1] == 1:
        order = np.argsort(points[:, 0], kind="stable")
        return np.column_stack([order[:-1], order[1:]])
    _, nearest = KDTree(points).query(points, k=[2, 3])
    return np.column_stack([np.arange(len(points)).repeat(2), nearest.ravel()])


def _typical_wrap(points: Floats, y: Floats) -> Jump | None:
    """The median of the jumps between neighbours, if most of them are wraps."""
    pairs = neighbours(points)
    changes = np.abs(y[pairs[:, 0]] - y[pairs[:, 1]])
    crosses = changes > max(np.ptp(y) / 2, _LIKE_THE_LARGEST * changes.max())
    if np.count_nonzero(changes[~crosses] > _WIDEST_GAP * np.ptp(y)) > _MOST_WIDE_GAPS:
        return None  # the target is scattered in this view, and follows some other input
    crossings = pairs[crosses]
    crossings = crossings[:: 1 + len(crossings) // _MOST_JUMPS]
    wraps = []
    for pair in crossings:
        by_distance = np.argsort(np.linalg.norm(points - points[pair].mean(axis=0), axis=1))
        # The narrow window suits a target of many turns, and the wide one repeated readings.
        narrow = _NEAREST_ROWS + 2 * (points.shape[1] - 1)
        windows = by_distance[:narrow], by_distance[: max(narrow, len(y) // 4)]
        found = (_wrap_among(points, y, np.union1d(rows, pair), pair) for rows in windows)
        if jumps := [jump for jump in found if jump]:
            wraps.append(min(jumps, key=lambda jump: jump.standard_error))
    if 2 * len(wraps) <= len(crossings):
        return None
    return sorted(wraps, key=lambda jump: jump.size)[len(wraps) // 2]


def _wrap_of_a_line(points: Floats, y: Floats) -> Jump | None:
    """The jump of a target that is one straight line but for its jumps, from all the rows at once.

    With few points to a turn, the rows beside any one jump are too few to show it.
    """
    if points.shape[1] > 1:
        return None
    laps = _laps(points[:, 0], y)
    if not np.ptp(laps):
        return None
    jump, trend = _fitted_jump(points, y, laps)
    misses = y - jump.size * laps - trend
    is_straight = np.ptp(misses) <= 2 * _PRECISION * jump.size
    runs_on = np.ptp(trend) >= np.ptp(laps) * jump.size / 2  # unlike level steps
    return jump if is_straight and runs_on else None


def _laps(x: Floats, y: Floats) -> Floats:
    """[rows]: along x, the count of jumps up by over half the range, less those down."""
    order = np.argsort(x, kind="stable")
    steps = np.diff(y[order], prepend=y[order[0]])
    laps = np.empty(len(y))
    laps[order] = np.cumsum(np.sign(steps) * (np.abs(steps) > np.ptp(y) / 2))
    return laps


def _wrap_among(points: Floats, y: Floats, rows: Ints, pair: Ints) -> Jump | None:
    """The jump between a pair of these rows, if the target runs on through it."""
    upper = y > y[pair].mean()
    if points.shape[1] == 1:  # few rows span so much of a turn that only their order tells
        laps = _laps(points[:, 0], y)
        upper = laps >= laps[pair].max()
        rows = rows[np.isin(laps[rows], laps[pair])]
    points, y, upper = points[rows], y[rows], upper[rows]
    if upper.all() or not upper.any() or len(y) < points.shape[1] + 3:
        return None
    jump, trend = _fitted_jump(points, y, upper)
    run_on = jump.size - (y[upper].mean() - y[~upper].mean())
    if jump.standard_error > min(_PRECISION * jump.size, run_on / SIGNIFICANT):
        return None
    for side in (upper, ~upper):
        along = trend[side] - trend[side].mean()
        # A side with one reading, or one set point, has no slope of its own.
        if along.std() > _SOME_SPREAD * trend.std():
            own_slope = along @ y[side] / (along @ along)
            if not 1 / _SLOPE_RATIO < own_slope < _SLOPE_RATIO:
                return None
    return jump


def _fitted_jump(points: Floats, y: Floats, laps: Flags | Floats) -> tuple[Jump, Floats]:
    """The least-squares J for each row's count of jumps, and b · x at each row."""
    centred = points - points.mean(axis=0)
    columns = np.column_stack([laps, np.ones(len(y)), centred])
    inverse = np.linalg.pinv(columns)
    coefficients = inverse @ y
    residuals = y - columns @ coefficients
    scatter = math.sqrt(residuals @ residuals / (len(y) - columns.shape[1]))
    scatter += 1e-9 * np.abs(y).max()  # exact data are still rounded
    support = int(np.unique(laps, return_counts=True)[1].min())
    jump = Jump(float(coefficients[0]), scatter * float(np.linalg.norm(inverse[0])), support)
    return jump, centred @ coefficients[2:]
