"""Gaussian processes on warped columns, one for each particle of a population.

Every column is warped onto ±1 by a logit whose poles are hyperparameters (after Snelson and others,
Warped Gaussian Processes, 2004). With w the warped inputs and t the warped response,

    t = f(w) + noise,    cov(f) = 1 + Σ kᵢ + interaction² (Π (1 + kᵢ) − 1 − Σ kᵢ)

where input i's kernel kᵢ is a sum of Legendre polynomials of shrinking size, plus a stationary
kernel for what they leave. The mean, the variance and the leave-one-out errors are those of
Rasmussen and Williams, Gaussian Processes for Machine Learning, sections 2.2 and 5.4.2.

A particle is one set of hyperparameters, [columns, VARIABLES], held as independent standard normal
variables, so that a sampler needs to know nothing of their meaning. A variable that settles an
either-or question does so by its sign, unless the prior gives a threshold. For each column:

    0 to 3    whether its warp has a pole below its range, and how far; the same above
    4 to 9    an input: its slope, its powers' decay, its wiggle's size, its wiggle's length or its
              degree, whether it is an exact polynomial, and its wiggle's tilt
    4 to 8    the response: the interaction, the noise before and after the warp, whether the
              stationary kernel is Matérn 5/2 or Gaussian, and whether any column is warped
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import expit, ndtr

from rbfpso.methods.posterior.set_points import SMOOTHED_POINTS
from rbfpso.model import Floats


@dataclass(frozen=True)
class Prior:
    """What a sensor's law is like, once every column is warped onto ±1.

    A pair is the mean and the deviation of a log.
    """

    slope: tuple[float, float] = (-1.0, 1.5)  # the size of an input's linear effect
    decay: tuple[float, float] = (-2.5, 1.2)  # of each power's effect, against the one before
    wiggle: tuple[float, float] = (-3.0, 3.0)  # of what no power explains, against the slope
    length: tuple[float, float] = (0.3, 0.7)  # over which a wiggle changes
    rippled: float = -1.3  # below this, the length is far shorter still: 1 time in 10
    tilt: float = 1.5  # the deviation of the slope of a wiggle's log size: one end is often special
    interaction: tuple[float, float] = (-0.3, 1.3)  # against the product of the inputs' effects
    noise: tuple[float, float] = (-9.0, 2.5)
    pole: tuple[float, float] = (-1.5, 1.7)  # how far beyond an end a warp is infinite, in spans
    unwarped: float = 0.4  # an end has no pole while its variable is below this: 2 times in 3
    plain: float = 0.3  # above this, no column is warped at all: 2 times in 5
    # A pole of the response bends it between two levels of an input, where no row can object.
    pole_penalty: float = 12.0  # the log likelihood that such a pole must earn


VARIABLES = 10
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
        self._variables = particles.transpose(1, 2, 0)[..., None]  # [columns, each, particles, 1]
        self.warps = [self._warp(column) for column in range(len(points.values))]
        *self.inputs, self._response = map(Warp.__call__, self.warps, points.values)

    def _warp(self, column: int) -> Warp:
        has_below, below, has_above, above = self._variables[column, :4]
        zero, none = self.points.zeros[column], np.full_like(below, _NO_POLE)
        if (levels := self.points.levels.get(column)) is not None:
            # Some pole would put any three levels in line, so only a plain log is on offer.
            logged = (zero < 0 and len(levels) > 2) & (has_below < -self.prior.unwarped)
            return Warp(np.where(logged, -zero, none), none)
        below, above = _sized(self.prior.pole, below), _sized(self.prior.pole, above)
        if zero < 0:  # half of a positive column's poles are at its zero, as for a plain logarithm
            below, has_below = np.where(has_below < 0, -zero, below), np.abs(has_below)
        tied = self.points.tied and column == len(self.points.zeros) - 1
        least = np.where(
            tied | (self._variables[-1, 8] > self.prior.plain), np.inf, self.prior.unwarped
        )
        return Warp(
            np.where(has_below > least, below, none), np.where(has_above > least, above, none)
        )

    def _powers(self, column: int, w: Floats) -> Floats:
        """[particles, rows, powers]: Legendre polynomials, each at the size that it should have."""
        slope, decay, _, last, exact, _ = self._variables[column, 4:, ..., None]
        degree = len(self.points.levels.get(column, range(_DEGREE + 1))) - 1
        sizes = np.minimum(_sized(self.prior.decay, decay), 1) ** np.arange(degree)
        # An exact polynomial stops at some degree, each as likely as another.
        sizes *= (exact < 0) | (np.arange(degree) < _DEGREE * ndtr(last))
        return legvander(w, degree)[..., 1:] * (_sized(self.prior.slope, slope) * sizes)

    def _wiggle(self, column: int, w: Floats) -> Floats:
        """[particles, rows]: its size."""
        slope, _, wiggle, _, exact, tilt = self._variables[column, 4:]
        size = _sized(self.prior.slope, slope) * _sized(self.prior.wiggle, wiggle)
        lean = tilt * np.clip(w, -_TILTED, _TILTED) - np.abs(tilt) / 2
        size = np.minimum(size, _LARGEST_WIGGLE) * np.exp(self.prior.tilt * lean)
        return size * (exact < 0) * (column not in self.points.levels)

    def effect(self, column: int, a: Floats, b: Floats) -> Floats:
        """[particles, a, b]: one input's kernel, a polynomial one plus a stationary one."""
        left = self._powers(column, a)
        polynomial = left @ (left if b is a else self._powers(column, b)).mT.copy()
        if column in self.points.levels:
            return polynomial
        variable = self._variables[column, 7]
        length = _sized(self.prior.length, variable)
        length /= np.where(variable < self.prior.rippled, _RIPPLE, 1)
        rough = self._variables[-1, 7, :, 0] > 0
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
        total, products = effects[0], np.zeros(1)
        for effect in effects[1:]:
            products, total = products + (products + total) * effect, total + effect
        interaction = _sized(self.prior.interaction, self._variables[-1, 4, :, None])
        return total + (1 + interaction**2 * products)

    def gain(self, effects: list[Floats], column: int) -> tuple[Floats, Floats]:
        """The kernel is linear in each effect: its value without this one, and its slope."""
        before, after, shape = effects[:column], effects[column + 1 :], effects[column].shape
        without, unit = (self.kernel([*before, np.full(shape, v), *after]) for v in (0.0, 1.0))
        return without, unit - without

    def noise(self, response: Floats) -> Floats:
        """The warped variance of a reading. One part is even before the warp, and one after it."""
        before, after = _sized(self.prior.noise, self._variables[-1, 5:7]) ** 2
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
        bordered = np.empty((particles, count + 1, count + 1))  # its factor's last row is L⁻¹ t
        bordered[:, :-1, :-1], bordered[:, -1, -1] = self._covariance(), 1e30
        bordered[:, -1, :-1] = bordered[:, :-1, -1] = self._response
        factor = np.linalg.cholesky(bordered)
        each = np.log(warp.slope(self.points.values[-1]) / np.einsum("pii->pi", factor)[:, :-1])
        if any(len(levels) == 2 for levels in self.points.levels.values()):
            each[:, :1] -= self.prior.pole_penalty * (np.minimum(warp.below, warp.above) < _NO_POLE)
        return each - factor[:, -1, :-1] ** 2 / 2

    @cached_property
    def _root(self) -> Floats:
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


def _sized(prior: tuple[float, float], variable: Floats) -> Floats:
    return np.exp(prior[0] + prior[1] * variable)
