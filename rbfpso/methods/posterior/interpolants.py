"""Curves of one input that pass through every point, and turn only where the points do.

They are right for precise data, such as a maker's table. Each piece depends on at most two points
to either side, so a knee or a dead band in one place does not disturb the curve in another.
Points come in rising order of x.
"""

from collections.abc import Callable

import numpy as np

from rbfpso.methods.posterior.smoother import Smoother
from rbfpso.model import Floats
from rbfpso.model.curves import Curve

Function = Callable[[Floats], Floats]

_STRIDE = 3  # points this far apart are outside one another's pieces, so are left out together


def straight_segments(x: Floats, y: Floats) -> Function:
    return Curve.through(0, x, y).at


def monotone_cubic(x: Floats, y: Floats) -> Function:
    """PCHIP: the slope at a point is a weighted harmonic mean of the chords beside it.

    It is 0 where they differ in sign (Fritsch and Butland, SIAM J. Sci. Stat. Comput. 5, 1984).
    """
    runs = np.diff(x)
    chords = np.diff(y) / runs
    if len(chords) == 1:
        return straight_segments(x, y)
    before, after = chords[:-1], chords[1:]
    share = (runs[:-1] + 2 * runs[1:]) / (3 * (runs[:-1] + runs[1:]))
    inner = np.zeros(len(before))
    np.divide(
        before * after, share * after + (1 - share) * before, out=inner, where=before * after > 0
    )
    # An end takes the slope of the parabola through three points, as far as that cannot overshoot.
    last, next_last = [0, -1], [1, -2]
    reach = runs[last] / (runs[last] + runs[next_last])
    ends = chords[last] + reach * (chords[last] - chords[next_last])
    ends = np.clip(ends, np.minimum(3 * chords[last], 0), np.maximum(3 * chords[last], 0))
    return Curve.through(0, x, y, np.r_[ends[0], inner, ends[1]]).at


def rational_quadratic(x: Floats, y: Floats) -> Function:
    """For points that only rise or only fall: a ratio of quadratics on each piece.

    With these slopes it is exact for y = (a x + b) / (c x + d), so it follows a steep end or a
    saturation far better than a cubic (Gregory and Delbourgo, IMA J. Numer. Anal. 2, 1982).
    """
    runs = np.diff(x)
    chords = np.diff(y) / runs
    if len(chords) == 1:
        return straight_segments(x, y)
    inner = chords[:-1] * chords[1:] * (x[2:] - x[:-2]) / (y[2:] - y[:-2])
    slopes = np.r_[chords[0] ** 2 / inner[0], inner, chords[-1] ** 2 / inner[-1]]

    def at(v: Floats) -> Floats:
        inside = v.clip(x[0], x[-1])
        piece = np.searchsorted(x[1:-1], inside)
        s = (inside - x[piece]) / runs[piece]
        chord, start, end, bump = chords[piece], slopes[piece], slopes[piece + 1], s * (1 - s)
        share = (chord * s**2 + start * bump) / (chord + (start + end - 2 * chord) * bump)
        return y[piece] + chord * (runs[piece] * share + v - inside)

    return at


def interpolated(
    kind: Callable[[Floats, Floats], Function], x: Floats, y: Floats, weights: Floats
) -> Smoother:
    """The two end points are not left out, since that would score extrapolation."""
    column, left_out = x[:, 0], np.zeros(len(y))
    for first in range(1, min(1 + _STRIDE, len(y) - 1)):
        held = np.zeros(len(y), bool)
        held[first:-1:_STRIDE] = True
        left_out[held] = y[held] - kind(column[~held], y[~held])(column[held])
    curve = kind(column, y)
    return Smoother(lambda rows: curve(rows[:, 0]), left_out)
