"""Repeatability and hysteresis, from the errors of rows that were measured at the same set point.

    repeatability = the standard deviation of the errors among the readings of one set point,
                    reached from one side, pooled over all of them
    hysteresis    = the largest difference, at any set point, between the mean error of the rows
                    that fell to it and of those that rose to it

Both are in the target's unit. Errors are compared, and not readings, so that a set point need not
be hit exactly. No model without memory can remove either.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rbfpso.model import Floats, Ints

_SAME_LEVEL = 0.01  # of a column's span: values nearer than this to a neighbour are one level
_WIDEST_LEVEL = 0.02  # of the span: a longer chain of near values is a sweep, and no level
_REPEATED_SHARE = 0.25  # of the rows must repeat another, or they met by chance
_LEAST_FREEDOM = 3  # fewer repeats say too little of their scatter
_SWEEPING = 0.5  # of the moves go on in the direction of the last; in a random order, a third do
_BINS = 10  # of a sweep that stops at no levels


@dataclass(frozen=True)
class Repeatability:
    deviation: float
    freedom: int  # the repeats that it rests on, beyond the first reading of each set point


@dataclass(frozen=True, eq=False)
class Hysteresis:
    size: float
    column: int  # the one that is swept
    at: float  # that column's value where the difference is largest
    directions: Ints  # [rows]: 1 for rising, −1 for falling, and 0 before the first move


def repeatability_and_hysteresis(
    columns: Floats, errors: Floats, unit: Ints
) -> tuple[Repeatability | None, Hysteresis | None]:
    """`columns`, [rows, inputs + 1], ends with the measured target. Rows are in their own order.

    Either is None where the rows do not show it.
    """
    levels = np.transpose([_levels(column) for column in columns.T])
    # One column was read, and the others make up the set point. It is the one with more levels, of
    # the target and the input that follows it most closely. With equally many, it is the input.
    target = columns.shape[1] - 1
    if not target:
        return None, None
    closest = int(np.abs(_correlations(columns))[:target].argmax())
    read = target if levels[:, target].max() > levels[:, closest].max() else closest
    fixed = [k for k in range(target + 1) if k != read]
    swept = max(fixed, key=lambda k: np.count_nonzero(np.diff(levels[:, k])))  # changes most often
    points = _labels(unit, *levels[:, fixed].T)
    repeats = len(points) - (points.max() + 1)
    repeated = repeats >= _REPEATED_SHARE * len(points)

    # A sweep that stops at no set points is compared in bins instead.
    near = points if repeated else _labels(unit, *(_bins(columns[:, k]) for k in fixed))
    hysteresis = _hysteresis(columns, swept, errors, near)
    if not repeated:
        return None, hysteresis
    if hysteresis:
        points = _labels(points, hysteresis.directions)
    freedom = int(len(points) - (points.max() + 1))
    if freedom < _LEAST_FREEDOM:
        return None, hysteresis
    scatter = errors - (np.bincount(points, errors) / np.bincount(points))[points]
    return Repeatability(float(np.sqrt(scatter @ scatter / freedom)), freedom), hysteresis


def _correlations(columns: Floats) -> Floats:
    """Of each column with the last."""
    centred = columns - columns.mean(axis=0)
    return centred[:, -1] @ centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)


def _levels(column: Floats) -> Ints:
    """[rows]: a label from 0 for each level. In a sweep, only equal values share one."""
    values, exact = np.unique(column, return_inverse=True)
    span = values[-1] - values[0]
    level = np.append(0, np.cumsum(np.diff(values) > _SAME_LEVEL * span))
    by_level = pd.Series(values).groupby(level)
    return exact if (by_level.max() - by_level.min()).max() > _WIDEST_LEVEL * span else level[exact]


def _bins(column: Floats) -> Ints:
    return np.digitize(column, np.linspace(column.min(), column.max(), _BINS + 1)[1:-1])


def _labels(*keys: Ints) -> Ints:
    """[rows]: a label from 0 for each combination."""
    return pd.DataFrame(np.transpose(keys)).groupby(list(range(len(keys)))).ngroup().to_numpy()


def _directions(values: Floats) -> tuple[Ints, float]:
    """[rows]: the way of the last real move, and the share of moves that kept the way before."""
    dead_band, anchor, direction = _SAME_LEVEL * 2 * np.ptp(values), values[0], 0
    directions, moves = [], []
    for value in values.tolist():
        if abs(value - anchor) > dead_band:
            anchor, direction = value, 1 if value > anchor else -1
            moves.append(direction)
        directions.append(direction)
    return np.array(directions), float(np.mean(np.diff(moves) == 0)) if len(moves) > 1 else 0.0


def _hysteresis(columns: Floats, swept: int, errors: Floats, points: Ints) -> Hysteresis | None:
    directions, steadiness = _directions(columns[:, swept])
    means = pd.Series(errors).groupby([points, directions]).mean().unstack()
    means = means.reindex(columns=[-1, 1])  # by set point, the mean error falling and rising
    gaps = (means[1] - means[-1]).abs().dropna()
    # Sweeps that each start afresh from one end are reached from both ways at that end alone.
    places = np.unique(_bins(columns[:, swept])[np.isin(points, gaps.index)])
    if steadiness < _SWEEPING or len(places) < 2:
        return None
    at = float(columns[points == gaps.idxmax(), swept].mean())
    return Hysteresis(float(gaps.max()), swept, at, directions)
