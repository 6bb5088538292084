"""The state in which a run began, from the few measurements of its warm-up.

With a prior x₀ ~ N(m, P), errors of covariance R, and J the slopes of the warm-up's outputs with
respect to x₀, the most probable start is the fixed point of the iterated extended Kalman update

    x₀ ← m + P Jᵀ (J P Jᵀ + R)⁻¹ (y − ŷ(x₀) + J (x₀ − m)).

A shipped model's observer does this job one sample at a time. Here it serves to score candidates.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from rbfpso.methods.plant.states import loops
from rbfpso.methods.plant.states.likelihood import Runs
from rbfpso.methods.plant.states.system import Layout, System
from rbfpso.model import Flags, Floats

_ROUNDS = 4  # of the update, for a curved plant. A linear one needs one
_WHITE_SHARE = 0.2  # of the errors: a start must not rest on small differences between them


def estimated_starts(system: System, x: Floats, errors: Floats, warmups: Runs) -> Floats:
    """[runs, states]. The fit's own run had the states x and these errors, NaN where unmeasured.

    A run is as likely to begin as the record did, often from rest, as at any sample of it.
    """
    away = x[0] - x.mean(axis=0)
    mean = x.mean(axis=0) + away / 2
    prior = np.atleast_2d(np.cov(x.T)) / 2 + np.outer(away, away) / 4
    noises = [_noise(errors, warmups.weights[:, a:b] > 0) for a, b in pairwise(warmups.firsts)]

    system = replace(system, starts=np.tile(mean, (len(noises), 1)))
    layout = Layout(system)
    parts = system.matrix, system.products, system.mixing, system.slopes, system.shifts
    places = layout.entries[:0], np.zeros(0), layout.terms, layout.mixes, layout.start.stop
    for _ in range(_ROUNDS if not system.is_linear else 1):
        basis, y = warmups.simulate(system)
        slopes = loops.sensitivities(basis, warmups.firsts, system.states, *parts, *places)
        slopes = slopes[:, :, layout.start].reshape(*y.T.shape, len(noises), -1)
        for run, (first, end) in enumerate(pairwise(warmups.firsts)):
            known = warmups.weights[:, first:end] > 0
            jacobian = slopes[:, first:end, run][known]
            misses = (warmups.y - y)[first:end].T[known] + jacobian @ (system.starts[run] - mean)
            spread = jacobian @ prior @ jacobian.T + noises[run]
            spread += 1e-12 * np.trace(spread) * np.eye(len(spread))
            system.starts[run] = mean + prior @ jacobian.T @ np.linalg.solve(spread, misses)
    return system.starts


def _noise(errors: Floats, known: Flags) -> Floats:
    """R for the measurements `known`, [outputs, samples]: each output's errors are mostly AR(1)."""
    squares, pairs = errors**2, errors[1:] * errors[:-1]
    variances, shared = (
        np.nansum(each, axis=0) / np.maximum(np.isfinite(each).sum(axis=0), 1) + 1e-14
        for each in (squares, pairs)
    )
    correlations = np.clip(shared / variances, 0, 1)
    outputs, times = np.nonzero(known)
    fading = correlations[outputs] ** np.abs(times[:, None] - times)
    fading = (1 - _WHITE_SHARE) * fading + _WHITE_SHARE * np.eye(len(times))
    return np.asarray(variances[outputs] * fading * (outputs[:, None] == outputs))
