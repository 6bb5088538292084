"""A Gaussian process that is periodic in its angles: a Fourier series with a learned spectrum.

With θ each of the angles in turn, and μ a few monomials of the other inputs,

    y = Σ_μ μ · (c_μ + Σ_θ Σ_k (a_μθk cos kθ + b_μθk sin kθ)) + noise of variance σ² / weight.

Every coefficient has a Gaussian prior about 0. A cosine and its sine share one variance, so the fit
does not depend on where an angle's zero lies. That variance has two parts:

    an envelope   A · k^−p · exp(−λ k) · ρ^(degree of μ), for a smooth shape such as a cam's;
    a line        of its own for the few orders that stand out, such as a motor's cogging.

A, p, λ, ρ, σ² and the lines maximise the marginal likelihood (Rasmussen and Williams, Gaussian
Processes for Machine Learning, section 5.4). Lines are added one at a time, by the test of Tipping
and Faul, "Fast marginal likelihood maximisation for sparse Bayesian models" (2003). The envelope
runs past the highest order that the points can resolve, which is what tells the error between them.

At N evenly spaced angles, the orders k and N − k take the same values, and differ only in between.
A line is fitted at the lower order. If the two are close, `aliases` adds the chance of the other.

Angles are [angles, rows] in radians, and the other inputs [inputs, rows], scaled to about ±1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import expit

from rbfpso.methods.angles.winding import distinct_angles
from rbfpso.model import Floats, Ints, Monomial
from rbfpso.model.tail import monomial_values

_MOST_COLUMNS = 260  # each step of the search for the spectrum costs the cube of this
_MOST_MONOMIALS, _MOST_DEGREE = 6, 3  # each monomial needs a curve of its own on the chip
_HIGHEST_ORDER = 512  # a stepper's ripple is of order 200
_MOST_LINES = 12  # more orders than this that stand out are an envelope
_SEARCH_ROWS = 4096  # are enough to show the strongest high orders
_POINTS_A_CYCLE = 3  # with fewer, a line is too near its alias for either to be presumed

# The settings of a spectrum, for a target of variance 1, are ln σ², ln A, p, λ and −ln ρ. Each has
# a weak Gaussian prior, which decides only where a handful of points cannot. It expects noise of a
# twentieth of the signal, amplitudes that fall as k^−1.5, and monomials that only correct the rest.
_PRIOR_MEAN, _PRIOR_DEVIATION = np.array([-6.0, 0.0, 3.0, 0.0, 2.0]), 4.0
_SETTINGS = len(_PRIOR_MEAN)
_LEAST_LOG_VARIANCE = -22.0  # a deviation of 2e-5, which is about what float32 resolves
_VARIANCE_RANGE, _DECAY_RANGE = (_LEAST_LOG_VARIANCE, -_LEAST_LOG_VARIANCE), (0, None)


@dataclass(frozen=True)
class Harmonic:
    """A monomial times the cosine and the sine of `order` times an angle; at order 0, just it."""

    monomial: Monomial
    angle: int
    order: int


@dataclass(frozen=True, eq=False)
class FourierBasis:
    """Two columns for each harmonic. At order 0 the second is all zeros."""

    harmonics: tuple[Harmonic, ...]
    points: int  # distinct angles. Beyond half this order, a line would look like a lower one

    @classmethod
    def of(cls, angles: Floats, others: Floats, y: Floats) -> Self:
        """As many low orders as there is room for, and the high ones that stand out in y."""
        monomials = _monomials(others)
        points = min(distinct_angles(angle / (2 * np.pi)) for angle in angles)
        highest_line = min(points // 2, _HIGHEST_ORDER)
        # The constant monomial gets half of the room, since the others only correct it.
        room = _MOST_COLUMNS // (4 * len(angles))
        most = min(2 * points, room)
        most_of_others = min(most, room // max(len(monomials) - 1, 1))
        harmonics = [Harmonic(monomial, 0, 0) for monomial in monomials]
        for angle in range(len(angles)):
            strong = _strongest_orders(angles[angle], y, highest_line)
            for monomial in monomials:
                low = range(1, 1 + (most_of_others if monomial else most))
                harmonics += [Harmonic(monomial, angle, k) for k in sorted({*low, *strong})]
        return cls(tuple(harmonics), points)

    @cached_property
    def orders(self) -> Ints:
        return np.array([harmonic.order for harmonic in self.harmonics])

    @cached_property
    def envelope(self) -> Floats:
        """[harmonics, 4]: times ln A, p, λ and −ln ρ, this gives the envelope's logarithm."""
        degrees = np.array([len(harmonic.monomial) for harmonic in self.harmonics])
        k, ones = np.maximum(self.orders, 1), np.ones(len(degrees))
        periodic = np.array([ones, -np.log(k), 1 - k, -degrees]) * (self.orders > 0)
        return np.asarray(periodic.T)  # so a monomial alone has the variance of the target

    def columns(self, angles: Floats, others: Floats) -> Floats:
        """[rows, 2 · harmonics]."""
        factors = monomial_values(tuple(each.monomial for each in self.harmonics), others)
        phases = self.orders[:, None] * angles[[each.angle for each in self.harmonics]]
        pairs = np.stack([factors * np.cos(phases), factors * np.sin(phases)], axis=1)
        return np.asarray(pairs.reshape(-1, angles.shape[1]).T, float)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """`settings` are the five of `_PRIOR_MEAN`, then the logarithm of each line's variance."""

    basis: FourierBasis
    settings: Floats
    lines: tuple[int, ...] = ()  # places among the harmonics
    cost: float = math.inf  # minus the logarithm of its posterior probability, but for a constant

    @property
    def noise_variance(self) -> float:
        return math.exp(self.settings[0])

    def widening(self, rows: int) -> float:
        """How much wider the posterior really is, since these same rows chose the spectrum.

        As for a residual variance, the rows are counted less what was fitted to them: the
        settings, and each line's order and size.
        """
        freedom = rows - _SETTINGS - 2 * len(self.lines)
        return math.sqrt(rows / max(freedom, rows / 4))

    @cached_property
    def envelope(self) -> Floats:
        """[harmonics]: the variance of each coefficient, without the lines."""
        return np.exp(self.basis.envelope @ self.settings[1:_SETTINGS]) + 1e-35

    @cached_property
    def variances(self) -> Floats:
        """[harmonics]: the prior variance of each coefficient."""
        variances = self.envelope.copy()
        variances[list(self.lines)] += np.exp(self.settings[_SETTINGS:])
        return variances


