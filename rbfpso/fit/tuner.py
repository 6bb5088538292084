"""Tuning all of a draft's parameters together: Levenberg-Marquardt under Gaussian priors.

With θ the parameters, r(θ) the n residuals of an objective and J = −∂r/∂θ, the cost is

    C(θ) = r·r + θᵀ Λ θ,

where the diagonal Λ has one penalty λₖ = σ² / τₖ² for each kind k of parameter: the noise's
variance over that kind's prior variance. A step δ, with damping μ, solves

    (JᵀJ + Λ + μ I) δ = Jᵀr − Λ θ.

The damping follows Nielsen ("Damping parameter in Marquardt's method", 1999). Every few steps the
penalties are estimated again by MacKay's evidence rule ("Bayesian interpolation", 1992):

    γᵢ = 1 − λᵢ [(JᵀJ + Λ)⁻¹]ᵢᵢ,    σ² = r·r / (n − Σ γᵢ),    τₖ² = Σ θᵢ² / Σ γᵢ  over kind k,

where γᵢ is how far the data, and not the prior, determine parameter i.
"""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from rbfpso.fit.draft import Draft
from rbfpso.fit.layout import BIAS, KINDS, LINEAR, PRODUCT, WEIGHT, Layout
from rbfpso.fit.objective import Objective
from rbfpso.model import Floats

# τ² of each kind before any data, in the order of `KINDS` and for standardised columns. The last is
# the bias, which is left all but free.
TYPICAL_VARIANCE = np.array([0.5, 1.0, 0.1, 1.0, 0.1, 0.1, 1e3])
_TYPICAL_COUNT = 2.0  # how many parameters' worth of say that has
# The evidence does not know that each node was picked for fitting this noise, so it trusts large
# weights too much.
_WEIGHT_CAUTION = 0.25
FIRST_DAMPING = 1e-2  # of the sum of squares
_STEPS_PER_PRIOR = 5  # estimating the penalties takes an inverse, so it is not done at every step
_MAX_REFUSALS = 8  # the damping has by then grown 10¹⁰ times or more
_JITTERS = (1e-14, 1e-7, 1e-5, 1e-3, 1.0)  # of the diagonal: from float64's rounding upwards


class Stop(Enum):
    """Why tuning ended."""

    CONVERGED = "the last steps gained next to nothing"
    NO_DESCENT = "no step, however short, lowered the cost"
    STEP_LIMIT = "it had taken all the steps that it was allowed"


@dataclass(frozen=True, eq=False)
class Fit:
    """A tuned draft, with what the next change to it needs to know."""

    layout: Layout
    theta: Floats  # [parameters]
    sse: float  # r·r
    count: float  # n, the number of independent residuals
    penalties: Floats  # [kinds]: λ
    curvature: Floats  # [parameters, parameters]: JᵀJ
    damping: float  # μ
    stop: Stop = Stop.STEP_LIMIT

    @cached_property
    def draft(self) -> Draft:
        return self.layout.unpack(self.theta)

    def covariance_root(self, damping: float = 0.0) -> Floats:
        """R with RᵀR = (JᵀJ + Λ + damping I)⁻¹. Undamped, that is θ's covariance over σ²."""
        factor = _cholesky(self.curvature, self.penalties[self.layout.kinds] + damping)
        return dtrtri(factor, lower=True)[0]

    @cached_property
    def determined(self) -> Floats:
        """[parameters]: γ, from 0 for one that the prior sets to 1 for one that the data set."""
        root = self.covariance_root()
        variances = np.einsum("ij,ij->j", root, root)
        return np.maximum(1 - self.penalties[self.layout.kinds] * variances, 0)

    @property
    def freedom(self) -> float:
        """The residuals' degrees of freedom, n − Σ γ."""
        return max(self.count - self.determined.sum(), 1.0)

    @cached_property
    def noise_variance(self) -> float:
        return max(self.sse, 1e-30) / self.freedom

    @property
    def expected_error(self) -> float:
        """The mean square error on new data, by generalised cross-validation."""
        return self.noise_variance * self.count / self.freedom

    def evidence_penalties(self) -> Floats:
        """[kinds]: the penalties that make the data most probable, given this fit."""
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
    """Take up to `steps` steps, starting from the priors and the damping of an `earlier` fit.

    It has converged once a few steps together gain less than `tolerance` of the cost.
    """
    layout = Layout(draft)
    theta = layout.pack(draft)
    current = objective(layout, theta)
    curvature, descent = current.normal_equations()
    if earlier is None:
        penalties = current.sse / objective.count / TYPICAL_VARIANCE
        damping = FIRST_DAMPING * current.sse
    else:
        penalties, damping = earlier.evidence_penalties(), earlier.damping
    while True:
        penalties = np.maximum(penalties, least_penalties)
        penalty = penalties[layout.kinds]
        opening_cost = cost = current.sse + penalty @ theta**2
        damping, stuck = min(damping, cost), False
        for _ in range(min(steps, _STEPS_PER_PRIOR)):
            downhill = descent - penalty * theta  # minus half the cost's gradient
            for refusals in range(_MAX_REFUSALS):
                step = dpotrs(_cholesky(curvature, penalty + damping), downhill, lower=True)[0]
                moved = theta + step
                attempt = objective(layout, moved)
                gain = cost - attempt.sse - penalty @ moved**2
                if gain > 0:
                    break
                damping = max(damping, penalty.min()) * 2 ** (refusals + 1.5)
            else:
                stuck = True
                break
            # Nielsen's rule: the closer the gain is to the predicted one, the less damping. It may
            # fall to a quarter here, where he has a third, since a search gives a fit few steps.
            predicted_gain = step @ (downhill + damping * step)
            damping *= max(0.25, 1 - (2 * gain / predicted_gain - 1) ** 3)
            theta, current, cost = moved, attempt, cost - gain
            curvature, descent = current.normal_equations()
        stop = Stop.STEP_LIMIT
        if steps > 0 and opening_cost - cost <= tolerance * cost:
            stop = Stop.NO_DESCENT if stuck else Stop.CONVERGED
        steps -= _STEPS_PER_PRIOR
        fit = Fit(layout, theta, current.sse, objective.count, penalties, curvature, damping, stop)
        if steps <= 0 or stop is not Stop.STEP_LIMIT:
            return fit
        penalties = fit.evidence_penalties()


def _cholesky(curvature: Floats, diagonal: Floats) -> Floats:
    """The lower factor of curvature + diagonal, with as much jitter as its rounding calls for.

    If every jitter fails, the factor is rubbish. Its step then lowers no cost, and is refused.
    """
    for jitter in _JITTERS:
        matrix = curvature.copy()
        matrix.flat[:: len(matrix) + 1] += diagonal + jitter * curvature.diagonal()
        factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            break
    return factor
