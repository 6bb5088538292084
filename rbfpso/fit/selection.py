"""Orthogonal least squares: choosing columns one at a time, by what each adds to those before.

With w a candidate column made orthogonal to those already chosen, κ = w·w, and t the target, adding
it lowers the squared error by (w·t)² / κ. Gram-Schmidt keeps κ and w·t up to date for every
candidate (Chen, Cowan and Grant, "Orthogonal least squares learning algorithm for radial basis
function networks", 1991). A `Criterion` turns them into each candidate's merit.
"""

from collections.abc import Callable

import numpy as np

from rbfpso.model import Floats, Reals

Criterion = Callable[["ForwardSelection"], Floats]  # [candidates]: positive if worth adding
_TINY = 1e-12


class ForwardSelection:
    """Columns chosen from `pool`, [candidates, rows], to fit t, [rows, targets], beside a bias.

    With w a candidate's column made orthogonal to those chosen, κ = w·w + ridge and w·t are kept
    up to date by one matrix-vector product a step; w itself is formed only for the one chosen.
    The pool is centred in place, and may be float32.
    """

    def __init__(self, pool: Reals, t: Floats, ridge: float, capacity: int) -> None:
        rows = len(t)
        self._pool_means, self._t_mean = pool @ np.full(rows, 1 / rows, pool.dtype), t.mean(axis=0)
        pool -= self._pool_means[:, None]
        self._pool, self._t, self._ridge = pool, t - self._t_mean, ridge
        self.chosen: list[int] = []
        self.kappa = np.vecdot(pool, pool).astype(np.float64) + ridge  # [candidates]
        self.products = (self._t.T.astype(pool.dtype) @ pool.T).astype(np.float64)  # w·t by target
        # The chosen columns are factor·basis, and `projections` is basis·t.
        self._basis = np.empty((capacity, rows))
        self.factor = np.zeros((capacity, capacity))
        self.projections = np.empty((capacity, t.shape[1]))

    def __len__(self) -> int:
        return len(self.chosen)

    def extend(self, criterion: Criterion, least: int, most: int) -> None:
        """Add the best candidates up to `least`, and then up to `most` while any is worth it."""
        for size in range(len(self), most):
            merit = criterion(self)
            merit[self.chosen] = -np.inf
            best = int(merit.argmax())
            if merit[best] <= 0 and size >= least:
                return
            self.add(best)

    def add(self, index: int) -> None:
        k, column = len(self), self._pool[index].astype(np.float64)
        shared = self._basis[:k] @ column
        length = max(column @ column - shared @ shared + self._ridge, _TINY) ** 0.5
        direction = self._basis[k] = (column - shared @ self._basis[:k]) / length
        self.factor[k, :k], self.factor[k, k] = shared, length
        self.projections[k] = direction @ self._t
        overlaps = (self._pool @ direction.astype(self._pool.dtype)).astype(np.float64)
        self.kappa = np.maximum(self.kappa - overlaps * overlaps, self._ridge + _TINY)
        self.products -= self.projections[k, :, None] * overlaps
        self.chosen.append(index)

    def gains(self, regularisers: Floats | float = 0.0) -> Floats:
        """[candidates]: the fall in the regularised error, (κ + λ) g² with g = w·t / (κ + λ)."""
        return (self.products * self.products).sum(axis=0) / (self.kappa + regularisers)

    def leave_one_out_gains(self) -> Floats:
        """[candidates]: the fall in Σ (residual / (1 − leverage))², which needs every w."""
        basis, residuals = self._basis[: len(self)], self.residuals(len(self))
        slack = np.maximum(1 - 1 / len(self._t) - (basis * basis).sum(axis=0), _TINY)
        w = self._pool - (self._pool @ basis.T) @ basis
        new_slack = np.maximum(slack - w * w / self.kappa[:, None], _TINY)
        gains = np.full(len(w), np.sum((residuals / slack) ** 2))
        for residual, products in zip(residuals, self.products, strict=True):
            errors = (residual - (products / self.kappa)[:, None] * w) / new_slack
            gains -= np.vecdot(errors, errors)
        return gains

    def residuals(self, size: int) -> Floats:
        """[targets, rows]: what least squares on the first `size` columns leaves."""
        return self._t.T - self.projections[:size].T @ self._basis[:size]

    def weights(self, regularisers: Floats | float = 0.0) -> Floats:
        """[1 + chosen, targets]: the bias, and then the weight of each chosen column."""
        k = len(self)
        weights = shrunk_weights(self.factor[:k, :k], self.projections[:k], regularisers)
        return np.vstack([self._t_mean - self._pool_means[self.chosen] @ weights, weights])


def shrunk_weights(factor: Floats, projections: Reals, regularisers: Floats | float) -> Floats:
    """[columns, targets], where λ costs the square of each orthogonalised column's weight.

    `factor` is Cholesky's, of the normal equations, and so its squared diagonal is κ.
    """
    kappa = factor.diagonal() ** 2
    shrunk = (kappa / (kappa + regularisers))[:, None] * projections
    return np.linalg.solve(factor.T, shrunk).astype(np.float64, copy=False)


def ridge_factor(gram: Floats, ridge: float) -> Floats:
    """The lower Cholesky factor, with `ridge` on every weight but the first, which is the bias."""
    penalties = np.diag([0.0] + [ridge] * (len(gram) - 1))
    return np.linalg.cholesky(gram + penalties).astype(np.float64, copy=False)
