"""Finding the few rows that no smooth model should follow: glitches, typing errors, spikes."""

import numpy as np

from rbfpso.design.auto.neighbours import nearest
from rbfpso.design.auto.objective import RowErrors
from rbfpso.design.auto.tuner import Fit
from rbfpso.network import Flags

_CUTOFF = 6.0  # in standard deviations
_NEIGHBOURS = 4
_REFERENCE_ROWS = 8192
_LEAST_MISS = 1e-3  # of the target's spread: a smaller miss harms nothing


def wild_rows(fit: Fit, rows: RowErrors) -> Flags:
    """[rows]: those that the fit misses by far more than it misses the rest, or their neighbours.

    A peak or a noisy region shows in neighbouring rows too, so it is left to be fitted.
    """
    misses = np.abs(rows.residuals(fit.layout, fit.theta))
    spread = np.quantile(misses, 0.85, axis=1, keepdims=True, method="lower") / 1.44
    # A fit with few rows to spare has residuals much smaller than its errors.
    spread *= np.sqrt(fit.noise_variance * fit.count / max(fit.sse, 1e-300))
    misses = (misses / np.maximum(spread, _LEAST_MISS / _CUTOFF)).max(axis=0)
    suspects = np.flatnonzero(misses > _CUTOFF)
    wild = np.zeros(len(rows), bool)
    if not len(suspects):
        return wild
    if rows.trust is not None:
        # A row that the fit did not see is also missed by the fit's own uncertainty there.
        run = fit.layout.forward(fit.theta, rows.u[:, suspects])
        leverage = (
            (fit.root[:, fit.layout.places[0]] @ fit.layout.jacobian(fit.theta, run, 0)) ** 2
        ).sum(axis=0)
        doubt = np.sqrt(1 + leverage * (rows.trust[suspects] == 0))
    else:
        doubt = 1.0
    reference = np.arange(0, len(rows), -(-len(rows) // _REFERENCE_ROWS))
    around = reference[nearest(rows.u[:, suspects], rows.u[:, reference], _NEIGHBOURS + 1)]
    for _ in range(2):  # the second time, wild rows no longer vouch for each other
        support = np.where(wild[around] | (around == suspects[:, None]), 0, misses[around])
        local = np.sort(support, axis=1)[:, -2]
        wild[suspects] = misses[suspects] > _CUTOFF * np.maximum(local * 0.6, doubt)
    return wild