@dataclass(frozen=True, eq=False)
class FourierPosterior:
    """The coefficients given the rows: a Gaussian, whose covariance is root · rootᵀ."""

    spectrum: Spectrum
    mean: Floats  # [columns]
    root: Floats  # [columns, columns]
    left_out_residuals: Floats  # [rows]: of each row, from a fit without it
    left_out_deviations: Floats  # [rows]: what those are expected to be

    @classmethod
    def of(cls, spectrum: Spectrum, columns: Floats, y: Floats, weights: Floats) -> Self:
        """By a singular value decomposition, which stays exact when there is next to no noise."""
        prior = np.sqrt(spectrum.variances).repeat(2)
        noise = np.sqrt(spectrum.noise_variance / weights)
        whitened = columns * prior / noise[:, None]
        left, singular, right = np.linalg.svd(whitened, full_matrices=len(y) < len(prior))
        shrinkage = 1 / (1 + singular**2)
        projected = left.T @ (y / noise)
        mean = prior * (right[: len(singular)].T @ (singular * shrinkage * projected))
        spread = np.sqrt(np.append(shrinkage, np.ones(len(prior) - len(singular))))
        root = prior[:, None] * right.T * spread
        # One minus each row's leverage, and its residual in units of its noise.
        freedom = left**2 @ shrinkage
        residuals = left @ (shrinkage * projected)
        if len(y) > len(singular):
            freedom += np.maximum(1 - (left**2).sum(axis=1), 0)
            residuals += y / noise - left @ projected
        return cls(spectrum, mean, root, noise * residuals / freedom, noise / np.sqrt(freedom))

    def model_variance(self, columns: Floats) -> Floats:
        """[rows]: of the function's value, without the noise of a reading."""
        return ((columns @ self.root) ** 2).sum(axis=1)


def likeliest_spectrum(
    basis: FourierBasis, columns: Floats, y: Floats, weights: Floats
) -> Spectrum:
    """The better of two searches: an envelope can hide lines, and lines can imitate an envelope."""
    evidence = _Evidence(columns * np.sqrt(weights)[:, None], y * np.sqrt(weights))
    smooth = evidence.with_lines(evidence.tuned(Spectrum(basis, _PRIOR_MEAN)))
    noise_alone = _PRIOR_MEAN.copy()
    noise_alone[:2] = 0.0, _LEAST_LOG_VARIANCE
    sparse = evidence.with_lines(Spectrum(basis, noise_alone))
    # At its least, the envelope has no slope by which to come back. So it is offered again.
    revived = sparse.settings.copy()
    revived[1] = sparse.settings[0]
    rivals = smooth, sparse, evidence.tuned(replace(sparse, settings=revived))
    return min(rivals, key=lambda spectrum: spectrum.cost)


