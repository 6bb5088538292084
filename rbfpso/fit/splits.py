"""Choosing the rows that a fit does not see."""

from dataclasses import replace

import numpy as np

from rbfpso.fit.training_set import TrainingSet
from rbfpso.model import Flags, Floats, Ints, Reals

FOLDS = 5
LEAST_INSIDE = 0.3  # of the held rows: with fewer within the others' range, all are scored
_STRETCHES_PER_FOLD = 2  # of a plant, so that a fold sees more than one regime
_SIGNAL_ROWS = 20_000  # of a long column, enough to see how it moves
_SWING = 0.1  # of the range: a smaller turn may be noise
_LEAST_SWINGS = 6  # a sweep out and back has fewer


def is_log(data: TrainingSet) -> bool:
    """Whether the rows are in time order: a third of the inputs or more wander, as signals do.

    A rig's sweeps may be stamped with the time too, so a time column only lowers that to one input.
    """
    wandering = [_wanders(values) for values in data.z.T[data.varying]]
    return any(wandering) and (data.rows.chronological or 3 * sum(wandering) >= len(wandering))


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


def fold_labels(data: TrainingSet, seed: int, folds: int = FOLDS) -> Ints:
    """[rows]: each row's fold. Repeats share a fold; in a log, folds are stretches of time."""
    if data.dynamics is not None or is_log(data):
        each = _STRETCHES_PER_FOLD if data.dynamics else 1
        stretches = np.arange(len(data)) * min(folds * each, len(data)) // len(data)
        return (folds - 1 - stretches) % folds
    groups = data.rows.set_points
    return (np.random.default_rng(seed).permutation(groups.max() + 1) % folds)[groups]


def within_the_others(columns: Reals, held: Flags) -> Flags:
    """[columns, rows] -> [rows]: the held rows that are within the range of those not held.

    A fit on every row never has to reach past its range, so that is not held against a fold's.
    """
    inside = held.copy()
    for values in columns:
        others = values[~held]
        inside &= (values >= others.min()) & (values <= others.max())
    return inside


def hold_out(data: TrainingSet, seed: int) -> tuple[TrainingSet, TrainingSet]:
    """Rows to fit and rows to check on: the user's validation rows, or else one fold."""
    if data.given_validation is not None:
        return data, replace(data, rows=data.given_validation)
    held = fold_labels(data, seed) == 0
    return data.take(~held), data.take(held)
