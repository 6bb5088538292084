"""Fitting curves of one variable by least squares, with ever more knots.

A curve is a cubic Hermite spline, so it is linear in the value and the slope at each knot:

    curve(z) = y₀ (1 + 2s)(1 − s)² + h m₀ s (1 − s)² + y₁ s² (3 − 2s) − h m₁ s² (1 − s)

on a piece of width h, where s runs from 0 to 1. A piece cannot fall if both slopes are at least 0
and its rise is at least h (m₀ + m₁) / 3, since its Bézier points then rise. So a rising curve is a
non-negative least-squares problem in the slopes and in each piece's rise beyond that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from rbfpso.model import MAX_CONDITION, Floats, Ints
from rbfpso.model.curves import Curve

MOST_KNOTS = 129  # about 1.5 kB on a chip, past which a model is no longer tiny
# h³ ∫ curve''² over a piece, as a quadratic form in y₀, h m₀, y₁ and h m₁.
_BENDING = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]])
# h ∫ curve'² over a piece, likewise.
_SLOPES = np.array([[36, 3, -36, 3], [3, 4, -3, -1], [-36, -3, 36, -3], [3, -1, -3, 4]]) / 30
_STEEPEST = 0.95 * MAX_CONDITION  # ranges of the target for each unit of z, with a margin
_FIRST_PENALTY = 0.02  # of what the points weigh on a knot
_PENALTY_GROWTH, _PENALTY_STEPS = 1.3, 30  # small steps leave a piece nearly as steep as it may be
_STIFFNESS = 1e-7  # of the least weight: it only settles the pieces that have too few points
_HOLDING = 1e8  # times what the points weigh on an end's value
_CUTS = np.linspace(0, 1, 9)[1:-1]  # the shares of a piece's points at which a new knot is tried
_NARROWEST = 1e-4  # a piece, where the variable spans 2: float32 still places a value well in it
_GROWTH = 0.2  # the share by which the number of knots may grow in one step
_RIVAL = 0.25  # of the best cut's gain, for another to be made in the same step
_MINIMAX_STEPS = 25  # Lawson's weights converge slowly, and the best curve so far is kept
_LEAST_SHARE = 1e-6  # of the largest of those weights, so that a point can come back


@dataclass(frozen=True, eq=False)
class Samples:
    """What one curve is fitted to, in rising order of z. Its last knot is at 1."""

    source: int  # the variable that the curve reads
    z: Floats
    t: Floats
    weights: Floats
    tolerance: Floats | float = 0.0  # the miss that does no harm
    direction: int = 0  # 1 if the curve must never fall, and −1 if it must never rise
    limits: tuple[float, float] = (-np.inf, np.inf)  # of t; a curve with a direction keeps within
    from_zero: bool = False  # whether z is a reading times a constant, and runs from 0, not −1

    @property
    def ends(self) -> Floats:
        """The first knot and the last."""
        return np.array([0.0 if self.from_zero else -1.0, 1.0])

    def rounding(self, knots: Floats) -> Floats:
        """[pieces]: how coarsely float32 holds z on each, where 1 is as at z = 1."""
        return knots[1:] if self.from_zero else np.ones(len(knots) - 1)

    def misses(self, curve: Curve) -> Floats:
        return self.t - curve.at(self.z)

    def reweighted(self, curve: Curve) -> "Samples":
        """With weights of 1 / variance, where what this curve cannot follow counts as noise.

        So a coarse curve is fitted evenly, and a fine one best where the tolerance is least.
        """
        excess = np.maximum(self.misses(curve) ** 2 - np.square(self.tolerance), 0)
        variance = np.square(self.tolerance) + np.average(excess, weights=self.weights) + 1e-20
        return replace(self, weights=self.weights / variance)

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(self.z)


def fitted_curve(samples: Samples, knots: Floats) -> Curve:
    """The weighted least-squares curve with these knots."""
    gram, moments = _normal_equations(samples, knots)
    values, slopes = _solved(gram, moments, np.diff(knots), samples.direction)
    # A monotone curve can pass its limits only at an end, which is then held by a heavy weight.
    held = values.clip(*samples.limits) if samples.direction else values
    if (held != values).any():
        for knot in (k for k in (0, len(knots) - 1) if held[k] != values[k]):
            stiffness = _HOLDING * gram[2 * knot, 2 * knot]
            gram[2 * knot, 2 * knot] += stiffness
            moments[2 * knot] += stiffness * held[knot]
        values, slopes = _solved(gram, moments, np.diff(knots), samples.direction)
    return _gentle(samples, gram, moments, Curve.through(samples.source, knots, values, slopes))


def _gentle(samples: Samples, gram: Floats, moments: Floats, curve: Curve) -> Curve:
    """With a growing penalty on the slopes of any piece that is too steep for float32."""
    knots = np.array(curve.knots)
    widths, steepest = np.diff(knots), _STEEPEST * np.ptp(samples.limits) / samples.rounding(knots)
    penalties = _FIRST_PENALTY * np.minimum(gram.diagonal()[:-2:2], gram.diagonal()[2::2])
    for _ in range(_PENALTY_STEPS):
        # A piece's slope is greatest at one of its ends, or else about in its middle.
        ends = np.array(curve.slopes)
        middles = 1.5 * np.diff(curve.values) / widths - ends.sum(axis=1) / 4
        steep = np.flatnonzero(np.abs(np.c_[ends, middles]).max(axis=1) > steepest)
        if not len(steep):
            break
        for k in steep:
            units, own = np.array([1, widths[k], 1, widths[k]]), slice(2 * k, 2 * k + 4)
            gram[own, own] += penalties[k] * _SLOPES * units * units[:, None]
        penalties[steep] *= _PENALTY_GROWTH
        values, slopes = _solved(gram, moments, widths, samples.direction)
        curve = Curve.through(samples.source, knots, values, slopes)
    return curve


def minimax_curve(samples: Samples, knots: Floats) -> Curve:
    """With about the least worst miss, as a share of the tolerance, by Lawson's reweighting."""
    shares, tried = np.ones(len(samples.z)), {}
    for _ in range(_MINIMAX_STEPS):
        curve = fitted_curve(replace(samples, weights=shares / samples.tolerance**2), knots)
        misses = np.abs(samples.misses(curve)) / samples.tolerance + 1e-30
        tried[misses.max()] = curve
        shares = np.maximum(shares * misses / (shares * misses).max(), _LEAST_SHARE)
    return tried[min(tried)]


