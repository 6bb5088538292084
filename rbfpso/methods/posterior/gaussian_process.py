"""Gaussian processes on warped columns, one for each particle of a population.

Every column is warped onto ±1 by a logit whose poles are hyperparameters (after Snelson and others,
Warped Gaussian Processes, 2004). With w the warped inputs and t the warped response,

    t = f(w) + noise,    cov(f) = 1 + Σ kᵢ + interaction² (Π (1 + kᵢ) − 1 − Σ kᵢ)

where input i's kernel kᵢ is a sum of Legendre polynomials of shrinking size, plus a stationary
kernel for what they leave. The mean, the variance and the leave-one-out errors are those of
Rasmussen and Williams, Gaussian Processes for Machine Learning, sections 2.2 and 5.4.2.

A particle is one set of hyperparameters. `prior.py` names them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import expit, ndtr

from rbfpso.methods.posterior.prior import Prior, named, sized
from rbfpso.methods.posterior.set_points import SMOOTHED_POINTS
from rbfpso.model import Floats

_DEGREE = 5  # a wiggle follows whatever higher powers would
_RIPPLE = 4.0  # times shorter: without it, a narrow peak or a short wave is taken for noise
_NEAR_POLE = 0.9  # of the way from an end to its pole: from there on, a warp is straight
_LARGEST_WIGGLE = 10.0  # a larger one would only make the covariance singular
_TILTED = 1.2  # a wiggle tilts a little past the ends, so that it is smooth at them
_FAINTEST = -60.0  # the exponent of a correlation: fainter ones are slow to compute
_NO_POLE = 1e3  # spans away
_ROUNDING = 1e-14  # of a covariance's trace: this much more on its diagonal keeps it definite


@dataclass(frozen=True, eq=False)
class Points:
    """Columns scaled to run from 0 to 1. The last is the response, and the others explain it."""

    values: Floats  # [columns, points]
    zeros: Floats  # [columns]: where each column's own zero lies on that scale
    levels: dict[int, Floats]  # of the columns that have too few to show the shape of a curve
    weight: Floats  # [points]
    scatter: float  # the variance of one reading's response, as far as repeats show it
    prior: Prior
    tied: bool  # whether many responses rest at one end, where a pole would make any fit likely

    def first(self, count: int) -> Self:
        return replace(self, values=self.values[:, :count], weight=self.weight[:count])


@dataclass(frozen=True, eq=False)
class Warp:
    """log((s + below) / (1 + above − s)), scaled to take 0 and 1 to ∓1.

    With far poles that is a straight line, with one near pole a logarithm, and with two the logit
    that undoes a divider or a saturation.
    """

    below: Floats  # [particles, 1]
    above: Floats

    @cached_property
    def _middle_and_half(self) -> tuple[Floats, Floats]:
        low, high = np.log(self.below / (1 + self.above)), np.log((1 + self.below) / self.above)
        return (high + low) / 2, (high - low) / 2

    def __call__(self, s: Floats) -> Floats:
        """Near a pole and past it, the warp goes on straight."""
        middle, half = self._middle_and_half
        inside = np.minimum(np.maximum(s, -_NEAR_POLE * self.below), 1 + _NEAR_POLE * self.above)
        logit = np.log((inside + self.below) / (1 + self.above - inside))
        return (logit - middle) / half + (s - inside) * self.slope(inside)

    def slope(self, s: Floats) -> Floats:
        return (1 / (s + self.below) + 1 / (1 + self.above - s)) / self._middle_and_half[1]

    def undo(self, w: Floats) -> Floats:
        middle, half = self._middle_and_half
        return expit(w * half + middle) * (1 + self.below + self.above) - self.below


class Processes:
    """response = f(the other columns) + noise, with all of them warped.

    An input with few levels has only the polynomial through them. Any other would stray.
    """

    def __init__(self, particles: Floats, points: Points) -> None:
        self.points, self.prior = points, points.prior
        self._poles, self._of_inputs, self._shared = named(particles)
        self.warps = [self._warp(column) for column in range(len(points.values))]
        *self.inputs, self._response = map(Warp.__call__, self.warps, points.values)

    def _warp(self, column: int) -> Warp:
        poles, prior, zero = self._poles[column], self.prior, self.points.zeros[column]
        at_zero = (zero < 0) & (poles.kind_below < -prior.unwarped)
        none = np.full_like(poles.kind_below, _NO_POLE)
        if (levels := self.points.levels.get(column)) is not None:
            # Some pole would put any three levels in line, so only a plain logarithm is on offer.
            return Warp(np.where(at_zero & (len(levels) > 2), -zero, none), none)
        below = np.where(
            poles.kind_below > prior.unwarped, sized(prior.pole, poles.distance_below), none
        )
        above = np.where(
            poles.kind_above > prior.unwarped, sized(prior.pole, poles.distance_above), none
        )
        below = np.where(at_zero, -zero, below)
        is_response = column == len(self._of_inputs)
        plain = (self._shared.plain > prior.plain) | (self.points.tied and is_response)
        return Warp(np.where(plain, none, below), np.where(plain, none, above))

    def _powers(self, column: int, w: Floats) -> Floats:
        """[particles, rows, powers]: Legendre polynomials, each at the size that it should have."""
        own = self._of_inputs[column]
        powers = np.arange(len(self.points.levels.get(column, range(_DEGREE + 1))) - 1)
        decay = np.minimum(sized(self.prior.decay, own.decay), 1)
        sizes: Floats = np.power(decay, powers)  # [particles, powers]
        # An exact polynomial stops at some degree, each as likely as another.
        sizes *= (own.exact < 0) | (powers < _DEGREE * ndtr(own.length_or_degree))
        sizes = sized(self.prior.slope, own.slope) * sizes
        return legvander(w, len(powers))[..., 1:] * sizes[:, None]

    def _wiggle(self, column: int, w: Floats) -> Floats:
        """[particles, rows]: its size."""
        own = self._of_inputs[column]
        size = sized(self.prior.slope, own.slope) * sized(self.prior.wiggle, own.wiggle)
        lean = own.tilt * np.clip(w, -_TILTED, _TILTED) - np.abs(own.tilt) / 2
        size = np.minimum(size, _LARGEST_WIGGLE) * np.exp(self.prior.tilt * lean)
        return size * (own.exact < 0) * (column not in self.points.levels)

    def effect(self, column: int, a: Floats, b: Floats) -> Floats:
        """[particles, a, b]: one input's kernel, a polynomial one plus a stationary one."""
        left = self._powers(column, a)
        polynomial = left @ (left if b is a else self._powers(column, b)).mT.copy()
        if column in self.points.levels:
            return polynomial
        variable = self._of_inputs[column].length_or_degree
        length = sized(self.prior.length, variable)
        length /= np.where(variable < self.prior.rippled, _RIPPLE, 1)
        rough = self._shared.rough[:, 0] > 0
        # With r the distance in lengths, a rough particle has the correlation (1 + r + r²/3) e⁻ʳ,
        # and any other has exp(−r²/2). It is worked in place, as this takes most of the time.
        values = (a / length)[:, :, None] - (b / length)[:, None, :]
        distance = np.abs(values[rough])
        values *= -0.5 * values
        values[rough] = -distance
        np.exp(np.maximum(values, _FAINTEST, out=values), out=values)
        values[rough] *= 1 + distance * (1 + distance / 3)
        values *= self._wiggle(column, a)[:, :, None]
        values *= self._wiggle(column, b)[:, None, :]
        values += polynomial
        return values

    def effects(self, inputs: list[Floats]) -> list[Floats]:
        """Between these warped inputs and the points'."""
        return [self.effect(i, w, self.inputs[i]) for i, w in enumerate(inputs)]

    def kernel(self, effects: list[Floats]) -> Floats:
        """The covariance of f. `products` gathers every product of two or more effects."""
        total, products = effects[0], np.zeros(1)
        for effect in effects[1:]:
            products, total = products + (products + total) * effect, total + effect
        interaction = sized(self.prior.interaction, self._shared.interaction[..., None])
        return total + (1 + interaction**2 * products)

    def gain(self, effects: list[Floats], column: int) -> tuple[Floats, Floats]:
        """The kernel is linear in each effect: its value without this one, and its slope."""
        before, after, shape = effects[:column], effects[column + 1 :], effects[column].shape
        without, unit = (self.kernel([*before, np.full(shape, v), *after]) for v in (0.0, 1.0))
        return without, unit - without

    def noise(self, response: Floats) -> Floats:
        """The warped variance of a reading. One part is even before the warp, and one after it."""
        before = sized(self.prior.noise, self._shared.noise_before) ** 2
        after = sized(self.prior.noise, self._shared.noise_after) ** 2
        warp = self.warps[-1]
        if len(self.points.weight) < SMOOTHED_POINTS:
            # So few points cannot correct the prior. If they span decades, a noise that is sized
            # against the span would swamp the smallest, so it is sized against that reading.
            is_logarithm = warp.below == -self.points.zeros[-1]
            before *= np.where(is_logarithm, np.minimum(warp.below, 1), 1) ** 2
        return (before + self.points.scatter) * warp.slope(response) ** 2 + after

    def _covariance(self) -> Floats:
        matrix = self.kernel(self.effects(self.inputs))
        diagonal = np.einsum("pii->pi", matrix)
        diagonal += _ROUNDING * diagonal.sum(axis=1, keepdims=True)
        diagonal += self.noise(self.points.values[-1]) / self.points.weight
        return matrix

    def log_likelihoods(self) -> Floats:
        """[particles, points]: of each unwarped response, given the points before it."""
        (particles, count), warp = self._response.shape, self.warps[-1]
        # With K = L Lᵀ bordered by t, the last row of the factor is L⁻¹ t, so one call gives both.
        # The corner is never used, and is huge only to keep the whole matrix positive definite.
        bordered = np.empty((particles, count + 1, count + 1))
        bordered[:, :-1, :-1], bordered[:, -1, -1] = self._covariance(), 1e30
        bordered[:, -1, :-1] = bordered[:, :-1, -1] = self._response
        factor = np.linalg.cholesky(bordered)
        each = np.log(warp.slope(self.points.values[-1]) / np.einsum("pii->pi", factor)[:, :-1])
        if any(len(levels) == 2 for levels in self.points.levels.values()):
            each[:, :1] -= self.prior.pole_penalty * (np.minimum(warp.below, warp.above) < _NO_POLE)
        return each - factor[:, -1, :-1] ** 2 / 2

    @cached_property
    def _root(self) -> Floats:
        """[particles, points, points]: R, for which K⁻¹ = R Rᵀ."""
        return np.linalg.inv(np.linalg.cholesky(self._covariance())).mT

    @cached_property
    def dual(self) -> Floats:
        """[particles, points, 1]: K⁻¹ t."""
        return self._root @ (self._response[:, None] @ self._root).mT

    def left_out(self) -> Floats:
        """[particles, points]: each unwarped response, less its prediction from the others."""
        warped = self._response - self.dual[..., 0] / np.vecdot(self._root, self._root)
        return self.points.values[-1] - self.warps[-1].undo(warped)

    def predict(self, inputs: list[Floats]) -> Floats:
        """Warped inputs -> [2, particles, rows]: the mean and variance of the warped response."""
        effects, powers = self.effects(inputs), [self._powers(*pair) for pair in enumerate(inputs)]
        own = [
            (np.vecdot(v, v) + self._wiggle(i, inputs[i]) ** 2)[..., None]
            for i, v in enumerate(powers)
        ]
        cross, prior = self.kernel(effects), self.kernel(own)[..., 0]
        variance = np.maximum(prior - np.square(cross @ self._root).sum(axis=2), 1e-15 * prior)
        return np.array([(cross @ self.dual)[..., 0], variance])
