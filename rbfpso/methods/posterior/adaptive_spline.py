"""A smoothing spline of one input whose stiffness varies along it: straight here, and bent there.

The curve's second derivative is white noise of intensity λ(t), and a reading has noise σ²/weight:

    yᵢ = a + b xᵢ + ∫ (xᵢ − t)₊ √λ(t) dW(t) + εᵢ

With λ constant this is the cubic smoothing spline (Wahba, J. R. Stat. Soc. B 40, 1978). Here ln λ
has a value for each interval between points, under a Gaussian prior that ties neighbours together.
Second divided differences d = D y remove a and b, and leave d = F e, where e holds the independent
steps of W and the errors ε. With θ the logs of the λs and of σ², the variances of e are exp(θ J),
and Fisher scoring finds the most probable θ. Points come in rising order of x.
"""

import numpy as np

from rbfpso.methods.posterior.smoother import Smoother
from rbfpso.model import Floats
from rbfpso.model.curves import Curve

_STEPS_PER_INTERVAL = 3  # of W
_SPREAD, _REACH = 5.0, 3.0  # of ln λ: its deviation, and the intervals over which it is correlated
_LEVEL_SPREAD = 10.0  # of the mean of ln λ, which is all but free
_NOISE_PRIOR = (-16.0, 5.0)  # of ln σ², for values that span 1: a mean and a deviation
_ITERATIONS, _DAMPING, _LONGEST_STEP = 20, 0.7, 2.0  # full steps of Fisher scoring oscillate


def adaptive_spline(x: Floats, y: Floats, weights: Floats) -> Smoother:
    start, span, scale = x[0, 0], np.ptp(x), np.ptp(y)
    s, values, count = (x[:, 0] - start) / span, y / scale, len(y)
    within = (np.arange(_STEPS_PER_INTERVAL) + 0.5) / _STEPS_PER_INTERVAL
    steps = (s[:-1, None] + np.diff(s)[:, None] * within).ravel()
    differences = _second_differences(s)
    ramps = np.maximum(s[:, None] - steps, 0)

    loadings = np.hstack([differences @ ramps, differences / np.sqrt(weights)])  # F
    sharing = np.zeros((count, len(steps) + count))  # J
    middles = (s[1:] + s[:-1]) / 2
    sharing[:-1, : len(steps)] = [np.interp(steps, middles, unit) for unit in np.eye(count - 1)]
    sharing[-1, len(steps) :] = 1
    variances = np.exp(_most_probable(loadings, sharing, differences @ values) @ sharing)

    precision = differences.T @ np.linalg.solve(loadings * variances @ loadings.T, differences)
    dual = precision @ values
    fitted = values - variances[-1] / weights * dual
    # The posterior mean of each step of W is a change of slope. Cubics from the middle of one
    # straight part to the next round those corners off.
    kinks = variances[: len(steps)] * (ramps.T @ dual)
    first_slope = fitted[-1] - fitted[0] - ramps[-1] @ kinks
    knots = np.interp(np.arange(len(steps) + 1) / _STEPS_PER_INTERVAL, np.arange(count), s)
    slopes = first_slope + np.r_[0, kinks.cumsum()]
    heights = fitted[0] + knots * slopes - np.r_[0, (kinks * steps).cumsum()]
    curve = Curve.through(0, start + span * knots, scale * heights, scale / span * slopes)
    return Smoother(lambda rows: curve.at(rows[:, 0]), scale * dual / precision.diagonal())


def _second_differences(s: Floats) -> Floats:
    """[points − 2, points]: D, with rows of unit length."""
    first = np.diff(np.eye(len(s)), axis=0) / np.diff(s)[:, None]
    second = np.diff(first, axis=0)
    return second / np.linalg.norm(second, axis=1, keepdims=True)


def _most_probable(loadings: Floats, sharing: Floats, d: Floats) -> Floats:
    """θ: ln λ on each interval, and then ln σ²."""
    intervals = np.arange(len(sharing) - 1)
    prior = np.zeros((len(sharing), len(sharing)))
    prior[:-1, :-1] = _SPREAD**2 * np.exp(-np.abs(intervals[:, None] - intervals) / _REACH)
    prior[:-1, :-1] += _LEVEL_SPREAD**2
    prior[-1, -1] = _NOISE_PRIOR[1] ** 2
    prior_precision = np.linalg.inv(prior)

    # It starts where the curve alone, or the noise alone, would about explain the differences.
    squares, of_curve = d**2 + 1e-16, np.square(loadings[:, : -len(sharing)]).sum(axis=1)
    level = np.log(squares.mean() / of_curve.mean())
    prior_mean = np.append(np.full(len(intervals), level), _NOISE_PRIOR[0])
    theta = np.append(prior_mean[:-1], np.log(np.median(squares)))
    for _ in range(_ITERATIONS):
        scaled = loadings * np.exp(theta @ sharing / 2)
        solved = np.linalg.solve(scaled @ scaled.T, scaled)
        projection, estimates = scaled.T @ solved, d @ solved
        gradient = sharing @ (estimates**2 - projection.diagonal()) / 2
        information = sharing @ projection**2 @ sharing.T / 2
        gradient -= prior_precision @ (theta - prior_mean)
        step = np.linalg.solve(information + prior_precision, gradient)
        theta += _DAMPING * step.clip(-_LONGEST_STEP, _LONGEST_STEP)
    return theta
