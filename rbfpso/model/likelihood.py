"""The one heavy-tailed likelihood, by which any reading is told from a mistake.

A reading differs by a residual r from what the other readings predict, and that prediction has a
standard deviation s, noise included. With t(r; s, ν) the density of Student's t,

    p(r) = (1 − ε) · t(r; s, ν)  +  ε · t(r; s, ¼).

The first part is a sound reading, whose errors may have heavy tails of their own. The second is a
mistake: with so few degrees of freedom it may well be 10 times s, or 10,000 times.
Neither the tail ν nor the share of mistakes ε is known, so the readings weigh every pair on a grid.
Where errors are Gaussian, a reading 7 s away is a mistake; where large errors are usual, it is not.

A reading's weight is the posterior probability that it is sound. The mixture is that of Box and
Tiao, "A Bayesian approach to some outlier problems" (1968), with t in place of the normal.

Arrays are [readings] unless stated. Only NumPy is used, since a saved model needs this too.
"""

import math

import numpy as np

from rbfpso.model.stage import Flags, Floats

DECIMAL_SLIPS = np.array([0.01, 0.1, 10.0, 100.0])  # the factors that undo a slipped point

_FREEDOMS = (3.0, 4.0, 6.0, 10.0, 20.0)  # from the heaviest tail with a variance, to nearly normal
_MISTAKE_SHARES = np.array([0.003, 0.03, 0.15])  # from a stray typing error to a noisy converter
_MISTAKE_FREEDOM = 0.25  # each further decade of size is then over half as likely as the last
_LEAP_SHARE = 0.1  # of the readings that may leap, such as the ends of curves: those that do
_ALMOST_NO_WEIGHT = 0.02  # dropping a real reading harms more than keeping a suspect one
_ORDINARY = 3.0  # standard deviations: a nearer reading is sound, whatever ν and ε are
_SAMPLE = 10_000  # of the ordinary readings: enough to stand for them all in weighing ν and ε
_NORMAL_MEDIAN = 0.6745  # of the size of a standard normal variable


def robust_scale(residuals: Floats) -> float:
    """The standard deviation of the sound ones, from the median size of all."""
    return float(np.median(np.abs(residuals))) / _NORMAL_MEDIAN


def fitting_weights(residuals: Floats, scales: Floats | float) -> Floats:
    """Weights for reweighted least squares, 1 at no residual: the EM step of the heaviest tail.

    Fit with these until they settle, and then ask `soundness` of the fit's residuals.
    """
    return 1 / (1 + (residuals / scales) ** 2 / _FREEDOMS[0])


def log_density(residuals: Floats, scales: Floats | float, freedom: float = _FREEDOMS[0]) -> Floats:
    """ln t(r; s, ν), element by element. The default is the likelihood of `fitting_weights`."""
    constant = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
    constant -= math.log(math.pi * freedom) / 2
    log_kernel = np.log(np.hypot(1, residuals / scales / math.sqrt(freedom)))
    return constant - np.log(scales) - (freedom + 1) * log_kernel


def soundness(
    residuals: Floats,
    scales: Floats | float,
    *,
    freedom: float = math.inf,
    leaps: Floats | None = None,
    slipped: Floats | None = None,
) -> Floats:
    """Each reading's weight, from 0 to 1. A prediction must not have seen its own reading.

    `freedom` is the degrees of freedom that the scales were estimated with, if they are few.
    `leaps` is a second, wider scale for readings that may truly leave the others' trend.
    `slipped`, [repairs, readings], holds the residuals that there would be if a reading were
    repaired, as by one of `DECIMAL_SLIPS`. Half of all mistakes are then taken to be such slips,
    so a repair that fits exactly can convict a reading even among a handful.
    """
    ordinary = np.abs(residuals) < _ORDINARY * scales
    stride = 1 + np.count_nonzero(ordinary) // _SAMPLE
    judged = np.sort(np.r_[np.flatnonzero(ordinary)[::stride], np.flatnonzero(~ordinary)])
    counts = np.where(ordinary[judged], stride, 1)
    scales, residuals = np.broadcast_to(scales, residuals.shape)[judged], residuals[judged]

    log_likelihoods, weights = [], []
    any_mistake = log_density(residuals, scales, _MISTAKE_FREEDOM)
    for tail in np.minimum(_FREEDOMS, freedom).tolist():
        sound, mistake = log_density(residuals, scales, tail), any_mistake
        if leaps is not None:
            leap = log_density(residuals, np.maximum(leaps[judged], scales), tail)
            sound = np.logaddexp(sound + math.log1p(-_LEAP_SHARE), leap + math.log(_LEAP_SHARE))
        if slipped is not None:
            repairs = log_density(slipped[:, judged], scales, tail)
            slip = np.logaddexp.reduce(repairs, axis=0) - math.log(len(slipped))
            mistake = np.logaddexp(any_mistake, slip) - math.log(2)
        for share in _MISTAKE_SHARES.tolist():
            as_sound = sound + math.log1p(-share)
            either = np.logaddexp(as_sound, mistake + math.log(share))
            log_likelihoods.append(either @ counts)
            weights.append(np.exp(as_sound - either))
    posterior = np.exp(np.subtract(log_likelihoods, max(log_likelihoods)))
    every_weight = np.ones(len(ordinary))
    every_weight[judged] = posterior @ weights / posterior.sum()
    return every_weight


def mistaken(weights: Floats) -> Flags:
    """The readings whose `soundness` is so low that they are set aside, and reported."""
    return weights < _ALMOST_NO_WEIGHT