def growing_curves(targets: Sequence[Samples]) -> Iterator[tuple[Curve, ...]]:
    """A curve for each target, from single cubics on. Each step cuts the pieces that gain most."""
    curves = [fitted_curve(samples, samples.ends) for samples in targets]
    while True:
        weighted = list(map(Samples.reweighted, targets, curves))
        curves = [fitted_curve(s, np.array(c.knots)) for s, c in zip(weighted, curves, strict=True)]
        yield tuple(curves)
        cuts = [
            (gain, k, place)
            for k, pair in enumerate(zip(weighted, curves, strict=True))
            for gain, place in zip(*_best_cuts(*pair), strict=True)
            if gain > 0
        ]
        counts = [len(curve.knots) for curve in curves]
        room = min(1 + int(_GROWTH * sum(counts)), MOST_KNOTS - max(counts))
        if not (cuts := sorted(cuts, reverse=True)[:room]):
            return
        for k, curve in enumerate(curves):
            # A cut beside a far better one would only chase the error that spreads from there.
            places = [at for gain, owner, at in cuts if owner == k and gain > _RIVAL * cuts[0][0]]
            curves[k] = fitted_curve(weighted[k], np.sort([*curve.knots, *places]))


def even_curves(targets: Sequence[Samples]) -> Iterator[tuple[Curve, ...]]:
    """With evenly spaced knots, which need no storing and no search."""
    pieces = 2
    while pieces < min(MOST_KNOTS, len(targets[0].distinct) // 2):
        knots = np.linspace(targets[0].ends[0], 1, pieces + 1)
        yield tuple(fitted_curve(s.reweighted(fitted_curve(s, knots)), knots) for s in targets)
        pieces += 1 + int(_GROWTH * pieces)


def thinned(samples: Samples, curve: Curve) -> Curve:
    """Without the inner knot that is missed least."""
    knots, values = np.array(curve.knots), np.array(curve.values)
    slopes = np.append(np.array(curve.slopes)[:, 0], curve.end_slopes[1])
    weighted, losses = samples.reweighted(curve), np.zeros(len(knots))
    for first in (1, 2):  # every other knot can be tried at once, since their pieces are apart
        kept = np.ones(len(knots), bool)
        kept[first:-1:2] = False
        coarse = Curve.through(curve.source, knots[kept], values[kept], slopes[kept])
        squares = weighted.weights * (coarse.at(samples.z) - curve.at(samples.z)) ** 2
        by_piece = np.bincount(_pieces(knots, samples.z), squares, len(knots) - 1)
        losses[first:-1:2] = (by_piece[:-1] + by_piece[1:])[first - 1 :: 2]
    return fitted_curve(weighted, np.delete(knots, 1 + losses[1:-1].argmin()))


def _pieces(knots: Floats, z: Floats) -> Ints:
    return np.searchsorted(knots[1:-1], z, side="right")


def _normal_equations(samples: Samples, knots: Floats) -> tuple[Floats, Floats]:
    """For the unknowns y₀, m₀, y₁, m₁ and so on. Each point touches only four of them."""
    widths, piece = np.diff(knots), _pieces(knots, samples.z)
    s = (samples.z - knots[piece]) / widths[piece]
    r = 1 - s
    basis = np.array([(1 + 2 * s) * r * r, s * r * r, (1 + 2 * r) * s * s, -r * s * s])
    weighted = basis * samples.weights
    starts = np.searchsorted(piece, np.arange(len(knots)))
    gram, moments = np.zeros((2 * len(knots),) * 2), np.zeros(2 * len(knots))
    bending = _STIFFNESS * samples.weights.min() * _BENDING
    for k, width in enumerate(widths):
        rows, own = slice(starts[k], starts[k + 1]), slice(2 * k, 2 * k + 4)
        units = np.array([1, width, 1, width])
        gram[own, own] += (weighted[:, rows] @ basis[:, rows].T + bending) * units * units[:, None]
        moments[own] += units * (weighted[:, rows] @ samples.t[rows])
    return gram, moments


def _solved(gram: Floats, moments: Floats, widths: Floats, sign: int) -> Floats:
    """[2, knots]: the values and the slopes of the best curve that has this direction."""
    units = 1 / np.sqrt(gram.diagonal())
    factor = np.linalg.cholesky(gram * units * units[:, None] + 1e-14 * np.eye(len(gram)))
    free = values, slopes = (units * cho_solve((factor, True), units * moments)).reshape(-1, 2).T
    spare = np.diff(values) - widths * (slopes[1:] + slopes[:-1]) / 3
    if (sign * np.r_[slopes, spare]).min() >= 0:
        return free
    wanted = solve_triangular(factor, units * moments, lower=True)
    return sign * _rising(factor.T / units, sign * wanted, widths)


def _rising(root: Floats, wanted: Floats, widths: Floats) -> Floats:
    """[2, knots]: the values and slopes θ of the rising curve with the least |root θ − wanted|."""
    from scipy.optimize import nnls  # slow to import

    count = len(widths) + 1
    own_slopes = np.eye(count, 2 * count - 1)  # the unknowns are the slopes, then the spare rises
    rises = widths[:, None] * (own_slopes[1:] + own_slopes[:-1]) / 3
    rises[:, count:] = np.eye(count - 1)
    heights = np.vstack([np.zeros(2 * count - 1), rises.cumsum(axis=0)])
    design, level = root[:, ::2] @ heights + root[:, 1::2] @ own_slopes, root[:, ::2].sum(axis=1)
    # The first value may have any sign, so it is projected out and found afterwards.
    centred = design - np.outer(level, level @ design / (level @ level))
    norms = np.linalg.norm(centred, axis=0)
    unknowns = nnls(centred / norms, wanted, maxiter=100 * count)[0] / norms
    first = level @ (wanted - design @ unknowns) / (level @ level)
    return np.array([np.append(first, rises @ unknowns).cumsum(), unknowns[:count]])


def _best_cuts(samples: Samples, curve: Curve) -> tuple[Floats, Floats]:
    """Each [pieces]: the most that a new knot would take off the square error, and its place.

    The new knot's value and slope are fitted to the misses, with the piece's ends held.
    """
    knots, distinct, z = np.array(curve.knots), samples.distinct, samples.z
    piece, bounds = _pieces(knots, z), np.searchsorted(distinct, knots).clip(max=len(distinct) - 1)
    places = distinct[(bounds[:-1] + _CUTS[:, None] * np.diff(bounds)).round().astype(int)]
    narrowest = _NARROWEST * samples.rounding(knots)
    offsets = z - places[:, piece]  # [cuts, points]
    sides = np.where(
        offsets < 0, places[:, piece] - knots[piece], knots[piece + 1] - places[:, piece]
    )
    s = np.minimum(np.abs(offsets) / np.maximum(sides, narrowest[piece]), 1)
    bump, tilt = (1 + 2 * s) * (1 - s) ** 2, offsets * (1 - s) ** 2
    cells = piece + len(places.T) * np.arange(len(_CUTS))[:, None]

    def total(values: Floats) -> Floats:
        sums = np.bincount(cells.ravel(), (values * samples.weights).ravel(), places.size)
        return sums.reshape(places.shape).astype(float)

    misses = samples.misses(curve)
    bump_square = total(bump**2) + 1e-300
    overlap = total(bump * tilt) / bump_square
    tilt -= overlap[:, piece] * bump
    gains = total(bump * misses) ** 2 / bump_square
    gains += total(tilt * misses) ** 2 / (total(tilt**2) + 1e-12 * bump_square)
    roomy = np.minimum(places - knots[:-1], knots[1:] - places) > narrowest
    gains *= roomy & (np.diff(bounds) > 2)
    best = gains.argmax(axis=0), np.arange(len(places.T))
    return gains[best], places[best]
