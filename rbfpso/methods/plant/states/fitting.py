"""The most probable parameters of a system, and the removal of those that do not pay.

`tune` minimises the deviance plus Σ ((θ − prior mean) / prior deviation)² by Levenberg-Marquardt,
with Nielsen's rule for the damping. The states are first scaled to a deviation of 1, so that one
prior suits every plant. `pruned` is the Optimal Brain Surgeon (Hassibi and Stork, 1993).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dposv

from rbfpso.methods.plant.states.likelihood import Likelihood, Trial
from rbfpso.methods.plant.states.system import Layout, System
from rbfpso.model import Flags, Floats

# Of a parameter, in deviance. This is Schwarz's ln(count) for a few hundred independent errors.
PRICE = 6.0

# Prior deviations, for variables and outputs whose own deviation is 1.
_SLOPE, _SHIFT, _MIX, _START = 1.5, 3.0, 1.0, 2.0
_LINEAR_GAIN, _BIAS = 1.0, 10.0
CURVED_GAIN = 1.0
_LOGIT, _LOGIT_MEAN = 4.0, -3.0  # time constants from one sample to thousands

_TOLERANCE = 0.3  # of the deviance: a smaller gain is far inside the parameters' own uncertainty
_MOST_REFUSALS = 6  # the damping has by then grown a million times


@dataclass(frozen=True, eq=False)
class Fit:
    """A tuned system, with the normal equations of its deviance and prior together."""

    trial: Trial
    layout: Layout
    cost: float
    curvature: Floats
    descent: Floats
    damping: float

    @property
    def system(self) -> System:
        return self.trial.system

    @property
    def score(self) -> float:
        """The cost with a price on each parameter. Less is better."""
        return self.cost + PRICE * self.system.complexity


def solve(matrix: Floats, right: Floats) -> Floats:
    """For a positive definite matrix, with as much more on its diagonal as rounding calls for."""
    for slack in (1e-13, 1e-9, 1e-5, 1.0):
        loaded = matrix.copy()
        loaded.flat[:: len(matrix) + 1] *= 1 + slack
        _, solution, failed = dposv(loaded, right, overwrite_a=True)
        if not failed:
            break
    return np.asarray(solution)


def row_scales(trial: Trial) -> Floats:
    """[states + outputs]: how much each state changes in a typical step; 1 for an output."""
    system, scales = trial.system, np.ones(len(trial.system.gains))
    steps = np.diff(trial.basis[:, system.state_columns].T)
    scales[: system.states] = _by_section(system, np.vecdot(steps, steps) / steps.shape[1])
    return scales


def prior(trial: Trial, layout: Layout) -> tuple[Floats, Floats]:
    """[parameters] twice: the means and the precisions."""
    system, means, deviations = trial.system, np.zeros(layout.size), np.empty(layout.size)
    deviations[layout.slope], deviations[layout.shift] = _SLOPE, _SHIFT
    deviations[layout.mix], deviations[layout.start] = _MIX, _START
    deviations[layout.pole], means[layout.pole] = _LOGIT, _LOGIT_MEAN
    typical = trial.basis[:, system.state_columns].T.mean(axis=1)
    means[layout.start] = np.tile(typical, len(system.starts))
    rows, columns = layout.gains.T
    by_column = np.where(columns > system.variables, CURVED_GAIN, _LINEAR_GAIN)
    deviations[layout.gain] = row_scales(trial)[rows] * np.where(columns, by_column, _BIAS)
    return means, deviations**-2.0


def tune(likelihood: Likelihood, system: System, steps: int, damping: float = 1.0) -> Fit:
    """Take up to `steps` steps. The damping is in units of the prior's precision."""
    trial = _normalised(likelihood, system)
    layout = Layout(trial.system)
    theta, (means, precisions) = layout.pack(trial.system), prior(trial, layout)
    cost = trial.deviance + precisions @ (theta - means) ** 2
    diagonal, slow_steps = np.diag(precisions), 0
    while True:
        curvature, descent = likelihood.normal_equations(trial, layout)
        curvature += diagonal
        descent -= precisions * (theta - means)
        if steps == 0 or slow_steps == 2:
            break
        for refusals in range(_MOST_REFUSALS):
            step = solve(curvature + damping * diagonal, descent)
            attempt = likelihood.trial(layout.unpack(theta + step))
            gain = cost - attempt.deviance - precisions @ (theta + step - means) ** 2
            if gain > 0:
                break
            damping = max(damping, 0.1) * 2 ** (refusals + 2)
        else:
            damping = 1.0
            break
        predicted = float(step @ (descent + damping * precisions * step))
        damping *= max(0.2, 1 - (2 * min(float(gain) / predicted, 1.0) - 1) ** 3)
        theta, trial, cost = theta + step, attempt, cost - gain
        steps, slow_steps = steps - 1, slow_steps + 1 if gain < _TOLERANCE else 0
    return Fit(trial, layout, float(cost), curvature, descent, damping)


def pruned(fit: Fit) -> System:
    """Without the gains and mixes that are not worth their price. The rest move to make up."""
    layout, theta = fit.layout, fit.layout.pack(fit.system)
    free = ~_scale_setters(fit.system, layout)
    covariance = np.zeros_like(fit.curvature)
    covariance[np.ix_(free, free)] = solve(fit.curvature[np.ix_(free, free)], np.eye(free.sum()))
    removable, present = np.zeros(layout.size, bool), np.ones(layout.size, bool)
    removable[layout.mix], removable[layout.gain] = True, layout.gains[:, 1] > 0
    removable &= free
    while removable.any():
        losses = np.where(removable, theta**2 / np.maximum(covariance.diagonal(), 1e-100), np.inf)
        if losses[weakest := losses.argmin()] >= PRICE:
            break
        column = covariance[weakest] / max(covariance[weakest, weakest], 1e-100)
        theta -= column * theta[weakest]
        covariance -= np.outer(column, covariance[weakest])
        removable[weakest] = present[weakest] = False
    return fit.system if present.all() else layout.unpack(theta * present).tidied()


def _scale_setters(system: System, layout: Layout) -> Flags:
    """[parameters]: each section's strongest feed, and the shapes of the bells.

    A state's feeds can all shrink while its readers grow, and so can a wide bell's slope while its
    weight grows. To first order, any one of them would then seem to be of no use.
    """
    setters = np.zeros(layout.size, bool)
    setters[layout.slope] = setters[layout.shift] = True
    strongest = np.zeros(system.gains.shape, bool)
    for section in range(len(system.sections)):
        rows = np.flatnonzero(system.section_of == section)
        strongest[rows, 1 + np.abs(system.gains[rows, 1:]).sum(axis=0).argmax()] = True
    setters[layout.gain] = strongest[layout.is_gain]
    return setters


def _normalised(likelihood: Likelihood, system: System) -> Trial:
    """The system's trial, with its states scaled to a deviation of about 1."""
    trial = likelihood.trial(system)
    scales = _by_section(
        system, np.ascontiguousarray(trial.basis[:, system.state_columns].T).var(axis=1)
    )
    if ((scales > 0.8) & (scales < 1.25)).all():
        return trial
    return likelihood.trial(system.rescaled(scales))


def _by_section(system: System, variances: Floats) -> Floats:
    """[states]: the root of the largest of these in each one's section."""
    largest = np.full(len(system.sections), 1e-12)
    np.maximum.at(largest, system.section_of, variances)
    return np.sqrt(largest[system.section_of])
