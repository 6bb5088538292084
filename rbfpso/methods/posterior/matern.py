"""A plain Gaussian process, with a length for each input, fitted by its marginal likelihood.

    k(a, b) = s² ((1 + r + r²/3) e⁻ʳ + 1 + a·b),    r² = Σᵢ ((aᵢ − bᵢ) / lengthᵢ)²

This is the Matérn 5/2 kernel plus a plane, on inputs that span 1. A reading has the noise variance
s² ν / weight. The scale s² has a closed form; the lengths and ν are found by L-BFGS, from the best
of a few starts (Rasmussen and Williams, Gaussian Processes for Machine Learning, section 5.4).
Unlike the sensor's law, it expects no particular shape, so it suits bumps and ripples.
"""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from rbfpso.methods.posterior.smoother import Smoother
from rbfpso.model import Floats

_LENGTHS, _NOISES = (0.003, 30.0), (1e-12, 1.0)  # the bounds of the lengths and of ν
_STARTS = tuple(product((0.03, 0.2, 1.5), (1e-8, 1e-3)))  # each is a length and a ν
_EVALUATIONS, _TOLERANCE = 25, 1e-4  # a small share of the likelihood changes no prediction


def matern_process(x: Floats, y: Floats, weights: Floats) -> Smoother:
    middle, spans, mean = (x.min(axis=0) + x.max(axis=0)) / 2, np.ptp(x, axis=0), y.mean()
    u, t = (x - middle) / spans, (y - mean) / y.std()
    squares, plane = _squared_offsets(u, u), 1 + u @ u.T

    def solved(logs: Floats) -> tuple[float, Floats, Floats, Floats]:
        """Twice the negative log likelihood, K's Cholesky factor, K⁻¹ t and the distances r."""
        r = np.sqrt(squares @ np.exp(-2 * logs[:-1]))
        covariance = _matern(r) + plane + np.diag(np.exp(logs[-1]) / weights + 1e-13 * len(t))
        factor = cho_factor(covariance, lower=True, check_finite=False)
        dual = cho_solve(factor, t, check_finite=False)
        return (
            len(t) * np.log(t @ dual) + 2 * np.log(factor[0].diagonal()).sum(),
            factor[0],
            dual,
            r,
        )

    def cost_and_gradient(logs: Floats) -> tuple[float, Floats]:
        cost, factor, dual, r = solved(logs)
        by_kernel = _inverse(factor) - np.outer(dual, dual) * len(t) / (t @ dual)
        by_square = np.tensordot(by_kernel * (1 + r) * np.exp(-r) / 3, squares, 2)
        by_noise = by_kernel.diagonal() @ (np.exp(logs[-1]) / weights)
        return cost, np.append(by_square * np.exp(-2 * logs[:-1]), by_noise)

    starts = [np.log([length] * len(spans) + [noise]) for length, noise in _STARTS]
    logs = minimize(
        cost_and_gradient,
        min(starts, key=lambda start: solved(start)[0]),
        jac=True,
        method="L-BFGS-B",
        bounds=np.log([_LENGTHS] * len(spans) + [_NOISES]),
        options={"maxfun": _EVALUATIONS, "ftol": _TOLERANCE},
    ).x
    _, factor, dual, _ = solved(logs)

    inverse, scale = _inverse(factor), y.std() * np.sqrt(t @ dual / len(t))

    def kernel(v: Floats) -> Floats:
        return _matern(np.sqrt(_squared_offsets(v, u) @ np.exp(-2 * logs[:-1]))) + 1 + v @ u.T

    def at(rows: Floats) -> Floats:
        return mean + y.std() * (kernel((rows - middle) / spans) @ dual)

    def std(rows: Floats) -> Floats:
        v = (rows - middle) / spans
        explained = np.square(solve_triangular(factor, kernel(v).T, lower=True)).sum(axis=0)
        return scale * np.sqrt(np.maximum(2 + np.vecdot(v, v) - explained, 0))

    return Smoother(at, y.std() * dual / inverse.diagonal(), std)


def _squared_offsets(a: Floats, b: Floats) -> Floats:
    """[rows of a, rows of b, inputs]."""
    return np.square(a[:, None] - b)


def _matern(r: Floats) -> Floats:
    return (1 + r + r * r / 3) * np.exp(-r)


def _inverse(factor: Floats) -> Floats:
    """Of the matrix that has this lower Cholesky factor."""
    lower = np.tril(dpotri(factor, lower=True)[0])
    return lower + np.tril(lower, -1).T
