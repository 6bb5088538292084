"""A quick first fit to one target, which a few gross errors cannot bend.

It is a polynomial in the inputs, fitted by iteratively reweighted least squares under the
heavy-tailed likelihood of `rbfpso.model.likelihood`. Each row is judged by a fit that has not seen
it. With φᵢ the monomials at row i, wᵢ its weight, rᵢ its residual and G = Σ wᵢ φᵢ φᵢᵀ,

    qᵢ = φᵢᵀ G⁻¹ φᵢ,    left-out residual = rᵢ / (1 − wᵢ qᵢ),

and that residual's variance is the noise's times 1 + qᵢ / (1 − wᵢ qᵢ) (Cook and Weisberg, Residuals
and Influence in Regression, 1982, section 2.2). The degree is the one whose left-out residuals are
most likely. Inputs x are [rows, inputs]; all else is [rows].
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from rbfpso.fit.polynomial import Basis
from rbfpso.fit.repeats import sampled
from rbfpso.model import Floats, Reals
from rbfpso.model.likelihood import fitting_weights, log_density, robust_scale

_FITTED_ROWS = 2000  # more would only take longer
_ROWS_PER_TERM = 2  # with fewer, the residuals could not show the noise
_STEPS = 4  # of reweighting at each degree, which starts from the weights of the degree before
_RIDGE = 1e-14  # of the trace: only enough to survive inputs that move together


@dataclass(frozen=True, eq=False)
class Pilot:
    residuals: Floats  # each of a fit without its own row
    inflation: Floats  # the residual's standard deviation over the noise's
    noise: float  # the standard deviation of a sound row, with whatever the polynomial misses
    freedom: int  # the fitted rows less the terms
    basis: Basis
    coefficients: Floats  # [terms]

    def __call__(self, x: Floats) -> Floats:
        return self.basis.evaluated(self.coefficients, x)

    @property
    def log_likelihood(self) -> float:
        """The mean over the rows."""
        return float(log_density(self.residuals, self.noise * self.inflation).mean())


def pilot(x: Floats, y: Floats, least_noise: float) -> Pilot:
    """Errors smaller than `least_noise` are not worth a higher degree."""
    fitted, middle = sampled(np.arange(len(x)), _FITTED_ROWS), np.median(y)
    basis = Basis.of(x, len(fitted) // _ROWS_PER_TERM)
    degrees = _by_degree(basis, x[fitted], y[fitted] - middle, least_noise)
    best = max(degrees, key=lambda each: each.log_likelihood)
    best.coefficients[0] += middle
    if len(fitted) == len(x):
        return best
    residuals, inflation = y - best(x), np.ones(len(x))
    residuals[fitted], inflation[fitted] = best.residuals, best.inflation
    return replace(best, residuals=residuals, inflation=inflation)


def _by_degree(basis: Basis, x: Floats, y: Floats, least_noise: float) -> Iterator[Pilot]:
    """A fit of each degree that the basis holds."""
    monomials, weights = basis(x), fitting_weights(y, max(robust_scale(y), least_noise))
    for terms in (basis.ends + 1).tolist():
        lower = replace(basis, monomials=basis.monomials[:terms])
        for _ in range(_STEPS):
            fit = _weighted_fit(lower, monomials[:terms], y, weights, least_noise)
            weights = fitting_weights(fit.residuals, fit.noise * fit.inflation)
        yield fit


def _weighted_fit(
    basis: Basis, monomials: Reals, y: Floats, weights: Floats, least_noise: float
) -> Pilot:
    gram = monomials * weights @ monomials.T
    factor = np.linalg.cholesky(gram + _RIDGE * gram.trace() * np.eye(len(gram)))
    whitened = solve_triangular(factor, monomials, lower=True, check_finite=False)
    projections = whitened @ (weights * y)
    variances = np.einsum("ij,ij->j", whitened, whitened)  # q
    unexplained = np.maximum(1 - weights * variances, 1e-12)
    residuals = (y - projections @ whitened) / unexplained
    inflation = np.sqrt(1 + variances / unexplained)
    noise = max(robust_scale(residuals / inflation), least_noise)
    coefficients = solve_triangular(factor.T, projections, check_finite=False)
    return Pilot(residuals, inflation, noise, len(y) - len(gram), basis, coefficients)