def aliases(
    posterior: FourierPosterior, angles: Floats, others: Floats, weights: Floats
) -> Callable[[Floats, Floats], Floats]:
    """The variance that is added because a line may be the alias of a higher order.

    The arguments are the fitted rows, and the result takes other angles and inputs. A line with
    few points to a cycle is as likely beforehand as its mirror order, N − k. The best wave of that
    order misses the line by d at the rows, which makes the odds for it exp(−|d|² / 2σ²). So they
    are even where the angles are evenly spaced, and one reading in between can settle them.
    """
    spectrum, roots = posterior.spectrum, np.sqrt(weights)
    points, rivals = spectrum.basis.points, []
    for place in spectrum.lines:
        line = spectrum.basis.harmonics[place]
        if _POINTS_A_CYCLE * line.order > points > 2 * line.order:
            pair = FourierBasis((line, replace(line, order=points - line.order)), points)
            own, mirror = np.hsplit(pair.columns(angles, others) * roots[:, None], 2)
            coefficients = posterior.mean.reshape(-1, 2)[place]
            imitation = np.linalg.lstsq(mirror, own @ coefficients)[0]
            misses = own @ coefficients - mirror @ imitation
            chance = expit(-(misses @ misses) / (2 * spectrum.noise_variance))
            rivals.append((pair, np.append(coefficients, -imitation), chance))

    def variance(angles: Floats, others: Floats) -> Floats:
        total = np.zeros(angles.shape[1])
        for pair, difference, chance in rivals:
            total += chance * (pair.columns(angles, others) @ difference) ** 2
        return total

    return variance


def seam(turns: Floats, sawtooth: Floats, y: Floats) -> tuple[float, float]:
    """The weight of `sawtooth` beside a periodic function of `turns`, and its standard deviation.

    Both are in standard deviations of y. A y that is periodic needs no weight on it.
    """
    t, weights = (y - y.mean()) / y.std(), np.ones(len(y))
    angles, others = 2 * np.pi * turns[None], (sawtooth - sawtooth.mean())[None]
    basis = FourierBasis.of(angles, others[:0], t)
    basis = replace(basis, harmonics=(*basis.harmonics, Harmonic((0,), 0, 0)))
    columns = basis.columns(angles, others)
    spectrum = likeliest_spectrum(basis, columns, t, weights)
    posterior = FourierPosterior.of(spectrum, columns, t, weights)
    return float(posterior.mean[-2]), float(np.linalg.norm(posterior.root[-2]))


