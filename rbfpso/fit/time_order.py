"""Telling a log from a table, by how its inputs move down the rows."""

import numpy as np

from rbfpso.model import Floats

_SIGNAL_ROWS = 20_000  # of a long column, enough to see how it moves
_SWING = 0.1  # of the range: a smaller turn may be noise
_LEAST_SWINGS = 6  # a sweep out and back has fewer


def in_time_order(x: Floats, chronological: bool) -> bool:
    """Whether the rows of x are a log: a third of the inputs or more wander, as signals do.

    A rig's sweeps may be stamped with the time too, so a time column only lowers that to one input.
    """
    wandering = [_wanders(values) for values in x.T if np.ptp(values)]
    return any(wandering) and (chronological or 3 * sum(wandering) >= len(wandering))


def _wanders(values: Floats) -> bool:
    """A signal moves in small steps, both up and down, and turns anywhere in its range.

    A shuffled column leaps. A swept one runs one way and starts again, or turns only at its ends.
    """
    steps = np.diff(values[:_SIGNAL_ROWS])
    steps = steps[steps != 0]
    # Independent values differ by twice the variance in the mean square (von Neumann's ratio).
    if not len(steps) or np.mean(steps**2) > values.var() or not 0.25 < np.mean(steps > 0) < 0.75:
        return False
    thinned = values[:: 1 + len(values) // _SIGNAL_ROWS]
    low, high = np.quantile(thinned, [0.02, 0.98])
    swings = _swings(thinned.tolist(), _SWING * (high - low))
    return len(swings) >= _LEAST_SWINGS and bool(np.median(swings) < 0.7 * (high - low))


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
