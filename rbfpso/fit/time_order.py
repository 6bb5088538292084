"""Deciding, once, whether the order of the rows means anything.

Rows that are held out at random overstate a model's accuracy only if each has a neighbour in the
file with nearly the same inputs and nearly the same error. So rows are a time series if

1. their inputs wander, as signals do and as sweeps and sorted columns do not; and
2. the residuals r of a pilot fit are more alike for rows that are close in the file than for
   similar inputs far apart in it: mean |rᵢ − rᵢ₊₃| is clearly under mean |rᵢ − rⱼ|.

Whatever the pilot fails to follow is common to both kinds of pair, so it cannot pass for an error
that drifts. All other tables are put in one standard order, so that their own order has no effect.
"""

from dataclasses import replace

import numpy as np

from rbfpso.fit.pilot import pilot
from rbfpso.fit.repeats import exact_repeats, ranks, sampled
from rbfpso.fit.training_set import Rows
from rbfpso.model import Floats

_SIGNAL_ROWS = 20_000  # of a long column, enough to see how it moves
_SWING = 0.1  # of the range: a smaller turn may be noise
_LEAST_SWINGS = 6  # a sweep out and back has fewer
_SIGNAL_SHARE = 3  # one input in so many must wander, since a recording has set points too
_RARER_WAY = 0.25  # of a signal's steps go its rarer way at least; a sawtooth has fewer
_SPIKES = 0.02  # of the values at each end, which are left out of the range
_FULL_SWING = 0.7  # of the range: a sweep's usual swing is larger
_PAIRS = 1000  # of each kind: enough to know their mean differences to a few percent
_CLOSE = 3  # rows apart: an error that is gone sooner misleads random folds very little
_FAR = 0.05  # of the rows: so far apart in the file, two rows no longer share an error
_SHARED = 0.85  # of the far pairs' difference: close errors then correlate by over a quarter
_STANDARD_ERRORS = 3.0  # by which the ratio of the two differences must clear that share


def arranged(rows: Rows, may_be_time_series: bool = True) -> Rows:
    """A time series as it is, marked as one; any other rows in the standard order.

    The units of a production run keep their order, which shows their lots.
    """
    if may_be_time_series and rows.unit is None and is_time_series(rows):
        return replace(rows, time_series=True)
    if not len(rows.x):
        return rows
    keys = exact_repeats(np.column_stack([rows.x, rows.y, rows.weights]))
    return rows.take(np.lexsort([keys] if rows.unit is None else [keys, rows.unit]))


def is_time_series(rows: Rows) -> bool:
    """A third of the inputs must wander, or one of them if a time column runs down the rows."""
    if len(rows.x) <= _LEAST_SWINGS:
        return False
    x, y = rows.x[:, np.ptp(rows.x, axis=0) > 0], rows.y[:, np.ptp(rows.y, axis=0) > 0]
    wandering = sum(_wanders(values) and _smooth_apart_from(y, values) for values in x.T)
    if not wandering or (_SIGNAL_SHARE * wandering < len(x.T) and not rows.chronological):
        return False
    return any(_errors_are_shared(x, target) for target in y.T)


def _wanders(values: Floats) -> bool:
    """A signal moves both up and down, and turns anywhere in its range.

    A swept column runs one way and starts again, or turns only at its ends.
    """
    steps = np.diff(values[:_SIGNAL_ROWS])
    steps = steps[steps != 0]
    if not len(steps) or not _RARER_WAY < np.mean(steps > 0) < 1 - _RARER_WAY:
        return False
    thinned = values[:: 1 + len(values) // _SIGNAL_ROWS]
    low, high = np.quantile(thinned, [_SPIKES, 1 - _SPIKES])
    swings = _swings(thinned.tolist(), _SWING * (high - low))
    return len(swings) >= _LEAST_SWINGS and bool(np.median(swings) < _FULL_SWING * (high - low))


def _swings(values: list[float], least: float) -> list[float]:
    """The size of each rise and fall between turns of more than `least`."""
    swings, direction = [], 1.0
    start = end = values[0]
    for value in values:
        if (onward := (value - end) * direction) > 0:
            end = value
        elif onward < -least:
            swings.append(abs(end - start))
            start, end, direction = end, value, -direction
    return swings[1:]  # the first began before the record did


def _smooth_apart_from(y: Floats, values: Floats) -> bool:
    """Whether a column moves in small steps, once the part that follows the targets is taken out.

    Sorting by a target makes that part smooth, and leaves the rest as rough as shuffling does.
    Independent values differ by twice their variance in the mean square (von Neumann's ratio).
    """
    values, places = values[:_SIGNAL_ROWS], ranks(y[:_SIGNAL_ROWS].T)
    places = 2 * places / len(values) - 1
    cubic = np.vstack([np.ones(len(values)), places, places**2, places**3]).T
    rest = values - cubic @ np.linalg.lstsq(cubic, values)[0]
    steps = np.diff(rest)[np.diff(values) != 0]  # a reading that is held says nothing
    return bool(np.mean(steps**2) < rest.var())


def _errors_are_shared(x: Floats, y: Floats) -> bool:
    residuals = pilot(x, y, least_noise=float(np.finfo(np.float32).eps) * np.ptp(y)).residuals
    rows = sampled(np.arange(len(y) - _CLOSE), _PAIRS)
    u = (x[rows] - x.mean(axis=0)) / x.std(axis=0)
    # Squared distances, but for each row's own square, which does not change its nearest.
    distances = (u * u).sum(axis=1) - 2 * u @ u.T
    distances[np.abs(rows[:, None] - rows) <= _FAR * len(y)] = np.inf
    similar = rows[distances.argmin(axis=1)]
    close = np.abs(residuals[rows] - residuals[rows + _CLOSE]).mean()
    far_apart = np.abs(residuals[rows] - residuals[similar]).mean()
    chance = _STANDARD_ERRORS / np.sqrt(len(y))
    return bool(close < (_SHARED - chance) * far_apart)
