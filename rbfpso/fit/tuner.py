"""Levenberg-Marquardt on all parameters together, with priors set by MacKay's evidence rule."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import BIAS, KINDS, LINEAR, PRODUCT, WEIGHT, Layout
from rbfpso.fit.objective import Objective
from rbfpso.model import Floats

TYPICAL_VARIANCE = np.array([0.5, 1.0, 0.1, 1.0, 0.1, 0.1, 1e3])  # by kind, before any data
_TYPICAL_COUNT = 2.0  # how many parameters' worth of say that has
# The evidence does not know that each node was picked for fitting this noise, so it trusts large
# weights too much.
_WEIGHT_CAUTION = 0.25
_STEPS_PER_PRIOR = 5  # setting the priors anew takes an inverse
_MAX_REFUSALS = 8  # the damping has by then grown 10¹⁰ times or more
_SLACKS = (1e-14, 1e-7, 1e-5, 1e-3, 1.0)  # of the diagonal


@dataclass(frozen=True, eq=False)
class Fit:
    """A tuned draft. The cost is sse + Σ penalties[kind] · θ²."""

    layout: Layout
    theta: Floats
    sse: float
    count: float
    penalties: Floats  # [kinds]: noise variance / prior variance
    curvature: Floats  # JᵀJ
    damping: float

    @cached_property
    def draft(self) -> Draft:
        return self.layout.unpack(self.theta)

    @cached_property
    def root(self) -> Floats:
        """R with RᵀR = (JᵀJ + penalties)⁻¹, the covariance of θ over the noise variance."""
        return self.stiffened_root(0.0)

    def stiffened_root(self, stiffness: float) -> Floats:
        """The root with this much more on every penalty."""
        factor = _cholesky(self.curvature, self.penalties[self.layout.kinds] + stiffness)
        return dtrtri(factor, lower=True)[0]

    @cached_property
    def determined(self) -> Floats:
        """[parameters]: from 0 for one that the prior sets to 1 for one that the data sets."""
        variances = np.einsum("ij,ij->j", self.root, self.root)
        return np.maximum(1 - self.penalties[self.layout.kinds] * variances, 0)

    @cached_property
    def noise_variance(self) -> float:
        return max(self.sse, 1e-30) / self.spare

    @property
    def expected_error(self) -> float:
        """The mean square error on new data, by generalised cross-validation."""
        return self.noise_variance * self.count / self.spare

    @property
    def spare(self) -> float:
        """The residuals' degrees of freedom."""
        return max(self.count - self.determined.sum(), 1.0)

    def evidence_penalties(self) -> Floats:
        """The penalties that make the data most probable, given this fit."""
        kinds = self.layout.kinds
        squares = np.bincount(kinds, self.theta**2, len(KINDS)) + _TYPICAL_COUNT * TYPICAL_VARIANCE
        variances = squares / (np.bincount(kinds, self.determined, len(KINDS)) + _TYPICAL_COUNT)
        if PRODUCT not in kinds:  # the first may be as large as the linear terms
            variances[PRODUCT] = variances[[PRODUCT, LINEAR]].max()
        variances[WEIGHT] *= _WEIGHT_CAUTION
        variances[BIAS] = TYPICAL_VARIANCE[BIAS]
        return self.noise_variance / variances


def tune(
    objective: Objective,
    draft: Draft,
    steps: int,
    earlier: Fit | None = None,
    tolerance: float = 1e-3,
    least_penalties: Floats | float = 0.0,
) -> Fit:
    """Take up to `steps` steps, starting from the priors and damping of an `earlier` fit.

    Stops once a few steps together gain less than `tolerance` of the cost.
    """
    layout = Layout(draft)
    theta = layout.pack(draft)
    trial = objective(layout, theta)
    curvature, descent = trial.normal_equations()
    if earlier is None:
        penalties, damping = trial.sse / objective.count / TYPICAL_VARIANCE, 1e-2 * trial.sse
    else:
        penalties, damping = earlier.evidence_penalties(), earlier.damping
    while True:
        penalties = np.maximum(penalties, least_penalties)
        penalty = penalties[layout.kinds]
        opening = cost = trial.sse + penalty @ theta**2
        damping = min(damping, cost)
        for _ in range(min(steps, _STEPS_PER_PRIOR)):
            pull = descent - penalty * theta
            for refusals in range(_MAX_REFUSALS):
                step = dpotrs(_cholesky(curvature, penalty + damping), pull, lower=True)[0]
                moved = theta + step
                attempt = objective(layout, moved)
                gain = cost - attempt.sse - penalty @ moved**2
                if gain > 0:
                    break
                damping = max(damping, penalty.min()) * 2 ** (refusals + 1.5)
            else:
                break
            # Nielsen's rule: the closer the gain is to the predicted one, the less damping.
            damping *= max(0.25, 1 - (2 * gain / (step @ (pull + damping * step)) - 1) ** 3)
            theta, trial, cost = moved, attempt, cost - gain
            curvature, descent = trial.normal_equations()
        steps -= _STEPS_PER_PRIOR
        fit = Fit(layout, theta, trial.sse, objective.count, penalties, curvature, damping)
        if steps <= 0 or opening - cost <= tolerance * cost:
            return fit
        penalties = fit.evidence_penalties()


def _cholesky(curvature: Floats, diagonal: Floats) -> Floats:
    """The lower factor of curvature + diagonal, with as much more as its rounding calls for."""
    for slack in _SLACKS:
        matrix = curvature.copy()
        matrix.flat[:: len(matrix) + 1] += diagonal + slack * curvature.diagonal()
        factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            break
    return factor