class _Evidence:
    """The marginal likelihood of one target. With C = Φ V Φᵀ + σ² I, it costs

        ½ (yᵀ C⁻¹ y + ln |C|).

    Many rows are first rotated into as many as there are columns, and a remainder of pure noise.
    """

    def __init__(self, columns: Floats, y: Floats) -> None:
        self._noise_rows, self._noise_squares = max(len(y) - columns.shape[1], 0), 0.0
        if self._noise_rows:
            triangle = np.asarray(np.linalg.qr(np.column_stack([columns, y]), mode="r"))
            columns, y = triangle[:-1, :-1], triangle[:-1, -1]
            self._noise_squares = float(triangle[-1, -1] ** 2)
        self._columns, self._y = columns, y

    def tuned(self, spectrum: Spectrum) -> Spectrum:
        def cost_and_gradient(settings: Floats) -> tuple[float, Floats]:
            return self._cost(replace(spectrum, settings=settings))

        bounds = [_VARIANCE_RANGE, _VARIANCE_RANGE, _DECAY_RANGE, _DECAY_RANGE, _DECAY_RANGE]
        bounds += [_VARIANCE_RANGE] * len(spectrum.lines)
        found = minimize(
            cost_and_gradient,
            spectrum.settings,
            jac=True,
            bounds=bounds,
            options={"maxiter": 40, "gtol": 0.02},
        )
        # A line is the best of many orders, so it must explain more than the luckiest would.
        price = math.log(len(spectrum.basis.harmonics)) + 1
        return replace(spectrum, settings=found.x, cost=found.fun + price * len(spectrum.lines))

    def with_lines(self, spectrum: Spectrum) -> Spectrum:
        """With the most promising line added for as long as that lowers the cost."""
        best, basis = spectrum, spectrum.basis
        while len(spectrum.lines) < _MOST_LINES:
            _, _, seen, expected = self._solved(spectrum)
            surprise = seen / expected * (2 * basis.orders <= basis.points)
            surprise[list(spectrum.lines)] = 0
            if surprise[k := int(surprise.argmax())] <= 1:
                break
            variance = np.clip(np.log(2 * (surprise[k] - 1) / expected[k]), *_VARIANCE_RANGE)
            settings = np.append(spectrum.settings, variance)
            spectrum = self.tuned(Spectrum(basis, settings, (*spectrum.lines, k)))
            # Of several equal lines, the first explains little, so two that fail are forgiven.
            if spectrum.cost < best.cost:
                best = spectrum
            elif len(spectrum.lines) > len(best.lines) + 2:
                break
        return best

    def _cost(self, spectrum: Spectrum) -> tuple[float, Floats]:
        """With the settings' priors, and its gradient with respect to the settings."""
        cost, by_noise, seen, expected = self._solved(spectrum)
        by_variance = (expected - seen) / 2
        noise = spectrum.noise_variance
        cost += (self._noise_squares / noise + self._noise_rows * math.log(noise)) / 2
        by_log_noise = by_noise * noise + (self._noise_rows - self._noise_squares / noise) / 2
        by_envelope = (by_variance * spectrum.envelope) @ spectrum.basis.envelope
        by_lines = by_variance[list(spectrum.lines)] * np.exp(spectrum.settings[_SETTINGS:])
        from_prior = (spectrum.settings[:_SETTINGS] - _PRIOR_MEAN) / _PRIOR_DEVIATION
        gradient = np.append(by_log_noise, by_envelope) + from_prior / _PRIOR_DEVIATION
        return cost + from_prior @ from_prior / 2, np.append(gradient, by_lines)

    def _solved(self, spectrum: Spectrum) -> tuple[float, float, Floats, Floats]:
        """The cost and its slope with σ². Then, by harmonic, |Φᵀ C⁻¹ y|² and its expected value."""
        covariance = self._columns * spectrum.variances.repeat(2) @ self._columns.T
        rounding = 1e-14 * np.trace(covariance)  # keeps the factorisation possible
        covariance[np.diag_indices(len(self._y))] += spectrum.noise_variance + rounding
        factor = cho_factor(covariance, check_finite=False)
        inverse = cho_solve(factor, np.eye(len(self._y)), check_finite=False)
        alpha = inverse @ self._y
        cost = float(self._y @ alpha / 2 + np.log(np.diag(factor[0])).sum())
        seen = ((alpha @ self._columns) ** 2).reshape(-1, 2).sum(axis=1)
        expected = (inverse @ self._columns * self._columns).sum(axis=0).reshape(-1, 2).sum(axis=1)
        return cost, float(np.trace(inverse) - alpha @ alpha) / 2, seen, expected + 1e-300


def _monomials(others: Floats) -> list[Monomial]:
    """Every monomial up to the highest degree that leaves few, and that the inputs' levels show."""
    levels = [len(np.unique(values.round(1))) for values in others]
    monomials: list[Monomial] = [()]
    for degree in range(1, _MOST_DEGREE + 1):
        drawn = combinations_with_replacement(range(len(others)), degree)
        more = [each for each in drawn if all(each.count(i) < levels[i] for i in each)]
        if degree > 1 and len(monomials) + len(more) > _MOST_MONOMIALS:
            break
        monomials += more
    return monomials


def _strongest_orders(angle: Floats, y: Floats, highest: int) -> list[int]:
    """The peaks of the periodogram, each taken out of y before the next is looked for."""
    step = 1 + len(y) // _SEARCH_ROWS
    angle, left = angle[::step], y[::step] - y.mean()
    waves = np.exp(1j * np.arange(1, highest + 1)[:, None] * angle)
    orders: list[int] = []
    while len(orders) < min(highest, _MOST_LINES):
        strength = np.abs(waves @ left)
        strength[orders] = -1
        orders.append(int(strength.argmax()))
        columns = np.vstack([waves[orders].real, waves[orders].imag]).T
        left = left - columns @ np.linalg.lstsq(columns, left)[0]
    return [order + 1 for order in orders]
