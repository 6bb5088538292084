"""Whether neighbouring cells continue one another, as the values of one smooth quantity do.

Columns that hold different quantities have nothing to do with their neighbours. In a map, or in a
curve that is folded to fit a page, each cell lies near the straight line through those beside it.
"""

import numpy as np

from rbfpso.data.dataset import Floats, Ints

# The roughness of independent values is about 1.3, and that of a parabola through five points 0.6.
SMOOTH = 0.75
VERY_SMOOTH = 0.4  # where no heading speaks for a map; one column unlike the rest gives 0.5
_STEP_RATIO = 5.0  # a curve's steps change by less from one to the next, as in 1, 2, 5, 10
_BEND = 0.5  # of a step's rise: how far it may differ from what its neighbours' slopes give
_NOISE = 4.0  # times the median of those differences, which is the curve's own scatter
_SOUND_JOINTS = 0.8  # of them all, so that a misprint does not hide the layout


def is_monotone(values: Floats) -> bool:
    """Strictly, and with no value missing."""
    steps = np.diff(values)
    return bool(len(steps) and ((steps > 0).all() or (steps < 0).all()))


def roughness(cells: Floats, axis: Floats | None = None) -> float:
    """Along the rows of `cells`, in which NaN is a gap. It is infinite where nothing can be told.

        RMS(cell − the line through its two neighbours) / RMS(cell − the mean of its row)

    The line is drawn against the columns' places or against their `axis`, whichever fits better.
    """
    before, middle, after = cells[:, :-2], cells[:, 1:-1], cells[:, 2:]
    known = ~np.isnan(before + middle + after)
    rows = cells[known.any(axis=1)]
    if not len(rows) or not (spread := np.nanmean((rows.T - np.nanmean(rows, axis=1)) ** 2)):
        return np.inf
    shares: list[Floats | float] = [0.5]
    if axis is not None and is_monotone(axis):
        shares.append((axis[1:-1] - axis[:-2]) / (axis[2:] - axis[:-2]))
    misses = (middle - before - share * (after - before) for share in shares)
    return float(np.sqrt(min(np.mean(miss[known] ** 2) for miss in misses) / spread))


def is_one_curve(x: Floats, y: Floats, piece: Ints) -> bool:
    """Whether points that were written in several pieces join up, once they are sorted by x.

    At each joint between two pieces, the step in x and the slope must be like those on either side.
    A point that two pieces share must have one value.
    """
    order = np.argsort(x, kind="stable")
    x, y, piece = x[order], y[order], piece[order]
    is_new = np.diff(x, prepend=np.nan) != 0
    if (np.diff(y)[~is_new[1:]] != 0).sum() > (1 - _SOUND_JOINTS) * (~is_new).sum():
        return False
    steps, rises = np.diff(x[is_new]), np.diff(y[is_new])
    is_joint = (np.diff(piece[is_new]) != 0)[1:-1]
    if not is_joint.any():
        return False
    ratios = steps[1:-1] / ((steps[:-2] + steps[2:]) / 2)
    slopes = rises / steps
    expected = steps[1:-1] * (slopes[:-2] + slopes[2:]) / 2
    misses = np.abs(rises[1:-1] - expected)
    scatter = np.median(misses[~is_joint]) if not is_joint.all() else 0.0
    # Values that are rounded to a few digits rise in whole units of the last one.
    last_digit = np.abs(rises[rises != 0]).min(initial=np.inf) if (rises == 0).any() else 0.0
    follows = misses <= _BEND * np.abs(expected) + _NOISE * scatter + last_digit
    is_sound = follows & (ratios < _STEP_RATIO) & (ratios > 1 / _STEP_RATIO)
    return bool(is_sound[is_joint].mean() >= _SOUND_JOINTS)
